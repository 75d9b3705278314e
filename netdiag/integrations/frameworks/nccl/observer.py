"""Look into a running NCCL job, and decide whether it is safe to ask its RAS."""

import time
from collections.abc import Mapping, Sequence

from netdiag.core import fixes
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.findings import Finding, NotRun
from netdiag.core.limits import MAX_RAS_BYTES
from netdiag.engine.host.addresses import is_ipv6, is_unspecified
from netdiag.engine.host.answers import TcpConnection
from netdiag.engine.host.system import known
from netdiag.engine.resolution.ranges import named
from netdiag.facts.collectives import Standing
from netdiag.integrations.frameworks.nccl import ras, version
from netdiag.integrations.frameworks.nccl.comparison import VERSIONS_DIFFER
from netdiag.integrations.frameworks.nccl.settings import Settings, number_of
from netdiag.integrations.frameworks.torch_backend import TORCH_THREADS, backend_among
from netdiag.integrations.observer import Observer, Worker

WATCHDOG_THREAD = "pt_nccl_watchdg"
ASKING = "asking NCCL's RAS which rank is late"
FIRST_WITH_RAS = (2, 24)
# A query can crash the versions before this one (NCCL's issues 1669 and 1762).
FIRST_SAFE = (2, 29, 2)
# RAS waits this long for a rank that does not answer.
SECONDS_FOR_A_RANK = 3
# Counts differ in any job that runs, so only those that stay put for this long say anything.
SECONDS_BETWEEN_QUERIES = 0.4


class NcclObserver(Observer):
    def is_used_by(self, worker: Worker, frameworks: Sequence[str]) -> bool:
        if WATCHDOG_THREAD in worker.threads or _ras_listeners([worker]):
            return True
        # A torch that was built for CUDA loads NCCL whichever backend it uses.
        if TORCH_THREADS.connecting in worker.threads:
            return False
        may_use_it = not frameworks or backend_among(frameworks) is not None
        return may_use_it and isinstance(_loaded_version(worker), str)

    def version_in(self, worker: Worker) -> str:
        loaded = _loaded_version(worker)
        return loaded if isinstance(loaded, str) else ""

    def compare_versions(self, hosts_by_version: Mapping[str, Sequence[str]]) -> Finding | None:
        if not version.has_conflict(hosts_by_version):
            return None
        clauses = [f"{text} on {named(hosts, 4)}" for text, hosts in hosts_by_version.items()]
        return VERSIONS_DIFFER.found(
            "error",
            f"the job cannot start, because NCCL's version is {', but '.join(clauses[:4])}",
            ["netdiag read each version from the library that the worker has loaded"],
            fixes.step(VERSIONS_DIFFER.remedy),
        )

    def ask(
        self, workers: Sequence[Worker], deadline: Deadline, *, is_forced: bool
    ) -> Standing | NotRun:
        listeners = _ras_listeners(workers)
        release = version.parse_version(self.version_in(workers[0]))
        if not listeners:
            return NotRun(ASKING, _why_it_is_off(release), needed=is_forced)
        if not is_forced and (reason := _why_it_is_unsafe(workers[0], listeners, release)):
            return NotRun(ASKING, f"{reason}. --ras asks anyway")
        try:
            first = _query(listeners[0], workers, deadline)
            if first.missing:
                return ras.standing_of(first, first)
            time.sleep(min(SECONDS_BETWEEN_QUERIES, deadline.left()))
            return ras.standing_of(first, _query(listeners[0], workers, deadline))
        except BadInput as error:
            return NotRun(ASKING, str(error), needed=is_forced)
        except OSError as error:
            return NotRun(ASKING, error.strerror or "it did not answer", needed=is_forced)


def _loaded_version(worker: Worker) -> object:
    return worker.system.loaded_version(worker.pid, version.LIBRARY, version.VERSION_IN_LIBRARY)


def _ras_listeners(workers: Sequence[Worker]) -> list[TcpConnection]:
    address = Settings(workers[0].system, version.NEWEST_KNOWN).get("NCCL_RAS_ADDR") or ""
    port = number_of(address.rpartition(":")[2], ras.USUAL_PORT)
    return [
        listener for worker in workers for listener in worker.listeners if listener.port == port
    ]


def _why_it_is_off(release: version.Release | None) -> str:
    if release and release < FIRST_WITH_RAS:
        return f"NCCL {version.spelled(release)} has none"
    return "it does not listen here, as under NCCL_RAS_ENABLE=0 or before NCCL has started"


def _why_it_is_unsafe(
    worker: Worker, listeners: list[TcpConnection], release: version.Release | None
) -> str | None:
    if release is None:
        return "a query can crash some versions, and the job's version is not known"
    if release < FIRST_SAFE:
        return f"a query can crash NCCL {version.spelled(release)}"
    if release[:2] > version.NEWEST_KNOWN:
        return f"a query has crashed some versions, and {version.spelled(release)} is untested"
    # All of a user's ranks on a host share the port, and the kernel picks one for each query.
    own_inodes = {listener.inode for listener in listeners}
    for other in known(worker.system.tcp_connections()):
        is_on_the_port = other.state == "LISTEN" and other.port == listeners[0].port
        if is_on_the_port and other.inode not in own_inodes:
            return "another job shares its port, and might get the query"
    return None


def _query(listener: TcpConnection, workers: Sequence[Worker], deadline: Deadline) -> ras.Status:
    from netdiag.engine.probes.identify import send_and_read

    address = listener.address
    if is_unspecified(address):
        address = "::1" if is_ipv6(address) else "127.0.0.1"
    answer = send_and_read(
        address,
        listener.port,
        ras.request(SECONDS_FOR_A_RANK),
        lambda data: False,  # RAS closes the connection after its report.
        deadline.capped(SECONDS_FOR_A_RANK + 2),
        MAX_RAS_BYTES,
    )
    if not answer.closed:
        raise BadInput("its report did not come in time, or was too long")
    status = ras.parse_status(answer.data.decode(errors="replace"))
    if status.pids and status.pids.isdisjoint(worker.pid for worker in workers):
        raise BadInput("another job on this host answered")
    return status
