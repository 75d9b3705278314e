"""The `netdiag check-endpoint` command."""

from enum import Enum
from typing import Annotated

import typer

from netdiag.cli.common import (
    For,
    From,
    Ignore,
    Json,
    Run,
    Strict,
    Timeout,
    TorchVersionOption,
    Verbose,
    WaitingNotes,
    only_one_of,
    versions_given,
)
from netdiag.commands.one_host.endpoints import diagnose_endpoints, wait_until_published
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.text import listed
from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.endpoints import parse_endpoints
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import frameworks_named
from netdiag.report.endpoints import endpoints_json, endpoints_text


class Expected(str, Enum):
    LOCAL = "local"
    REMOTE = "remote"


def check_endpoint(
    endpoints: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ENDPOINT...",
            help="HOST, HOST:PORT, [V6]:PORT or tcp://HOST:PORT, or a list of them.",
        ),
    ] = None,
    wait: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Keep trying for this long if a name is not in DNS yet."
        ),
    ] = 0,
    expect: Annotated[
        Expected | None,
        typer.Option(
            metavar="local|remote",
            help="Exit 0 only if every endpoint is this host (local), or another host (remote).",
        ),
    ] = None,
    job: Annotated[
        bool, typer.Option("--job", help="Check the endpoint that the scheduler gives this job.")
    ] = False,
    frameworks: For = None,
    torch_version: TorchVersionOption = None,
    source: From = None,
    as_json: Json = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Say whether an endpoint is this host, and why.

    Example: netdiag check-endpoint "$MASTER_ADDR"
    """
    run = Run("check-endpoint", as_json, timeout, strict, ignore, verbose, source)
    only_one_of({"--job": job, "an endpoint": endpoints})
    only_one_of({"--wait": wait, "--from": source})
    endpoint_texts = [_master_of_job(run)] if job else run.endpoints(endpoints)
    parsed = parse_endpoints(endpoint_texts)
    versions = versions_given(torch_version)
    # The keys of `versions` are package names, and each is an alias of its framework.
    chosen_frameworks = frameworks_named(frameworks or versions)
    checked_seconds("--wait", wait, zero_allowed=True)
    if wait:
        deadline = Deadline(wait)
        notes = WaitingNotes(deadline)
        hosts = (endpoint.host for endpoint in parsed)
        wait_until_published(
            run.system(), hosts, deadline, lambda names: notes.say(listed(names, 2))
        )
    system = run.system(wait)
    with run.progress():
        diagnosis = diagnose_endpoints(
            system, parsed, expect=expect.value if expect else None, trace_all=verbose
        )
        if chosen_frameworks:
            spec = JobSpec(chosen_frameworks).with_command(versions=versions)
            diagnosis = for_frameworks(system, diagnosis, endpoint_texts, spec)
    run.finish(diagnosis, endpoints_text, endpoints_json)


def _master_of_job(run: Run) -> str:
    from netdiag.integrations.schedulers.catalog import read_cluster

    cluster = read_cluster(run.system())
    if cluster.master is None:
        raise BadInput(
            f"No master comes from {cluster.source}; give the endpoint, or set MASTER_ADDR."
        )
    return with_port(cluster.master, cluster.port)
