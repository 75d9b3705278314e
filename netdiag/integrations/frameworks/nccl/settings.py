"""NCCL's settings, from the environment and from its files (its `misc/param.cc`)."""

import re
from collections.abc import Callable, Iterator

from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, Undecided
from netdiag.facts.prediction import SettingOrigin
from netdiag.integrations.frameworks.nccl.version import Release
from netdiag.integrations.frameworks.torch_backend import has_only_amd_gpus

# This returns the value of one of NCCL's settings.
Setting = Callable[[str], str | None]


class Settings:
    """The settings as one version of NCCL reads them. An unknown one raises Undecided."""

    def __init__(self, system: System, version: Release) -> None:
        self.system = system
        self.version = version

    def get(self, name: str) -> str | None:
        return next((value for _, value in self._values(name)), None)

    def origins(self, name: str) -> tuple[SettingOrigin, ...]:
        return tuple(origin for origin, _ in self._values(name))

    def _values(self, name: str) -> Iterator[tuple[SettingOrigin, str]]:
        """Each value that a setting is given, with its origin, in order of precedence.

        The environment comes first, then the user's file, then the system's.
        """
        if (value := self.system.known_variable(name)) is not None:
            yield SettingOrigin(name), value
        for path in self._files():
            for number, line in enumerate(self.system.text_of(path).split("\n"), 1):
                key, equals, value = line.removesuffix("\r").partition("=")
                if equals and key == name:
                    yield SettingOrigin(name, path, number), value

    def _files(self) -> list[str]:
        """The paths of the user's configuration file and of the system's, in that order."""
        system = self.system
        # RCCL, which stands in for NCCL on AMD's GPUs, has files of its own.
        library = "rccl" if has_only_amd_gpus(system) else "nccl"
        system_file = f"/etc/{library}.conf"
        if self.version >= (2, 23) and (user_file := system.setting("NCCL_CONF_FILE")):
            return [user_file, system_file]
        reads_home_variable = library == "nccl" and self.version >= (2, 30)
        home = system.setting("HOME") if reads_home_variable else system.home_in_passwd()
        if isinstance(home, Unknown):
            raise Undecided(f"the home folder is unknown, because {home.reason}")
        return [f"{home}/.{library}.conf", system_file] if home else [system_file]


def number_of(text: str | None, default: int) -> int:
    """Read a number as `strtoll` does, or return the default if the text starts with none."""
    match = re.match(r"\s*([-+]?)(0[xX][0-9a-fA-F]{1,15}|0[0-7]{0,15}|[0-9]{1,15})", text or "")
    if not match:
        return default
    sign, digits = match.groups()
    if "x" in digits.lower():
        base = 16
    elif digits.startswith("0"):
        base = 8
    else:
        base = 10
    return int(sign + digits, base)
