"""Choose the cause from what all of a job's logs show. The order of the logs does not matter."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.commands.logs.reader import (
    OWN_EXCEPTION,
    UNKNOWN_ERROR,
    UNRELATED_ERROR,
    Log,
    Sighting,
)
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.integrations.signature import Gravity, Signature, Weight

MAX_NAMED, MAX_QUOTED, MAX_TIMELINE = 32, 3, 5
WAITS = (causes.COLLECTIVE_TIMEOUT, causes.PEER_DIED, causes.MISSING)
ABOUT_ITS_OWN_HOST = (causes.NOT_NETWORK, causes.SHARED_MEMORY)


class Suspect(NamedTuple):
    """A log that shows no error, while the others wait for somebody."""

    name: str
    path: str
    last_line: str


class Cause(NamedTuple):
    kind: CauseKind
    signature: Signature = UNKNOWN_ERROR
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    is_certain: bool = True
    evidence: tuple[Sighting, ...] = ()  # for `none`, the first error
    timeline: tuple[Sighting, ...] = ()
    suspects: tuple[Suspect, ...] = ()


def _in_time(sighting: Sighting) -> tuple[object, ...]:
    return sighting.time is None, sighting.time or (), sighting.path, sighting.line_number


def _is_before(first: Sighting, second: Sighting) -> bool:
    return bool(first.time and second.time and first.time < second.time)


def find_cause(logs: Sequence[Log]) -> Cause:
    everything = sorted((one for log in logs for one in log.sightings), key=_in_time)
    known = [one for one in everything if one.signature.cause != causes.NONE]
    fatal = [one for one in known if one.is_fatal]
    candidates = _drop_follow_on_errors(fatal)
    candidates += _telling_warnings(known, fatal)
    if all(one.signature.weight < Weight.ABSENCE for one in candidates):
        candidates += (one for log in logs for one in log.last_warnings if not fatal or one.hosts)
    candidates += _echoed_errors(everything, candidates)
    if not candidates:
        errors = [one for one in everything if one.is_fatal]
        return Cause(causes.NONE, evidence=tuple(errors[:1]))
    best = min(candidates, key=lambda one: (-one.signature.weight, not one.hosts, _in_time(one)))
    signature = best.signature
    alike = [
        one
        for one in sorted(candidates, key=lambda one: (one is not best, _in_time(one)))
        if one.signature.cause == signature.cause
        and (one.signature.weight == signature.weight or not best.hosts)
    ]
    suspects = tuple(_silent(logs)) if signature.cause in WAITS else ()
    hosts = [*(one.name for one in suspects), *(host for one in alike for host in one.hosts)]
    if signature.cause in ABOUT_ITS_OWN_HOST:
        hosts += filter(None, (one.writer.host for one in alike))
    ports = [port for one in alike for port in one.ports]
    ports = ports or [port for one in known if set(one.hosts) & set(hosts) for port in one.ports]
    return Cause(
        kind=signature.cause,
        signature=signature,
        hosts=tuple(dict.fromkeys(hosts))[:MAX_NAMED],
        ports=tuple(dict.fromkeys(ports))[:MAX_NAMED],
        is_certain=best.is_fatal
        and signature.weight
        in (Weight.STALL, Weight.ABSENCE, Weight.OWN_FAILURE, Weight.MISCONFIGURED)
        and signature.cause != causes.LOOPBACK
        and signature is not OWN_EXCEPTION,
        evidence=tuple(sorted(list(dict.fromkeys(alike))[:MAX_QUOTED], key=_in_time)),
        timeline=_timeline(best, fatal),
        suspects=suspects,
    )


def _drop_follow_on_errors(fatal: list[Sighting]) -> list[Sighting]:
    """Where the lines have times, what came later cannot be the cause of what came first."""
    of_network = [one for one in fatal if one.signature.cause != causes.NOT_NETWORK]
    first = next((one for one in of_network if one.signature.weight > Weight.FAINT), None)

    def is_sequel(sighting: Sighting) -> bool:
        if first is None or not _is_before(first, sighting):
            return False
        if sighting.signature is OWN_EXCEPTION:
            return first.signature.weight > Weight.ECHO
        if sighting.signature.weight is Weight.STALL:
            return first.signature.cause == causes.PEER_DIED
        return sighting.signature.weight is Weight.KILLED and first.signature.weight in (
            Weight.STALL,
            Weight.ABSENCE,
        )

    return [one for one in fatal if not is_sequel(one)]


def _telling_warnings(known: list[Sighting], fatal: list[Sighting]) -> Iterator[Sighting]:
    """Those that say why a connection failed."""
    failed = [one for one in fatal if one.signature.cause == causes.UNREACHABLE]
    frameworks = {one.signature.framework for one in failed} - {""}
    dialled = {host for one in failed for host in one.hosts}
    for one in known if failed else ():
        is_declared = (
            one.signature.gravity is not Gravity.BY_LEVEL or one.signature.framework in frameworks
        )
        is_related = one.signature.cause in (causes.UNRESOLVED, causes.UNREACHABLE, causes.LOOPBACK)
        if (
            not one.is_fatal
            and is_related
            and (dialled & set(one.hosts) or (is_declared and not dialled))
        ):
            yield one


def _echoed_errors(everything: list[Sighting], candidates: list[Sighting]) -> Iterator[Sighting]:
    """An unknown error clears the network only if all that the others saw was its process go."""
    if not candidates or any(one.signature.cause != causes.PEER_DIED for one in candidates):
        return
    for one in everything:
        is_first = not any(
            _is_before(echo, one)
            or (
                (echo.path, echo.writer) == (one.path, one.writer)
                and echo.line_number < one.line_number
            )
            for echo in candidates[:MAX_NAMED]
        )
        if one.signature is UNRELATED_ERROR and one.is_fatal and is_first:
            yield one._replace(signature=OWN_EXCEPTION)
            return


def _timeline(best: Sighting, fatal: list[Sighting]) -> tuple[Sighting, ...]:
    """The cause, and then the first failure of each other log or stream."""
    firsts = {(best.path, best.writer.label, best.writer.rank): best}
    for one in fatal:
        firsts.setdefault((one.path, one.writer.label, one.writer.rank), one)
    has_spread = (
        len({(one.path, one.writer.label, one.signature.cause) for one in firsts.values()}) > 1
    )
    return tuple(firsts.values()) if has_spread else ()


def _process_of(path: str) -> str:
    """A process's stdout and stderr are often two files."""
    return re.sub(
        r"(/std(out|err)\.log|/error\.json|[._-](std)?(out|err)(\.\w+)?|\.\w+)$",
        "",
        path.removesuffix(".gz"),
    )


def _silent(logs: Sequence[Log]) -> Iterator[Suspect]:
    troubled = {
        _process_of(log.path)
        for log in logs
        if any(one.is_fatal for one in log.sightings) or log.last_warnings
    }
    # A folder may hold a script or a configuration too, so a suspect must look like the others.
    endings = {os.path.splitext(log.path)[1] for log in logs if _process_of(log.path) in troubled}
    quiet = {
        process: log
        for log in sorted(logs, key=lambda log: (bool(log.last_line), log.path))
        if (process := _process_of(log.path)) not in troubled
        and os.path.splitext(log.path)[1] in endings
        and not log.has_succeeded
    }
    for process, log in sorted(quiet.items()) if len(quiet) <= len(troubled) else ():
        name = os.path.basename(process)
        yield Suspect(process if name.isdigit() else name, log.path, log.last_line)
    for log in sorted(logs, key=lambda log: log.path):
        labels = [label for label in log.labels if label not in log.troubled_labels]
        if 2 * len(labels) <= len(log.labels):
            yield from (Suspect(label, log.path, "") for label in labels)
