"""Ask a job that looks stuck for its own account, and see whether its peers are still there."""

from netdiag.commands.hangs.dumps import records_of
from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.peer_hosts import closed_peers, peer_hosts_of
from netdiag.core.deadline import Deadline
from netdiag.core.findings import NotRun
from netdiag.facts.collectives import Asking, RankRecord, Standing
from netdiag.facts.views import SHORTEST_SILENCE, JobView
from netdiag.integrations.frameworks.catalog import framework


def with_accounts(
    sample: JobSample, view: JobView, asking: Asking, deadline: Deadline
) -> tuple[JobView, list[NotRun]]:
    """Add what takes a question or a probe to learn. A job that moves data is left alone."""
    if view.is_progressing or view.is_moving_data:
        return view, []
    observer = framework(sample.observed).observer
    if observer:
        view = view._replace(library_version=observer.version_in(sample.observed_workers[0]))
    is_forced = asking is Asking.ALWAYS
    is_explained = _has_plain_fault(view)
    may_ask = asking is Asking.IF_SAFE and not is_explained and _looks_stuck(sample, view)

    def read_records() -> list[RankRecord | NotRun]:
        return list(records_of(sample, deadline)) if view.is_silent and not is_explained else []

    wait_for_records = sample.system.in_background(read_records)
    not_run = []
    if observer and (is_forced or may_ask):
        answer = observer.ask(sample.observed_workers, deadline, is_forced=is_forced)
        if isinstance(answer, Standing):
            view = view._replace(standing=answer)
        else:
            not_run.append(answer)
    results = wait_for_records()
    not_run += (result for result in results if isinstance(result, NotRun))
    view = view._replace(records=tuple(r for r in results if isinstance(r, RankRecord)))
    named = [rank.address for rank in view.standing.ranks if rank.address] if view.standing else []
    if named or (view.is_silent and not is_explained):
        view = view._replace(peer_hosts=peer_hosts_of(sample, named, deadline))
    return view, not_run


def _has_plain_fault(view: JobView) -> bool:
    if view.redials or any(not stall.is_outside_service for stall in view.stalls):
        return True
    return any(m.role == "worker" and m.activity in ("stopped", "frozen") for m in view.members)


def _looks_stuck(sample: JobSample, view: JobView) -> bool:
    """Whether a rank here is seen to wait, or to be waited for. Mere silence may be a long step."""
    if not (view.is_silent and sample.has_other_nodes):
        return False
    # A query is most dangerous while the job makes a communicator, which starts with new threads.
    if sample.newest_thread_age < SHORTEST_SILENCE:
        return False
    if any(member.in_collective == "setting-up" for member in view.members):
        return False
    is_waiting = any(m.in_collective == "yes" or m.has_unread_data for m in view.members)
    return is_waiting or bool(closed_peers(sample))
