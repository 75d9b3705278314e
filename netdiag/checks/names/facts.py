"""What the checks on names are given, and the small questions that several of them ask."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from netdiag.core.text import listed
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName

# Evidence is given for this many of the names that share a cause.
EXAMPLES = 2


class NameFacts(NamedTuple):
    config: ResolverConfig
    explained_names: list[ExplainedName]
    # Some fixes need the address at which peers can reach this host.
    announcement: Announcement | None
    # This is true if the user asks about the host's health, and not about one endpoint.
    about_the_host: bool = False
    # If the host is checked for any job, names outside `explained_names` must resolve too.
    is_for_any_job: bool = False

    def is_hostname(self, explained: ExplainedName) -> bool:
        return plain_name(explained.name) == plain_name(self.config.hostname)


class Unexplained:
    """The names that no finding accounts for yet, so that each is blamed on one cause."""

    def __init__(self, explained_names: Iterable[ExplainedName]) -> None:
        self._remaining = list(explained_names)

    def take(self, applies: Callable[[ExplainedName], object]) -> list[ExplainedName]:
        """Remove and return the names that match, so that no later check gets them."""
        taken: list[ExplainedName] = []
        remaining: list[ExplainedName] = []
        for explained in self._remaining:
            if applies(explained):
                taken.append(explained)
            else:
                remaining.append(explained)
        self._remaining = remaining
        return taken


def has_failed(explained: ExplainedName) -> bool:
    return not explained.name_verdict.placements


def names_of(group: list[ExplainedName]) -> str:
    return listed((explained.name for explained in group), 2)


def verb(group: list[ExplainedName], singular: str, plural: str) -> str:
    """The group's names, followed by the form of a verb that agrees with their number."""
    return f"{names_of(group)} {singular if len(group) == 1 else plural}"


def examples(group: list[ExplainedName]) -> list[ExplainedName]:
    """The few names to give evidence for. Names that have a trace come first."""
    return sorted(group, key=lambda explained: explained.name_trace is None)[:EXAMPLES]


def is_name_of_a_pod(name: str) -> bool:
    """Whether it has the form `pod.service.namespace.svc.cluster.local`."""
    return bool(re.fullmatch(r"[^.]+\.[^.]+\.[^.]+\.svc\..+", plain_name(name)))
