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
    announcement: Announcement | None  # for fixes that need this host's address
    about_the_host: bool = False  # the question is the host's health, not one endpoint
    is_for_any_job: bool = False  # which may look up names that are not among these

    def is_hostname(self, explained: ExplainedName) -> bool:
        return plain_name(explained.name) == plain_name(self.config.hostname)


class Unexplained:
    """The names that no finding accounts for yet, so that each is blamed on one cause."""

    def __init__(self, explained_names: Iterable[ExplainedName]) -> None:
        self._left = list(explained_names)

    def take(self, applies: Callable[[ExplainedName], object]) -> list[ExplainedName]:
        taken: list[ExplainedName] = []
        left: list[ExplainedName] = []
        for explained in self._left:
            (taken if applies(explained) else left).append(explained)
        self._left = left
        return taken


def has_failed(explained: ExplainedName) -> bool:
    return not explained.name_verdict.placements


def names_of(group: list[ExplainedName]) -> str:
    return listed((explained.name for explained in group), 2)


def verb(group: list[ExplainedName], singular: str, plural: str) -> str:
    return f"{names_of(group)} {singular if len(group) == 1 else plural}"


def examples(group: list[ExplainedName]) -> list[ExplainedName]:
    return sorted(group, key=lambda explained: explained.name_trace is None)[:EXAMPLES]


def kubernetes_service(name: str) -> tuple[str, str] | None:
    """The service and namespace in a pod's name, `pod.service.namespace.svc.cluster.local`."""
    found = re.fullmatch(r"[^.]+\.([^.]+)\.([^.]+)\.svc\..+", plain_name(name))
    return (found[1], found[2]) if found else None
