"""The packages of the job's own Python, which is often not the Python that netdiag runs in."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from netdiag.engine.host.system import System, known

PYTHON = r"python[0-9.]*"


def python_program(command: Sequence[str], launcher_programs: Iterable[str]) -> str | None:
    """The first word of the command that is a Python, or a launcher that is installed in one."""
    names = set(launcher_programs)
    for word in command:
        # `uv run`, `conda run` and their like choose another environment than PATH does.
        if word == "run":
            return None
        name = os.path.basename(word)
        if name in names or re.fullmatch(PYTHON, name):
            return word
        if word.endswith(".py"):
            return None
    return None


def version_for(system: System, program: str | None, package: str) -> str | None:
    """The version of the package that this program would import, if that is beyond doubt."""
    for folder in filter(None, (system.setting_if_known("PYTHONPATH") or "").split(":")):
        if versions := set(_versions_in(system, folder, package)):
            return versions.pop() if len(versions) == 1 else None
    path = system.program(program) if program else None
    if not isinstance(path, str):
        return None
    folders = _package_folders(system, os.path.dirname(os.path.dirname(path)))
    versions = {version for folder in folders for version in _versions_in(system, folder, package)}
    return versions.pop() if len(versions) == 1 else None


def _package_folders(system: System, prefix: str) -> Iterator[str]:
    is_virtual = "pyvenv.cfg" in known(system.directory(prefix))
    home = None if is_virtual else system.setting_if_known("HOME")
    for python in known(system.directory(f"{prefix}/lib")):
        if python.startswith("python3"):
            yield f"{prefix}/lib/{python}/site-packages"
            yield f"{prefix}/lib/{python}/dist-packages"
            if prefix == "/usr":  # pip installs for the system's Python here.
                yield f"/usr/local/lib/{python}/dist-packages"
            if home:
                yield f"{home}/.local/lib/{python}/site-packages"


def _versions_in(system: System, folder: str, package: str) -> Iterator[str]:
    pattern = re.compile(rf"{package.replace('-', '_')}-([0-9][^-]*)\.dist-info", re.I)
    for name in known(system.directory(folder)):
        if match := pattern.fullmatch(name):
            yield match[1]
