"""Every node of a job but rank 0, in one process. They speak the real protocol, and really dial."""

import asyncio
import resource

from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.preflight.meeting import Meeting
from netdiag.commands.preflight.plan import make_plan
from netdiag.commands.preflight.request import Request
from netdiag.core.deadline import Deadline
from netdiag.engine.host.live import LiveSystem


async def main():
    plan = make_plan(LiveSystem(Deadline(10)), (), JobFlags(), Deadline(10))
    deadline, meetings, host_checks = Deadline(300), [], asyncio.Future()
    host_checks.set_result(())
    for rank in range(1, plan.job.max_nodes):
        job = plan.job._replace(rank=rank)
        meeting = Meeting(plan._replace(job=job), Request(), deadline, host_checks, lambda _: None)
        meetings.append(asyncio.ensure_future(meeting.hold()))
        await asyncio.sleep(0.005)  # or this one process, not the leader, would be what is measured
    await asyncio.gather(*meetings)


resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
asyncio.run(main())
