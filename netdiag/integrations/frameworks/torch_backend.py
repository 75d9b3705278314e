"""What Gloo, NCCL and torchrun share: they all meet through torch's store."""

import re
from collections.abc import Sequence

from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.engine.protocols import tcpstore
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.base import Variables
from netdiag.integrations.framework import Detection, Threads
from netdiag.integrations.launchers.torchrun import torch_version
from netdiag.integrations.rendezvous import Ask, Rendezvous

NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
AMD_GPUS = "/sys/class/kfd/kfd"
GPU_FOLDERS = (NVIDIA_GPUS, AMD_GPUS)
BACKENDS = ("gloo", "nccl", "mpi", "ucc", "xccl", "hccl", "ccl", "xla")
STARTS_A_GROUP = r"\b(init_process_group|init_device_mesh|deepspeed\.init\w+)\("
MEETING_VARIABLE = "(MASTER_ADDR|MASTER_PORT|WORLD_SIZE)"
# Nearly every script reads these variables, so only what may set one counts.
SETS_THE_MEETING = (
    rf"""["']{MEETING_VARIABLE}["'](\] *=[^=]| *:)|putenv\(["']{MEETING_VARIABLE}"""
    rf"""|(^|[;&(,]|\bexport|\benv)[ \t]*{MEETING_VARIABLE}=|["'](tcp|file)://"""
)
WHY_IT_RUNS = "so that node runs the job without preflight, or this one has come late"
# Gloo listens first, and torch starts its own threads once the mesh is whole. The threads in `met`
# belong to a process group, which torch makes after its rendezvous.
TORCH_THREADS = Threads(
    connecting="gloo_tcp_loop",
    connected="pt_gloo_runloop",
    met=("pt_gloo_runloop", "pt_nccl_watchdg"),
    data_loaders=("pt_data_worker",),
)


def usual_backend(system: System) -> str:
    """The backend that a torch job here most likely talks through."""
    for folder in GPU_FOLDERS:
        if isinstance(gpus := system.directory(folder), Unknown):
            system.assumed_unset[folder] = gpus
        elif gpus:
            return "nccl"
    return "gloo"


def has_only_amd_gpus(system: System) -> bool:
    return bool(known(system.directory(AMD_GPUS))) and not known(system.directory(NVIDIA_GPUS))


def backend_among(names: Sequence[str]) -> str | None:
    return next((name for name in names if name in ("gloo", "nccl")), None)


def backend_to_add(system: System, chosen: Sequence[str]) -> tuple[str, ...]:
    """This host's usual backend, unless the job has one already."""
    return () if backend_among(chosen) else (usual_backend(system),)


def _backends_named_in(script: str) -> set[str]:
    call = r"""init_process_group\(\s*(?:backend *= *)?["'](\w+)["']\s*[,)]"""
    return set(re.findall(call, script))


def has_key(system: System, job: JobSpec, ask: Ask, key: str) -> bool | Unknown | None:
    """Whether the torch store on the port has the key, or None if the server is no such store."""
    answer = ask(tcpstore.check(key), tcpstore.result_of_check)
    version = torch_version(system, job)
    # A store before torch 2.2 hangs up on the question.
    if (version.major, version.minor) < (2, 2) and answer.closed and not answer.data:
        return Unknown("the store is too old to say")
    results = {tcpstore.KEY_PRESENT: True, tcpstore.KEY_ABSENT: False}
    return results.get(tcpstore.result_of_check(answer.data))


class TorchStore(Rendezvous):
    server = ServerKind.OWN
    reads_master_variables = True
    meeting_pattern = SETS_THE_MEETING

    def recognise_server(
        self, system: System, job: JobSpec, endpoint: str, greeting: bytes, ask: Ask
    ) -> Obstacle | None:
        if greeting or has_key(system, job, ask, "netdiag") is None:
            return None
        words = f"a torch store already listens on {endpoint}, {WHY_IT_RUNS}"
        return Obstacle(Occupant.OTHER_STORE, words)

    def is_client(self, opening: bytes) -> bool:
        return tcpstore.is_client(opening)


class StoreNamedByFlags(TorchStore):
    """The torch store of an inference server, which takes its endpoint from its own flags."""

    reads_master_variables = False


class BackendDetection(Detection):
    """A torch job that names no backend gets the usual one for this host's hardware."""

    is_fallback = True

    def __init__(self, backend: str) -> None:
        super().__init__()
        self._backend = backend

    def is_in_variables(self, system: System, variables: Variables) -> bool:
        return bool(system.setting("MASTER_ADDR")) and usual_backend(system) == self._backend

    def is_in_script(self, system: System, script: str) -> bool:
        if not re.search(STARTS_A_GROUP, script):
            return False
        named = _backends_named_in(script)
        if len(named) == 1:
            return self._backend in named
        return usual_backend(system) == self._backend

    def may_be_replaced(self, script: str, command: Sequence[str]) -> bool:
        named = _backends_named_in(script)
        named.update(re.findall(rf"backend[= ]({'|'.join(BACKENDS)})\b", " ".join(command)))
        return bool(named) and self._backend not in named
