"""The launchers of MPI and Horovod, which start every rank from one node."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Host, merged, parse_host_list
from netdiag.engine.host.system import System, known
from netdiag.facts.spec import JobSpec, RemoteHosts
from netdiag.integrations.base import Variables
from netdiag.integrations.launcher import StartsOtherNodes
from netdiag.integrations.launchers.flags import passed_variables
from netdiag.integrations.mpi import RANK_VARIABLES

SWITCH = re.compile(
    r"allow-run-as-root|(no-?)?oversubscribe|(tag|timestamp)-output|display-\w+|report-bindings|v|q"
    r"|verbose|quiet|use-hwthread-cpus|pernode|bynode|byslot|gloo|mpi|l|prepend-rank"
    r"|g?env(all|none)"
)
OPTIONS_WITH_TWO_VALUES = ("mca", "gmca", "omca", "prtemca", "env", "genv")
HYDRA_ONLY_OPTIONS = ("hosts", "f", "ppn", "genv", "env", "genvall", "genvlist", "launcher")
# This number marks a host whose entry has no count. Open MPI gives it one slot for each core.
UNKNOWN_SLOTS = 100_000

# Each entry holds an option's name without dashes, and the option's values.
MpirunOptions = list[tuple[str, list[str]]]


class _VariableFlag(NamedTuple):
    """Where and how --fix can have the launcher pass a variable on."""

    words_after_program: int
    is_hydra: bool


def _options(words: Sequence[str]) -> MpirunOptions:
    """The launcher's own options, which stand before the program."""
    options = []
    rest = list(words)
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).lstrip("-").partition("=")
        if equals:
            options.append((name, [value]))
        else:
            count = _count_values(name, rest)
            options.append((name, rest[:count]))
            del rest[:count]
    return options


def _count_values(option: str, following_words: list[str]) -> int:
    if SWITCH.fullmatch(option):
        return 0
    # Hydra takes `-genv NAME=VALUE` as well as `-genv NAME VALUE`.
    if option in ("env", "genv") and following_words and "=" in following_words[0]:
        return 1
    return 2 if option in OPTIONS_WITH_TWO_VALUES else 1


def _is_hydra(system: System, command: Sequence[str]) -> bool:
    """Whether this is the launcher of MPICH and Intel MPI, which has Open MPI's program names."""
    if any(name in HYDRA_ONLY_OPTIONS for name, _ in _options(command[1:])):
        return not command[0].endswith("horovodrun")
    path = system.program(command[0])
    real_path = system.real_path(path) if isinstance(path, str) else command[0]
    if not isinstance(real_path, str):
        return False
    neighbours = known(system.directory(os.path.dirname(real_path))) if "/" in real_path else ()
    is_beside_hydra = "hydra_pmi_proxy" in neighbours and "ompi_info" not in neighbours
    return real_path.endswith((".hydra", ".mpich")) or is_beside_hydra


def _inherited_variables_pattern(options: MpirunOptions, is_hydra: bool) -> str:
    """A pattern for the names of this host's variables that the launcher passes to its ranks."""
    if not is_hydra:
        return "OMPI_MCA_.*"
    values_by_option = dict(options)
    if not values_by_option.keys() & {"genvnone", "envnone", "genvlist", "envlist"}:
        return ".*"
    values = values_by_option.get("genvlist") or values_by_option.get("envlist")
    names = values[0].split(",") if values else []
    return "|".join(map(re.escape, names))


def _passed_variables(system: System, options: MpirunOptions, is_hydra: bool) -> dict[str, str]:
    pattern = _inherited_variables_pattern(options, is_hydra)
    variables = dict(entry.split("=", 1) for entry in passed_variables(system, pattern))
    for name, values in options:
        if name.endswith("mca") and len(values) == 2:
            parameter, value = values
            variables[f"OMPI_MCA_{parameter}"] = value
        elif name in ("env", "genv") and len(values) == 2:
            variable, value = values
            variables[variable] = value
        elif name in ("x", "env", "genv") and values:
            variable, equals, value = values[0].partition("=")
            if not equals:
                value = system.setting(variable) or ""
            variables[variable] = value
    return variables


def _hosts(system: System, options: MpirunOptions, is_hydra: bool) -> tuple[Host, ...]:
    """The hosts, each with the number of ranks that it takes before the next host gets any."""
    in_command: tuple[Host, ...] = ()
    in_files: tuple[Host, ...] = ()
    default_slots = 1 if is_hydra else UNKNOWN_SLOTS
    for name, values in options:
        if name in ("H", "host", "hosts") and values:
            in_command += parse_host_list(values[0])
        elif name in ("hostfile", "machinefile", "f") and values:
            path = values[0]
            in_files += parse_host_file(system.text_of(path), path, default_slots=default_slots)
    # If the command has both -H and a host file, -H chooses among the file's hosts.
    hosts = merged(in_command or in_files)
    if slots := _ranks_per_host(options):
        return tuple(host._replace(slots=slots) for host in hosts)
    return hosts


def _ranks_per_host(options: MpirunOptions) -> int | None:
    for name, values in options:
        value = values[0] if values else ""
        if name in ("ppn", "perhost", "N", "npernode"):
            return int(value)
        if name in ("bynode", "pernode") or (name == "map-by" and value.startswith("node")):
            return 1
        if name == "map-by" and (per_node := re.match("ppr:([0-9]+):node", value)):
            return int(per_node[1])
    return None


def _total_ranks(options: MpirunOptions) -> int | None:
    ranks = None
    for name, values in options:
        if name in ("np", "n", "c", "num-proc") and values:
            ranks = int(values[0])
    return ranks


def _remote_shell(options: MpirunOptions, variables: dict[str, str]) -> str | None:
    """The command that the user has chosen for reaching the hosts, if there is one."""
    for name, values in options:
        if name == "launcher-exec" and values:
            return values[0]
    return variables.get("OMPI_MCA_plm_rsh_agent") or variables.get("OMPI_MCA_plm_ssh_agent")


def _ssh_command(
    remote_shell: str | None, options: MpirunOptions, variables: dict[str, str]
) -> list[str]:
    # Open MPI takes a list of alternatives, as in `ssh : rsh`.
    program = remote_shell.partition(" : ")[0] if remote_shell else "ssh"
    port_option = []
    for name, values in options:
        if name in ("p", "ssh-port") and values:
            port_option = ["-p", values[0]]
    arguments = variables.get("OMPI_MCA_plm_rsh_args", "")
    return [*shlex.split(program), *port_option, *shlex.split(arguments)]


def _remote_hosts(system: System, command: Sequence[str], is_hydra: bool) -> RemoteHosts | None:
    options = _options(command[1:])
    hosts = _hosts(system, options, is_hydra)
    variables = _passed_variables(system, options, is_hydra)
    ranks = _total_ranks(options)
    remote_shell = _remote_shell(options, variables)
    ssh = _ssh_command(remote_shell, options, variables)
    # A site's own remote shell, such as Kubeflow's, may not take ssh's options.
    if not hosts or not ssh or not ssh[0].endswith("ssh"):
        return None

    slots_before_last_host = [host.slots for host in hosts[:-1]]
    fewest_slots = sum(1 if slots >= UNKNOWN_SLOTS else slots for slots in slots_before_last_host)
    # If the ranks run out before the last host, it is not known which hosts the job uses.
    if ranks is not None and ranks <= fewest_slots:
        return None
    takes_variables = is_hydra or not command[0].endswith(("horovodrun", "mpirun_rsh", "jsrun"))
    return RemoteHosts(
        hosts,
        ssh=tuple(ssh),
        via="ssh" if remote_shell else None,
        variables=tuple(f"{name}={value}" for name, value in variables.items()),
        can_pass=".*" if takes_variables else "",
        may_leave_some_idle=ranks is not None and ranks <= sum(slots_before_last_host),
    )


class Mpirun(StartsOtherNodes):
    """In front of it, checks its hosts over ssh. Behind it, one task checks for each host."""

    name = "mpirun"
    order = 10
    tested_with = "Open MPI 4.1"
    programs = (
        *(
            name + build
            for name in ("mpirun", "mpiexec")
            for build in ("", ".openmpi", ".mpich", ".hydra")
        ),
        *("orterun", "prterun", "mpirun_rsh", "jsrun", "horovodrun"),
    )
    task_variables = (
        ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
        ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_SIZE"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_SIZE"),  # MPICH and Intel MPI set these.
        ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PMI_SIZE"),
        ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", "JSM_NAMESPACE_SIZE"),
        ("HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE", "HOROVOD_SIZE"),
    )
    variables = Variables(rank=RANK_VARIABLES)
    launch_id_variables = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        mpi_job = super().read(system, command, job)
        if mpi_job is None:
            return None
        try:
            is_hydra = _is_hydra(system, command)
            remote = _remote_hosts(system, command, is_hydra)
        except ValueError:
            # mpirun itself will say what is wrong with its command.
            return mpi_job
        flag = _VariableFlag(words_after_program=len(command) - 1, is_hydra=is_hydra)
        return mpi_job.with_command(remote=remote, details=flag)

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        flag = job.command.details_as(_VariableFlag)
        if flag is None:
            return
        position = len(command) - flag.words_after_program
        for name, value in variables.items():
            words = ["-genv", name, value] if flag.is_hydra else ["-x", f"{name}={value}"]
            command[position:position] = words
