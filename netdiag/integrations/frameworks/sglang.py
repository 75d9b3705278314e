"""SGLang, whose own queues go by the routing table (its `srt/utils/network.py`)."""

from collections.abc import Sequence

from netdiag.core import causes
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.routes import PUBLIC_TARGET, PUBLIC_TARGET_V6
from netdiag.facts.node_facts import NodeFacts
from netdiag.facts.prediction import Prediction
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Variables
from netdiag.integrations.framework import Framework, Sockets
from netdiag.integrations.frameworks.rules import (
    at,
    by_route,
    from_variable,
    hostname_of,
    links_of,
    resolved,
    using,
)
from netdiag.integrations.frameworks.torch_backend import (
    TORCH_THREADS,
    StoreNamedByFlags,
    usual_backend,
)
from netdiag.integrations.signature import (
    Signature,
    Weight,
)

VARIABLE = "SGLANG_HOST_IP"
INTERFACE = "SGLANG_LOCAL_IP_NIC"
# SGLang passes over exactly these addresses, so it still takes 127.0.1.1.
REFUSED = ("127.0.0.1", "0.0.0.0", "::1")


SIGNATURES = (
    Signature(
        "Watchdog timeout",
        r"[Ww]atchdog timeout \(self\.watchdog_timeout",
        causes.COLLECTIVE_TIMEOUT,
        Weight.STALL,
        "[TP0] Watchdog timeout (self.watchdog_timeout=300)",
        "server_args=ServerArgs(watchdog_timeout=300)",
    ),
)


class Sglang(Framework):
    """Predicts `SGLANG_HOST_IP`, `HOST_IP`, `SGLANG_LOCAL_IP_NIC`, a route, or the hostname."""

    name = "sglang"
    title = "SGLang"
    order = 140
    tested_with = "The function of SGLang 1.0 that picks the address. The rest is modelled."
    signatures = SIGNATURES
    variables = Variables(address=(VARIABLE, INTERFACE), other=("HOST_IP",))
    packages = ("sglang",)
    sockets = Sockets(binds_one_address=True, mixes_ip_versions=True)
    threads = TORCH_THREADS
    rendezvous = StoreNamedByFlags()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        if given := from_variable(system, self.name, VARIABLE):
            return given
        if given := from_variable(system, self.name, "HOST_IP"):
            # Many programs set HOST_IP, so it is no sign that SGLang is in use.
            return given._replace(setting=None)
        if interface := system.setting(INTERFACE):
            links = [link for link in links_of(system) if link.interface == interface]
            usable = [
                link for link in links if link.address not in REFUSED and "%" not in link.address
            ]
            if usable:
                return using(system, self.name, INTERFACE, usable[:1], INTERFACE)
        if routed := by_route(system, self.name, [PUBLIC_TARGET, PUBLIC_TARGET_V6]):
            return routed
        addresses = resolved(system, hostname_of(system))
        if addresses and addresses[0] not in REFUSED:
            return at(system, self.name, "no route, so the hostname", addresses[0])
        return at(system, self.name, "no route or name, so every address", "0.0.0.0")

    def pin(self, reachable: Announcement) -> dict[str, str]:
        return {VARIABLE: reachable.address}

    def backends(self, system: System, chosen: Sequence[str]) -> tuple[str, ...]:
        # SGLang always has a Gloo group beside the group for the GPUs.
        return "gloo", usual_backend(system)

    def addresses_to_dial(self, node: NodeFacts, prediction: Prediction) -> list[str]:
        # Only rank 0 writes to a queue that other nodes read.
        if not node.leads:
            return []
        return super().addresses_to_dial(node, prediction) or []
