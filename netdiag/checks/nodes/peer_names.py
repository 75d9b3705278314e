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


def _resolves_elsewhere(failures: Failures, dial: Dial) -> bool:
    """Whether the dialled name gave addresses, and none of them is the target's."""
    source, target = failures.nodes[dial.source], failures.nodes[dial.target]
    if source.machine == target.machine or not dial.addresses or not target.held:
        return False
    target_addresses = {*target.held, target.seen_as}
    return not any(without_zone(address) in target_addresses for address in dial.addresses)


def _has_bad_master_name(failures: Failures, dial: Dial) -> bool:
    if dial.purpose != MASTER:
        return False
    if dial.outcome in (DialOutcome.UNRESOLVED, DialOutcome.OWN_HOST):
        return True
    return _resolves_elsewhere(failures, dial)


def check_peer_names(failures: Failures) -> Iterator[Finding]:
    master_dials = failures.take(lambda dial: _has_bad_master_name(failures, dial))
    wrong_lookups = [
        dial
        for dial in failures.dials
        if dial.purpose == NAME
        and not is_address(dial.host)
        and _resolves_elsewhere(failures, dial)
    ]
    evidence = [
        f"on {failures.nodes[d.source].name}, {d.host} is {listed(d.addresses) or 'unknown'}"
        for d in (*master_dials, *wrong_lookups)
    ]
    if master_dials and failures.tested.is_for_any_job:
        yield _unusable_for_any_job(failures, master_dials, evidence)
    elif master_dials:
        yield _unusable_for_this_job(failures, master_dials, evidence)
    elif wrong_lookups:
        yield _name_differs(failures, wrong_lookups, evidence)


def _unusable_for_this_job(failures: Failures, failed: list[Dial], evidence: list[str]) -> Finding:
    first = failed[0]
    rank_zero = failures.nodes[first.target]
    sources = names(failures.nodes[dial.source] for dial in failed)
    prediction = _name_prediction(failures, first)
    # The dial is not a main one if a missing node's name may sort first.
    is_certain = first.is_main
    steps = [_fix_for_every_node(prediction) or remedy(prediction, rank_zero.good)]
    if rank_zero.good:
        hosts_line = f"{rank_zero.good.address} {first.host}"
        steps.append(fixes.alternative(f"Or add this to /etc/hosts on {sources}:", hosts_line))
    return MASTER_UNUSABLE.found(
        "error" if is_certain else "warning",
        f"{framework(prediction.name).title} {'will' if is_certain else 'may'} hand out "
        f"{first.host} as MASTER_ADDR, which on {sources} does not lead to {rank_zero.name}",
        [f"{rank_zero.name} becomes rank 0, because its name sorts first", *evidence],
        fixes.fix(*steps),
    )


def _name_differs(failures: Failures, lookups: list[Dial], evidence: list[str]) -> Finding:
    first = lookups[0]
    target = failures.nodes[first.target]
    sources = [failures.nodes[dial.source] for dial in lookups]
    addresses = [address for address in target.held if not is_loopback(address)]
    finding = NAME_DIFFERS.found(
        "warning",
        f"on {names(sources)}, {first.host} resolves to an address that {target.name} does not "
        "hold",
        [*evidence, f"{target.name} holds {listed(addresses)}"],
        fixes.step(
            "There, see where the answer comes from:",
            fixes.command("netdiag", "resolve", first.host),
        ),
    )
    return failures.blame(finding, sources)


def _name_prediction(failures: Failures, dial: Dial) -> Prediction:
    """The prediction of the framework that hands out the target's name, or else a placeholder."""
    for prediction in failures.nodes[dial.target].predictions:
        if announces_name(prediction.name):
            return prediction
    return Prediction(name="the launcher", address=dial.host, rule="")


def _fix_for_every_node(prediction: Prediction) -> str | None:
    rendezvous = framework(prediction.name).rendezvous
    if isinstance(rendezvous, ElasticRendezvous):
        return rendezvous.fix_for_every_node(prediction)
    return None


def _unusable_for_any_job(failures: Failures, failed: list[Dial], evidence: list[str]) -> Finding:
    first = failed[0]
    source, target = failures.nodes[first.source], failures.nodes[first.target]
    prediction = _name_prediction(failures, first)
    finding = MASTER_UNUSABLE.found(
        "error",
        f"{framework(prediction.name).title} may hand out {first.host} as MASTER_ADDR, which on "
        f"{source.name} does not lead to {target.name}",
        evidence,
        fixes.fix(
            fixes.alternative(
                f"On {source.name}, see why:", fixes.command("netdiag", "resolve", first.host)
            ),
            _fix_for_every_node(prediction),
        ),
    )
    at_fault = sorted(_positions_at_fault(failures, failed))
    return failures.blame(finding, (failures.nodes[position] for position in at_fault))


def _positions_at_fault(failures: Failures, failed: list[Dial]) -> set[int]:
    """Blame the end of a failed dial that works with no host, if its other end works with one."""
    passed = [d for d in failures.dials if d.purpose == MASTER and d.outcome is DialOutcome.OK]
    working_sources = {dial.source for dial in passed}
    working_targets = {dial.target for dial in passed}
    at_fault = set()
    for dial in failed:
        source_works = dial.source in working_sources
        target_works = dial.target in working_targets
        if target_works and not source_works:
            at_fault.add(dial.source)
        elif source_works and not target_works:
            at_fault.add(dial.target)
    return at_fault
