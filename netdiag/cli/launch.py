import os
import signal
import sys
import threading
from enum import Enum
from typing import Annotated

import typer

from netdiag.cli.common import Discover, Hostfile, Hosts, IntervalOption, Slots, only_one_of
from netdiag.cli.remote_options import Ssh, ssh_words
from netdiag.commands.launch.group import Task
from netdiag.commands.launch.roster import Roster
from netdiag.commands.launch.supervisor import Supervisor, Supply
from netdiag.commands.remote.transport import Transport, best_transport
from netdiag.commands.tracker.opening import CannotOpen
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.text import counted
from netdiag.engine.cluster.hosts import Host, parse_slots
from netdiag.engine.cluster.machines import Machines
from netdiag.engine.cluster.watch import Watch
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import find_cluster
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
    only_one_of({"--np": np is not None, "--min-np or --max-np": (min_np, max_np) != (None, None)})
    fewest, most = (np, np) if np is not None else (min_np, max_np)
    if min(n for n in (fewest, most, 1) if n is not None) < 1 or (fewest or 1) > (
        most or fewest or 1
    ):
        raise BadInput(
            "The numbers of workers must be from 1 up, and the fewest no more than the most."
        )
    if max_restarts is not None and max_restarts < 0:
        raise BadInput("--max-restarts must be 0 or more.")
    for flag, seconds in (("--cooldown", cooldown), ("--wait", wait)):
        checked_seconds(flag, seconds, zero_allowed=True)
    display, system = LaunchDisplay(log_dir), LiveSystem(Deadline(DEFAULT_TIMEOUT))

    watch = None
    if discover is not None:
        watch = Watch(
            system,
            discover,
            checked_seconds("--interval", interval),
            DEFAULT_TIMEOUT,
            parse_slots(str(slots)),
            display.events,
        )
        supply = _watched(watch)
    else:
        supply = _fixed(system, host_list, hostfile, parse_slots(str(slots)), most or fewest)
        total = sum(host.slots for host in supply.hosts())
        fewest = fewest or (total if most is None else 1)
        if total < fewest:
            raise BadInput(
                f"The hosts have {counted(total, 'slot')} for {fewest:,} workers; give slots "
                "as HOST:N."
            )
    is_elastic = discover is not None or (min_np, max_np) != (None, None)
    task = Task(
        command,
        _variables(env or []),
        Transport(
            system,
            best_transport(system) if via is LaunchTransport.AUTO else via.value,
            ssh_words(ssh),
        ),
        checked_seconds("--host-timeout", host_timeout),
    )
    supervisor = Supervisor(
        task, supply, Roster(fewest or 1, most, cooldown), display.output, display.events
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: supervisor.interrupt(caught))
    try:
        ending = supervisor.run(
            ELASTIC_RESTARTS * is_elastic if max_restarts is None else max_restarts, wait
        )
    except CannotOpen as failure:
        print_results(failure.results.ranked(), sys.stderr)
        raise typer.Exit(1) from None
    finally:
        if watch:
            watch.stop()
    display.ending(ending)
    raise typer.Exit(ending.status)


def _watched(watch: Watch) -> Supply:
    threading.Thread(target=watch.run, daemon=True).start()
    return Supply(
        lambda: watch.hosts,
        watch.machines.is_here,
        lambda: watch.failure.message if watch.failure else None,
    )


def _fixed(
    system: System,
    host_list: list[str] | None,
    hostfile: str | None,
    slots: int,
    workers: int | None,
) -> Supply:
    machines = Machines()
    cluster = find_cluster(system, host_list, hostfile, slots)
    if not (cluster and cluster.hosts):
        return Supply(lambda: [Host("localhost", workers or slots)], lambda _: True, lambda: None)
    hosts = machines.distinct(system, cluster.hosts)
    return Supply(lambda: hosts, machines.is_here, lambda: None)


def _variables(given: list[str]) -> dict[str, str]:
    variables = {name: os.environ[name] for name in ALWAYS_PASSED if name in os.environ}
    for text in given:
        name, equals, value = text.partition("=")
        if not name or not (equals or name in os.environ):
            raise BadInput(f"--env: the variable '{name}' is not set.")
        variables[name] = value if equals else os.environ[name]
    return variables
