"""Choose the cause from what all of a job's logs show. The order of the logs does not matter."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.commands.logs.sightings import (
    NON_NETWORK_EXCEPTION,
    OWN_EXCEPTION,
    UNKNOWN_ERROR,
    Log,
    Sighting,
)
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.findings import Finding
from netdiag.integrations.clues import Confirming
from netdiag.integrations.signature import Fatality, Signature, Weight

MAX_NAMED = 32
MAX_QUOTED = 3
# With these causes, the logs that show an error were waiting for another process.
WAITS = (causes.COLLECTIVE_TIMEOUT, causes.PEER_DIED, causes.MISSING)
# With these causes, the host that wrote the line is the one at fault.
ABOUT_ITS_OWN_HOST = (causes.NOT_NETWORK, causes.SHARED_MEMORY)
# A line with one of these weights says for certain what has happened. A failed connection or a
# killed process weighs much too, but may itself be the effect of something that no log shows.
CERTAIN_WEIGHTS = (Weight.STALL, Weight.ABSENCE, Weight.OWN_FAILURE, Weight.MISCONFIGURED)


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
    evidence: tuple[Sighting, ...] = ()  # If the kind is `none`, this holds the first error.
    timeline: tuple[Sighting, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    # These lines say what the ranks' dumps of their collectives show.
    recorded: tuple[str, ...] = ()
    # The claim rests on the dumps or on several lines, and names all that it is about.
    is_from_details: bool = False
    # The details point to these ranks.
    ranks: tuple[int, ...] = ()
    # The logs are all those of one of the scheduler's jobs, so there are no more to give.
    is_from_all_logs: bool = False
    # These are all the kept lines with this cause, with the strongest first.
    supporting: tuple[Sighting, ...] = ()
    confirming: Confirming | None = None
    # These say what slows the job down, whether or not it has failed.
    warnings: tuple[Finding, ...] = ()
    # These logs were left out, because they are another job's.
    earlier_logs: tuple[str, ...] = ()


def _time_order(sighting: Sighting) -> tuple[object, ...]:
    """A sort key that puts the lines without a time last."""
    return sighting.time is None, sighting.time or (), sighting.path, sighting.line_number


def _strongest_first(sighting: Sighting) -> tuple[object, ...]:
    """A sort key that prefers a heavy line, then one that names a host, then an early one."""
    return -sighting.signature.weight, not sighting.hosts, _time_order(sighting)


def _is_before(first: Sighting, second: Sighting) -> bool:
    if not first.time or not second.time:
        return False
    return first.time < second.time


def strongest_cause(logs: Sequence[Log]) -> Cause:
    sightings = sorted((sighting for log in logs for sighting in log.sightings), key=_time_order)
    known = [sighting for sighting in sightings if sighting.signature.cause != causes.NONE]
    fatal = [sighting for sighting in known if sighting.is_fatal]

    candidates = _drop_follow_on_errors(fatal) + _explaining_warnings(known, fatal)
    # If the errors are only echoes, stalls or vague, the warning that ends a log may say more.
    if all(candidate.signature.weight < Weight.ABSENCE for candidate in candidates):
        for log in logs:
            candidates += [warning for warning in log.last_warnings if warning.hosts or not fatal]
    if first_error := _error_behind_peer_deaths(sightings, candidates):
        candidates.append(first_error)
    if not candidates:
        errors = [sighting for sighting in sightings if sighting.is_fatal]
        return Cause(causes.NONE, evidence=tuple(errors[:1]))

    best = min(candidates, key=_strongest_first)
    kind = best.signature.cause
    supporting = _supporting(best, candidates)
    suspects = _suspects(logs) if kind in WAITS else ()
    hosts = _hosts_involved(kind, supporting, suspects)
    ports = _ports_involved(supporting, known, hosts)
    quoted = list(dict.fromkeys(supporting))[:MAX_QUOTED]
    return Cause(
        kind=kind,
        signature=best.signature,
        hosts=tuple(dict.fromkeys(hosts))[:MAX_NAMED],
        ports=tuple(dict.fromkeys(ports))[:MAX_NAMED],
        is_certain=_is_certain(best),
        evidence=tuple(sorted(quoted, key=_time_order)),
        timeline=_timeline(best, fatal),
        suspects=suspects,
        supporting=tuple(dict.fromkeys(supporting)),
    )


def _supporting(best: Sighting, candidates: list[Sighting]) -> list[Sighting]:
    """`best`, and then the other candidates with its cause, in time order.

    If `best` names a host, lighter candidates are left out.
    """
    alike = [s for s in candidates if s.signature.cause == best.signature.cause]
    if best.hosts:
        alike = [s for s in alike if s.signature.weight == best.signature.weight]
    return sorted(alike, key=lambda sighting: (sighting is not best, _time_order(sighting)))


def _hosts_involved(
    kind: CauseKind, supporting: list[Sighting], suspects: Sequence[Suspect]
) -> list[str]:
    hosts = [suspect.name for suspect in suspects]
    hosts += [host for sighting in supporting for host in sighting.hosts]
    if kind in ABOUT_ITS_OWN_HOST:
        hosts += [sighting.writer.host for sighting in supporting if sighting.writer.host]
    return hosts


def _ports_involved(
    supporting: list[Sighting], known: list[Sighting], hosts: list[str]
) -> list[int]:
    """The ports in the supporting lines, or else those in any line about the same hosts."""
    ports = [port for sighting in supporting for port in sighting.ports]
    if ports:
        return ports
    about_the_hosts = [sighting for sighting in known if set(sighting.hosts) & set(hosts)]
    return [port for sighting in about_the_hosts for port in sighting.ports]


def _is_certain(best: Sighting) -> bool:
    signature = best.signature
    if signature is OWN_EXCEPTION or signature.cause == causes.LOOPBACK:
        return False
    return best.is_fatal and signature.weight in CERTAIN_WEIGHTS


def _drop_follow_on_errors(fatal: list[Sighting]) -> list[Sighting]:
    """Leave out the errors that came after the first network error and can result from it."""
    network_errors = [
        error
        for error in fatal
        if error.signature.cause != causes.NOT_NETWORK and error.signature.weight > Weight.FAINT
    ]
    if not network_errors:
        return fatal
    kept = [error for error in fatal if not _follows_from(error, network_errors[0])]
    # The ports of a process that has died acknowledge nothing, so its peers get RDMA errors.
    if _has_crashed_first(kept, network_errors[0]):
        return [error for error in kept if error.signature.cause != causes.RDMA]
    return kept


def _has_crashed_first(fatal: list[Sighting], first_network_error: Sighting) -> bool:
    """Whether a log's first error is its own, and the times show no network error before it."""
    first_by_path: dict[str, Sighting] = {}
    for error in sorted(fatal, key=lambda error: error.line_number):
        first_by_path.setdefault(error.path, error)
    return any(
        error.signature.cause == causes.NOT_NETWORK
        and error.signature.weight >= Weight.KILLED
        and not _is_before(first_network_error, error)
        for error in first_by_path.values()
    )


def _follows_from(error: Sighting, first: Sighting) -> bool:
    if not _is_before(first, error):
        return False
    if error.signature is OWN_EXCEPTION:
        # A program raises its own exception after a real failure of the network.
        return first.signature.weight > Weight.ECHO
    if error.signature.weight is Weight.STALL:
        # A collective times out after a peer has died.
        return first.signature.cause == causes.PEER_DIED
    if error.signature.weight is Weight.KILLED:
        # A launcher kills its processes after a wait has timed out.
        return first.signature.weight in (Weight.STALL, Weight.ABSENCE)
    return False


def _explaining_warnings(known: list[Sighting], fatal: list[Sighting]) -> list[Sighting]:
    """The warnings that say why a connection failed."""
    failed_dials = [error for error in fatal if error.signature.cause == causes.UNREACHABLE]
    if not failed_dials:
        return []
    frameworks = {error.signature.framework for error in failed_dials} - {""}
    dialled_hosts = {host for error in failed_dials for host in error.hosts}

    def explains_the_failure(warning: Sighting) -> bool:
        signature = warning.signature
        if signature.cause not in (causes.UNRESOLVED, causes.UNREACHABLE, causes.LOOPBACK):
            return False
        if dialled_hosts:
            return any(host in dialled_hosts for host in warning.hosts)
        # No host links the two lines. The signature must then be declared as a warning or a hint,
        # or belong to a framework whose connection failed.
        return signature.fatality is not Fatality.BY_LEVEL or signature.framework in frameworks

    warnings = [sighting for sighting in known if not sighting.is_fatal]
    return [warning for warning in warnings if explains_the_failure(warning)]


def _error_behind_peer_deaths(
    sightings: list[Sighting], candidates: list[Sighting]
) -> Sighting | None:
    """The unknown exception that ended a process, if the others only saw that a peer died.

    In no other case does an unknown error show that the network is not at fault.
    """
    if not candidates or any(echo.signature.cause != causes.PEER_DIED for echo in candidates):
        return None
    echoes = candidates[:MAX_NAMED]
    for sighting in sightings:
        if sighting.signature is not NON_NETWORK_EXCEPTION or not sighting.is_fatal:
            continue
        if not any(_was_written_before(echo, sighting) for echo in echoes):
            return sighting._replace(signature=OWN_EXCEPTION)
    return None


def _was_written_before(first: Sighting, second: Sighting) -> bool:
    """True if the times show that order, or the line numbers of one writer do."""
    if _is_before(first, second):
        return True
    has_same_writer = first.path == second.path and first.writer == second.writer
    return has_same_writer and first.line_number < second.line_number


def _timeline(best: Sighting, fatal: list[Sighting]) -> tuple[Sighting, ...]:
    """The cause, and then the first failure of each other log, stream or rank.

    The timeline is empty if all of these show one cause in one stream.
    """
    first_by_writer: dict[tuple[str, str, int | None], Sighting] = {}
    for error in (best, *fatal):
        first_by_writer.setdefault((error.path, error.writer.label, error.writer.rank), error)
    timeline = tuple(first_by_writer.values())
    distinct = {(error.path, error.writer.label, error.signature.cause) for error in timeline}
    return timeline if len(distinct) > 1 else ()


def process_of(path: str) -> str:
    """The path without its ending. A process's stdout and stderr are often two files."""
    return re.sub(
        r"(/std(out|err)\.log|/error\.json|[._-](std)?(out|err)(\.\w+)?|\.\w+)$",
        "",
        _unpacked_name(path),
    )


def _extension(log: Log) -> str:
    return os.path.splitext(_unpacked_name(log.path))[1]


def _unpacked_name(path: str) -> str:
    return re.sub(r"\.(gz|xz|bz2)$", "", path)


def _suspects(logs: Sequence[Log]) -> tuple[Suspect, ...]:
    return (*_silent_processes(logs), *_silent_streams(logs))


def _silent_processes(logs: Sequence[Log]) -> Iterator[Suspect]:
    """The processes whose files show no error, unless they outnumber those that show one."""
    troubled = {
        process_of(log.path)
        for log in logs
        if any(sighting.is_fatal for sighting in log.sightings) or log.last_warnings
    }
    # A folder may hold a script or a configuration too, so a suspect must look like the others.
    extensions = {_extension(log) for log in logs if process_of(log.path) in troubled}
    silent: dict[str, Log] = {}
    # A file that has a last line sorts later, so it replaces an empty file of the same process.
    for log in sorted(logs, key=lambda log: (bool(log.last_line), log.path)):
        process = process_of(log.path)
        if process not in troubled and _extension(log) in extensions and not log.has_succeeded:
            silent[process] = log
    if len(silent) > len(troubled):
        return
    for process, log in sorted(silent.items()):
        name = os.path.basename(process)
        yield Suspect(process if name.isdigit() else name, log.path, log.last_line)


def _silent_streams(logs: Sequence[Log]) -> Iterator[Suspect]:
    """The labelled streams that show no error, where they are at most half of a log's streams."""
    for log in sorted(logs, key=lambda log: log.path):
        silent_labels = [label for label in log.labels if label not in log.troubled_labels]
        if 2 * len(silent_labels) <= len(log.labels):
            for label in silent_labels:
                yield Suspect(label, log.path, "")
