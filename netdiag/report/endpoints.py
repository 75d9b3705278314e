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

# Without -v, a list shows this many entries from its start, and at most this many of this host's.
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
        (verdict,) = verdicts
        yield headline(_single_answer(verdict, results))
        yield from (Row(line, "  - ") for line in verdict.reasons if line not in cited)
    else:
        yield headline(_list_answer(verdicts, results))
        yield from _entry_rows(verdicts, cited, verbose)
    if diagnosis.predicted:
        yield Row()
        yield from frameworks_rows(diagnosis.predicted, verbose)
    if verbose:
        for name, explained in diagnosis.explained_names.items():
            yield Row()
            yield Row(f"{name}:")
            yield from trace_rows(diagnosis.config, explained)


def _single_answer(verdict: EndpointVerdict, results: CheckResults) -> str:
    answer = f"{verdict.host} {_locality_words(verdict)}"
    # Any other verdict names a problem or a doubt by itself.
    healthy_verdict = "local" if verdict.meant_for_this_host else "remote"
    trouble = gravest_trouble(results) if verdict.verdict == healthy_verdict else None
    return f"{answer}, but {trouble}." if trouble else f"{answer}."


def _locality_words(verdict: EndpointVerdict) -> str:
    """Say whether the endpoint is this host, in the words that follow its name."""
    addresses = listed(address.address for address in verdict.addresses)
    where = "" if addresses == verdict.host else f" ({addresses})"
    foreign = listed(address.address for address in verdict.addresses if not address.local)
    if verdict.verdict == "local":
        return f"is this host{where}"
    if verdict.verdict == "unknown" and addresses:
        meant = "is meant for" if verdict.meant_for_this_host else "may or may not be"
        return f"{meant} this host, and whether this host holds {addresses} is unknown"
    if verdict.meant_for_this_host:
        problems = {
            "unresolved": "does not resolve",
            "unknown": "the resolver's answer is unknown",
            "remote": f"resolves to {foreign}",
            "mixed": f"also resolves to {foreign}",
        }
        return f"is meant for this host, but {problems[verdict.verdict]}"
    answers = {
        "remote": f"is not this host{where}",
        "mixed": f"is this host and others too{where}",
        "unresolved": "does not resolve, and is none of this host's names",
        "unknown": "may or may not be this host: the resolver's answer is unknown",
    }
    return answers[verdict.verdict]


def _list_answer(verdicts: list[EndpointVerdict], results: CheckResults) -> str:
    own_indexes = [i for i, verdict in enumerate(verdicts) if verdict.meant_for_this_host]
    if len(own_indexes) == 1:
        (index,) = own_indexes
        answer = f"This host is entry {index + 1} of {len(verdicts):,} (index {index})"
    elif own_indexes:
        positions = listed(str(index + 1) for index in own_indexes)
        answer = f"This host is entries {positions} of {len(verdicts):,}"
    elif any(verdict.verdict == "unknown" for verdict in verdicts):
        answer = f"It is not known whether this host is among the {len(verdicts):,} endpoints"
    else:
        answer = f"This host is none of the {len(verdicts):,} endpoints"
    trouble = gravest_trouble(results)
    if not trouble:
        return f"{answer}."
    conjunction = "but" if own_indexes else "and"
    return f"{answer}, {conjunction} {trouble}."


def _entry_rows(verdicts: list[EndpointVerdict], cited: set[str], verbose: bool) -> Iterator[Row]:
    width = len(str(len(verdicts)))
    hidden: Counter[str] = Counter()
    own_count = 0
    for position, verdict in enumerate(verdicts, 1):
        if verdict.meant_for_this_host:
            own_count += 1
        is_detailed = verbose or (verdict.meant_for_this_host and own_count <= SHOWN_ENTRIES)
        if not is_detailed and position > SHOWN_ENTRIES:
            hidden[verdict.verdict] += 1
            continue
        label = f"  {position:>{width}}  {verdict.verdict:<10}  "
        addresses = listed(a.address for a in verdict.addresses if a.address != verdict.host)
        mark = "<- this host" if verdict.meant_for_this_host else ""
        yield Row("  ".join(filter(None, [verdict.input, addresses, mark])), label)
        if is_detailed:
            bullet = " " * (width + 4) + "- "
            yield from (Row(reason, bullet) for reason in verdict.reasons if reason not in cited)
    if hidden:
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in hidden.most_common())
        yield Row(f"and {counted(hidden.total(), 'other')}: {tally} (-v lists them)", "  ")
