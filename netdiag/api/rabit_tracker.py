"""The tracker as a class, in the place of `xgboost.tracker.RabitTracker`."""

import logging
import operator
import threading
from collections.abc import Iterable
from typing import cast

from netdiag.commands.tracker.job import SortBy
from netdiag.commands.tracker.opening import CannotOpen, allow_list, listen_where, open_tracker
from netdiag.commands.tracker.roll_call import who_is_missing
from netdiag.commands.tracker.server import Settings, TrackerServer
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.events import Event
from netdiag.core.findings import Finding
from netdiag.core.text import shown
from netdiag.engine.cluster.hosts import parse_host_list
from netdiag.engine.host.addresses import is_unspecified, literal_address
from netdiag.engine.host.live import LiveSystem
from netdiag.report.results import finding_text
from netdiag.report.tracker import event_lines, print_worker_text

LOG = logging.getLogger("netdiag.tracker")
WARNING_EVENTS = ("dropped", "error", "restarting", "left")


class TrackerError(ValueError):
    """The tracker cannot listen, timed out, or was misused. A `ValueError`, as XGBoost's is."""


class RabitTracker:
    """The rendezvous server for XGBoost's workers.

    The constructor listens, `start` serves on a thread, and `wait_for` joins it. A `with` block
    starts the tracker and frees it. `timeout` covers gathering only, and 0 waits for ever.
    `expect` names the workers' hosts for the timeout's message. `allow` lists the networks that
    may connect.
    """

    def __init__(
        self,
        n_workers: int,
        host_ip: str | None = None,
        port: int = 0,
        sortby: str = "host",
        timeout: float = 0,
        *,
        expect: Iterable[str] | None = None,
        allow: Iterable[str] | None = None,
    ) -> None:
        try:
            if sortby not in ("host", "task"):
                raise BadInput(f"sortby must be 'host' or 'task', not {sortby!r}.")
            self._settings = Settings(
                operator.index(n_workers),
                cast("SortBy", sortby),
                checked_seconds("timeout", max(timeout, 0), zero_allowed=True),
                None if allow is None else allow_list(_as_list(allow)),
            )
            self._expected = () if expect is None else parse_host_list(*_as_list(expect))
            host, port = listen_where(host_ip or None, int(port or 0))
            system = LiveSystem(Deadline(DEFAULT_TIMEOUT))
            self._opening = open_tracker(system, host, port, self._settings.workers)
        except BadInput as problem:
            raise TrackerError(str(problem)) from None
        except CannotOpen as failure:
            raise TrackerError(_why_it_cannot_open(failure)) from None
        address = literal_address(host.host) if host else None
        # XGBoost's tracker hands a wildcard address to the workers as it is, so this one does too.
        if address and is_unspecified(address):
            self._opening = self._opening._replace(address=address)
        _log_findings(self._opening.results.findings)
        self._server: TrackerServer | None = None
        self._ended = threading.Event()
        self._failure: str | None = None
        self._is_freed = False
        self._may_start_again = False

    def start(self) -> None:
        """Serve the workers, on a daemon thread."""
        # Code written for XGBoost's class calls `start` even if a `with` block has done so.
        if self._may_start_again:
            self._may_start_again = False
            return
        if self._server or self._is_freed:
            raise TrackerError("The tracker has been started or freed already.")
        opening = self._opening
        self._server = TrackerServer(
            opening.listener, self._settings, opening.spare_connections, _log_events
        )
        threading.Thread(
            target=self._serve, args=[self._server], name="netdiag-tracker", daemon=True
        ).start()

    def worker_args(self) -> dict[str, str | int]:
        """The arguments for `xgboost.collective.CommunicatorContext`."""
        if self._is_freed:
            raise TrackerError("The tracker has been freed.")
        return self._opening.worker_args()

    def wait_for(self, timeout: float | None = None) -> None:
        """Wait until every worker has shut down. If `timeout` passes, the tracker goes on."""
        if self._server is None:
            return
        seconds = min(timeout, threading.TIMEOUT_MAX) if timeout and timeout > 0 else None
        if not self._ended.wait(seconds):
            job = self._server.job
            if job.phase == "running":
                state = f"{len(job.active)} of {job.size} still run"
            else:
                state = f"{len(job.waiting)} of {job.size} have joined"
            raise TrackerError(f"Timeout waiting for the tracker's workers: {state}.")
        if self._failure:
            raise TrackerError(self._failure)

    def free(self) -> None:
        """Stop, and release the port. Workers get no abort: they may be threads of this process."""
        self._is_freed = True
        if self._server:
            self._server.stop(abort=False)
            self._ended.wait()
        self._opening.listener.close()

    def __enter__(self) -> "RabitTracker":
        if self._server is None:
            self.start()
            self._may_start_again = True
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def _serve(self, server: TrackerServer) -> None:
        try:
            server.run()
            if server.job.phase == "timed-out":
                missing = who_is_missing(
                    LiveSystem(Deadline(DEFAULT_TIMEOUT)),
                    server.job,
                    self._opening,
                    self._settings.timeout,
                    self._expected,
                )
                self._failure = finding_text(missing)
        except Exception as error:
            LOG.exception("The tracker failed.")
            self._failure = f"The tracker failed: {error!r}"
        finally:
            self._ended.set()


def _as_list(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _why_it_cannot_open(failure: CannotOpen) -> str:
    results = failure.results.ranked()
    reasons = [finding_text(finding) for finding in results.findings]
    reasons += [f"{skipped.check}: {skipped.reason}" for skipped in results.not_run]
    return "\n".join(reasons)


def _log_events(events: list[Event]) -> None:
    print_worker_text(events, to_stderr=False)
    for event, line in event_lines(events):
        level = logging.WARNING if event.kind in WARNING_EVENTS else logging.INFO
        LOG.log(level, "%s", shown(line))
    _log_findings(Finding(**event.fields) for event in events if event.kind == "finding")


def _log_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        level = logging.INFO if finding.severity == "info" else logging.WARNING
        LOG.log(level, "%s", finding_text(finding))
