"""MASTER_ADDR, MASTER_PORT and proxy variables, read as the libraries read them."""

import re
from collections.abc import Collection, Iterator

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
    is_read = any(one.reads_master_variables for one in rendezvous_of(chosen))
    severity: Severity = "error" if is_read else "warning"
    address, port = settings.master_addr, settings.master_port
    if address is not None:
        meant = meant_endpoint(address)
        if meant is None or meant.host != address:
            exports = [fixes.export("MASTER_ADDR", meant.host)] if meant else []
            exports += [fixes.export("MASTER_PORT", meant.port)] if meant and meant.port else []
            yield MASTER_MALFORMED.found(
                severity,
                "MASTER_ADDR is not one bare host, so torch will look up a name that does "
                "not exist",
                [f"MASTER_ADDR is '{shortened(address.rpartition('@')[2])}'"],
                fixes.step("Set it to the master's name or address alone.", *exports),
            )
    if port is not None and not (re.fullmatch(r"\s*[0-9]{1,5}\s*", port) and int(port) < 65536):
        yield MASTER_MALFORMED.found(
            severity,
            "MASTER_PORT is not a port, so torch will stop at start",
            [f"MASTER_PORT is '{shortened(port)}'"],
            fixes.step("On every node:", fixes.export("MASTER_PORT", USUAL_MASTER_PORT)),
        )
    elif port is not None:
        yield from check_port(settings, int(port), "MASTER_PORT")


def check_port(settings: JobSettings, port: int, variable: str | None = None) -> Iterator[Finding]:
    if port == settings.port_of_launch or not settings.is_ephemeral(port):
        return
    span = settings.ephemeral_ports
    if settings.is_ephemeral(USUAL_MASTER_PORT):
        reserve = f"sysctl -w net.ipv4.ip_local_reserved_ports={port}"
        repair = fixes.alternative("As root on the master, add it to the reserved ports:", reserve)
    elif variable:
        repair = fixes.step("On every node:", fixes.export(variable, USUAL_MASTER_PORT))
    else:
        repair = fixes.step(f"Give the job a port below {span.start}, such as {USUAL_MASTER_PORT}.")
    yield EPHEMERAL_PORT.found(
        "warning",
        f"port {port} can be taken by any outgoing connection before the job listens on it",
        [f"/proc/sys/net/ipv4/ip_local_port_range: {span.start} {span.stop - 1}"],
        repair,
    )


def check_proxy(
    settings: JobSettings, hosts: list[str], clients: Collection[str]
) -> Iterator[Finding]:
    captures = {
        proxy: captured
        for proxy in settings.proxies
        if proxy.client in (clients or (HTTP, GRPC))
        and (captured := [host for host in dict.fromkeys(hosts) if proxy.captures(host)])
    }
    if not captures:
        return
    first = next(iter(captures))
    everyone = list(dict.fromkeys(host for captured in captures.values() for host in captured))

    def exempt(variable: str, proxy: Proxy) -> str:
        return fixes.export(variable, ",".join(filter(None, [proxy.exemptions, *everyone[:64]])))

    commands, evidence = [], []
    for proxy in captures:
        evidence.append(
            f"{proxy.client} goes by {proxy.variable}, which is {shortened(proxy.url)}, and by "
            f"{proxy.exemptions_variable}, which is '{shortened(proxy.exemptions)}'"
        )
        if proxy.client == HTTP:
            commands += [exempt("no_proxy", proxy), 'export NO_PROXY="$no_proxy"']
        elif proxy is first or proxy.exemptions_variable != "no_proxy":
            commands.append(exempt("no_grpc_proxy", proxy))
    yield PROXY.found(
        "warning" if clients else "info",
        f"{listed(proxy.client for proxy in captures)} to {listed(everyone)} would go to the "
        f"proxy in {first.variable}",
        evidence,
        fixes.step("On every node, with the other nodes too:", *commands),
    )
