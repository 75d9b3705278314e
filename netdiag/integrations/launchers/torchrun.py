"""Read a torchrun command, and its PET_* variables, as torchrun itself reads them."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.core import fixes
from netdiag.core.credentials import without_private_settings
from netdiag.core.errors import BadInput
from netdiag.engine.host.addresses import strict_address
from netdiag.engine.host.system import System, known
from netdiag.facts.prediction import Version
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.base import Variables
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import is_program, read_flags

NEWEST_KNOWN = (2, 13)
STATIC_PORT, C10D_PORT = 29500, 29400
VALUE_FLAGS = """
    nnodes nproc_per_node rdzv_backend rdzv_endpoint rdzv_id rdzv_conf max_restarts
    monitor_interval start_method event_log_handler role log_dir redirects tee local_ranks_filter
    duplicate_stdout_filters duplicate_stderr_filters node_rank master_addr master_port local_addr
    logs_specs numa_binding signals_to_handle shutdown_timeout
"""
SWITCHES = "standalone module no_python run_path virtual_local_rank use_env help"
SHORT_FLAGS = {"m": "module", "r": "redirects", "t": "tee", "h": "help", "q": "quiet"}
VARIABLES = """
    PET_NNODES PET_NODE_RANK PET_MASTER_ADDR PET_MASTER_PORT PET_LOCAL_ADDR PET_RDZV_BACKEND
    PET_RDZV_ENDPOINT PET_RDZV_ID PET_RDZV_CONF PET_STANDALONE TORCH_ELASTIC_WORKER_IDENTICAL
"""
ANNOUNCE_AN_ADDRESS = 'export PET_LOCAL_ADDR="$(netdiag whoami --address)"'
FIXES = {
    "duplicate-hostname": fixes.step(
        "Rename them. Until then, with torchrun 2.5 or later, on every node:", ANNOUNCE_AN_ADDRESS
    ),
    "job-size-differs": fixes.step(
        "Pass the same number of nodes (torchrun's --nnodes) on all of them."
    ),
    "rank-conflict": fixes.alternative(
        "Give each node its own rank. Under Slurm, expand it on the node:",
        "srun sh -c 'torchrun --node-rank $SLURM_NODEID ...'",
    ),
}


class TorchVersion(Version):
    @property
    def resolves_endpoint(self) -> bool:
        return self.major >= 2

    @property
    def honours_local_addr(self) -> bool:
        return self.major >= 2 and (self.major, self.minor) != (2, 4)

    def flag(self, name: str) -> str:
        return f"--{name.replace('_', '-') if self.major >= 2 else name}"


class TorchLaunch(NamedTuple):
    backend: str = "static"
    endpoint: str = ""  # as written; the static backend's is made of --master-addr and its port
    min_nodes: int = 1
    max_nodes: int = 1
    node_rank: int = 0
    rdzv_id: str = "none"
    conf: str = ""
    local_addr: str | None = None
    standalone: bool = False  # it needs no fixed port
    master_addr: str = ""  # which only the static backend heeds
    is_size_given: bool = True
    has_rdzv_endpoint: bool = False
    nodes_awaited: int = 1  # by a standalone launch, to which no other node can come
    is_portless: bool = False  # one static node with no port given, where versions differ
    # Where a flag would beat PET_RDZV_CONF: how many of the command's last words follow the flags.
    words_after_flags: int | None = None

    def _conf_value(self, name: str) -> str | None:
        pairs = (item.partition("=") for item in self.conf.split(","))
        return {key.strip(): value.strip().lower() for key, _, value in pairs}.get(name)

    @property
    def is_host(self) -> bool | None:
        value = self._conf_value("is_host")
        return None if value is None else value in ("1", "true", "t", "yes", "y")

    @property
    def patience(self) -> float:
        """How long torchrun waits for the other nodes, in seconds."""
        is_static = self.backend == "static"
        defaults = {"timeout": 900} if is_static else {"join_timeout": 600, "read_timeout": 60}
        values = (self._conf_value(name) or str(default) for name, default in defaults.items())
        return max(int(value) if re.fullmatch("[0-9]{1,7}", value) else 0 for value in values)

    @property
    def has_network_endpoint(self) -> bool:
        """A file store's endpoint is a path, and a plug-in's may be anything."""
        is_file = self.backend == "c10d" and self._conf_value("store_type") == "file"
        return self.backend in ("static", "c10d", "etcd", "etcd-v2") and not is_file

    def as_standalone(self) -> "TorchLaunch":
        return self._replace(
            backend="c10d", endpoint="localhost:0", min_nodes=1, max_nodes=1, standalone=True
        )


class TorchrunLauncher(Launcher):
    """Reads its flags and `PET_*` variables."""

    name = "torchrun"
    tested_with = "torch 2.13"
    called_as = (
        "torchrun",
        "python -m torch.distributed.run",
        "python -m torch.distributed.launch",
    )
    gathers_before_workers = True
    task_variables = (("LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"),)
    variables = Variables(other=tuple(VARIABLES.split()))
    fixes_by_finding = FIXES

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        programs = (self.name, "torch.distributed.run", "torch.distributed.launch")
        if not is_program(command, *programs) or len(command) == 1:
            return None
        job = _with_version_beside(system, command[0], job)
        flags, rest = read_flags(command[1:], _look_up_flag, SHORT_FLAGS)
        launch = launch_from(flags, system.setting)
        launch = launch._replace(words_after_flags=rest if "rdzv_conf" in flags else None)
        return job_of(system, launch, job, "torchrun's command")

    def read_variables(self, system: System, job: JobSpec) -> JobSpec | None:
        launch = launch_from_variables(system)
        return launch and job_of(system, launch, job, "PET_*").with_command(launcher=self.name)

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        launch = job.command.details_as(TorchLaunch)
        rest = launch.words_after_flags if launch else None
        if rest is not None and "PET_RDZV_CONF" in variables:
            command.insert(len(command) - rest, f"--rdzv_conf={variables.pop('PET_RDZV_CONF')}")


def _with_version_beside(system: System, program: str, job: JobSpec) -> JobSpec:
    """A torchrun in another environment than netdiag's runs the torch of that environment."""
    if "torch" in job.command.versions or not isinstance(path := system.program(program), str):
        return job
    lib = os.path.join(os.path.dirname(os.path.dirname(path)), "lib")
    pythons = (name for name in known(system.directory(lib)) if name.startswith("python3"))
    for python in pythons:
        for name in known(system.directory(os.path.join(lib, python, "site-packages"))):
            if found := re.fullmatch(r"torch-([0-9]+\.[0-9]+).*\.dist-info", name):
                return job.with_command(versions={**job.command.versions, "torch": found[1]})
    return job


def job_of(system: System, launch: TorchLaunch, job: JobSpec, origin: str) -> JobSpec:
    version = torch_version(system, job)
    # One node with no port given is standalone from torch 2.12 on, and was static on 29500.
    if launch.is_portless and not version.is_assumed:
        is_new = version[:2] >= (2, 12)
        launch = launch.as_standalone() if is_new else launch._replace(standalone=False)
    is_static, endpoint = launch.backend == "static", read_endpoint(launch.endpoint, launch.backend)
    job = job.given(
        origin,
        frameworks=("torchrun",),
        min_nodes=launch.min_nodes,
        max_nodes=launch.max_nodes,
        rank=launch.node_rank if is_static else None,
    )
    job = job.with_command(details=launch).with_server(
        kind=ServerKind.OWN if is_static or launch.is_host else ServerKind.SHARED,
        run_id=launch.rdzv_id,
        starts_here=launch.node_rank == 0 if is_static else launch.is_host,
        joins_endpoint_anyway=not is_static and bool(launch.is_host),
        patience=launch.patience,
        is_standalone=launch.standalone,
        leader_sets_size=is_static and not _counts_workers_itself(system, version),
    )
    if is_static and launch.max_nodes == 1:
        job = job.with_server(port_flag="--master-port")
    if not launch.is_size_given:
        job = job.inferred("the launcher's default", min_nodes=1, max_nodes=1)
    if not launch.has_network_endpoint:
        return job._replace(no_meeting="the job does not meet on a port")
    if launch.backend.startswith("etcd"):
        reason = f"with {launch.backend}, the endpoint is a server of its own"
        job = job.with_server(kind=ServerKind.STANDING)._replace(no_meeting=reason)
    return (
        job if isinstance(endpoint, str) else job.given(origin, host=endpoint[0], port=endpoint[1])
    )


def _counts_workers_itself(system: System, version: TorchVersion) -> bool:
    """With this variable, a node multiplies its own `--nnodes`, and does not ask rank 0."""
    return version[:2] >= (2, 6) and system.variable("TORCH_ELASTIC_WORKER_IDENTICAL") == "1"


def launch_from_variables(system: System) -> TorchLaunch | None:
    if system.setting_if_known("PET_RDZV_ENDPOINT", "PET_MASTER_ADDR", "PET_RDZV_BACKEND"):
        return launch_from({}, system.setting_if_known)
    return None


def _look_up_flag(written: str) -> tuple[str, bool]:
    names = [name for name in (VALUE_FLAGS + SWITCHES).split() if name.startswith(written)]
    if written not in names and len(names) != 1:
        raise BadInput(
            f"torchrun's flag --{written} is {'ambiguous' if names else 'unknown to netdiag'}"
        )
    name = written if written in names else names[0]
    return name, name not in SWITCHES.split()


def launch_from(flags: dict[str, str], variable: Callable[[str], str | None]) -> TorchLaunch:
    def option(name: str, default: str) -> str:
        return flags[name] if name in flags else variable(f"PET_{name.upper()}") or default

    size, rank = option("nnodes", "1"), option("node_rank", "0")
    if not (
        nodes := re.fullmatch(r" *(\d{1,9})(?::(\d{1,9}))? *", size, re.ASCII)
    ) or not re.fullmatch(r" *[0-9]{1,9} *", rank):
        raise BadInput(f"the number of nodes '{size}' or the rank '{rank}' is not a number")
    backend, endpoint = option("rdzv_backend", "static"), option("rdzv_endpoint", "")
    is_portless = backend == "static" and not endpoint and not option("master_port", "")
    if backend == "static" and not endpoint:
        endpoint = f"{option('master_addr', '127.0.0.1')}:{option('master_port', str(STATIC_PORT))}"
    launch = TorchLaunch(
        backend=backend,
        endpoint=endpoint,
        min_nodes=int(nodes[2] if nodes[2] and backend == "static" else nodes[1]),  # waits for all
        max_nodes=int(nodes[2] or nodes[1]),
        node_rank=int(rank),
        rdzv_id=option("rdzv_id", "none"),
        conf=without_private_settings(option("rdzv_conf", "")),
        local_addr=option("local_addr", "") or None,
        master_addr=option("master_addr", ""),
        has_rdzv_endpoint=bool(option("rdzv_endpoint", "")),
    )
    if "help" in flags:
        return launch.as_standalone()
    is_standalone = option("standalone", "0") != "0"
    launch = launch._replace(is_size_given=bool(option("nnodes", "")) or is_standalone)
    if is_standalone:
        return launch.as_standalone()._replace(nodes_awaited=int(nodes[1]))
    is_portless = is_portless and launch.max_nodes == 1
    return launch._replace(standalone=is_portless, is_portless=is_portless)


def torch_version(system: System, job: JobSpec) -> TorchVersion:
    given = job.command.versions.get("torch")
    text = system.package_version("torch") if given is None else given
    if found := re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text if isinstance(text, str) else ""):
        return TorchVersion(int(found[1]), int(found[2]))
    if given is not None:
        raise BadInput(f"'{given}' is not a version of torch, such as 2.4.")
    return TorchVersion(*NEWEST_KNOWN, is_assumed=True)


def read_endpoint(text: str, backend: str = "c10d") -> tuple[str, int] | str:
    """The host and port as torchrun reads them, or why it refuses the text."""
    text = text.strip()
    if not text:
        return "localhost", C10D_PORT
    host, colon, port = (
        (text, "", "") if text[0] + text[-1] == "[]" or ":" not in text else text.rpartition(":")
    )
    host = host[1:-1] if host[:1] + host[-1:] == "[]" else host
    if re.search(r"[,\s]", text):
        return "it is a list, and torchrun takes one endpoint"
    if "://" in text:
        return "torchrun takes no scheme"
    if not re.fullmatch(r"[\w.:-]+", host):
        return "its host is empty, or has characters that torchrun refuses"
    if ":" in host and not strict_address(host):
        return (
            "torchrun takes the last part of an IPv6 address for the port, unless it has brackets"
        )
    if colon and not (re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        return "its port is not a number up to 65535"
    if not colon and backend == "static":
        return "the static backend needs a port"
    return host, int(port) if colon else C10D_PORT
