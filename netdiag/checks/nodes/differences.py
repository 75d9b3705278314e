"""The node that differs from the rest, and the port whose error counters grow."""

from collections.abc import Iterator, Sequence

from netdiag.checks.nodes.failed_dials import Failures
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.engine.host.answers import RdmaCounter
from netdiag.facts.node_facts import LAYOUT, RDMA, VARIABLES, NodeFacts, grouped, names
from netdiag.integrations.frameworks.catalog import is_harmless_variable

NOT_SET = "not set"
DIFFERS = FindingKind(
    "node-differs",
    "a node is set up differently from the rest",
    "Most nodes agree on a setting, and this one does not. A different MTU can drop large packets, "
    "a different NCCL_* or GLOO_* variable can make the nodes choose networks that do not meet, "
    "and different versions of a framework may not understand each other. Interface names and "
    "resolvers often differ without harm, so those are only noted.",
    "Set the node up like the others.",
    cause=causes.MISMATCH,
)
RDMA_DIFFERS = FindingKind(
    "rdma-differs",
    "a node's RDMA differs from the rest",
    "Each NCCL process chooses its transport alone. A node that falls back on sockets cannot talk "
    "to nodes that use RDMA, and one with fewer or slower ports holds up every collective.",
    "Compare `netdiag whoami --for nccl` on that node and on a good one.",
    cause=causes.MISMATCH,
    why_the_job_runs="The job may run more slowly, or fail when it opens RDMA.",
)
COUNTERS = FindingKind(
    "rdma-errors-growing",
    "an RDMA port's error counters are growing",
    "The counters grew between two readings a few seconds apart. Symbol and link errors point to a "
    "cable, a transceiver or a switch port. Timeouts and sequence errors show lost packets.",
    "Reseat or replace the cable, and look at the switch's counters for that port.",
    cause=causes.RDMA,
    why_the_job_runs="The job may run more slowly, or fail when that link does.",
)


def check_differences(failures: Failures) -> Iterator[Finding]:
    values = {node.id: {(t.group, t.name): t.value for t in node.traits} for node in failures.nodes}
    odd_lines: dict[tuple[FindingKind, Severity, tuple[NodeFacts, ...]], list[tuple[str, str]]] = {}
    for group, name in dict.fromkeys(key for own in values.values() for key in own if key[1]):
        # A group's trait without a name says that the node has reported all of that group.
        nodes = [n for n in failures.nodes if {(group, name), (group, "")} & values[n.id].keys()]
        by_value = grouped(nodes, lambda n, key=(group, name): values[n.id].get(key, NOT_SET))  # type: ignore[misc]
        usual, *others = sorted(by_value, key=lambda value, of=by_value: -len(of[value]))  # type: ignore[misc]
        has_majority = 2 * len(by_value[usual]) > len(nodes)
        if not others or not (has_majority or len(others) == 1):
            continue
        is_warning = group == RDMA or (has_majority and group != LAYOUT)
        odd = tuple(node for value in others for node in by_value[value])
        quoted = [*others[:3], usual]
        is_private = group == VARIABLES and not is_harmless_variable(name)
        words = _stand_ins(quoted) if is_private else quoted
        line = f"{name} is " + ", and ".join(
            f"{word} on {names(by_value[value])}" for word, value in zip(words, quoted, strict=True)
        )
        kind = RDMA_DIFFERS if group == RDMA else DIFFERS
        odd_lines.setdefault((kind, "warning" if is_warning else "info", odd), []).append(
            (name, line)
        )
    for (kind, severity, odd), lines in odd_lines.items():
        finding = kind.found(
            severity,
            f"on {names(odd)}, {lines[0][0]} differs from the other nodes'"
            + f" (and {len(lines) - 1} more)" * (len(lines) > 1),
            (line for _, line in lines),
            fixes.step(kind.remedy),
        )
        yield failures.blame(finding, odd)


def _stand_ins(values: list[str]) -> Iterator[str]:
    """A fleet that an earlier release has saved holds the values themselves."""
    words = "set"
    for value in values:
        if value == NOT_SET:
            yield value
        else:
            yield words
            words = "set to another value"


def growing_counters(
    before: Sequence[RdmaCounter], now: Sequence[RdmaCounter], seconds: float
) -> Iterator[Finding]:
    earlier = {counter[:2]: counter.value for counter in before}
    if grown := [one for one in now if one.value > earlier.get(one[:2], one.value)]:
        yield COUNTERS.found(
            "warning",
            f"the error counters of {grown[0].port} are growing, so the job may slow down or fail",
            (
                f"{c.port}: {c.name} grew by {c.value - earlier[c[:2]]:,} in {seconds:.0f} s"
                for c in grown
            ),
            fixes.step(COUNTERS.remedy),
        )
