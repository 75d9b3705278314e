"""The questions that are put to frameworks, launchers and schedulers alike."""

from functools import cache

from netdiag.integrations.base import Integration
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.schedulers.catalog import all_schedulers


def all_integrations() -> list[Integration]:
    """Frameworks come first, and schedulers last, as the layers of a job do from the inside."""
    return [*all_frameworks().values(), *all_launchers().values(), *all_schedulers().values()]


@cache
def rank_variables() -> tuple[str, ...]:
    """A worker may have several. The first is the one that its own framework goes by."""
    return tuple(name for one in all_integrations() for name in one.variables.rank)


def host_variables() -> list[str]:
    return [name for one in reversed(all_integrations()) for name in one.variables.hosts]
