"""What the library's functions return. `--json` prints the same fields."""

from dataclasses import dataclass
from typing import Literal

from netdiag.engine.resolution.verdicts import Verdict


@dataclass(frozen=True, kw_only=True)
class ResolvedAddress:
    address: str
    local: bool | None
    """Whether the kernel delivers it to this host; None where nothing could tell."""


@dataclass(frozen=True, kw_only=True)
class EndpointVerdict:
    input: str
    host: str
    port: int | None
    verdict: Verdict
    meant_for_this_host: bool
    addresses: tuple[ResolvedAddress, ...]
    reasons: tuple[str, ...]
    """Sentences for people. Their wording may change."""


@dataclass(frozen=True, kw_only=True)
class TraceStep:
    source: Literal["hosts", "dns", "module"]
    name: str
    """What was looked for: with `dns`, one search expansion."""
    where: str
    """The hosts file and line, the name server, or the NSS module."""
    status: str
    """`found`, `not-found` or `not-traced`; with `dns`, the rcode or why none came."""
    addresses: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Resolution:
    name: str
    verdict: Verdict
    addresses: tuple[ResolvedAddress, ...]
    """The system resolver's answer, which is the one that a job gets."""
    error: str | None
    seconds: float | None
    trace: tuple[TraceStep, ...]
    trace_addresses: tuple[str, ...]
    trace_complete: bool
