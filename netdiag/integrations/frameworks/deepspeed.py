"""DeepSpeed, which takes the first word of `hostname -I` (its `launcher/runner.py`)."""

from netdiag.core import causes
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement
from netdiag.facts.node_facts import NodeFacts
from netdiag.facts.prediction import Prediction
from netdiag.facts.spec import JobSpec
from netdiag.integrations.framework import Framework
from netdiag.integrations.frameworks.rules import failing, fix_by_flag, is_up, outward_links, using
from netdiag.integrations.rendezvous import Rendezvous
from netdiag.integrations.signature import (
    KILLED_FOR_MEMORY,
    LOOK_FOR_THE_KILL,
    NAME,
    Signature,
    Weight,
)

SIGNATURES = (
    Signature(
        "hostname -I",
        r"Command .*hostname -I.* returned non-zero exit status (?!255)",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "CalledProcessError: Command '['hostname -I']' returned non-zero exit status 64.",
        "CalledProcessError: Command '['ssh n1 hostname -I']' returned non-zero exit status 255.",
    ),
    Signature(
        "reachable via ssh",
        rf"host={NAME} was not reachable via ssh",
        causes.SSH,
        Weight.OWN_FAILURE,
        "RuntimeError: Using hostfile at hosts but host=n2 was not reachable via ssh.",
        "Running on the following workers: n1,n2",
    ),
    Signature(
        "ssh exited",
        rf"pdsh@\S+ {NAME}: ssh exited with exit code 255",
        causes.SSH,
        Weight.VAGUE,
        "pdsh@n1: n2: ssh exited with exit code 255",
        "pdsh@n1: n2: ssh exited with exit code 1",
    ),
    Signature(
        "rcmd: socket",
        rf"pdsh@\S+ {NAME}: rcmd: socket: Permission denied",
        causes.SSH,
        Weight.OWN_FAILURE,
        "pdsh@n1: n2: rcmd: socket: Permission denied",
        "pdsh@n1: n2: ssh exited with exit code 1",
        advice="pdsh has tried rsh. Set PDSH_RCMD_TYPE=ssh.",
    ),
    Signature(
        "return code = -9",
        r"exits with return code = -9\b",
        causes.NOT_NETWORK,
        Weight.KILLED,
        "[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9",
        "[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = 1",
        claim=KILLED_FOR_MEMORY,
        advice=LOOK_FOR_THE_KILL,
    ),
)


class DeepSpeedMaster(Rendezvous):
    reads_master_variables = True


class DeepSpeed(Framework):
    """Predicts the first word of `hostname -I`."""

    name = "deepspeed"
    title = "DeepSpeed"
    order = 90
    signatures = SIGNATURES
    packages = ("deepspeed",)
    rendezvous = DeepSpeedMaster()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        # `hostname -I` leaves out IPv6 link-local addresses, which are the ones with a zone.
        links = [link for link in outward_links(system, is_up) if "%" not in link.address]
        if links:
            return using(system, self.name, "first address", links[:1])
        return failing(self.name, "first address", "gets nothing from `hostname -I`")

    def fix(self, prediction: Prediction, reachable: Announcement) -> str:
        return fix_by_flag(self.title, "--master_addr", reachable.address)

    def addresses_to_dial(self, node: NodeFacts, prediction: Prediction) -> list[str] | None:
        # DeepSpeed takes an address from the first host alone.
        if not node.leads:
            return None
        return super().addresses_to_dial(node, prediction)
