"""A job's hosts, and what a source says about them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ENDPOINTS, MAX_SLOTS
from netdiag.core.saved_text import without_boms
from netdiag.core.text import shortened
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.resolution.endpoints import UNSET_HINT, checked_host
from netdiag.engine.resolution.ranges import expand, split_words


class Host(NamedTuple):
    name: str
    slots: int = 1
    user: str | None = None
    ssh_port: int | None = None


class Cluster(NamedTuple):
    """Sources differ in what they know, so every part can be missing."""

    source: str  # in words
    hosts: tuple[Host, ...] = ()
    master: str | None = None
    port: int | None = None
    nodes: int | None = None
    rank: int | None = None  # this node's
    may_share_rank: bool = False  # so two nodes with one rank are no conflict
    counts_processes: bool = False  # `nodes` takes each process for a node
    job_id: str = ""
    local_task: int = 0  # which of the tasks on this host this process is
    local_tasks: int = 1
    runs_alone: bool = False  # a batch script: it sees all the hosts, but runs on one
    notes: tuple[str, ...] = ()
    allocation: int | None = None  # Slurm's nodes for the whole job, of which a step has some
    has_other_groups: bool = False  # a heterogeneous job, whose allocation is only one group's
    is_size_stated: bool = False  # by a variable that the framework itself reads
    is_master_stated: bool = False  # likewise
    is_master_guessed: bool = False  # from a naming convention, so not even --nodes states it
    copies: int = 0  # at least so many nodes were given this same command
    may_have_more_copies: bool = False
    why_no_member: str = ""  # this node may be no part of the job that the others form
    kind: str = ""  # of source, for programs

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]


def merged(hosts: Iterable[Host]) -> tuple[Host, ...]:
    """In order of first appearance. A host that is listed again gains slots."""
    by_name: dict[str, Host] = {}
    for count, host in enumerate(hosts):
        earlier = by_name.get(key := plain_name(host.name))
        by_name[key] = earlier._replace(slots=earlier.slots + host.slots) if earlier else host
        if len(by_name) > MAX_ENDPOINTS or count > MAX_SLOTS:
            raise BadInput(f"The list is too long: the limit is {MAX_ENDPOINTS:,} hosts.")
    return tuple(by_name.values())


def parse_slots(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not 0 < int(text) <= MAX_SLOTS:
        raise BadInput(f"'{shortened(text, 20)}' is not a number of slots from 1 to {MAX_SLOTS:,}.")
    return int(text)


def split_host(word: str) -> tuple[str | None, str, str | None]:
    """`user@host:number` as its parts. An IPv6 address needs brackets before a number."""
    user, _, rest = word.rpartition("@")
    if user and not re.fullmatch(r"\w[\w.@-]*", user):
        raise BadInput("what stands before the @ is no user name.")
    if found := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?|([^:]*):([^:]*)", rest):
        return user or None, checked_host(found[1] or found[3]), found[2] if found[1] else found[4]
    return user or None, checked_host(rest), None


def hosts_in(word: str, default_slots: int = 1) -> Iterable[Host]:
    """`[user@]host[:slots]`, where the host may be a range."""
    for name in expand(word):
        try:
            user, host, slots = split_host(name)
            yield Host(host, default_slots if slots is None else parse_slots(slots), user)
        except BadInput as problem:
            shown = shortened(name.rpartition("@")[2], 100)
            raise BadInput(f"Cannot read the host '{shown}': {problem}") from None


def parse_host_list(*texts: str, default_slots: int = 1) -> tuple[Host, ...]:
    words = (word for text in texts for word in split_words(without_boms(text, " ")))
    if hosts := merged(host for word in words for host in hosts_in(word, default_slots)):
        return hosts
    raise BadInput(f"The list of hosts is empty: {UNSET_HINT}")
