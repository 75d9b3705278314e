"""Visit all hosts for `why`, and get their views."""

import asyncio

from netdiag.checks.nodes.unreached import login_gaps
from netdiag.commands.fleet import messages
from netdiag.commands.fleet.logins import Logins, in_time
from netdiag.commands.fleet.patience import Patience
from netdiag.commands.fleet.run import SECONDS_OF_AN_ORPHAN, WITHOUT_PYTHON
from netdiag.commands.fleet.session import Lost, Session
from netdiag.commands.fleet.sessions import OnProgress, Sessions
from netdiag.commands.fleet.targets import Targets
from netdiag.core.findings import Gap
from netdiag.facts.collectives import Asking
from netdiag.facts.scheduled_job import JobProcesses
from netdiag.facts.views import NodeView


def gather_views(
    targets: Targets,
    patience: Patience,
    asking: Asking,
    on_progress: OnProgress,
    only: JobProcesses | None = None,
) -> tuple[list[NodeView], list[Gap]]:
    # The job's own service answers for all nodes, so only one host asks it.
    first_host = next(iter(targets.commands), None)

    async def look(logins: Logins, session: Session) -> NodeView:
        has_python = await logins.log_in(session, patience.whole.left() + SECONDS_OF_AN_ORPHAN)
        if not has_python:
            raise Lost(WITHOUT_PYTHON)
        request = messages.Look(
            session.patience.left() * 0.7,
            asking if session.name == first_host else Asking.NEVER,
            only,
        )
        reply = await in_time(session, session.ask(request, messages.Looked))
        view: NodeView = reply.view
        if not view.is_sound():
            raise Lost("it sent a view that makes no sense")
        return view._replace(hostname=session.name)

    async def run() -> tuple[list[NodeView], list[Gap]]:
        logins = Logins(patience.one_login, patience.logins)
        async with Sessions(targets.commands, on_progress) as sessions:
            work = {name: look(logins, session) for name, session in sessions.by_name.items()}
            views = await sessions.gather("looking at hosts", work, patience.whole)
        # Where no other host answers, the fault may as well be this machine's.
        silent = sessions.silent if views else set()
        unreached = [NodeView(name, unreached=sessions.lost[name]) for name in sorted(silent)]
        lost = {name: reason for name, reason in sessions.lost.items() if name not in silent}
        return [*views.values(), *unreached], list(login_gaps(lost, "looking at"))

    return asyncio.run(run())
