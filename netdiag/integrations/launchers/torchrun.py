"""Read a torchrun command, and its PET_* variables, as torchrun itself reads them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.core import fixes, values
from netdiag.core.credentials import without_private_settings
from netdiag.core.errors import BadInput
from netdiag.engine.host.addresses import strict_address
from netdiag.engine.host.python_packages import version_for
from netdiag.engine.host.system import System
from netdiag.facts.prediction import Version
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.base import Variables
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import full_name_of, is_program, read_flags

NEWEST_KNOWN = (2, 13)
STATIC_PORT = 29500
C10D_PORT = 29400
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
# Every version of torch takes these spellings.
FLAGS = {values.SIZE: "--nnodes", values.RANK: "--node_rank", values.ENDPOINT: "--rdzv_endpoint"}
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
    # This is the endpoint as written. If the static backend is given none, it is made of
    # --master-addr and --master-port.
    endpoint: str = ""
    min_nodes: int = 1
    max_nodes: int = 1
    node_rank: int = 0
    rdzv_id: str = "none"
    conf: str = ""
    local_addr: str | None = None
    # The launch needs no fixed port.
    standalone: bool = False
    # Only the static backend uses this address.
    master_addr: str = ""
    is_size_given: bool = True
    has_rdzv_endpoint: bool = False
    # A standalone launch waits for this many nodes, although no other node can join it.
    nodes_awaited: int = 1
    # The launch has one static node and no port, which versions of torch treat differently.
    is_portless: bool = False
    # This many words of the command follow the launcher's flags. It is set only where a flag would
    # override PET_RDZV_CONF, so that --fix has to insert a flag instead.
    words_after_flags: int | None = None

    def _conf_value(self, name: str) -> str | None:
        pairs = (item.partition("=") for item in self.conf.split(","))
        settings = {key.strip(): value.strip().lower() for key, _, value in pairs}
        return settings.get(name)

    @property
    def is_host(self) -> bool | None:
        value = self._conf_value("is_host")
        return None if value is None else value in ("1", "true", "t", "yes", "y")

    @property
    def patience(self) -> float:
        """How long torchrun waits for the other nodes, in seconds."""
        is_static = self.backend == "static"
        defaults = {"timeout": 900} if is_static else {"join_timeout": 600, "read_timeout": 60}
        texts = (self._conf_value(name) or str(default) for name, default in defaults.items())
        return max(int(text) if re.fullmatch("[0-9]{1,7}", text) else 0 for text in texts)

    @property
    def has_network_endpoint(self) -> bool:
        """Whether the endpoint is a host. A file store has a path, and a plug-in has anything."""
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
    flags = FLAGS

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        programs = (self.name, "torch.distributed.run", "torch.distributed.launch")
        if not is_program(command, *programs) or len(command) == 1:
            return None
        job = _with_version_beside(system, command[0], job)
        flags, words_after_flags = read_flags(command[1:], _look_up_flag, SHORT_FLAGS)
        launch = launch_from(flags, system.setting)
        if "rdzv_conf" in flags:
            launch = launch._replace(words_after_flags=words_after_flags)
        return job_of(system, launch, job, "torchrun's command")

    def read_variables(self, system: System, job: JobSpec) -> JobSpec | None:
        launch = launch_from_variables(system)
        if launch is None:
            return None
        return job_of(system, launch, job, "PET_*").with_command(launcher=self.name)

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        launch = job.command.details_as(TorchLaunch)
        if launch is None or launch.words_after_flags is None:
            return
        if "PET_RDZV_CONF" in variables:
            conf = variables.pop("PET_RDZV_CONF")
            command.insert(len(command) - launch.words_after_flags, f"--rdzv_conf={conf}")


def _with_version_beside(system: System, program: str, job: JobSpec) -> JobSpec:
    """Note the version of torch in the program's own environment, which may not be netdiag's."""
    if "torch" in job.command.versions:
        return job
    version = version_for(system, program, "torch")
    if version and re.match(r"[0-9]{1,4}\.[0-9]", version):
        return job.with_command(versions={**job.command.versions, "torch": version})
    return job


def job_of(system: System, launch: TorchLaunch, job: JobSpec, origin: str) -> JobSpec:
    version = torch_version(system, job)
    # One node with no port given is standalone from torch 2.12 on. Before, it is static on 29500.
    if launch.is_portless and not version.is_assumed:
        if (version.major, version.minor) >= (2, 12):
            launch = launch.as_standalone()
        else:
            launch = launch._replace(standalone=False)
    is_static = launch.backend == "static"
    endpoint = read_endpoint(launch.endpoint, launch.backend)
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
    if isinstance(endpoint, str):
        # torchrun refuses the endpoint, so the job has no host or port.
        return job
    host, port = endpoint
    return job.given(origin, host=host, port=port)


def _counts_workers_itself(system: System, version: TorchVersion) -> bool:
    """Whether a node works out the world size from its own `--nnodes`, and does not ask rank 0."""
    if (version.major, version.minor) < (2, 6):
        return False
    return system.variable("TORCH_ELASTIC_WORKER_IDENTICAL") == "1"


def launch_from_variables(system: System) -> TorchLaunch | None:
    if system.setting_if_known("PET_RDZV_ENDPOINT", "PET_MASTER_ADDR", "PET_RDZV_BACKEND"):
        return launch_from({}, system.setting_if_known)
    return None


def _look_up_flag(written: str) -> tuple[str, bool]:
    """The full name of a flag that may be cut short, and whether the flag takes a value."""
    name = full_name_of(written, (VALUE_FLAGS + SWITCHES).split(), "torchrun")
    return name, name not in SWITCHES.split()


def launch_from(flags: dict[str, str], variable: Callable[[str], str | None]) -> TorchLaunch:
    def option(name: str, default: str) -> str:
        if name in flags:
            return flags[name]
        return variable(f"PET_{name.upper()}") or default

    size = option("nnodes", "1")
    rank = option("node_rank", "0")
    size_range = re.fullmatch(r" *(\d{1,9})(?::(\d{1,9}))? *", size, re.ASCII)
    if not size_range or not re.fullmatch(r" *[0-9]{1,9} *", rank):
        raise BadInput(f"the number of nodes '{size}' or the rank '{rank}' is not a number")
    min_nodes = int(size_range[1])
    max_nodes = int(size_range[2]) if size_range[2] else min_nodes

    backend = option("rdzv_backend", "static")
    endpoint = option("rdzv_endpoint", "")
    uses_default_port = False
    if backend == "static" and not endpoint:
        uses_default_port = not option("master_port", "")
        endpoint = f"{option('master_addr', '127.0.0.1')}:{option('master_port', str(STATIC_PORT))}"
    launch = TorchLaunch(
        backend=backend,
        endpoint=endpoint,
        # The static backend waits for all the nodes, even if it is given a range.
        min_nodes=max_nodes if backend == "static" else min_nodes,
        max_nodes=max_nodes,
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
        return launch.as_standalone()._replace(nodes_awaited=min_nodes)
    is_portless = uses_default_port and max_nodes == 1
    return launch._replace(standalone=is_portless, is_portless=is_portless)


def torch_version(system: System, job: JobSpec) -> TorchVersion:
    given = job.command.versions.get("torch")
    text = system.package_version("torch") if given is None else given
    if isinstance(text, str):
        match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text)
        if match:
            return TorchVersion(major=int(match[1]), minor=int(match[2]))
    if given is not None:
        raise BadInput(f"'{given}' is not a version of torch, such as 2.4.")
    return TorchVersion(*NEWEST_KNOWN, is_assumed=True)


def read_endpoint(text: str, backend: str = "c10d") -> tuple[str, int] | str:
    """The host and port as torchrun reads them, or why it refuses the text."""
    text = text.strip()
    if not text:
        return "localhost", C10D_PORT
    has_port = ":" in text and not _is_in_brackets(text)
    if has_port:
        host, _, port = text.rpartition(":")
    else:
        host, port = text, ""
    if _is_in_brackets(host):
        host = host[1:-1]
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
    if not has_port:
        if backend == "static":
            return "the static backend needs a port"
        return host, C10D_PORT
    if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
        return "its port is not a number up to 65535"
    return host, int(port)


def _is_in_brackets(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")
