"""What a controller or an operator would make of one object. Each scheduler declares its own."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.evidence import Assumption
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_MANIFEST_PODS
from netdiag.engine.cluster.kubernetes import Policy, Service
from netdiag.engine.manifests.edits import Edit
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.traced_text import Traced

EMPTY: Mapping[str, Any] = MappingProxyType({})
LONGEST_LABEL = 63


class Replica(NamedTuple):
    """What a controller gives one pod, beyond its template."""

    name: str
    # This is spec.hostname. If it is empty, the template's counts, and then the pod's name.
    hostname: str = ""
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    variables: Mapping[str, str] = EMPTY


class Switch(NamedTuple):
    """A setting that is off, and that would give the pods these variables or names."""

    # This clause says what is missing, such as "the Job has no completionMode: Indexed".
    lack: str
    edit: Edit
    # Each of these two is a pattern.
    variables: str = ""
    hostnames: str = ""
    # With the setting, the controller also gives the pods a subdomain and its Service.
    gives_subdomain: str = ""


class StartOrder(NamedTuple):
    """The role's pods are made only after other pods have come this far."""

    # This names the other role. If it is the role's own name, each pod awaits the one before it.
    after: str
    until: Literal["ready", "complete"]
    edit: Edit


class Role(NamedTuple):
    """The pods that come from one template."""

    name: str
    template: Field
    replicas: Sequence[Replica]
    # This field says how many pods there are.
    count_field: Field
    # A field sets the subdomain, unless the controller does so in `subdomain`.
    subdomain_field: Field
    subdomain: str = ""
    # All the pods get these. The template's own values lose.
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    variables: Mapping[str, str | Traced] = EMPTY
    files: Mapping[str, str] = EMPTY
    # The controller puts its variables before the container's, whose values can then use them.
    variables_come_first: bool = False
    # The controller keeps a variable that the container sets itself.
    keeps_own_variables: bool = False
    # The downward API gives a pod's index under this path.
    index_path: str = ""
    # The index starts again after this many pods.
    group_size: int = 0
    # If this field is given, it limits how many pods of a group run at once.
    parallelism: Field | None = None
    default_dns_policy: str = "ClusterFirst"
    # The controller replaces these fields of the job's container. Its `env` is added.
    overrides: Mapping[str, Field] = EMPTY
    # The controller expects the job in the container with this name.
    container: str = ""
    # The controller may mount more into the container, or give it more variables.
    may_be_patched: bool = False
    switches: Sequence[Switch] = ()
    orders: Sequence[StartOrder] = ()
    # These pods start no rank themselves, and count only for their names.
    is_helper: bool = False

    @property
    def pod_spec(self) -> Field:
        return self.template["spec"]


class PlannedService(NamedTuple):
    service: Service
    # This is the Service's own object, or None if an operator makes it.
    root: Field | None = None
    # This makes it publish pods that are not ready, if anything does.
    publish_early: Edit | None = None


class NameLimit(NamedTuple):
    """The object's name goes into a longer one, which may have only so many characters."""

    # This says what the longer name is, such as "the hostname of its last pod".
    what: str
    derived: str
    consequence: str
    longest: int = LONGEST_LABEL
    # The derived name may turn out shorter by up to this many characters.
    may_shrink_by: int = 0


class Plan(NamedTuple):
    roles: Sequence[Role]
    services: Sequence[PlannedService] = ()
    policies: Sequence[Policy] = ()
    name_limits: Sequence[NameLimit] = ()
    # An operator's object describes a whole job. Other kinds may be one part of a job.
    is_whole_job: bool = True
    not_run: Sequence[NotRun] = ()
    assumptions: Sequence[Assumption] = ()


def indexes(field: Field, default: int = 1, *, times: int = 1) -> range:
    """The indexes of the pods that this field counts, of which there are `times` sets."""
    count = field.number(default)
    check_pod_count(field, count * max(times, 1))
    return range(count)


def check_pod_count(field: Field, count: int) -> None:
    if count > MAX_MANIFEST_PODS:
        raise BadInput(
            f"Cannot check {field.place}: with {field.owner}, there are {count:,} pods, and the "
            f"limit is {MAX_MANIFEST_PODS:,}."
        )


def operators_service(
    name: str, selector: Mapping[str, str], publishes_unready: bool, edit: Edit | None = None
) -> PlannedService:
    """A headless Service that an operator makes."""
    return PlannedService(Service(name, True, selector, publishes_unready), None, edit)


def longest_name(roles: Iterable[Role]) -> str:
    last_replicas = (role.replicas[-1] for role in roles if role.replicas)
    return max((one.hostname or one.name for one in last_replicas), key=len, default="")


def annotation_path(key: str) -> str:
    return f"metadata.annotations['{key}']"


def label_path(key: str) -> str:
    return f"metadata.labels['{key}']"
