"""`tune run`, which hands the flags before its recipe to torchrun (torchtune's `_cli/run.py`)."""

from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import is_subcommand
from netdiag.integrations.launchers.torchrun import TorchLaunch, TorchrunLauncher


class Torchtune(Launcher):
    """Reads torchrun's flags in `tune run`, as Kubeflow Trainer writes them."""

    name = "torchtune"
    called_as = ("tune run",)

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if not is_subcommand(command, "tune", "run"):
            return None
        arguments = command[2:]
        if not arguments or not arguments[0].startswith("-"):
            # Without flags before the recipe, torchtune uses one device.
            return None
        torchrun = TorchrunLauncher()
        written_job = torchrun.read(system, ["torchrun", *arguments], job)
        if written_job is None:
            return None
        launch = written_job.command.details_as(TorchLaunch)
        if launch is None or launch.has_rdzv_endpoint:
            return written_job
        # Without an endpoint, torchtune adds --standalone, whatever master the command names.
        standalone_job = torchrun.read(system, ["torchrun", "--standalone", *arguments], job)
        if standalone_job is None:
            return None
        return standalone_job._replace(guesses=written_job.guesses)
