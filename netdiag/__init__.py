"""Find out why the nodes of a distributed job cannot find each other.

The names in `__all__` are the whole public API; docs/library.md describes them. Each loads on
first use, so that `import netdiag` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from netdiag.core.version import VERSION

if TYPE_CHECKING:
    from netdiag.api.functions import address_to_announce, check_endpoint, is_this_host, resolve
    from netdiag.api.host_watcher import HostWatcher
    from netdiag.api.rabit_tracker import RabitTracker, TrackerError
    from netdiag.core.errors import BadInput
    from netdiag.engine.resolution.results import (
        EndpointVerdict,
        Resolution,
        ResolvedAddress,
        TraceStep,
    )

__version__ = VERSION
__all__ = [
    "BadInput",
    "EndpointVerdict",
    "HostWatcher",
    "RabitTracker",
    "Resolution",
    "ResolvedAddress",
    "TraceStep",
    "TrackerError",
    "address_to_announce",
    "check_endpoint",
    "is_this_host",
    "resolve",
]

_HOMES = {
    "api.functions": ("address_to_announce", "check_endpoint", "is_this_host", "resolve"),
    "core.errors": ("BadInput",),
    "api.host_watcher": ("HostWatcher",),
    "api.rabit_tracker": ("RabitTracker", "TrackerError"),
    "engine.resolution.results": ("EndpointVerdict", "Resolution", "ResolvedAddress", "TraceStep"),
}

if not TYPE_CHECKING:  # With these two functions, a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"netdiag.{home}"), name)
        raise AttributeError(f"module 'netdiag' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
