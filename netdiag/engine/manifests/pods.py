"""One pod of a plan, with what its template and its controller together give it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from netdiag.engine.cluster.kubernetes import Pod
from netdiag.engine.manifests.documents import GENERATED, Document
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import Plan, Replica, Role

# No cluster gives its pods these addresses, which RFC 2544 sets aside for tests.
MADE_UP_ADDRESS = re.compile(r"\b198\.1[89]\.[0-9]+\.[0-9]+\b")


def made_up_address(number: int) -> str:
    return f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"


class PlannedRole:
    """A role of one object, with its pods."""

    def __init__(self, document: Document, plan: Plan, role: Role, first_number: int) -> None:
        self.document = document
        self.plan = plan
        self.role = role
        spec = role.pod_spec
        if not spec["containers"].items():
            spec["containers"].refuse("is missing")
        uses_host_network = spec["hostNetwork"].flag()
        default_policy = role.default_dns_policy if uses_host_network else "ClusterFirst"
        shared = Pod(
            name="",
            namespace=document.namespace or "default",
            labels={**role.template.at("metadata.labels").strings(), **role.labels},
            hostname=spec["hostname"].object_name(),
            subdomain=role.subdomain or role.subdomain_field.object_name(),
            address="",
            phase="Running",
            is_ready=True,
            uses_host_network=uses_host_network,
            dns_policy=spec["dnsPolicy"].text() or default_policy,
            owner=f"{document.kind.lower()}/{document.name}",
            words="",
        )
        self.pods = [
            PlannedPod(self, index, _pod_of(shared, replica, first_number + index))
            for index, replica in enumerate(role.replicas)
        ]

    @property
    def title(self) -> str:
        if len(self.plan.roles) == 1:
            return self.document.title
        return f"{self.document.title} ({self.role.name})"

    @property
    def spec(self) -> Field:
        return self.role.pod_spec


def _pod_of(shared: Pod, replica: Replica, number: int) -> Pod:
    return shared._replace(
        name=replica.hostname or replica.name,
        hostname=replica.hostname or shared.hostname,
        labels={**shared.labels, **replica.labels},
        address=made_up_address(number),
    )


class PlannedPod(NamedTuple):
    role: PlannedRole
    position: int
    # This is the pod as the checks of a running job know it. It goes by its hostname.
    pod: Pod

    @property
    def replica(self) -> Replica:
        return self.role.role.replicas[self.position]

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def own_hostname(self) -> str:
        """The hostname, unless the pod is on its node's network."""
        return self.pod.hostname or self.pod.name

    @property
    def has_fixed_hostname(self) -> bool:
        return GENERATED not in self.own_hostname

    @property
    def annotations(self) -> Mapping[str, str]:
        own = self.role.role.template.at("metadata.annotations").strings()
        return {**own, **self.role.role.annotations, **self.replica.annotations}
