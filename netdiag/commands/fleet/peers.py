"""Carry the rounds of dials to the hosts, for as long as the deadline allows."""

import asyncio
import time
from collections.abc import Sequence

from netdiag.commands.fleet import messages
from netdiag.commands.fleet.sessions import Sessions
from netdiag.commands.peer_tests.rounds import DialRounds
from netdiag.core.deadline import Deadline
from netdiag.facts.node_facts import NodeFacts

SECONDS_FOR_AN_ANSWER = 5.0  # A host gets this long to answer, beyond the time for its dials.


async def run_rounds(
    sessions: Sessions,
    nodes: Sequence[NodeFacts],
    rounds: DialRounds,
    deadline: Deadline,
    *,
    bandwidth: bool,
) -> bool:
    """Run rounds until every dial is settled. Return False if the time runs out first."""
    stage = "testing connections"
    while not rounds.is_settled or (bandwidth and rounds.add_measurements()):
        pause = max(rounds.next_round - time.monotonic(), 0)
        await asyncio.sleep(min(pause, deadline.left()))
        if deadline.passed():
            return False
        requests, seconds = rounds.begin(time.monotonic())
        # A host whose session has ended refuses dials too, so each target must answer as well.
        target_ids = {request.node for dials in requests.values() for request in dials}
        work = {
            node.name: sessions.by_name[node.name].ask(
                messages.DialPeers(requests.get(position, ())), messages.PeersDialled
            )
            for position, node in enumerate(nodes)
            if position in requests or node.id in target_ids
        }
        if rounds.is_measuring:
            stage = "measuring throughput"
        replies = await sessions.gather(
            stage, work, deadline.capped(seconds + SECONDS_FOR_AN_ANSWER)
        )
        rounds.give_up_on(
            position for position, node in enumerate(nodes) if node.name in sessions.lost
        )
        for source in requests:
            name = nodes[source].name
            if name in replies and not rounds.note(source, replies[name].results):
                sessions.lost[name] = "it sent results that make no sense"
                rounds.give_up_on([source])
        if deadline.passed():
            # The hosts that were still dialling are not to blame, so they do not count as lost.
            for name in work.keys() - replies.keys():
                del sessions.lost[name]
            return rounds.is_settled and not bandwidth
        rounds.end_round()
        stage = "confirming failures"
    return True
