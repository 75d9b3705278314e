"""The report of `whoami`."""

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

# What fits on one screen beside the rest.
SHOWN_INTERFACES, SHOWN_ADDRESSES, SHOWN_ENTRIES = 3, 4, 2


def host_json(diagnosis: HostDiagnosis) -> dict[str, object]:
    config, identity = diagnosis.config, diagnosis.identity
    announcement, interfaces = identity.announcement, identity.interfaces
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
        "interfaces": None
        if isinstance(interfaces, Unknown)
        else [{**i._asdict(), "addresses": [a._asdict() for a in i.addresses]} for i in interfaces],
        "routes": [route_json(identity.route), route_json(identity.route_v6)],
        **frameworks_json(diagnosis.frameworks),
    }


def host_text(diagnosis: HostDiagnosis, results: CheckResults, verbose: bool) -> Iterator[Row]:
    config, identity = diagnosis.config, diagnosis.identity
    yield from (headline(_answer(diagnosis, results)), Row())
    yield from table(
        [
            *_name_pairs(identity),
            *resolver_pairs(config, verbose),
            (
                "expansions",
                listed(_expansions(config), 99 if verbose else 1).replace(" and ", ", "),
            ),
            *_many(
                "hosts file", _entry_lines(diagnosis, verbose), None if verbose else SHOWN_ENTRIES
            ),
            *_many(
                "interfaces",
                _interface_lines(identity, verbose),
                None if verbose else SHOWN_INTERFACES,
            ),
            *_address_pairs(identity, verbose),
        ]
    )
    yield from (Row(), *frameworks_rows(diagnosis.frameworks, verbose))
    for explained in (
        {e.name: e for e in (identity.hostname, identity.fqdn)}.values() if verbose else ()
    ):
        yield from (Row(), Row(f"{explained.name}:"), *trace_rows(config, explained))


def _answer(diagnosis: HostDiagnosis, results: CheckResults) -> str:
    announcement = diagnosis.identity.announcement
    answer = f"This host is {diagnosis.config.hostname}"
    answer += f" at {announcement.address}" if announcement else ""
    if trouble := gravest_trouble(results):
        return f"{answer}, but {trouble}."
    verdict = diagnosis.identity.hostname.name_verdict.verdict
    if verdict == "unknown" and (addresses := diagnosis.identity.hostname.name_verdict.addresses):
        return f"{answer}, but whether it holds its name's {listed(addresses)} is unknown."
    if verdict == "unknown":
        return f"{answer}, but what its name resolves to is unknown."
    if verdict != "local":
        return f"{answer}."
    name_trace = diagnosis.identity.fqdn.name_trace
    is_unasked = name_trace and name_trace.walk.unfinished
    return f"{answer}, and knows its own name" + (
        "; whether DNS does is unknown." if is_unasked else "."
    )


def _expansions(config: ResolverConfig) -> list[str]:
    return [
        form.name for form in expansions(config.hostname, config.resolv_conf, musl=config.is_musl)
    ]


def _many(label: str, lines: list[str], limit: int | None) -> Iterator[tuple[str, str]]:
    if limit and len(lines) > limit + 1:
        lines = [*lines[:limit], f"and {len(lines) - limit:,} more (-v lists them)"]
    return ((label * (position == 0), line) for position, line in enumerate(lines or ["none"]))


def _resolved(explained: ExplainedName) -> str:
    lookup = explained.name_verdict.lookup
    result = "unknown" if isinstance(lookup, Unknown) else listed(lookup.addresses) or "no address"
    return f"{explained.name} -> {result}"


def _name_pairs(identity: Identity) -> Iterator[tuple[str, str]]:
    yield "hostname", _resolved(identity.hostname)
    reverse = identity.reverse
    if isinstance(reverse, Unknown):
        yield "FQDN", "unknown"
    else:
        yield "FQDN", "the same" if identity.fqdn is identity.hostname else _resolved(identity.fqdn)
    if isinstance(reverse, ReverseLookup):
        name = reverse.names[0] if reverse.names else "no name"
        is_repeat = name == identity.fqdn.name and identity.fqdn is not identity.hostname
        yield (
            "reverse",
            f"{identity.hostname.name_verdict.addresses[0]} -> {'the FQDN' if is_repeat else name}",
        )


def _entry_lines(diagnosis: HostDiagnosis, verbose: bool) -> list[str]:
    entries = diagnosis.config.hosts.entries if verbose else diagnosis.identity.entries
    lines = [f"line {e.line.number}: {e.address} {' '.join(e.names)}" for e in entries]
    return lines or ["no line names this host"]


def _interface_lines(identity: Identity, verbose: bool) -> list[str]:
    if isinstance(identity.interfaces, Unknown):
        return ["unknown"]
    chosen = identity.announcement.interface if identity.announcement else None

    def interest(interface: Interface) -> tuple[bool, bool]:
        dull = all(is_loopback(a.address) or is_link_local(a.address) for a in interface.addresses)
        return interface.name != chosen, dull

    lines = []
    for interface in sorted(identity.interfaces, key=interest):
        addresses = [
            address if length is None else f"{address}/{length}"
            for address, length in interface.addresses
            if verbose or "%" not in address  # every link has an fe80:: address
        ]
        if not verbose and len(addresses) > SHOWN_ADDRESSES:
            addresses[SHOWN_ADDRESSES:] = [
                f"and {counted(len(addresses) - SHOWN_ADDRESSES, 'other')}"
            ]
        state = f"{interface.state}, MTU {interface.mtu or 'unknown'}"
        lines.append(
            f"{interface.name} ({state}) {' '.join(addresses)}"
            + (f" {interface.mac}" if verbose and interface.mac else "")
        )
    return lines


def _address_pairs(identity: Identity, verbose: bool) -> Iterator[tuple[str, str]]:
    yield "UDP route", route_words(identity.route)
    if verbose or identity.route_v6.source:
        yield "IPv6 route", route_words(identity.route_v6)
    announcement = identity.announcement
    none = "unknown" if isinstance(identity.interfaces, Unknown) else "nothing"
    yield "announces", f"{announcement.address}, {announcement.rule}" if announcement else none
