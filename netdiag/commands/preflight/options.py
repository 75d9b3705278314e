"""What the user asked of a preflight."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from netdiag.commands.one_host.job import JobFlags
from netdiag.core.deadline import Deadline
from netdiag.facts.node_facts import MeetingRecord


class Request(NamedTuple):
    command: Sequence[str] = ()
    flags: JobFlags = JobFlags()
    timeout: float | None = None
    seconds_spent: float = 0.0  # of the timeout, on starting up
    is_local_only: bool = False
    token: bytes = b""
    mesh: bool = False
    bandwidth: bool = False
    min_bandwidth: float | None = None
    fix: bool = False
    own_flags: Sequence[str] = ()  # for the preflight that a script's launcher will get
    waiting_launcher: int = 0  # in that preflight, the launcher's process id


class Tolerance(NamedTuple):
    ignored: Collection[str] = ()
    strict: bool = False
    warn_only: bool = False


class Options(NamedTuple):
    """The request as a meeting needs it, once the job is known."""

    deadline: Deadline
    is_timeout_given: bool = False
    token: bytes = b""
    is_local_only: bool = False
    mesh: bool = False
    bandwidth: bool = False
    min_bandwidth: float | None = None
    fix: bool = False
    on_record: Callable[[MeetingRecord], None] | None = None
