"""DeepSpeed's launcher (its `launcher/runner.py`)."""

from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.system import System
from netdiag.facts.settings import USUAL_MASTER_PORT
from netdiag.facts.spec import JobSpec, RemoteHosts
from netdiag.integrations.launcher import Launcher, started_by
from netdiag.integrations.launchers.flags import (
    flags_before_script,
    is_program,
    passed_variables,
    whole_number,
)
from netdiag.integrations.launchers.torchrun import TorchLaunch

PROGRAMS = ("deepspeed", "deepspeed.launcher.runner", "ds")
SWITCHES = """
    module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank
    quiet elastic_training help
"""
SHORT_FLAGS = {"H": "hostfile", "i": "include", "e": "exclude", "q": "quiet", "h": "help"}


class DeepSpeedLauncher(Launcher):
    """Checks the hosts of its host file over ssh. Under `--no_ssh`, the nodes meet instead."""

    name = "deepspeed"
    tested_with = "DeepSpeed 0.20"
    called_as = ("deepspeed", "python -m deepspeed.launcher.runner")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if not is_program(command, *PROGRAMS):
            return None
        if "--no_ssh" not in command:
            return started_by(self.name, job).with_command(remote=_remote_hosts(system, command))
        flags = _flags(command)
        size = len(_hosts(system, flags)) or 1
        rank = whole_number(flags, "node_rank", 0)
        if size > 1 and not flags.get("master_addr"):
            raise BadInput("deepspeed has no --master_addr, and would ask the first host over ssh")
        host = flags["master_addr"] if size > 1 else "127.0.0.1"
        port = whole_number(flags, "master_port", USUAL_MASTER_PORT)
        launch = TorchLaunch(endpoint=with_port(host, port), node_rank=rank)
        job = job.with_command(details=launch)
        job = job.with_server(port_flag="--master_port", starts_here=rank == 0)
        return job.given(
            "deepspeed's command",
            # A DeepSpeed job uses the same store and backend as one that torchrun starts.
            frameworks=("torchrun",),
            host=host,
            port=port,
            min_nodes=size,
            max_nodes=size,
            rank=rank,
        )


def _hosts(system: System, flags: dict[str, str]) -> tuple[Host, ...]:
    path = flags.get("hostfile", "/job/hostfile")
    included = {item.partition(":")[0] for item in flags.get("include", "").split("@") if item}
    # An item that names slots, as in `host:0`, matches no name, so that host stays.
    excluded = flags.get("exclude", "").split("@")
    hosts = [
        host for host in parse_host_file(system.text_of(path), path) if host.name not in excluded
    ]
    if included:
        hosts = [host for host in hosts if host.name in included]
    if flags.get("num_nodes") != "-1":
        limit = whole_number(flags, "num_nodes", 0)
        if limit > 0:
            hosts = hosts[:limit]
    return tuple(hosts)


def _flags(command: Sequence[str]) -> dict[str, str]:
    return flags_before_script(command[1:], SWITCHES.split(), SHORT_FLAGS)


def _remote_hosts(system: System, command: Sequence[str]) -> RemoteHosts | None:
    try:
        flags = _flags(command)
        hosts = _hosts(system, flags)
    except BadInput:
        # DeepSpeed itself will say what is wrong with its command.
        return None
    ssh = ["ssh", *(system.setting("PDSH_SSH_ARGS_APPEND") or "").split()]
    if flags.get("ssh_port"):
        ssh += ["-p", flags["ssh_port"]]
    # DeepSpeed passes on the assignments in its own files, and the variables of NCCL.
    assignments = _assignments_in_env_files(system)
    variables = (*passed_variables(system, "NCCL.*"), *assignments)
    if not hosts:
        return None
    uses_pdsh = flags.get("launcher", "pdsh").lower() == "pdsh"
    return RemoteHosts(
        hosts,
        ssh=tuple(ssh),
        via="ssh" if uses_pdsh else None,
        frameworks=("torchrun",),
        variables=variables,
        can_pass="NCCL.*",
    )


def _assignments_in_env_files(system: System) -> list[str]:
    assignments = []
    for folder in (system.setting("HOME"), "."):
        lines = system.text_of(f"{folder}/.deepspeed_env").splitlines()
        assignments += [line.strip() for line in lines if "=" in line]
    return assignments
