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
    """What one source says about a job.

    Sources differ in what they know, so every part can be missing.
    """

    # This names the source in words, for messages.
    source: str
    hosts: tuple[Host, ...] = ()
    master: str | None = None
    port: int | None = None
    nodes: int | None = None
    # This is this node's rank.
    rank: int | None = None
    # Nodes may share a rank, so two nodes with one rank are no conflict.
    may_share_rank: bool = False
    # `nodes` counts processes, as WORLD_SIZE does, and several of them may share a host.
    counts_processes: bool = False
    job_id: str = ""
    # This is the process's position among the tasks on this host.
    local_task: int = 0
    local_tasks: int = 1
    # This is a batch script, which sees all the hosts but runs on one.
    runs_alone: bool = False
    notes: tuple[str, ...] = ()
    # Slurm has given the whole job this many nodes, of which a step may have only some.
    allocation: int | None = None
    # The job is heterogeneous, and `allocation` counts only one of its groups.
    has_other_groups: bool = False
    # A variable that the framework itself reads states the size.
    is_size_stated: bool = False
    # A variable that the framework itself reads states the master.
    is_master_stated: bool = False
    # The master follows from a naming convention, so it stays a guess even with --nodes.
    is_master_guessed: bool = False
    # At least this many nodes were given this same command.
    nodes_running_command: int = 0
    may_run_on_more_nodes: bool = False
    # The scheduler gathers the output of all those nodes' tasks into one log.
    shares_output: bool = False
    # This says why this node may be no part of the job that the others form.
    why_no_member: str = ""
    # This is the scheduler's `name`, or a word such as "file". The JSON report shows it.
    kind: str = ""

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]


def total_slots(hosts: Iterable[Host]) -> int:
    return sum(host.slots for host in hosts)


def merged(hosts: Iterable[Host]) -> tuple[Host, ...]:
    """Each host once, in order of first appearance. A host that is listed again gains slots."""
    by_name: dict[str, Host] = {}
    for count, host in enumerate(hosts):
        key = plain_name(host.name)
        earlier = by_name.get(key)
        by_name[key] = earlier._replace(slots=earlier.slots + host.slots) if earlier else host
        if count > MAX_SLOTS:
            raise BadInput(f"The list is too long: the limit is {MAX_SLOTS:,} entries.")
        if len(by_name) > MAX_ENDPOINTS:
            raise BadInput(f"The list is too long: the limit is {MAX_ENDPOINTS:,} hosts.")
    return tuple(by_name.values())


def parse_slots(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not 0 < int(text) <= MAX_SLOTS:
        raise BadInput(f"'{shortened(text, 20)}' is not a number of slots from 1 to {MAX_SLOTS:,}.")
    return int(text)


def split_host(word: str) -> tuple[str | None, str, str | None]:
    """Split `user@host:number` into its parts. An IPv6 address needs brackets before a number.

    The number gives the slots, or in some host files the port of ssh.
    """
    user, _, rest = word.rpartition("@")
    if user and not re.fullmatch(r"\w[\w.@-]*", user):
        raise BadInput("what stands before the @ is no user name.")
    if match := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?|([^:]*):([^:]*)", rest):
        ipv6_address, number_after_brackets, name, number_after_name = match.groups()
        if ipv6_address:
            return user or None, checked_host(ipv6_address), number_after_brackets
        return user or None, checked_host(name), number_after_name
    return user or None, checked_host(rest), None


def hosts_in(word: str, default_slots: int = 1) -> Iterable[Host]:
    """The hosts of a word of the form `[user@]host[:slots]`, where the host may be a range."""
    for name in expand(word):
        try:
            user, host, slots = split_host(name)
            yield Host(host, default_slots if slots is None else parse_slots(slots), user)
        except BadInput as problem:
            shown = shortened(name.rpartition("@")[2], 100)
            raise BadInput(f"Cannot read the host '{shown}': {problem}") from None


def parse_host_list(*texts: str, default_slots: int = 1) -> tuple[Host, ...]:
    words = (word for text in texts for word in split_words(without_boms(text, " ")))
    hosts = merged(host for word in words for host in hosts_in(word, default_slots))
    if not hosts:
        raise BadInput(f"The list of hosts is empty: {UNSET_HINT}")
    return hosts
