"""Do the nodes' names lead to them from their peers?"""

from collections.abc import Iterator

from netdiag.checks.job.frameworks import remedy
from netdiag.checks.nodes.failed_dials import Failures
from netdiag.core import causes, fixes, values
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_address, is_loopback, without_zone
from netdiag.facts.node_facts import (
    MASTER,
    NAME,
    Dial,
    DialOutcome,
    names,
)
from netdiag.facts.prediction import Prediction
from netdiag.integrations.frameworks.catalog import announces_name, framework
from netdiag.integrations.rendezvous import ElasticRendezvous

MASTER_UNUSABLE = FindingKind(
    "master-addr-unusable",
    "peers cannot use the MASTER_ADDR that torchrun will hand out",
    "With c10d, the node whose name sorts first becomes rank 0, and need not be the endpoint. "
    "Workers get its full name as MASTER_ADDR. On some of them that name does not resolve, or "
    "leads somewhere else.",
    "Make the name resolve on every node, or have torchrun hand out an address.",
    cause=causes.UNRESOLVED,
    why_the_job_runs="The job fails only if that node becomes rank 0.",
    rests_on=values.OF_THE_ADDRESSES,
)
NAME_DIFFERS = FindingKind(
    "name-differs-between-nodes",
    "a node's name leads elsewhere on some nodes",
    "A node resolves a peer's name to an address that the peer does not have. Its "
    "hosts file or its name server is out of date, so connections to that name "
    "reach the wrong machine.",
    "Correct the name on the nodes that the finding lists.",
    cause=causes.UNRESOLVED,
    why_the_job_runs="The job fails only if it connects to that name.",
)


def _is_astray(failures: Failures, dial: Dial) -> bool:
    """The name gave addresses, and none of them is the target's."""
    target = failures.nodes[dial.target]
    own = {*target.held, target.seen_as}
    if failures.nodes[dial.source].machine == target.machine or not (
        dial.addresses and target.held
    ):
        return False
    return not any(without_zone(address) in own for address in dial.addresses)


def check_peer_names(failures: Failures) -> Iterator[Finding]:
    master = failures.take(
        lambda d: (
            d.purpose == MASTER
            and (
                d.outcome in (DialOutcome.UNRESOLVED, DialOutcome.OWN_HOST)
                or _is_astray(failures, d)
            )
        )
    )
    astray = [
        d
        for d in failures.dials
        if d.purpose == NAME and not is_address(d.host) and _is_astray(failures, d)
    ]
    lines = [
        f"on {failures.nodes[d.source].name}, {d.host} is {listed(d.addresses) or 'unknown'}"
        for d in (*master, *astray)
    ]
    if master and failures.tested.is_for_any_job:
        yield _unusable_for_any_job(failures, master, lines)
    elif master:
        zero, at = (
            failures.nodes[master[0].target],
            names(failures.nodes[dial.source] for dial in master),
        )
        announcing = (p for p in zero.predictions if announces_name(p.name))
        prediction = next(announcing, Prediction("the launcher", master[0].host, ""))
        chosen = framework(prediction.name)
        is_certain = master[0].is_main  # or else a missing node's name may sort first
        yield MASTER_UNUSABLE.found(
            "error" if is_certain else "warning",
            f"{chosen.title} {'will' if is_certain else 'may'} hand out {master[0].host} as "
            f"MASTER_ADDR, which on {at} does not lead to {zero.name}",
            [f"{zero.name} becomes rank 0, because its name sorts first", *lines],
            fixes.fix(
                _fix_for_every_node(prediction) or remedy(prediction, zero.good),
                zero.good
                and fixes.alternative(
                    f"Or add this to /etc/hosts on {at}:",
                    f"{zero.good.address} {master[0].host}",
                ),
            ),
        )
    elif astray:
        target = failures.nodes[astray[0].target]
        finding = NAME_DIFFERS.found(
            "warning",
            f"on {names(failures.nodes[dial.source] for dial in astray)}, {astray[0].host} "
            f"resolves to an address that {target.name} does not hold",
            [
                *lines,
                f"{target.name} holds {listed(a for a in target.held if not is_loopback(a))}",
            ],
            fixes.step(
                "There, see where the answer comes from:",
                fixes.command("netdiag", "resolve", astray[0].host),
            ),
        )
        yield failures.blame(finding, (failures.nodes[dial.source] for dial in astray))


def _fix_for_every_node(prediction: Prediction) -> str | None:
    rendezvous = framework(prediction.name).rendezvous
    if isinstance(rendezvous, ElasticRendezvous):
        return rendezvous.fix_for_every_node(prediction)
    return None


def _unusable_for_any_job(failures: Failures, failed: list[Dial], lines: list[str]) -> Finding:
    """It blames a host only where the same lookup works for, or on, another one."""
    nodes = failures.nodes
    passed = [d for d in failures.dials if d.purpose == MASTER and d.outcome is DialOutcome.OK]
    found, finding_others = {d.target for d in passed}, {d.source for d in passed}
    at_fault = {d.source for d in failed if d.target in found and d.source not in finding_others}
    at_fault |= {d.target for d in failed if d.source in finding_others and d.target not in found}
    first = failed[0]
    announcing = (p for p in nodes[first.target].predictions if announces_name(p.name))
    prediction = next(announcing, Prediction("the launcher", first.host, ""))
    chosen = framework(prediction.name)
    finding = MASTER_UNUSABLE.found(
        "error",
        f"{chosen.title} may hand out {first.host} as MASTER_ADDR, which on "
        f"{nodes[first.source].name} does not lead to {nodes[first.target].name}",
        lines,
        fixes.fix(
            fixes.alternative(
                f"On {nodes[first.source].name}, see why:",
                fixes.command("netdiag", "resolve", first.host),
            ),
            _fix_for_every_node(prediction),
        ),
    )
    return failures.blame(finding, (nodes[position] for position in sorted(at_fault)))
