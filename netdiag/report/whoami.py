"""The report of `whoami`."""

import re
from collections.abc import Iterator

from netdiag.checks.evidence import route_words
from netdiag.commands.one_host.endpoints import resolved_addresses
from netdiag.commands.one_host.whoami import HostDiagnosis
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted, listed
from netdiag.engine.host.addresses import is_link_local, is_loopback
from netdiag.engine.host.answers import Interface, ReverseLookup, Unknown
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.identity import Identity
from netdiag.engine.resolution.search import expansions
from netdiag.report.frameworks import frameworks_json, frameworks_rows
from netdiag.report.output import Row, table
from netdiag.report.resolve import resolver_json, resolver_pairs, trace_rows
from netdiag.report.results import gravest_trouble, headline
from netdiag.report.route import route_json

# Without -v, these limits keep the report on one screen.
SHOWN_INTERFACES = 3
SHOWN_ADDRESSES = 4
SHOWN_ENTRIES = 2


def host_json(diagnosis: HostDiagnosis) -> dict[str, object]:
    config, identity = diagnosis.config, diagnosis.identity
    announcement = identity.announcement
    reverse = identity.reverse or ReverseLookup()
    return {
        "hostname": config.hostname,
        "hostname_addresses": resolved_addresses(identity.hostname.name_verdict),
        "fqdn": identity.fqdn.name,
        "fqdn_addresses": resolved_addresses(identity.fqdn.name_verdict),
        "reverse_names": None if isinstance(reverse, Unknown) else reverse.names,
        "address": announcement.address if announcement else None,
        "interface": announcement.interface if announcement else None,
        "resolver": resolver_json(config),
        "search_expansions": _expansions(config),
        "hosts_entries": [
            {"line": entry.line.number, "address": entry.address, "names": entry.names}
            for entry in identity.entries
        ],
        "interfaces": _interfaces_json(identity),
        "routes": [route_json(identity.route), route_json(identity.route_v6)],
        **frameworks_json(diagnosis.frameworks),
    }


def _interfaces_json(identity: Identity) -> list[dict[str, object]] | None:
    if isinstance(identity.interfaces, Unknown):
        return None
    return [
        {**interface._asdict(), "addresses": [address._asdict() for address in interface.addresses]}
        for interface in identity.interfaces
    ]


def host_text(diagnosis: HostDiagnosis, results: CheckResults, verbose: bool) -> Iterator[Row]:
    identity = diagnosis.identity
    yield headline(_answer(diagnosis, results))
    yield Row()
    yield from table(_host_pairs(diagnosis, verbose))
    yield Row()
    yield from _frameworks_rows(diagnosis, verbose)
    if verbose:
        # If the hostname is also the FQDN, its trace is shown once.
        by_name = {explained.name: explained for explained in (identity.hostname, identity.fqdn)}
        for name, explained in by_name.items():
            yield Row()
            yield Row(f"{name}:")
            yield from trace_rows(diagnosis.config, explained)


def _frameworks_rows(diagnosis: HostDiagnosis, verbose: bool) -> Iterator[Row]:
    predicted = diagnosis.frameworks
    if verbose:
        return frameworks_rows(predicted, verbose)
    if predicted.chosen:
        # A framework has a reading if it was chosen, or if its variables show that it is in use.
        in_use = [one for one in predicted.predictions if one.name in predicted.readings]
        return frameworks_rows(predicted._replace(predictions=in_use), verbose)
    identity = diagnosis.identity
    if identity.announcement is None and not isinstance(identity.interfaces, Unknown):
        note = "No framework has an address here that peers could use (-v lists them)."
        return iter([Row(note, "  ")])
    return frameworks_rows(predicted, verbose)


def _host_pairs(diagnosis: HostDiagnosis, verbose: bool) -> Iterator[tuple[str, str]]:
    config, identity = diagnosis.config, diagnosis.identity
    yield from _name_pairs(identity)
    yield from resolver_pairs(config, verbose)
    expanded_names = listed(_expansions(config), 99 if verbose else 1)
    yield "expansions", expanded_names.replace(" and ", ", ")
    entries = _entry_lines(diagnosis, verbose)
    yield from _labelled_lines("hosts file", entries, None if verbose else SHOWN_ENTRIES)
    interfaces = _interface_lines(identity, verbose)
    yield from _labelled_lines("interfaces", interfaces, None if verbose else SHOWN_INTERFACES)
    yield from _address_pairs(identity, verbose)


def _answer(diagnosis: HostDiagnosis, results: CheckResults) -> str:
    identity = diagnosis.identity
    answer = f"This host is {diagnosis.config.hostname}"
    if identity.announcement:
        answer += f" at {identity.announcement.address}"
    if trouble := gravest_trouble(results):
        return f"{answer}, but {re.sub('^this host ', 'it ', trouble)}."
    name_verdict = identity.hostname.name_verdict
    if name_verdict.verdict == "unknown":
        if name_verdict.addresses:
            addresses = listed(name_verdict.addresses)
            return f"{answer}, but whether it holds its name's {addresses} is unknown."
        return f"{answer}, but what its name resolves to is unknown."
    if name_verdict.verdict != "local":
        return f"{answer}."
    name_trace = identity.fqdn.name_trace
    if name_trace and name_trace.walk.unfinished:
        return f"{answer}, and knows its own name; whether DNS does is unknown."
    return f"{answer}, and knows its own name."


def _expansions(config: ResolverConfig) -> list[str]:
    return [
        form.name for form in expansions(config.hostname, config.resolv_conf, musl=config.is_musl)
    ]


def _labelled_lines(label: str, lines: list[str], limit: int | None) -> Iterator[tuple[str, str]]:
    """The table's pairs for several lines, of which only the first has the label."""
    # Hiding a single line would save nothing, because the note takes its place.
    if limit and len(lines) > limit + 1:
        lines = [*lines[:limit], f"and {len(lines) - limit:,} more (-v lists them)"]
    first, *rest = lines or ["none"]
    yield label, first
    for line in rest:
        yield "", line


def _lookup_words(explained: ExplainedName) -> str:
    lookup = explained.name_verdict.lookup
    if isinstance(lookup, Unknown):
        return f"{explained.name} -> unknown"
    return f"{explained.name} -> {listed(lookup.addresses) or 'no address'}"


def _name_pairs(identity: Identity) -> Iterator[tuple[str, str]]:
    yield "hostname", _lookup_words(identity.hostname)
    reverse = identity.reverse
    if isinstance(reverse, Unknown):
        yield "FQDN", "unknown"
    elif identity.fqdn is identity.hostname:
        yield "FQDN", "the same"
    else:
        yield "FQDN", _lookup_words(identity.fqdn)
    if isinstance(reverse, ReverseLookup):
        name = reverse.names[0] if reverse.names else "no name"
        if name == identity.fqdn.name and identity.fqdn is not identity.hostname:
            name = "the FQDN"
        address = identity.hostname.name_verdict.addresses[0]
        yield "reverse", f"{address} -> {name}"


def _entry_lines(diagnosis: HostDiagnosis, verbose: bool) -> list[str]:
    entries = diagnosis.config.hosts.entries if verbose else diagnosis.identity.entries
    lines = [f"line {e.line.number}: {e.address} {' '.join(e.names)}" for e in entries]
    return lines or ["no line names this host"]


def _interface_lines(identity: Identity, verbose: bool) -> list[str]:
    if isinstance(identity.interfaces, Unknown):
        return ["unknown"]
    announced = identity.announcement.interface if identity.announcement else None

    def sort_key(interface: Interface) -> tuple[bool, bool]:
        """Put the announced interface first, and those with no routable address last."""
        is_unroutable = all(
            is_loopback(a.address) or is_link_local(a.address) for a in interface.addresses
        )
        return interface.name != announced, is_unroutable

    interfaces = sorted(identity.interfaces, key=sort_key)
    return [_interface_line(interface, verbose) for interface in interfaces]


def _interface_line(interface: Interface, verbose: bool) -> str:
    # Every link has an fe80:: address, which is written with a `%`, so only -v shows those.
    addresses = [
        address if prefix_length is None else f"{address}/{prefix_length}"
        for address, prefix_length in interface.addresses
        if verbose or "%" not in address
    ]
    hidden = len(addresses) - SHOWN_ADDRESSES
    if not verbose and hidden > 0:
        addresses = [*addresses[:SHOWN_ADDRESSES], f"and {counted(hidden, 'other')}"]
    state = f"{interface.state}, MTU {interface.mtu or 'unknown'}"
    line = f"{interface.name} ({state}) {' '.join(addresses)}"
    if verbose and interface.mac:
        line += f" {interface.mac}"
    return line


def _address_pairs(identity: Identity, verbose: bool) -> Iterator[tuple[str, str]]:
    yield "UDP route", route_words(identity.route)
    if verbose or identity.route_v6.source:
        yield "IPv6 route", route_words(identity.route_v6)
    if announcement := identity.announcement:
        yield "announces", f"{announcement.address}, {announcement.rule}"
    elif isinstance(identity.interfaces, Unknown):
        yield "announces", "unknown"
    else:
        yield "announces", "nothing"
