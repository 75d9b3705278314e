"""Find the preflights that hold a job back while they wait for its nodes."""

import json
import time
from collections.abc import Iterator

from netdiag.commands.hangs.jobs import ProcessTable, RunningJob, owner_of, system_of
from netdiag.core.codec import decode
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.unpublished import LONGEST_SPARING, sparing_unpublished_names
from netdiag.facts.spec import JobSpec
from netdiag.facts.waiting_preflight import FILE_NAME, WaitingPreflight

PREFLIGHT = "preflight"


def waiting_preflights(table: ProcessTable) -> Iterator[RunningJob]:
    """Each preflight, as a launcher that gathers the job's nodes at the place where it meets."""
    machine = table.system
    for process in table.by_pid.values():
        if machine.shares_network(process.pid) is not True:
            continue
        if PREFLIGHT not in known(machine.command_line(process.pid)):
            continue
        note = _note_of(machine, process.pid)
        if note is None:
            continue
        spec = JobSpec(
            host=note.host,
            port=note.port,
            min_nodes=note.min_nodes,
            max_nodes=note.min_nodes,
            hosts=note.hosts,
            listed_as=note.listed_as,
        )
        # A preflight keeps asking whether it should lead, so it never misses its own name for good.
        spec = spec.with_server(patience=note.timeout, starts_here=False)
        spec = spec.with_command(launcher=PREFLIGHT).with_allocation(scheduler_id=note.allocation)
        # A lookup of a pod that is not published yet would make DNS deny it to the preflight too.
        system = sparing_unpublished_names(system_of(machine, process.pid), LONGEST_SPARING)
        yield RunningJob(
            spec,
            system,
            [process],
            launcher=process,
            owner=owner_of(machine, process.pid),
            seconds_in_preflight=max(time.time() - note.began, 0),
        )


def _note_of(machine: System, pid: int) -> WaitingPreflight | None:
    text = machine.memory_file(pid, FILE_NAME)
    if not isinstance(text, str):
        return None
    try:
        note: WaitingPreflight = decode(WaitingPreflight, json.loads(text)["fields"])
    except (ValueError, LookupError, TypeError):
        return None
    return note
