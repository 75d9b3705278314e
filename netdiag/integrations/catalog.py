"""The questions that are put to frameworks, launchers and schedulers alike."""

from functools import cache

from netdiag.integrations.base import Integration
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.schedulers.catalog import all_schedulers


def all_integrations() -> list[Integration]:
    """Frameworks, then launchers, then schedulers, which is a job's layers from the inside out."""
    return [*all_frameworks().values(), *all_launchers().values(), *all_schedulers().values()]


@cache
def rank_variables() -> tuple[str, ...]:
    """The variables that give a worker's rank.

    A worker may have several of them. The first is the one that its own framework goes by.
    """
    return tuple(name for integration in all_integrations() for name in integration.variables.rank)


@cache
def host_variables() -> tuple[str, ...]:
    return tuple(name for integration in all_integrations() for name in integration.variables.hosts)
