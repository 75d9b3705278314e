"""The report of `probe`."""

from collections import Counter
from collections.abc import Iterator

from netdiag.checks.network.paths import syn_words
from netdiag.checks.network.ports import listener_words, serving
from netdiag.commands.one_host.probe import ProbeDiagnosis
from netdiag.core.findings import CheckResults
from netdiag.core.text import duration, listed
from netdiag.engine.host.answers import Unknown
from netdiag.engine.probes.hops import Hops
from netdiag.engine.probes.identify import SERVICES
from netdiag.engine.probes.mtu import PathMtu
from netdiag.engine.probes.probe import Claimants, Probe
from netdiag.engine.probes.raw_answers import SynAnswer
from netdiag.report.output import Row
from netdiag.report.results import gravest_trouble, headline

# Without -v, the report lists at most this many probes of each state.
SHOWN_PER_STATE = 8
ANSWERS = {
    "open": "is open",
    "closed": "is closed",
    "rejected": "is rejected by a firewall",
    "dropped": "does not answer: packets are dropped",
    "unreachable": "is unreachable",
    "unresolved": "does not resolve",
    "unknown": "was not probed",
}


def probes_json(diagnosis: ProbeDiagnosis) -> dict[str, object]:
    return {"probes": [_probe_json(probe) for probe in diagnosis.probes]}


def _probe_json(probe: Probe) -> dict[str, object]:
    outcome, extras = probe.outcome, probe.extras
    round_trip = None
    if outcome.state in ("open", "closed", "rejected") and outcome.seconds:
        round_trip = round(outcome.seconds, 6)
    hops = [hop.address for hop in extras.hops.hops] if isinstance(extras.hops, Hops) else None
    mac_addresses = extras.claimants.others if isinstance(extras.claimants, Claimants) else None
    return {
        "input": probe.endpoint.input,
        "host": probe.endpoint.host,
        "address": probe.address,
        "port": probe.port,
        "state": outcome.state,
        "service": probe.service,
        "detail": extras.identification.detail if extras.identification else outcome.detail,
        "source_address": outcome.source,
        "round_trip_seconds": round_trip,
        "icmp": outcome.icmp._asdict() if outcome.icmp else None,
        "listeners": _listeners_json(probe),
        "hops": hops,
        "path_mtu": extras.mtu.passes if isinstance(extras.mtu, PathMtu) else None,
        "syn": extras.syn._asdict() if isinstance(extras.syn, SynAnswer) else None,
        "mac_addresses": mac_addresses,
    }


def _listeners_json(probe: Probe) -> list[dict[str, object]] | None:
    if probe.listeners is None or isinstance(probe.listeners, Unknown):
        return None
    return [
        {"address": listener.address, "pid": listener.pid, "process": listener.process}
        for listener in probe.listeners
    ]


def probes_text(diagnosis: ProbeDiagnosis, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(_answer(diagnosis.probes, results))
    state_counts: Counter[str] = Counter()
    for probe in diagnosis.probes:
        state_counts[probe.outcome.state] += 1
        if verbose or state_counts[probe.outcome.state] <= SHOWN_PER_STATE:
            yield Row(_summary(probe), f"  {probe.outcome.state:<12}")
            yield from (Row(line, " " * 14) for line in _details(probe))
    hidden = [
        f"{count - SHOWN_PER_STATE:,} {state}"
        for state, count in state_counts.items()
        if count > SHOWN_PER_STATE
    ]
    if hidden and not verbose:
        yield Row(f"and {listed(hidden, len(ANSWERS))} (-v lists them)", "  ")


def _best_probe_by_endpoint(probes: list[Probe]) -> dict[str, Probe]:
    """For each HOST:PORT, the first of its probes that found it open, or else its first probe."""
    best: dict[str, Probe] = {}
    for probe in probes:
        earlier = best.setdefault(probe.name, probe)
        if probe.outcome.state == "open" and earlier.outcome.state != "open":
            best[probe.name] = probe
    return best


def _answer(probes: list[Probe], results: CheckResults) -> str:
    best = _best_probe_by_endpoint(probes)
    states = Counter(probe.outcome.state for probe in best.values())
    are_all_open = set(states) == {"open"}
    if len(best) == 1:
        (probe,) = best.values()
        answer = f"{probe.name} {ANSWERS[probe.outcome.state]}"
        if probe.service:
            answer += f", and is {SERVICES[probe.service]}"
    elif are_all_open:
        answer = f"All {len(best):,} ports are open"
    else:
        tally = listed(
            (f"{count:,} {state}" for state, count in states.most_common()), len(ANSWERS)
        )
        answer = f"Of {len(best):,} ports: {tally}"
    trouble = gravest_trouble(results) if are_all_open else None
    return f"{answer}, but {trouble}." if trouble else f"{answer}."


def _summary(probe: Probe) -> str:
    outcome = probe.outcome
    summary = probe.name
    if probe.address not in (None, probe.endpoint.host):
        summary += f" at {probe.address}"
    if outcome.source:
        summary += f" from {outcome.source}"
    if outcome.seconds and outcome.state != "dropped":
        summary += f" ({duration(outcome.seconds)})"
    return summary


def _details(probe: Probe) -> Iterator[str]:
    extras = probe.extras
    if probe.outcome.state == "open" and (listeners := serving(probe)):
        yield listener_words(listeners)
    identification = extras.identification
    if identification and identification.complete:
        service = SERVICES.get(identification.service or "", "not recognised")
        yield f"{service}: {identification.detail}"
    if isinstance(extras.hops, Hops):
        yield from _hop_lines(extras.hops)
    if isinstance(extras.mtu, PathMtu):
        yield _mtu_line(extras.mtu)
    if isinstance(extras.syn, SynAnswer):
        yield f"raw SYN: {syn_words(extras.syn)}"
    if isinstance(extras.claimants, Claimants):
        yield _claimants_line(extras.claimants)


def _hop_lines(path: Hops) -> Iterator[str]:
    for number, hop in enumerate(path.hops, 1):
        if hop.address:
            yield f"hop {number}: {hop.address} ({duration(hop.seconds or 0)})"
        else:
            yield f"hop {number}: no answer"
    if not path.arrived:
        yield "the packets got no further than that" if path.hops else "no hop answered"


def _mtu_line(mtu: PathMtu) -> str:
    if mtu.is_black_hole:
        return f"path MTU {mtu.passes}, but this host sends {mtu.sent}"
    if mtu.reported_by:
        return f"path MTU {mtu.passes}, as {mtu.reported_by} asks"
    return f"path MTU {mtu.passes}"


def _claimants_line(claimants: Claimants) -> str:
    holders = list(claimants.others)
    if claimants.is_ours:
        holders.insert(0, "this host")
    return f"held by {listed(holders) or 'nobody'} on {claimants.interface}"
