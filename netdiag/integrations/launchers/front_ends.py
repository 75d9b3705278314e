"""Training tools that work out a launcher's command themselves, and start it as a program."""

from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import Interception, JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import is_subcommand


class FrontEnd(Launcher):
    """Checks the launcher that axolotl or LLaMA-Factory starts, when it starts it."""

    name = "front-end"
    front_ends = ("axolotl train", "llamafactory-cli train", "lmf train")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if not any(is_subcommand(command, *phrase.split()) for phrase in self.front_ends):
            return None
        return job.with_command(interception=Interception("its launcher", is_possible=True))
