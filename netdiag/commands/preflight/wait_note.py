"""Keep the note by which `why` knows what this preflight waits for."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from netdiag.commands.preflight.place import place_of
from netdiag.core.codec import encode_message
from netdiag.core.deadline import Deadline
from netdiag.facts.spec import JobSpec
from netdiag.facts.waiting_preflight import FILE_NAME, WaitingPreflight


@contextmanager
def wait_noted(job: JobSpec, deadline: Deadline) -> Iterator[None]:
    place = place_of(job)
    note = WaitingPreflight(
        host=place.host,
        port=place.port,
        min_nodes=job.min_nodes,
        hosts=job.hosts,
        listed_as=job.listed_as,
        allocation=job.allocation.scheduler_id,
        began=time.time(),
        timeout=deadline.left(),
    )
    with ExitStack() as stack:
        # Only Linux has such files, and the meeting does not need one.
        with suppress(AttributeError, OSError):
            file = stack.enter_context(open(os.memfd_create(FILE_NAME), "wb", buffering=0))
            file.write(encode_message(note))
        yield
