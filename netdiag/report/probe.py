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

SHOWN_OF_A_STATE = 8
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
    is_answer = outcome.state in ("open", "closed", "rejected") and outcome.seconds
    listeners = probe.listeners
    return {
        "input": probe.endpoint.input,
        "host": probe.endpoint.host,
        "address": probe.address,
        "port": probe.port,
        "state": outcome.state,
        "service": probe.service,
        "detail": extras.identification.detail if extras.identification else outcome.detail,
        "source_address": outcome.source,
        "round_trip_seconds": round(outcome.seconds or 0, 6) if is_answer else None,
        "icmp": outcome.icmp._asdict() if outcome.icmp else None,
        "listeners": None
        if listeners is None or isinstance(listeners, Unknown)
        else [{"address": s.address, "pid": s.pid, "process": s.process} for s in listeners],
        "hops": [hop.address for hop in extras.hops.hops]
        if isinstance(extras.hops, Hops)
        else None,
        "path_mtu": extras.mtu.passes if isinstance(extras.mtu, PathMtu) else None,
        "syn": extras.syn._asdict() if isinstance(extras.syn, SynAnswer) else None,
        "mac_addresses": extras.claimants.others
        if isinstance(extras.claimants, Claimants)
        else None,
    }


def probes_text(diagnosis: ProbeDiagnosis, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(_answer(diagnosis.probes, results))
    shown: Counter[str] = Counter()
    for probe in diagnosis.probes:
        shown[probe.outcome.state] += 1
        if verbose or shown[probe.outcome.state] <= SHOWN_OF_A_STATE:
            yield Row(_summary(probe), f"  {probe.outcome.state:<12}")
            yield from (Row(line, " " * 14) for line in _details(probe))
    hidden = [
        f"{count - SHOWN_OF_A_STATE:,} {state}"
        for state, count in shown.items()
        if count > SHOWN_OF_A_STATE
    ]
    if hidden and not verbose:
        yield Row(f"and {listed(hidden, 7)} (-v lists them)", "  ")


def _answer(probes: list[Probe], results: CheckResults) -> str:
    best: dict[str, Probe] = {}
    for probe in probes:
        if probe.name not in best or (
            probe.outcome.state == "open" != best[probe.name].outcome.state
        ):
            best[probe.name] = probe
    states = Counter(probe.outcome.state for probe in best.values())
    if len(best) == 1:
        (probe,) = best.values()
        answer = f"{probe.name} {ANSWERS[probe.outcome.state]}"
        answer += f", and is {SERVICES[probe.service]}" if probe.service else ""
    elif set(states) == {"open"}:
        answer = f"All {len(best):,} ports are open"
    else:
        tally = listed((f"{count:,} {state}" for state, count in states.most_common()), 7)
        answer = f"Of {len(best):,} ports: {tally}"
    trouble = gravest_trouble(results) if set(states) == {"open"} else None
    return f"{answer}, but {trouble}." if trouble else f"{answer}."


def _summary(probe: Probe) -> str:
    state, _, source, seconds, _ = probe.outcome
    is_literal = probe.address in (None, probe.endpoint.host)
    words = [probe.name if is_literal else f"{probe.name} at {probe.address}"]
    words += [f"from {source}"] if source else []
    words += [f"({duration(seconds)})"] if seconds and state != "dropped" else []
    return " ".join(words)


def _details(probe: Probe) -> Iterator[str]:
    identification, hops, mtu, syn, claimants = probe.extras
    if probe.outcome.state == "open" and (listeners := serving(probe)):
        yield listener_words(listeners)
    if identification and identification.complete:
        service = SERVICES.get(identification.service or "", "not recognised")
        yield f"{service}: {identification.detail}"
    if isinstance(hops, Hops):
        for number, (address, seconds) in enumerate(hops.hops, 1):
            yield f"hop {number}: " + (
                f"{address} ({duration(seconds or 0)})" if address else "no answer"
            )
        if not hops.arrived:
            yield "the packets got no further than that" if hops.hops else "no hop answered"
    if isinstance(mtu, PathMtu):
        reason = f", as {mtu.reported_by} asks" if mtu.reported_by else ""
        yield f"path MTU {mtu.passes}" + (
            f", but this host sends {mtu.sent}" if mtu.is_black_hole else reason
        )
    if isinstance(syn, SynAnswer):
        yield f"raw SYN: {syn_words(syn)}"
    if isinstance(claimants, Claimants):
        holders = ["this host"] * claimants.is_ours + [*claimants.others]
        yield f"held by {listed(holders) or 'nobody'} on {claimants.interface}"
