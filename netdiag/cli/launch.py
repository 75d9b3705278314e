"""The `netdiag launch` command."""

import os
import signal
import sys
from enum import Enum
from typing import Annotated

import typer

from netdiag.cli.common import Discover, Hostfile, Hosts, IntervalOption, Slots, only_one_of
from netdiag.cli.remote_options import Ssh
from netdiag.commands.launch.group import Task
from netdiag.commands.launch.supervisor import Supervisor
from netdiag.commands.launch.supply import JobSize, hosts_for
from netdiag.commands.remote.transport import transport_for
from netdiag.commands.tracker.opening import CannotOpen
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.host_source import HostSource
from netdiag.engine.cluster.hosts import parse_slots
from netdiag.engine.host.live import LiveSystem
from netdiag.report.launch import LaunchDisplay
from netdiag.report.results import print_results

# Without these, the command is seldom found on a host that ssh has just logged in to.
ALWAYS_PASSED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
ELASTIC_RESTARTS = 10


class LaunchTransport(str, Enum):
    AUTO = "auto"
    LOCAL = "local"
    SSH = "ssh"
    SRUN = "srun"


def launch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="What each worker runs.")
    ] = None,
    host_list: Hosts = None,
    hostfile: Hostfile = None,
    discover: Discover = None,
    np: Annotated[
        int | None,
        typer.Option(
            "--np", metavar="N", help="The number of workers. By default, one for each slot."
        ),
    ] = None,
    min_np: Annotated[
        int | None, typer.Option(metavar="A", help="The fewest workers to run with.")
    ] = None,
    max_np: Annotated[
        int | None, typer.Option(metavar="B", help="The most workers to run with.")
    ] = None,
    max_restarts: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help=f"By default {ELASTIC_RESTARTS} if the size or the hosts can change, else 0.",
        ),
    ] = None,
    cooldown: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Leave a failing host out this long, doubled each time."
        ),
    ] = 30,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="Wait this long for enough hosts.")
    ] = 600,
    host_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Give up on a host that has been silent for this long."
        ),
    ] = 30,
    via: Annotated[
        LaunchTransport,
        typer.Option(
            metavar="auto|local|ssh|srun",
            help="How to reach the hosts. auto is srun in a Slurm job, and otherwise ssh.",
        ),
    ] = LaunchTransport.AUTO,
    ssh: Ssh = "ssh",
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-x", metavar="NAME[=VALUE]", help="Pass a variable on. Repeatable."),
    ] = None,
    log_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also append to DIR/rank-N.log.")
    ] = None,
    interval: IntervalOption = 1,
    slots: Slots = 1,
) -> None:
    """Start workers with a tracker, and keep them going as hosts come and go.

    Example: netdiag launch --hosts 'gpu[01-04]:8' -- python train.py
    """
    if not command:
        raise BadInput("No command was given: put it after --.")
    only_one_of({"--discover": discover is not None, "--hosts": host_list, "--hostfile": hostfile})
    has_size_range = min_np is not None or max_np is not None
    only_one_of({"--np": np is not None, "--min-np or --max-np": has_size_range})
    is_elastic = discover is not None or has_size_range
    if max_restarts is None:
        max_restarts = ELASTIC_RESTARTS if is_elastic else 0
    if max_restarts < 0:
        raise BadInput("--max-restarts must be 0 or more.")
    size = _checked_size(np, np) if np is not None else _checked_size(min_np, max_np)
    source = HostSource(host_list, hostfile, discover, parse_slots(str(slots)), interval)
    checked_seconds("--cooldown", cooldown, zero_allowed=True)
    checked_seconds("--wait", wait, zero_allowed=True)
    display = LaunchDisplay(log_dir)
    system = LiveSystem(Deadline(DEFAULT_TIMEOUT))
    task = Task(
        command,
        _worker_variables(env or []),
        transport_for(system, via.value, ssh),
        checked_seconds("--host-timeout", host_timeout),
    )
    try:
        with hosts_for(system, source, size, cooldown, display.events) as (supply, roster):
            supervisor = Supervisor(task, supply, roster, display.output, display.events)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda caught, _: supervisor.interrupt(caught))
            result = supervisor.run(max_restarts, wait)
    except CannotOpen as failure:
        print_results(failure.results.ranked(), sys.stderr)
        raise typer.Exit(1) from None
    display.ending(result)
    raise typer.Exit(result.status)


def _checked_size(fewest: int | None, most: int | None) -> JobSize:
    given = [number for number in (fewest, most) if number is not None]
    is_reversed = fewest is not None and most is not None and fewest > most
    if any(number < 1 for number in given) or is_reversed:
        raise BadInput(
            "The numbers of workers must be from 1 up, and the fewest no more than the most."
        )
    return JobSize(fewest, most)


def _worker_variables(given: list[str]) -> dict[str, str]:
    variables = {name: os.environ[name] for name in ALWAYS_PASSED if name in os.environ}
    for text in given:
        name, equals, value = text.partition("=")
        if name and equals:
            variables[name] = value
        elif name and name in os.environ:
            variables[name] = os.environ[name]
        else:
            raise BadInput(f"--env: the variable '{name}' is not set.")
    return variables
