"""Look at the running processes on a job's hosts, and judge them."""

import time
from typing import NamedTuple

from netdiag.checks.hangs.judge import HangVerdict, judge
from netdiag.commands.fleet.patience import patience_for_views
from netdiag.commands.fleet.sessions import OnProgress
from netdiag.commands.fleet.targets import Targets
from netdiag.commands.fleet.views import gather_views
from netdiag.facts.collectives import Asking
from netdiag.facts.scheduled_job import JobProcesses
from netdiag.facts.views import NodeView


class Visit(NamedTuple):
    """How the user wants the hosts to be visited."""

    # This is the value of --timeout, which counts from `started` on the monotonic clock.
    timeout: float | None
    started: float
    asking: Asking
    on_progress: OnProgress

    def judge(
        self,
        targets: Targets,
        only: JobProcesses | None = None,
        groups: dict[str, str] | None = None,
    ) -> HangVerdict:
        """`groups` maps hosts to the names of their groups, each of which runs a job of its own."""
        spent = time.monotonic() - self.started
        patience = patience_for_views(self.timeout, len(targets.commands), spent)
        views, gaps = gather_views(targets, patience, self.asking, self.on_progress, only)
        if only:
            views = _without_strangers(views)
        if groups:
            views = [_in_group(view, groups.get(view.hostname, "")) for view in views]
        return judge(views, gaps, is_remote=True, is_known_to_run=only is not None)


def _without_strangers(views: list[NodeView]) -> list[NodeView]:
    """Drop the processes that show no job's id, if they meet on another port than those that do."""
    ports = {job.port for view in views for job in view.jobs if job.owner.id and job.port}
    if not ports:
        return views
    return [
        view._replace(jobs=tuple(job for job in view.jobs if job.owner.id or job.port in ports))
        for view in views
    ]


def _in_group(view: NodeView, group: str) -> NodeView:
    return view._replace(jobs=tuple(job._replace(allocation=group) for job in view.jobs))
