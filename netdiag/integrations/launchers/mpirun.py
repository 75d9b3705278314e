"""The launchers of MPI and Horovod, which start every rank from one node."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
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
TAKES_TWO = ("mca", "gmca", "omca", "prtemca", "env", "genv")
ONLY_HYDRAS = ("hosts", "f", "ppn", "genv", "env", "genvall", "genvlist", "launcher")
UNKNOWN_SLOTS = 100_000  # Open MPI gives such a host as many as it has cores.

MpirunOptions = list[tuple[str, list[str]]]


class _VariableFlag(NamedTuple):
    """Where and how --fix can have the launcher pass a variable on."""

    words_after_program: int
    is_hydra: bool


def _options(words: Sequence[str]) -> MpirunOptions:
    """Those before the program, without their dashes."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).lstrip("-").partition("=")
        count = 0 if equals or SWITCH.fullmatch(name) else 2 if name in TAKES_TWO else 1
        if name in ("env", "genv") and rest and "=" in rest[0]:  # as in `-genv NAME=VALUE`
            count = min(count, 1)
        options.append((name, [value] if equals else rest[:count]))
        del rest[:count]
    return options


def _is_hydra(system: System, command: Sequence[str]) -> bool:
    """The launcher of MPICH and Intel MPI, which has the same names as Open MPI's."""
    if any(name in ONLY_HYDRAS for name, _ in _options(command[1:])):
        return not command[0].endswith("horovodrun")
    path = system.program(command[0])
    real = system.real_path(path) if isinstance(path, str) else command[0]
    if not isinstance(real, str):
        return False
    beside = known(system.directory(os.path.dirname(real))) if "/" in real else ()
    is_beside_hydra = "hydra_pmi_proxy" in beside and "ompi_info" not in beside
    return real.endswith((".hydra", ".mpich")) or is_beside_hydra


def _passed_variables(system: System, options: MpirunOptions, is_hydra: bool) -> dict[str, str]:
    pattern = "OMPI_MCA_.*"
    if is_hydra:
        given = dict(options)
        chosen = given.get("genvlist") or given.get("envlist") or [""]
        is_limited = given.keys() & {"genvnone", "envnone", "genvlist", "envlist"}
        pattern = "|".join(map(re.escape, chosen[0].split(","))) if is_limited else ".*"
    variables = dict(entry.split("=", 1) for entry in passed_variables(system, pattern))
    for name, values in options:
        if name.endswith("mca") and values[1:]:
            variables[f"OMPI_MCA_{values[0]}"] = values[1]
        elif name in ("env", "genv") and values[1:]:
            variables[values[0]] = values[1]
        elif name in ("x", "env", "genv") and values:
            key, equals, value = values[0].partition("=")
            variables[key] = value if equals else system.setting(key) or ""
    return variables


def _hosts(system: System, options: MpirunOptions, is_hydra: bool) -> tuple[Host, ...]:
    """With the number of ranks that each takes before the next host gets any."""
    named: tuple[Host, ...] = ()
    in_files: tuple[Host, ...] = ()
    for name, values in options:
        if name in ("H", "host", "hosts") and values:
            named += parse_host_list(values[0])
        elif name in ("hostfile", "machinefile", "f") and values:
            text = system.text_of(values[0])
            in_files += parse_host_file(
                text, values[0], default_slots=1 if is_hydra else UNKNOWN_SLOTS
            )
    hosts = merged(named or in_files)  # Beside a file, -H chooses among its hosts.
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
        if name == "map-by" and (found := re.match("ppr:([0-9]+):node", value)):
            return int(found[1])
    return None


def _remote_hosts(system: System, command: Sequence[str], is_hydra: bool) -> RemoteHosts | None:
    options = _options(command[1:])
    hosts = _hosts(system, options, is_hydra)
    variables = _passed_variables(system, options, is_hydra)
    ranks, ssh_options = None, []
    for name, values in options:
        if name in ("np", "n", "c", "num-proc") and values:
            ranks = int(values[0])
        elif name in ("p", "ssh-port") and values:
            ssh_options = ["-p", values[0]]
    agent = variables.get("OMPI_MCA_plm_rsh_agent") or variables.get("OMPI_MCA_plm_ssh_agent")
    agent = next(
        (values[0] for name, values in options if name == "launcher-exec" and values), agent
    )
    ssh = shlex.split(agent.partition(" : ")[0] if agent else "ssh") + ssh_options
    ssh += shlex.split(variables.get("OMPI_MCA_plm_rsh_args", ""))
    # A site's own agent, as Kubeflow's, may not take ssh's options.
    if not hosts or not ssh[0].endswith("ssh"):
        return None

    slots = [host.slots for host in hosts[:-1]]
    fewest = sum(1 if count >= UNKNOWN_SLOTS else count for count in slots)
    # With fewer ranks than hosts, it is not known which of them the job uses.
    if ranks is not None and ranks <= fewest:
        return None
    takes_variables = is_hydra or not command[0].endswith(("horovodrun", "mpirun_rsh", "jsrun"))
    return RemoteHosts(
        hosts,
        tuple(ssh),
        "ssh" if agent else None,
        variables=tuple(f"{name}={value}" for name, value in variables.items()),
        can_pass=".*" if takes_variables else "",
        may_leave_some_idle=ranks is not None and ranks <= sum(slots),
    )


class Mpirun(StartsOtherNodes):
    """In front of it, checks its hosts over ssh. Behind it, one task checks for each host."""

    name, order = "mpirun", 10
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
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_SIZE"),  # MPICH and Intel MPI
        ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PMI_SIZE"),
        ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", "JSM_NAMESPACE_SIZE"),
        ("HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE", "HOROVOD_SIZE"),
    )
    variables = Variables(rank=RANK_VARIABLES)
    launch_id_variables = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if found := super().read(system, command, job):
            with suppress(ValueError):  # mpirun itself will say what is wrong with its line
                is_hydra = _is_hydra(system, command)
                return found.with_command(
                    remote=_remote_hosts(system, command, is_hydra),
                    details=_VariableFlag(len(command) - 1, is_hydra),
                )
        return found

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        flag = job.command.details_as(_VariableFlag)
        if flag is None:
            return
        position = len(command) - flag.words_after_program
        for name, value in variables.items():
            words = ["-genv", name, value] if flag.is_hydra else ["-x", f"{name}={value}"]
            command[position:position] = words
