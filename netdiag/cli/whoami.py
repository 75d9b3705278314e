"""The `netdiag whoami` command."""

from typing import Annotated

import typer

from netdiag.cli.common import (
    For,
    From,
    Ignore,
    Json,
    Pid,
    Run,
    Strict,
    Timeout,
    TorchVersionOption,
    Verbose,
    job_of_process,
    only_one_of,
    versions_given,
)
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.core.findings import CheckResults
from netdiag.engine.resolution.announce import choose_address
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import frameworks_named
from netdiag.report.whoami import host_json, host_text


def whoami(
    address: Annotated[
        bool, typer.Option("--address", help="Print only the address that peers should use.")
    ] = False,
    frameworks: For = None,
    torch_version: TorchVersionOption = None,
    pid: Pid = None,
    source: From = None,
    as_json: Json = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Show this host's names, and the address that each framework would use.

    Example: netdiag whoami --for torchrun
    """
    run = Run("whoami", as_json, timeout, strict, ignore, verbose, source)
    only_one_of({"--address": address, "--json": as_json})
    only_one_of({"--address": address, "--for": frameworks})
    versions = versions_given(torch_version)
    job = JobSpec(frameworks_named(frameworks or [])).with_command(versions=versions)
    only_one_of({"--pid": pid is not None, "--from": source})
    system = run.system()
    if pid is not None:
        running_job, system = job_of_process(system, pid)
        system = system.afresh(run.deadline())
        job = running_job._replace(frameworks=(*running_job.frameworks, *job.frameworks))
        job = job.with_command(versions={**running_job.command.versions, **versions})
    with run.progress():
        if address:
            if announcement := choose_address(system):
                run.finish_with_value(announcement.address, CheckResults())
            run.finish_with_value(None, diagnose_host(system).results)
        diagnosis = diagnose_host(system, job)
    run.finish(diagnosis, host_text, host_json)
