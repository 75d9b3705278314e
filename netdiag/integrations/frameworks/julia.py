"""Julia's workers, which take the first address (Distributed's `choose_bind_addr`)."""

from netdiag.core import causes
from netdiag.engine.host.addresses import is_ipv6, is_link_local
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement
from netdiag.facts.prediction import LocalAddress, Prediction
from netdiag.facts.spec import JobSpec
from netdiag.integrations.framework import Framework, Sockets
from netdiag.integrations.frameworks.rules import (
    failing,
    fix_by_flag,
    is_running,
    outward_links,
    using,
)
from netdiag.integrations.signature import (
    HOST,
    Signature,
    Weight,
)

SIGNATURES = (
    Signature(
        "DNSError",
        rf"DNSError: {HOST},",
        causes.UNRESOLVED,
        Weight.MISCONFIGURED,
        "ERROR: DNSError: n2, unknown node or service (EAI_NONAME)",
        "catch error::DNSError",
    ),
    Signature(
        "julia_worker:",
        r"julia_worker:(julia_worker:|\d+#(julia_worker:|\d+#|[\d.]+(julia_worker:|#)))",
        causes.GARBLED,
        Weight.MISCONFIGURED,
        "julia_worker:julia_worker:9001#9002#10.0.0.1",
        "julia_worker:9001#10.0.0.1",
    ),
    Signature(
        "could not parse",
        r'could not parse "?(julia_worker:|\d+#|[\d.]{7})',
        causes.GARBLED,
        Weight.MISCONFIGURED,
        'ERROR: ArgumentError: could not parse "9002#10.0.0.1"',
        'could not parse "abc" as a date',
    ),
    Signature(
        "onnect",
        r"(IOError|ERROR): connect: ",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "nested task error: IOError: connect: connection timed out (ETIMEDOUT)",
        "IOError: open: no such file or directory (ENOENT)",
    ),
    Signature(
        "could not connect",
        r"Master process .* could not connect within",
        causes.UNREACHABLE,
        Weight.ECHO,
        "Master process (id 1) could not connect within 60.0 seconds.",
        "Master process (id 1) has connected",
    ),
    Signature(
        "host:port",
        r"(Unable to read|Timed out waiting to read) host:port string from worker",
        causes.MISSING,
        Weight.ECHO,
        "ERROR: Unable to read host:port string from worker. Launch command exited with error?",
        "Read the host:port string from worker 2",
        claim="a worker never announced itself",
        doubt=causes.NO_REASON_SHOWN,
    ),
    Signature(
        "credentials",
        r"Invalid connection credentials",
        causes.MISMATCH,
        Weight.ECHO,
        "ERROR: Process(2) - Invalid connection credentials sent by remote.",
        "Reading the connection credentials",
    ),
    Signature(
        "ProcessExitedException",
        r"(ERROR|error): .*ProcessExitedException",
        causes.PEER_DIED,
        Weight.ECHO,
        "ERROR: ProcessExitedException(3)",
        "retrying on ProcessExitedException",
    ),
)


class Julia(Framework):
    """Predicts the first address that is not loopback."""

    name = "julia"
    title = "Julia"
    order = 80
    tested_with = "Julia 1.12"
    signatures = SIGNATURES
    sockets = Sockets(binds_one_address=True)

    def predict(self, system: System, job: JobSpec) -> Prediction:
        links = outward_links(system, is_running)
        # Julia takes a link-local address only if there is no other.
        links.sort(key=lambda link: is_link_local(link.address))
        if not links:
            loopback = LocalAddress("lo", "127.0.0.1")
            return using(system, self.name, "no interface, so loopback", [loopback])
        if is_ipv6(links[0].address):
            trouble = "picks an IPv6 address, on which its workers crash"
            is_hopeless = all(is_ipv6(link.address) for link in links)
            return failing(self.name, "first address", trouble)._replace(is_hopeless=is_hopeless)
        return using(system, self.name, "first address", links[:1])

    def fix(self, prediction: Prediction, reachable: Announcement) -> str:
        return fix_by_flag(self.title, "--bind-to", reachable.address)
