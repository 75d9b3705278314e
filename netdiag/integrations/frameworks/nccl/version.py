"""Which version of NCCL a job will load, and which versions can run one job together."""

import re
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec

Release = tuple[int, ...]

PACKAGES = ("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu11")
LIBRARY = "libnccl.so.2"
# Every build holds this text, which it prints under NCCL_DEBUG=VERSION.
VERSION_IN_LIBRARY = r"NCCL version ([0-9]+\.[0-9]+\.[0-9]+)\+"
NEWEST_KNOWN = (2, 32)
# From this version on, NCCL compares the ranks' versions, and refuses any difference.
REFUSES_OTHER_VERSIONS = (2, 23)
# The stand-in for CUDA cannot run a job with an older version.
OLDEST_TRIED = (2, 20)


class JobsVersion(NamedTuple):
    release: Release = NEWEST_KNOWN
    # This says where the version was found. It is empty if the newest is only assumed.
    origin: str = ""
    # The job may load another copy of the library.
    is_guess: bool = True


def parse_version(text: object) -> Release | None:
    if not isinstance(text, str):
        return None
    match = re.match(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", text)
    return tuple(map(int, match[0].split("."))) if match else None


def spelled(release: Release) -> str:
    return ".".join(map(str, release))


def can_work_together(first: Release, second: Release) -> bool | None:
    """Whether ranks with these versions can run one job, or None if that is not known."""
    if first == second:
        return True
    if max(first, second) >= REFUSES_OTHER_VERSIONS:
        return False
    # Older versions make no check, but every pair of series that was tried fails.
    if min(first, second) >= OLDEST_TRIED and first[:2] != second[:2]:
        return False
    return None


def has_conflict(texts: Iterable[str]) -> bool:
    """Whether two of these versions are sure not to work together."""
    pairs = combinations(filter(None, map(parse_version, texts)), 2)
    return any(can_work_together(first, second) is False for first, second in pairs)


def version_of_job(system: System, job: JobSpec) -> JobsVersion:
    if preloaded := _version_on(system, "LD_PRELOAD"):
        return JobsVersion(preloaded, "LD_PRELOAD", is_guess=False)
    on_path = _version_on(system, "LD_LIBRARY_PATH")
    packaged = {name: parse_version(job.command.versions.get(name)) for name in PACKAGES}
    for package, release in packaged.items():
        if release:
            # torch prefers its package to LD_LIBRARY_PATH, but other programs do not. The packages
            # for different versions of CUDA overwrite each other's library.
            is_ambiguous = bool({on_path, *packaged.values()} - {None, release})
            return JobsVersion(release, f"the job's package {package}", is_guess=is_ambiguous)
    if on_path:
        return JobsVersion(on_path, "LD_LIBRARY_PATH", is_guess=True)
    for package in PACKAGES:
        if release := parse_version(system.package_version(package)):
            return JobsVersion(release, f"the package {package} of netdiag's own Python")
    if installed := _version_on(system, ""):
        return JobsVersion(installed, "the library that is installed on the host")
    return JobsVersion()


def _version_on(system: System, variable: str) -> Release | None:
    return parse_version(system.library_version(LIBRARY, variable, VERSION_IN_LIBRARY))
