"""How far a job's ranks have come in their collective operations, by the job's own account.

The names of these fields are a part of the format of `why --save`: add some, but rename none.
"""

from enum import Enum
from typing import Literal, NamedTuple


class Asking(str, Enum):
    """Whether the job's own service for its state may be asked. It answers for all nodes."""

    NEVER = "never"
    IF_SAFE = "if-safe"
    ALWAYS = "always"


class Call(NamedTuple):
    """One collective that a rank has begun."""

    # All ranks of a group count their collectives alike.
    number: int
    operation: str
    # This is set only if all ranks must give the operation the same amount of data.
    size: str = ""
    # This is the file and line of the job's own code that made the call.
    source: str = ""
    # This is in seconds since 1970.
    began: float = 0.0


class GroupRecord(NamedTuple):
    """What one rank has done in one group of ranks."""

    name: str
    # This is empty if the record does not list the group's ranks.
    members: tuple[int, ...] = ()
    has_all_ranks: bool = False
    # These are the calls around the one that the rank waits in, and its last.
    calls: tuple[Call, ...] = ()
    # The rank waits in the collective with this number. It is 0 if it has finished them all, and
    # None if the record does not say.
    waits_in: int | None = None
    # The ranks of this group count their collectives alike.
    is_comparable: bool = True
    # The record notes a finished collective at once. Otherwise, `waits_in` may lag a moment.
    is_prompt: bool = True


class RankRecord(NamedTuple):
    """The collectives that one rank has recorded."""

    rank: int
    path: str
    groups: tuple[GroupRecord, ...] = ()
    # The record goes back to the rank's first collective.
    is_whole: bool = False
    # The rank has not finished a send, a receive, or a batch of operations.
    waits_for_a_peer: bool = False


class Rank(NamedTuple):
    # This is None if only the process is known.
    number: int | None
    address: str = ""
    pid: int = 0
    host: str = ""

    @property
    def label(self) -> str:
        name = f"process {self.pid}" if self.number is None else f"rank {self.number}"
        where = self.host or self.address
        return f"{name} on {where}" if where else name


class Standing(NamedTuple):
    """How the ranks stand to each other."""

    # - advancing: they begin new collectives.
    # - level: all have begun the same ones.
    # - late: `ranks` have not begun the collective in which the others wait.
    # - astray: `ranks` have begun another collective than the others.
    # - missing: nothing is heard from `ranks`.
    state: Literal["advancing", "level", "late", "astray", "missing"]
    # This names what gave the account, such as "NCCL's RAS".
    witness: str
    ranks: tuple[Rank, ...] = ()
    # This names the collective of the other ranks, such as "all-reduce 501".
    collective: str = ""
    # This says what the ranks that are astray have called.
    instead: str = ""
    evidence: tuple[str, ...] = ()
    # A rank has met an error, and so can never finish its collective.
    has_error: bool = False
    # The late ranks are known to have finished all that they had begun.
    have_finished: bool = False
