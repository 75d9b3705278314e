"""What a node can find on its job's port, in place of the leader of its meeting."""

from enum import Enum, auto
from typing import NamedTuple


class Occupant(Enum):
    NOTHING = auto()  # no connection was made
    SILENT = auto()
    STRANGER = auto()
    OTHER_PREFLIGHT = auto()  # with another token, or of another scheduler job
    OTHER_RENDEZVOUS = auto()  # a preflight whose launcher has another id for the job
    OTHER_VERSION = auto()
    OWN_JOB = auto()
    OTHER_STORE = auto()  # the right kind of server, but another job's, or it does not say
    FINISHED_JOB = auto()  # this job's id, on a server whose job has ended


class Obstacle(NamedTuple):
    occupant: Occupant
    words: str
