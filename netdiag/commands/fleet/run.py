"""Visit all hosts: for `fleet`, to check and compare them, and for `why`, to get their views."""

import asyncio
import os
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.checks.kubernetes.objects import Observed, check_objects, gaps_in
from netdiag.checks.names.name_servers import DEAD
from netdiag.checks.nodes.compare import compare_with_blame, merged_by_kind
from netdiag.checks.nodes.links import UNREACHABLE
from netdiag.checks.nodes.unreached import check_unreached, login_gaps
from netdiag.commands.fleet import messages
from netdiag.commands.fleet.logins import Logins, in_time
from netdiag.commands.fleet.patience import Patience
from netdiag.commands.fleet.peers import run_rounds
from netdiag.commands.fleet.session import Lost, Session
from netdiag.commands.fleet.sessions import OnProgress, Sessions
from netdiag.commands.fleet.targets import Targets
from netdiag.commands.peer_tests.plan import plan_dials
from netdiag.commands.peer_tests.rounds import DialRounds
from netdiag.commands.peer_tests.settings import PeerTests
from netdiag.core.errors import BadInput
from netdiag.core.findings import Blame, CheckResults, Finding, Gap, NotRun
from netdiag.core.limits import MAX_MESH_NODES
from netdiag.engine.resolution.ranges import named
from netdiag.facts.node_facts import (
    BETWEEN_NODES,
    MASTER,
    VARIABLES,
    DialOutcome,
    NodeFacts,
    PeerResults,
)
from netdiag.facts.spec import JobSpec
from netdiag.facts.speeds import End, Speeds
from netdiag.facts.views import NodeView

SECONDS_OF_AN_ORPHAN = 30.0
PEERS_TO_ROUTE_BY = 3
WITHOUT_PYTHON = "it has no Python 3.10 or later"
TIME_RAN_OUT = "the time ran out; raise --timeout"


class FleetOptions(NamedTuple):
    frameworks: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    tests: PeerTests = PeerTests()
    is_for_any_job: bool = True


class Survey(NamedTuple):
    """All that was learnt, from which the verdicts can be worked out again."""

    names: tuple[str, ...]
    record: PeerResults
    blames: tuple[Blame, ...] = ()  # from outside the record: logins, shell checks, Kubernetes
    unreached: tuple[str, ...] = ()
    not_run: tuple[NotRun, ...] = ()
    gaps: tuple[Gap, ...] = ()  # those that leave a host unchecked

    def is_sound(self) -> bool:
        return self.record.is_sound()

    def compared(self) -> tuple[list[Blame], tuple[NotRun, ...]]:
        blames, not_run = compare_with_blame(self.record)
        gaps = (gap.not_run for gap in self.gaps)
        return [*self.blames, *blames], (*gaps, *self.not_run, *not_run)


def survey(
    targets: Targets, options: FleetOptions, patience: Patience, on_progress: OnProgress
) -> Survey:
    if options.tests.mesh and len(targets.commands) > MAX_MESH_NODES:
        raise BadInput(f"--mesh takes up to {MAX_MESH_NODES} hosts.")

    async def visit() -> Survey:
        async with Sessions(targets.commands, on_progress) as sessions:
            return await survey_through(sessions, targets, options, patience)

    return asyncio.run(visit())


async def survey_through(
    sessions: Sessions, targets: Targets, options: FleetOptions, patience: Patience
) -> Survey:
    token, deadline = os.urandom(16).hex(), patience.whole
    logins = Logins(patience.one_login, patience.logins)

    async def describe(session: Session) -> NodeFacts | tuple[Finding, ...]:
        if not await logins.log_in(session, deadline.left() + SECONDS_OF_AN_ORPHAN):
            return await in_time(session, _check_by_shell(session, options))
        peers = tuple(p for p in targets.peers[: PEERS_TO_ROUTE_BY + 1] if p != session.name)
        seconds = session.patience.left() * 0.8
        request = messages.DescribeHost(
            token, options.frameworks, peers, seconds, options.variables, options.is_for_any_job
        )
        node: NodeFacts = (
            await in_time(session, session.ask(request, messages.HostDescribed))
        ).node
        if not node.is_sound():
            raise Lost("it sent facts that make no sense")
        is_own_shell = session.name == targets.run_here
        traits = tuple(t for t in node.traits if not (is_own_shell and t.group == VARIABLES))
        return node._replace(listed_as=session.name, traits=traits)

    work = {name: describe(session) for name, session in sessions.by_name.items()}
    found = await sessions.gather("checking hosts", work, patience.logins)
    nodes = [one for name in targets.commands if isinstance(one := found.get(name), NodeFacts)]
    rounds = DialRounds(
        nodes, plan_dials(nodes, options.tests.mesh, is_for_any_job=options.is_for_any_job)
    )
    is_complete = await run_rounds(
        sessions, nodes, rounds, deadline, bandwidth=options.tests.bandwidth
    )
    recounts = {
        node.name: sessions.by_name[node.name].ask(messages.Recount(), messages.Recounted)
        for node in nodes
        if node.has_rdma and node.name not in sessions.lost and deadline.left() > 3
    }
    grown = await sessions.gather("reading counters", recounts, deadline)

    record = PeerResults(
        tuple(nodes),
        dials=rounds.results(),
        is_for_any_job=options.is_for_any_job,
        min_bandwidth=options.tests.min_bandwidth,
    )
    by_shell = {name: one for name, one in found.items() if not isinstance(one, NodeFacts)}
    # Where no other host answers, the fault may as well be this machine's.
    has_another_answered = found.keys() - {targets.run_here}
    silent = {name: sessions.lost[name] for name in sessions.silent} if has_another_answered else {}
    lost = {name: why for name, why in sessions.lost.items() if name not in silent}
    own = {**by_shell, **{name: reply.findings for name, reply in grown.items()}}
    blames = [*check_unreached(silent), *merged_by_kind(own.items())]
    gaps = [*login_gaps(lost), *_gaps(record, list(by_shell), options, is_complete)]
    not_run = []
    if len(nodes) == 1:
        is_needed = len(targets.commands) > 1
        not_run.append(NotRun(BETWEEN_NODES, "only one host could take part", is_needed))
    if not is_complete:
        not_run.append(NotRun("some of the peer tests", TIME_RAN_OUT, needed=True))
    if targets.objects:
        blames[:0] = check_objects(targets.objects, _observed_in(record))
        not_run += gaps_in(targets.objects)
    return Survey(
        tuple(targets.commands),
        record,
        tuple(blames),
        tuple(name for name in targets.commands if name in silent),
        tuple(not_run),
        tuple(gaps),
    )


def _gaps(
    record: PeerResults, by_shell: list[str], options: FleetOptions, is_complete: bool
) -> Iterator[Gap]:
    if by_shell:
        check = f"the peer tests and comparisons of {named(by_shell)}"
        yield Gap(NotRun(check, WITHOUT_PYTHON, needed=True), tuple(by_shell))
    if options.tests.bandwidth and not is_complete:
        speeds = Speeds(record.dials)
        unproven = [
            node.name
            for position, node in enumerate(record.nodes)
            if not {End(position, True), End(position, False)} <= speeds.proven
        ]
        if unproven:
            check = f"the throughput test of {named(unproven)}"
            yield Gap(NotRun(check, TIME_RAN_OUT, needed=True), tuple(unproven))


def _observed_in(record: PeerResults) -> Observed:
    have_names_failed = any(
        dial.purpose == MASTER
        and dial.outcome in (DialOutcome.UNRESOLVED, DialOutcome.LOOKUP_TIMED_OUT)
        for dial in record.dials
    )
    own_findings = (one for node in record.nodes for one in (*node.findings, *node.host_findings))
    return Observed(
        have_dials_failed=any(
            b.finding.id == UNREACHABLE.id for b in compare_with_blame(record)[0]
        ),
        have_names_failed=have_names_failed,
        is_dns_silent=any(one.id == DEAD.id for one in own_findings),
    )


async def _check_by_shell(session: Session, options: FleetOptions) -> tuple[Finding, ...]:
    from netdiag.commands.one_host.whoami import diagnose_host
    from netdiag.commands.snapshots.pasted_system import PastedSystem
    from netdiag.commands.snapshots.script import script_for
    from netdiag.commands.snapshots.transcript import parse_transcript

    system = PastedSystem(parse_transcript(await session.run_script(script_for([]))))
    try:
        results: CheckResults = diagnose_host(system, JobSpec(options.frameworks)).results
    except BadInput:
        raise Lost(f"{WITHOUT_PYTHON}, and its shell showed nothing") from None
    return tuple(finding for finding in results.findings if finding.severity != "info")


def gather_views(
    targets: Targets, patience: Patience, on_progress: OnProgress
) -> tuple[list[NodeView], list[NotRun]]:
    async def look(logins: Logins, session: Session) -> NodeView:
        if not await logins.log_in(session, patience.whole.left() + SECONDS_OF_AN_ORPHAN):
            raise Lost(WITHOUT_PYTHON)
        request = messages.Look(session.patience.left() * 0.7)
        view: NodeView = (await in_time(session, session.ask(request, messages.Looked))).view
        if not view.is_sound():
            raise Lost("it sent a view that makes no sense")
        return view._replace(hostname=session.name)

    async def run() -> tuple[list[NodeView], list[NotRun]]:
        logins = Logins(patience.one_login, patience.logins)
        async with Sessions(targets.commands, on_progress) as sessions:
            work = {name: look(logins, session) for name, session in sessions.by_name.items()}
            views = await sessions.gather("looking at hosts", work, patience.whole)
        gaps = login_gaps(sessions.lost, "looking at")
        return list(views.values()), [gap.not_run for gap in gaps]

    return asyncio.run(run())
