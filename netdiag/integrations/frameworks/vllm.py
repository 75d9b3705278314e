"""vLLM, whose own queues go by the routing table (its `utils/network_utils.py`)."""

from collections.abc import Sequence

from netdiag.core import causes
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.routes import PUBLIC_TARGET, PUBLIC_TARGET_V6
from netdiag.facts.prediction import Prediction
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Variables
from netdiag.integrations.framework import Framework, Sockets
from netdiag.integrations.frameworks.rules import at, by_route, from_variable
from netdiag.integrations.frameworks.torch_backend import (
    TORCH_THREADS,
    StoreNamedByFlags,
    usual_backend,
)
from netdiag.integrations.signature import (
    NAME,
    Signature,
    Weight,
)

VARIABLE = "VLLM_HOST_IP"


SIGNATURES = (
    Signature(
        "unique IP",
        r"Every node should have a unique IP address",
        causes.MISMATCH,
        Weight.MISCONFIGURED,
        "RuntimeError: Every node should have a unique IP address. Got 2 nodes and 3 unique "
        "IP addresses",
        "Every node has a unique IP address",
        claim="vLLM and Ray disagree on the nodes' addresses",
        advice="Set VLLM_HOST_IP on each node to the address that Ray uses there.",
    ),
    Signature(
        "node:",
        rf"No available node types can fulfill resource request.*'node:{NAME}'",
        causes.MISMATCH,
        Weight.VAGUE,
        "Error: No available node types can fulfill resource request {'node:10.0.0.9': 0.001,"
        " 'GPU': 1.0}",
        "Error: No available node types can fulfill resource request {'GPU': 8.0}",
        claim="vLLM waits for a node at an address that Ray does not know",
        advice="Set VLLM_HOST_IP on each node to the address that Ray uses there.",
    ),
    Signature(
        "Timed out waiting for engine",
        r"Timed out waiting for engines? (core processes )?to (start|send initial)",
        causes.MISSING,
        Weight.STALL,
        "TimeoutError: Timed out waiting for engines to send initial message on input socket.",
        "Waiting for 1 local, 1 remote core engine proc(s) to start.",
    ),
    Signature(
        "died unexpectedly",
        r"(Worker proc|RayWorkerProc) \S+ died unexpectedly",
        causes.PEER_DIED,
        Weight.FAINT,
        "ERROR Worker proc VllmWorker-1 died unexpectedly, shutting down executor.",
        "Worker proc VllmWorker-1 is ready",
    ),
)


class Vllm(Framework):
    """Predicts `VLLM_HOST_IP`, or else the source address towards a public one."""

    name = "vllm"
    title = "vLLM"
    order = 130
    tested_with = "The function of vLLM 0.36 that picks the address. The rest is modelled."
    signatures = SIGNATURES
    variables = Variables(address=(VARIABLE,))
    packages = ("vllm",)
    sockets = Sockets(binds_one_address=True, mixes_ip_versions=True)
    threads = TORCH_THREADS
    rendezvous = StoreNamedByFlags()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        return (
            from_variable(system, self.name, VARIABLE)
            or by_route(system, self.name, [PUBLIC_TARGET, PUBLIC_TARGET_V6])
            or at(system, self.name, "no route, so every address", "0.0.0.0")
        )

    def pin(self, reachable: Announcement) -> dict[str, str]:
        return {VARIABLE: reachable.address}

    def backends(self, system: System, chosen: Sequence[str]) -> tuple[str, ...]:
        # vLLM always has a Gloo group beside the group for the GPUs.
        return "gloo", usual_backend(system)
