"""`tune run`, which hands the flags before its recipe to torchrun (torchtune's `_cli/run.py`)."""

from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import is_subcommand
from netdiag.integrations.launchers.torchrun import TorchLaunch, TorchrunLauncher


class Torchtune(Launcher):
    """Reads torchrun's flags in `tune run`, as Kubeflow Trainer writes them."""

    name, called_as = "torchtune", ("tune run",)

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        is_run = is_subcommand(command, "tune", "run")
        if not (is_run and command[2:] and command[2].startswith("-")):  # else it uses one device
            return None
        read = TorchrunLauncher().read(system, ["torchrun", *command[2:]], job)
        launch = read.command.details_as(TorchLaunch) if read else None
        if read is None or launch is None or launch.has_rdzv_endpoint:
            return read
        # Without an endpoint it adds --standalone, whatever master the command names.
        alone = TorchrunLauncher().read(system, ["torchrun", "--standalone", *command[2:]], job)
        return alone and alone._replace(guesses=read.guesses)
