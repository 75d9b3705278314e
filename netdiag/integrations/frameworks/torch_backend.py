"""What Gloo, NCCL and torchrun share: they all meet through torch's store."""

import re
from collections.abc import Collection, Sequence

from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.engine.protocols import tcpstore
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.base import Ask, Framework
from netdiag.integrations.launchers.torchrun import torch_version

NVIDIA_GPUS, AMD_GPUS = "/proc/driver/nvidia/gpus", "/sys/class/kfd/kfd"
BACKENDS = ("gloo", "nccl", "mpi", "ucc", "xccl", "hccl", "ccl", "xla")
STARTS_A_GROUP = r"\b(init_process_group|init_device_mesh|deepspeed\.init\w+)\("
MEETING_VARIABLE = "(MASTER_ADDR|MASTER_PORT|WORLD_SIZE)"
# Nearly every script reads these variables, so only what may set one counts.
SETS_THE_MEETING = (
    rf"""["']{MEETING_VARIABLE}["'](\] *=[^=]| *:)|putenv\(["']{MEETING_VARIABLE}"""
    rf"""|(^|[;&(,]|\bexport|\benv)[ \t]*{MEETING_VARIABLE}=|["'](tcp|file)://"""
)
WHY_IT_RUNS = "so that node runs the job without preflight, or this one has come late"


def usual_backend(system: System) -> str:
    """The backend that a torch job here most likely talks through."""
    for folder in (NVIDIA_GPUS, AMD_GPUS):
        if isinstance(gpus := system.directory(folder), Unknown):
            system.assumed_unset[folder] = gpus
        elif gpus:
            return "nccl"
    return "gloo"


def has_only_amd_gpus(system: System) -> bool:
    return bool(known(system.directory(AMD_GPUS))) and not known(system.directory(NVIDIA_GPUS))


def backend_among(names: Sequence[str]) -> str | None:
    return next((name for name in names if name in ("gloo", "nccl")), None)


def _backends_named_in(script: str) -> set[str]:
    call = r"""init_process_group\(\s*(?:backend *= *)?["'](\w+)["']\s*[,)]"""
    return set(re.findall(call, script))


def has_key(system: System, job: JobSpec, ask: Ask, key: str) -> bool | Unknown | None:
    """None if it is no store. A store before torch 2.2 hangs up on the question."""
    answer = ask(tcpstore.check(key), tcpstore.result_of_check)
    if torch_version(system, job)[:2] < (2, 2) and answer.closed and not answer.data:
        return Unknown("the store is too old to say")
    results = {tcpstore.KEY_PRESENT: True, tcpstore.KEY_ABSENT: False}
    return results.get(tcpstore.result_of_check(answer.data))


class UsesTorchStore(Framework):
    server = ServerKind.OWN
    reads_master_variables = is_fallback = True
    data_loaders = ("pt_data_worker",)
    meeting_pattern = SETS_THE_MEETING

    def is_detected(self, system: System) -> bool:
        return bool(system.setting("MASTER_ADDR")) and usual_backend(system) == self.name

    def is_used_by(self, system: System, script: str) -> bool:
        if not (self.is_fallback and re.search(STARTS_A_GROUP, script)):
            return super().is_used_by(system, script)
        named = _backends_named_in(script)
        return self.name == (named.pop() if len(named) == 1 else usual_backend(system))

    def may_be_replaced(self, script: str, command: Sequence[str]) -> bool:
        named = _backends_named_in(script)
        named.update(re.findall(rf"backend[= ]({'|'.join(BACKENDS)})\b", " ".join(command)))
        return self.name in BACKENDS and bool(named) and self.name not in named

    def recognise_server(
        self, system: System, job: JobSpec, endpoint: str, greeting: bytes, ask: Ask
    ) -> Obstacle | None:
        if greeting or has_key(system, job, ask, "netdiag") is None:
            return None
        words = f"a torch store already listens on {endpoint}, {WHY_IT_RUNS}"
        return Obstacle(Occupant.OTHER_STORE, words)

    def is_connecting(self, threads: Collection[str]) -> bool:
        """Gloo listens first, and torch starts its own threads once the mesh is whole."""
        return "gloo_tcp_loop" in threads and "pt_gloo_runloop" not in threads

    def has_met(self, threads: Collection[str]) -> bool:
        """These threads belong to a process group, which torch makes after its rendezvous."""
        return "pt_gloo_runloop" in threads or "pt_nccl_watchdg" in threads

    def is_client(self, opening: bytes) -> bool:
        return tcpstore.is_client(opening)
