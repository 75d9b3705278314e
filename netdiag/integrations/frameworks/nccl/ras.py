"""The reports of RAS, NCCL's service for the state of a job (its `ras/client_support.cc`)."""

import json
import re
from collections import Counter
from typing import Any, Literal, NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.text import counted, listed
from netdiag.engine.host.addresses import strict_address
from netdiag.facts.collectives import Rank, Standing

USUAL_PORT = 28028
WITNESS = "NCCL's RAS"
MAX_RANKS_NAMED = 16
OPERATIONS = {
    "AllReduce": "all-reduce",
    "AllGather": "all-gather",
    "ReduceScatter": "reduce-scatter",
    "Broadcast": "broadcast",
    "Reduce": "reduce",
}
# ncclInProgress is no error.
NO_ERRORS = (0, 7)
# These read the text that versions before 2.28.7 give in place of JSON.
SECTION = re.compile(r"#\d+-\d+ \((\w+)\) (\w+)")
OPERATION = re.compile(r"different (\w+) operation counts")
COUNT = re.compile(r"launched up to operation (\d{1,18})|not launched any")
RANK = re.compile(r"Rank (\d{1,9}) .*process (\d{1,9}) on node (\S+)")

# This is a communicator's hash and the name of an operation, which has a count of its own.
Series = tuple[str, str]
# This stands for the ranks that a text report counts, but does not name.
OTHER_RANKS = Rank(None)


class Status(NamedTuple):
    # For each rank, this holds how many operations of the series it has launched.
    counts: dict[Series, dict[Rank, int]]
    missing: tuple[Rank, ...] = ()
    has_error: bool = False
    # These are the process ids of all ranks. A text report does not give them.
    pids: frozenset[int] = frozenset()


def request(seconds_for_a_rank: int) -> bytes:
    """The commands. A version without JSON refuses the first, and then gives its text."""
    return f"SET FORMAT json\nTIMEOUT {seconds_for_a_rank}\nVERBOSE STATUS\n".encode()


def parse_status(reply: str) -> Status:
    """Raises BadInput."""
    if "\nJob summary" in reply:
        return _from_text(reply)
    # 2.28.7 and 2.28.9 leave out a comma when a rank is missing.
    document = re.sub(r'("nvml_dev": -?\d+)(\s+")', r"\1,\2", reply[max(reply.find("{"), 0) :])
    try:
        return _from_json(json.loads(document)["communicators"])
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise BadInput("netdiag does not understand its report") from None


def _from_json(communicators: list[dict[str, Any]]) -> Status:
    ranks = _ranks_in_job(communicators)
    counts: dict[Series, dict[Rank, int]] = {}
    missing = []
    has_error = False
    for communicator in communicators:
        name = f"{communicator['hash']} {communicator.get('secondary_hash')}"
        for entry in communicator["ranks"]:
            has_error = has_error or entry["status"]["async_error"] not in NO_ERRORS
            for operation, count in entry["collective_counts"].items():
                counts.setdefault((name, operation), {})[ranks[_process(entry)]] = int(count)
        for entry in communicator.get("missing_ranks", ()):
            # A rank that answers has only left this communicator, or not yet joined it.
            if entry["status"]["unresponsive"] or entry["status"]["considered_dead"]:
                missing.append(ranks[_process(entry)])
    pids = frozenset(rank.pid for rank in ranks.values())
    return Status(counts, tuple(dict.fromkeys(missing)), has_error, pids)


def _process(entry: dict[str, Any]) -> tuple[str, int]:
    return str(entry["host"]), int(entry["pid"])


def _ranks_in_job(communicators: list[dict[str, Any]]) -> dict[tuple[str, int], Rank]:
    """Each process's rank. Only a communicator of all processes numbers them as the job does."""
    numberings = []
    for communicator in communicators:
        entries = (*communicator["ranks"], *communicator.get("missing_ranks", ()))
        numberings.append({_process(entry): int(entry["rank"]) for entry in entries})
    processes = {process for numbering in numberings for process in numbering}
    numbers = next((numbering for numbering in numberings if len(numbering) == len(processes)), {})
    return {
        (host, pid): Rank(numbers.get((host, pid)), strict_address(host) or "", pid)
        for host, pid in processes
    }


def _from_text(reply: str) -> Status:
    counts: dict[Series, dict[Rank, int]] = {}
    missing = []
    # With several communicators, a rank's number in one says nothing about its number in the job.
    groups = re.findall(r"(?m)^ +\d+ +(\d+) .* [A-Z]+ +[A-Z]+", reply)
    is_numbered = groups == ["1"]
    communicator = section = operation = ""
    count = 0
    for line in reply.splitlines():
        if match := SECTION.match(line):
            communicator, section = match.groups()
            operation = ""
        elif not line.startswith(" "):
            section = operation = ""
        elif match := OPERATION.search(line):
            operation = match[1]
        rank = OTHER_RANKS
        if match := RANK.search(line):
            number = int(match[1]) if is_numbered else None
            rank = Rank(number, strict_address(match[3]) or "", int(match[2]))
        if section == "INCOMPLETE" and rank != OTHER_RANKS:
            missing.append(rank)
        count_match = COUNT.search(line)
        if count_match:
            count = int(count_match[1] or 0)
        if operation and (count_match or rank != OTHER_RANKS):
            series = counts.setdefault((communicator, operation), {})
            series.setdefault(rank, count)
    return Status(counts, tuple(dict.fromkeys(missing)), "Asynchronous error" in reply)


def standing_of(earlier: Status, status: Status) -> Standing:
    """How the ranks stand, by two reports that were made a moment apart."""
    if status.missing:
        evidence = [f"{WITNESS} gets no answer from {counted(len(status.missing), 'rank')}"]
        if status.has_error:
            evidence.append("NCCL has met an error on another rank")
        named = status.missing[:MAX_RANKS_NAMED]
        return Standing("missing", WITNESS, named, "", "", tuple(evidence), status.has_error)
    if status.counts != earlier.counts:
        return Standing("advancing", WITNESS)
    uneven = {series: by for series, by in status.counts.items() if len(set(by.values())) > 1}
    if not uneven:
        line = f"{WITNESS} shows that all ranks have begun the same collectives"
        return Standing("level", WITNESS, evidence=(line,), has_error=status.has_error)
    behind: dict[Rank, Series] = {}
    ahead: dict[Rank, Series] = {}
    for series, by_rank in uneven.items():
        lowest = min(by_rank.values())
        for rank, count in by_rank.items():
            (behind if count == lowest else ahead).setdefault(rank, series)
    # A rank that is ahead in one series waits there itself, and so is not the cause.
    late = [rank for rank in behind if rank not in ahead]
    if late:
        return _standing("late", late, behind[late[0]], uneven, status)
    # Every rank waits for another. The fewest that wait in one series have most likely strayed.
    waiting_in = Counter(ahead.values())
    odd_series = min(waiting_in, key=waiting_in.__getitem__)
    astray = [rank for rank, series in ahead.items() if series == odd_series]
    standing = _standing("astray", astray, behind.get(astray[0], odd_series), uneven, status)
    return standing._replace(instead=_next_collective(odd_series, uneven[odd_series]))


def _standing(
    state: Literal["late", "astray"],
    ranks: list[Rank],
    series: Series,
    uneven: dict[Series, dict[Rank, int]],
    status: Status,
) -> Standing:
    named = sorted((rank for rank in ranks if rank != OTHER_RANKS), key=_by_number)
    counts = sorted(set(uneven[series].values()))
    line = (
        f"NCCL's status service (RAS) gives the {_name_of(series)} count as {counts[0]:,} on "
        f"{'that rank' if len(named) == 1 else 'those ranks'}, and "
        f"{listed(f'{count:,}' for count in counts[1:])} on the other ranks"
    )
    return Standing(
        state,
        WITNESS,
        ranks=tuple(named[:MAX_RANKS_NAMED]),
        collective=_next_collective(series, uneven[series]),
        evidence=(line,),
        has_error=status.has_error,
    )


def _by_number(rank: Rank) -> tuple[int, str, int]:
    return rank.number or 0, rank.address, rank.pid


def _name_of(series: Series) -> str:
    _, operation = series
    return OPERATIONS.get(operation, operation)


def _next_collective(series: Series, by_rank: dict[Rank, int]) -> str:
    return f"{_name_of(series)} {min(by_rank.values()) + 1}"
