"""MASTER_ADDR, MASTER_PORT and proxy variables, read as the libraries read them."""

import re
from collections.abc import Collection, Iterator
from itertools import chain

from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import listed, shortened
from netdiag.engine.resolution.endpoints import meant_endpoint
from netdiag.facts.settings import GRPC, HTTP, USUAL_MASTER_PORT, JobSettings, Proxy
from netdiag.integrations.frameworks.catalog import rendezvous_of

MASTER_MALFORMED = FindingKind(
    "master-variable-malformed",
    "MASTER_ADDR or MASTER_PORT is not written as torch reads it",
    "`init_process_group` hands MASTER_ADDR to the resolver as it stands. Brackets, a port, a "
    "scheme, a list or a stray space make it a name that does not exist, and the job retries until "
    "its timeout. MASTER_PORT must be a number up to 65535.",
    "Put one bare host in MASTER_ADDR, and the port in MASTER_PORT.",
    cause=causes.UNRESOLVED,
    why_the_job_runs="The job fails only if it reads that variable as it is.",
)
EPHEMERAL_PORT = FindingKind(
    "port-is-ephemeral",
    "the job's port is one that the kernel hands out",
    "The port lies in `ip_local_port_range`, so any outgoing connection on the master may hold it "
    'when the job starts. The job then fails now and then with "address already in use".',
    "Use a port below that range.",
    cause=causes.PORT_IN_USE,
    why_the_job_runs="The job starts unless the port is taken at that very moment.",
)
PROXY = FindingKind(
    "proxy-captures-job",
    "a proxy would get the job's own traffic",
    "HTTP and gRPC clients send their requests to the proxy in the environment, unless `no_proxy` "
    "names the host. That affects Horovod's rendezvous, Ray's client and job API, and torchrun's "
    "etcd backend. Plain TCP, as in Gloo, NCCL and XGBoost, is not affected. Python does not read "
    "networks such as 10.0.0.0/8 in `no_proxy`. gRPC reads only lower-case variables, prefers "
    "`no_grpc_proxy`, and does not take `*` to mean every host.",
    "Add the job's hosts to `no_proxy`.",
    cause=causes.PROXY,
    why_the_job_runs="The job fails only if the proxy cannot reach its nodes.",
)


def check_master_variables(settings: JobSettings, chosen: Collection[str]) -> Iterator[Finding]:
    are_read = any(rendezvous.reads_master_variables for rendezvous in rendezvous_of(chosen))
    severity: Severity = "error" if are_read else "warning"
    if settings.master_addr is not None:
        yield from _check_master_addr(settings.master_addr, severity)
    port = settings.master_port
    if port is None:
        return
    if re.fullmatch(r"\s*[0-9]{1,5}\s*", port) and int(port) < 65536:
        yield from check_port(settings, int(port), "MASTER_PORT")
    else:
        yield MASTER_MALFORMED.found(
            severity,
            "MASTER_PORT is not a port, so torch will stop at start",
            [f"MASTER_PORT is '{shortened(port)}'"],
            fixes.step("On every node:", fixes.export("MASTER_PORT", USUAL_MASTER_PORT)),
        )


def _check_master_addr(address: str, severity: Severity) -> Iterator[Finding]:
    meant = meant_endpoint(address)
    if meant and meant.host == address:
        return
    exports = []
    if meant:
        exports.append(fixes.export("MASTER_ADDR", meant.host))
        if meant.port:
            exports.append(fixes.export("MASTER_PORT", meant.port))
    _, _, without_credentials = address.rpartition("@")
    yield MASTER_MALFORMED.found(
        severity,
        "MASTER_ADDR is not one bare host, so torch will look up a name that does not exist",
        [f"MASTER_ADDR is '{shortened(without_credentials)}'"],
        fixes.step("Set it to the master's name or address alone.", *exports),
    )


def check_port(settings: JobSettings, port: int, variable: str | None = None) -> Iterator[Finding]:
    if port == settings.port_of_launch or not settings.is_ephemeral(port):
        return
    ephemeral = settings.ephemeral_ports
    if settings.is_ephemeral(USUAL_MASTER_PORT):
        reserve = f"sysctl -w net.ipv4.ip_local_reserved_ports={port}"
        repair = fixes.alternative("As root on the master, add it to the reserved ports:", reserve)
    elif variable:
        repair = fixes.step("On every node:", fixes.export(variable, USUAL_MASTER_PORT))
    else:
        repair = fixes.step(
            f"Give the job a port below {ephemeral.start}, such as {USUAL_MASTER_PORT}."
        )
    yield EPHEMERAL_PORT.found(
        "warning",
        f"port {port} can be taken by any outgoing connection before the job listens on it",
        [f"/proc/sys/net/ipv4/ip_local_port_range: {ephemeral.start} {ephemeral.stop - 1}"],
        repair,
    )


def check_proxy(
    settings: JobSettings, hosts: list[str], clients: Collection[str]
) -> Iterator[Finding]:
    """Report the proxies that would get traffic to these hosts.

    `clients` are the kinds of client that the job uses. With none, both HTTP and gRPC are checked,
    and the finding is only info.
    """
    checked_clients = clients or (HTTP, GRPC)
    hosts_by_proxy: dict[Proxy, list[str]] = {}
    for proxy in settings.proxies:
        if proxy.client not in checked_clients:
            continue
        if captured := [host for host in dict.fromkeys(hosts) if proxy.captures(host)]:
            hosts_by_proxy[proxy] = captured
    if not hosts_by_proxy:
        return
    proxies = list(hosts_by_proxy)
    captured_hosts = list(dict.fromkeys(chain.from_iterable(hosts_by_proxy.values())))
    evidence = [
        f"{proxy.client} goes by {proxy.variable}, which is {shortened(proxy.url)}, and by "
        f"{proxy.exemptions_variable}, which is '{shortened(proxy.exemptions)}'"
        for proxy in proxies
    ]
    commands = _exemption_commands(proxies, captured_hosts[:64])
    yield PROXY.found(
        "warning" if clients else "info",
        f"{listed(proxy.client for proxy in proxies)} to {listed(captured_hosts)} would go to the "
        f"proxy in {proxies[0].variable}",
        evidence,
        fixes.step("On every node, with the other nodes too:", *commands),
    )


def _exemption_commands(proxies: list[Proxy], hosts: list[str]) -> list[str]:
    commands = []
    for proxy in proxies:
        exemptions = ",".join(filter(None, [proxy.exemptions, *hosts]))
        if proxy.client == HTTP:
            commands += [fixes.export("no_proxy", exemptions), 'export NO_PROXY="$no_proxy"']
            continue
        # HTTP's proxy comes first, and its `no_proxy` also serves gRPC if gRPC reads that variable.
        is_exempt_already = proxy is not proxies[0] and proxy.exemptions_variable == "no_proxy"
        if not is_exempt_already:
            commands.append(fixes.export("no_grpc_proxy", exemptions))
    return commands
