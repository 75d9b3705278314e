"""The report of `check-endpoint`."""

from collections import Counter
from collections.abc import Iterator

from netdiag.commands.one_host.endpoints import EndpointsDiagnosis
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted, listed
from netdiag.engine.resolution.results import EndpointVerdict
from netdiag.report.frameworks import frameworks_json, frameworks_rows
from netdiag.report.output import Row
from netdiag.report.resolve import trace_rows
from netdiag.report.results import gravest_trouble, headline

# A longer list shows its first entries, and this host's.
SHOWN_ENTRIES = 12


def endpoints_json(diagnosis: EndpointsDiagnosis) -> dict[str, object]:
    predicted = frameworks_json(diagnosis.predicted) if diagnosis.predicted else {}
    return {"endpoints": diagnosis.verdicts(), **predicted}


def endpoints_text(
    diagnosis: EndpointsDiagnosis, results: CheckResults, verbose: bool
) -> Iterator[Row]:
    verdicts = diagnosis.verdicts()
    cited = {line for finding in results.findings for line in finding.evidence}
    if len(verdicts) == 1:
        is_plain = verdicts[0].verdict == ("local" if verdicts[0].meant_for_this_host else "remote")
        trouble = gravest_trouble(results) if is_plain else None
        yield headline(
            f"{verdicts[0].host} {_answer(verdicts[0])}" + (f", but {trouble}." if trouble else ".")
        )
        yield from (Row(line, "  - ") for line in verdicts[0].reasons if line not in cited)
    else:
        yield headline(_list_answer(verdicts, results))
        yield from _entries(verdicts, cited, verbose)
    if diagnosis.predicted:
        yield from (Row(), *frameworks_rows(diagnosis.predicted, verbose))
    for name, explained in diagnosis.explained_names.items() if verbose else ():
        yield from (Row(), Row(f"{name}:"), *trace_rows(diagnosis.config, explained))


def _answer(verdict: EndpointVerdict) -> str:
    addresses = listed(address.address for address in verdict.addresses)
    where = "" if addresses == verdict.host else f" ({addresses})"
    foreign = listed(address.address for address in verdict.addresses if not address.local)
    if verdict.verdict == "local":
        return f"is this host{where}"
    if verdict.verdict == "unknown" and addresses:
        meant = "is meant for" if verdict.meant_for_this_host else "may or may not be"
        return f"{meant} this host, and whether this host holds {addresses} is unknown"
    if verdict.meant_for_this_host:
        return (
            "is meant for this host, but "
            + {
                "unresolved": "does not resolve",
                "unknown": "the resolver's answer is unknown",
                "remote": f"resolves to {foreign}",
                "mixed": f"also resolves to {foreign}",
            }[verdict.verdict]
        )
    return {
        "remote": f"is not this host{where}",
        "mixed": f"is this host and others too{where}",
        "unresolved": "does not resolve, and is none of this host's names",
        "unknown": "may or may not be this host: the resolver's answer is unknown",
    }[verdict.verdict]


def _list_answer(verdicts: list[EndpointVerdict], results: CheckResults) -> str:
    positions = [i for i, verdict in enumerate(verdicts) if verdict.meant_for_this_host]
    if positions:
        entries = "entry" if len(positions) == 1 else "entries"
        answer = (
            f"This host is {entries} {listed(str(i + 1) for i in positions)} of {len(verdicts):,}"
        )
        answer += f" (index {positions[0]})" if len(positions) == 1 else ""
    elif any(verdict.verdict == "unknown" for verdict in verdicts):
        answer = f"It is not known whether this host is among the {len(verdicts):,} endpoints"
    else:
        answer = f"This host is none of the {len(verdicts):,} endpoints"
    trouble = gravest_trouble(results)
    return f"{answer}{', but' if positions else ', and'} {trouble}." if trouble else f"{answer}."


def _entries(verdicts: list[EndpointVerdict], cited: set[str], verbose: bool) -> Iterator[Row]:
    width = len(str(len(verdicts)))
    hidden: Counter[str] = Counter()
    own = 0
    for position, verdict in enumerate(verdicts, 1):
        own += verdict.meant_for_this_host
        is_own = verdict.meant_for_this_host and own <= SHOWN_ENTRIES
        if not (verbose or is_own or position <= SHOWN_ENTRIES):
            hidden[verdict.verdict] += 1
            continue
        label = f"  {position:>{width}}  {verdict.verdict:<10}  "
        addresses = listed(a.address for a in verdict.addresses if a.address != verdict.host)
        mark = "<- this host" if verdict.meant_for_this_host else ""
        yield Row("  ".join(filter(None, [verdict.input, addresses, mark])), label)
        if is_own or verbose:
            yield from (Row(r, " " * (width + 4) + "- ") for r in verdict.reasons if r not in cited)
    if hidden:
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in hidden.most_common())
        yield Row(f"and {counted(hidden.total(), 'other')}: {tally} (-v lists them)", "  ")
