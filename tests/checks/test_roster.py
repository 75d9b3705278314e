import pytest

from netdiag.checks.nodes.compare import compare
from netdiag.checks.nodes.roster import check_roster
from netdiag.commands.peer_tests.plan import plan_dials
from netdiag.facts.node_facts import DialOutcome, MeetingRecord, NodeFacts
from netdiag.facts.prediction import LocalAddress, Prediction


@pytest.mark.parametrize(
    ("endpoint", "is_loopback"),
    [
        ("localhost:29400", True),
        ("127.0.1.1:29400", True),
        ("[::1]:29400", True),
        ("[::ffff:127.0.0.1]:29400", True),
        ("127.nodes.example:29400", False),
        ("[fd00::1]:29400", False),
        ("n1:29400", False),
    ],
)
def test_missing_nodes_are_blamed_on_the_endpoint_only_where_it_is_loopback(endpoint, is_loopback):
    (finding,) = check_roster(MeetingRecord(endpoint=endpoint, min_nodes=2, max_nodes=2, nodes=()))
    assert ("only nodes on this host can meet" in finding.summary) == is_loopback


def test_a_framework_that_only_a_newer_node_knows_is_dialled_and_blamed():
    def node(number):
        address = f"10.0.0.{number}"
        unknown = Prediction("mercury", address, "a rule", links=(LocalAddress("eth0", address),))
        ends = dict.fromkeys(("source", "leader_at", "seen_as"), address)
        return NodeFacts(address, 1, 2, 2, f"n{number}", address, predictions=(unknown,), **ends)

    nodes = node(1), node(2)
    dials = tuple(
        dial._replace(outcome=DialOutcome.DROPPED) for dial in plan_dials(nodes, mesh=False)
    )
    record = MeetingRecord(nodes, "n1:1", 2, 2, dials=dials)

    assert (record.is_sound(), {dial.purpose for dial in dials}) == (True, {"mercury"})
    assert [finding.id for finding in compare(record).findings] == ["node-unreachable"]
