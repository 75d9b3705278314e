"""Programs that run what follows on another host or in a container, where netdiag cannot look."""

import os
from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher, StartsOtherNodes, Unwrapped

RUNTIMES = (
    *("apptainer", "singularity", "enroot", "shifter", "ch-run", "sarus", "udocker"),
    *("podman", "podman-hpc", "nerdctl", "bwrap", "sudo"),
)
# These programs activate an environment, whose scripts or files may set variables.
ACTIVATORS = ("conda", "mamba", "micromamba", "pixi", "pipenv", "dotenv")
OPTIONS_WITH_A_VALUE = ("-n", "--name", "-p", "--prefix", "--cwd", "-e", "--environment", "-r")


class OnOneOtherHost(Launcher):
    """Does not read what follows `ssh`, `docker` or `kubectl`."""

    name = "elsewhere"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> Unwrapped | None:
        name = os.path.basename(command[0])
        return Unwrapped([], hidden_by=name) if name in ("ssh", "docker", "kubectl") else None


class OwnEnvironment(Launcher):
    """Reads the launcher behind `apptainer`, `conda run` and the like, but not their settings."""

    name = "own-environment"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> Unwrapped | None:
        name = os.path.basename(command[0])
        rest = list(command[1:])
        if name in RUNTIMES:
            return Unwrapped([rest], hidden_by=name)
        if name in ACTIVATORS and rest[:1] == ["run"]:
            return Unwrapped([_without_options(rest[1:])], hidden_by=f"{name} run")
        if name == "uv" and any(word.startswith("--env-file") for word in rest):
            return Unwrapped([rest], hidden_by="uv run")
        return None


def _without_options(words: list[str]) -> list[str]:
    """Drop the leading options, whose values may look like a launcher, as in `-n deepspeed`."""
    while words and words[0].startswith("-"):
        words = words[2:] if words[0] in OPTIONS_WITH_A_VALUE else words[1:]
    return words


class OnManyHosts(StartsOtherNodes):
    """Checks only this node in front of `pdsh`, `clush`, `netdiag launch` and the like."""

    name = "parallel-shell"
    programs = (
        *("pdsh", "clush", "aprun", "blaunch", "dmlc-submit"),
        *("netdiag launch", "dask ssh", "ray up", "colossalai run", "julia --machine-file"),
    )
