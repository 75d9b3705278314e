"""Hangs in which a process of another job has this job's port."""

from collections.abc import Iterator

from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part
from netdiag.checks.network.listeners import PORT_IN_USE
from netdiag.core import fixes
from netdiag.core.findings import Finding
from netdiag.engine.host.addresses import is_loopback
from netdiag.facts.views import JobView, NodeView, PortHolder


def check_leftovers(job: HungJob) -> Iterator[Explanation]:
    for part in job.parts:
        # A job without an allocation of its own may be meant to join another job's server.
        if part.job.has_met or part.job.is_progressing or not part.job.allocation:
            continue
        node = _node_with_the_server(job, part)
        if node is None:
            continue
        for holder in node.port_holders:
            if holder.port != part.job.port or not _is_of_another_job(holder, part.job):
                continue
            # Launchers with different ids can share a server, if none of them has failed to bind.
            runs_there = any(other.node.hostname == node.hostname for other in job.parts)
            if holder.run_id != part.job.run_id and runs_there:
                continue
            evidence = f"{job.who(part, part.job.members[0])} is connected to that process"
            finding = port_held(node.hostname, holder, evidence)
            yield Explanation(finding, hosts=(node.hostname,), ports=(holder.port,))
            return


def _node_with_the_server(job: HungJob, part: Part) -> NodeView | None:
    address = part.job.meeting_address
    if not address or part.job.is_in_container:
        return None
    if is_loopback(address) or address in part.node.addresses:
        return part.node
    return job.node_at(address)


def _is_of_another_job(holder: PortHolder, job: JobView) -> bool:
    if holder.owner != job.owner:
        return True
    # A job that was requeued keeps its id, but its allocation counts the attempts.
    return bool(holder.allocation) and holder.allocation != job.allocation


def port_held(hostname: str, holder: PortHolder, evidence: str) -> Finding:
    origin = f"from {holder.owner.label}" if holder.owner.id else "from outside the job"
    return PORT_IN_USE.found(
        "error",
        f"the job's port {holder.port} on {hostname} is held by {holder.name} (pid {holder.pid}) "
        f"{origin}",
        [evidence],
        fixes.fix(
            fixes.alternative(
                f"If that process is a leftover, end it on {hostname}:", f"kill {holder.pid}"
            ),
            fixes.step("Otherwise, give this job another port. Then start the job again."),
        ),
    )
