"""How does this name resolve, step by step?"""

from collections.abc import Iterator

from netdiag.commands.one_host.endpoints import resolved_addresses
from netdiag.engine.host.answers import DnsReply, Unknown
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.results import Resolution, TraceStep
from netdiag.engine.resolution.trace import HostsStep, Trace


def trace_of(explained: ExplainedName) -> Trace:
    if explained.name_trace:
        return explained.name_trace.trace
    # A literal address is not looked up, so its trace has no steps.
    return Trace(explained.name, addresses=tuple(explained.name_verdict.addresses))


def resolution_of(explained: ExplainedName) -> Resolution:
    name_verdict = explained.name_verdict
    trace = trace_of(explained)
    lookup = name_verdict.lookup
    return Resolution(
        name=name_verdict.name,
        verdict=name_verdict.verdict,
        addresses=resolved_addresses(name_verdict),
        error=lookup.reason if isinstance(lookup, Unknown) else lookup.error,
        seconds=None if isinstance(lookup, Unknown) else round(lookup.seconds, 6),
        trace=tuple(_steps(trace)),
        trace_addresses=trace.addresses,
        trace_complete=trace.unfinished is None,
    )


def _steps(trace: Trace) -> Iterator[TraceStep]:
    for step in trace.steps:
        if isinstance(step, DnsReply):
            yield TraceStep(
                source="dns",
                name=step.name,
                where=step.server,
                status=step.status,
                addresses=step.addresses,
                aliases=step.aliases,
                seconds=round(step.seconds, 6),
            )
        elif not isinstance(step, HostsStep):
            yield TraceStep(
                source="module", name=trace.name, where=step.module, status="not-traced"
            )
        elif not step.entries:
            yield TraceStep(source="hosts", name=trace.name, where=HOSTS_PATH, status="not-found")
        else:
            for entry in step.entries:
                yield TraceStep(
                    source="hosts",
                    name=trace.name,
                    where=entry.line.place,
                    status="found",
                    addresses=(entry.address,),
                )
