"""A line by which a log shows why its job failed."""

import re
from collections.abc import Callable, Iterable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from netdiag.core.causes import CauseKind


class Weight(IntEnum):
    """File order is not time order, so a cause beats its echoes by what it is."""

    FAINT = auto()  # it wraps another error, which says more
    ECHO = auto()  # what the other ranks say when one has gone
    STALL = auto()  # a wait in a collective timed out, after which the ranks go
    VAGUE = auto()  # a connection failed, with no place named
    ABSENCE = auto()  # a wait for members timed out
    KILLED = auto()  # a process was ended from outside
    NO_CONNECTION = auto()  # a connection to a named place failed
    OWN_FAILURE = auto()  # this process failed by itself, as when it ran out of memory
    MISCONFIGURED = auto()  # a name, port or setting is wrong, so the job could never have run


class Gravity(Enum):
    FATAL = auto()
    BY_LEVEL = auto()  # fatal, unless the line is a warning or the job goes on
    WARNING = auto()  # counts if the log ends there, or if it explains a failed connection
    HINT = auto()  # counts only if it explains a failed connection


HOST, PORT = r"(?P<host>[\w.:%-]{1,255}?)", r"(?P<port>\d{1,5})"
NAME = r"(?P<host>[\w.-]{0,254}\w)"  # for where nothing marks the end
ENDPOINT = rf"\[?{HOST}\]?:{PORT}\b(?![:.\]]\w)"
Endpoints = Iterable[tuple[str | None, str | None]]
# How programs write a place, from the least ambiguous form to the most.
PLACES = (
    r"host='?([\w.:-]{1,255})'?, port='?(\d{1,5})",
    r"\(['\"]([\w.:-]{1,255})['\"], (\d{1,5})[,)]",
    r"\b(?:host|to) ([\w.:-]{1,255}) port (\d{1,5})",
    r"\[([\da-f]*:[\w:.%]{1,60})\]:(\d{1,5})\b",
    r"(?<![\w./-])([a-z][\w.-]{0,254})/(?:[\d.]{7,15}|<unresolved>):(\d{1,5})\b",
    r"(?<![\w.-])(\d{1,3}(?:\.\d{1,3}){3}):(\d{1,5})\b",
    r"(?:://|(?:\bto|\bat|\bfor|tcp|address|host):? ['\"]?)"
    r"([A-Za-z][\w.-]{0,254}):(\d{2,5})\b(?!:\d)",
)
OUT_OF_MEMORY = "not the network: a process ran out of memory"
KILLED_FOR_MEMORY = "not the network: a process got SIGKILL, most likely for using too much memory"
LOOK_FOR_THE_KILL = (
    "Look for an OOM kill in `dmesg` or the scheduler's record, and give the job more memory."
)
SOURCE_FILE = r".*\.(c|cc|cpp|h|hpp|py|java|scala|go|jl|rs)"


def places_in(line: str) -> Endpoints:
    for pattern in PLACES:
        if found := [p for p in re.findall(pattern, line) if not re.fullmatch(SOURCE_FILE, p[0])]:
            return found[-1:]  # a line that names both ends names the peer last
    return ()


def bound_port(line: str) -> Endpoints:
    ports = re.findall(r"(?:[Pp]ort:? (?:is )?|\]:|\d\.\d+:|[*: ]:|', )(\d{2,5})\b(?!:\d)", line)
    return [(None, port) for port in ports[-1:]]


class Signature(NamedTuple):
    trigger: str  # a part of every line that matches, which is much cheaper to look for
    pattern: str  # its groups `host` and `port` name the place
    cause: CauseKind
    weight: Weight
    example: str
    look_alike: str  # a line that must not give this cause
    gravity: Gravity = Gravity.FATAL
    dials_peer: bool | None = False  # and not its coordinator; None where another line says which
    # This matches that other line. Its group `peer` matches if a peer was dialled.
    dial_context: str | None = None
    endpoints: Callable[[str], Endpoints] | None = None  # from the line, in place of the groups
    # These replace the words of its cause, where the line shows more. A doubt needs a claim.
    claim: str = ""
    doubt: str = ""
    advice: str = ""
    framework: str = ""  # filled in from the framework that declares it
