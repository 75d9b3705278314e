"""What a node can find on its job's port, in place of the leader of its meeting."""

from enum import Enum, auto
from typing import NamedTuple


class Occupant(Enum):
    # No connection was made.
    NOTHING = auto()
    SILENT = auto()
    STRANGER = auto()
    # A preflight has the port, but it has another token or belongs to another scheduler job.
    OTHER_PREFLIGHT = auto()
    # A preflight has the port, but its launcher has another id for the job.
    OTHER_RENDEZVOUS = auto()
    OTHER_VERSION = auto()
    OWN_JOB = auto()
    # The server is of the right kind, but it is another job's or does not say whose it is.
    OTHER_STORE = auto()
    # The server has this job's id, but its job has ended.
    FINISHED_JOB = auto()


class Obstacle(NamedTuple):
    occupant: Occupant
    words: str
