"""The `System` of a container that does not exist yet, which answers from its manifest."""

import posixpath
import re
from collections.abc import Mapping

from netdiag.core.deadline import Deadline
from netdiag.engine.host import hosts_file, nsswitch, resolv_conf
from netdiag.engine.host.addresses import is_loopback, literal_address
from netdiag.engine.host.answers import (
    FileText,
    Interface,
    InterfaceAddress,
    Libc,
    Lookup,
    ReverseLookup,
    Route,
    UdpSource,
    Unknown,
)
from netdiag.engine.host.system import Question, System
from netdiag.engine.manifests.containers import PlannedContainer
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import CLUSTER_DOMAIN, Record
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.pods import KUBELET_HEADER
from netdiag.engine.resolution.search import expansions

NOT_SHOWN = Unknown("the manifest does not show that")
GPU_FOLDER = "/proc/driver/nvidia/gpus"
# containerd and CRI-O give a pod this much.
USUAL_SHARED_MEMORY = 64 << 20
# Multus and the clouds' own plugins add interfaces to a pod that has such an annotation.
MORE_NETWORKS = re.compile(r"cni|network|interface|multus", re.I)
PROGRAM = re.compile(r"(^|/)s?bin/|\.(py|sh)$")
UNITS = {"": 0, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4}


class PodSystem(System):
    """It takes the image for one with glibc and no settings of its own, and all pods for ready."""

    def __init__(self, container: PlannedContainer, variables: Mapping[str, str | None]) -> None:
        super().__init__()
        self._container = container
        self._variables = variables
        self._pod = container.pod.pod
        self._spec = container.pod.role.spec
        # These files were asked for, and only the image can have them. No program is among them.
        self.unseen_files: list[str] = []

    def afresh(
        self,
        deadline: Deadline,
        variables: Mapping[str, str | None] | None = None,
        retry_seconds: float | None = None,
    ) -> System:
        return self.with_variables(variables or {})

    def with_variables(self, variables: Mapping[str, str | None]) -> "PodSystem":
        changed = PodSystem(self._container, {**self._variables, **variables})
        changed.unseen_files = self.unseen_files
        return changed

    def record_for(self, name: str) -> Record | None:
        """The record that the resolver's search would come to."""
        if not self.uses_cluster_dns:
            return None
        forms = expansions(name, read_config(self).resolv_conf)
        records = (self._container.namespace.record(form.name) for form in forms)
        return next(filter(None, records), None)

    @property
    def uses_cluster_dns(self) -> bool:
        if self._pod.dns_policy == "ClusterFirst":
            return not self._pod.uses_host_network
        # Under the policy None, the pod names its own servers, which may be the cluster's.
        return self._pod.dns_policy != "Default"

    def _find_out(self, question: Question, patience: float) -> object:
        kind, *arguments = question
        subject = arguments[0] if arguments else ""
        match kind:
            case "variable":
                return self._variables.get(subject, "~" if subject == "HOME" else None)
            case "variable_names":
                names = (name for name, value in self._variables.items() if value is not None)
                return tuple(name for name in names if re.fullmatch(subject, name))
            case "hostname":
                return self._container.hostname
            case "libc":
                return Libc("glibc")
            case "home_in_passwd":
                return None
            case "file":
                return self._file(subject)
            case "directory":
                return self._directory(subject)
            case "lookup":
                return self._lookup(subject)
            case "reverse_lookup" if subject == self._pod.address:
                is_of_node = self._pod.uses_host_network
                return NOT_SHOWN if is_of_node else ReverseLookup((self._container.full_name,))
            case "route" if is_loopback(subject) or subject == self._pod.address:
                return Route("local", "lo", source=subject)
            case "route":
                return Route("unicast", "eth0", source=self._pod.address)
            case "udp_source":
                return UdpSource(subject if is_loopback(subject) else self._pod.address)
            case "interfaces":
                return self._interfaces()
            case "shared_memory_size":
                return self._shared_memory_size()
        return NOT_SHOWN

    def _file(self, path: str) -> FileText:
        if path == hosts_file.PATH:
            return FileText(self._hosts_file())
        if path == resolv_conf.PATH:
            return FileText(self._resolv_conf())
        if path == nsswitch.PATH:
            return FileText("hosts: files dns\n")
        if text := self._container.file(path):
            return FileText(text.text)
        if not PROGRAM.search(path):
            self.unseen_files.append(path)
        return FileText(missing=True)

    def _hosts_file(self) -> str:
        names = dict.fromkeys([self._container.full_name, self._container.pod.own_hostname])
        header = f"{KUBELET_HEADER}."
        if self._pod.uses_host_network:
            names = dict.fromkeys([self._container.hostname])
            header = f"{KUBELET_HEADER} (host network)."
        lines = [header, "127.0.0.1 localhost", " ".join([self._pod.address, *names])]
        for alias in self._spec["hostAliases"].items():
            hostnames = (name.text() for name in alias["hostnames"].items())
            lines.append(" ".join([alias["ip"].text(), *hostnames]))
        return "\n".join(lines) + "\n"

    def _resolv_conf(self) -> str:
        config = self._spec["dnsConfig"]
        search_list = [suffix.text() for suffix in config["searches"].items()]
        options = [f"{o['name'].text()}:{o['value'].text()}" for o in config["options"].items()]
        if self.uses_cluster_dns and self._pod.dns_policy != "None":
            services = f"svc.{CLUSTER_DOMAIN}"
            search_list[:0] = [f"{self._pod.namespace}.{services}", services, CLUSTER_DOMAIN]
            options.insert(0, "ndots:5")
        return f"search {' '.join(search_list)}\noptions {' '.join(options)}\n"

    def _directory(self, path: str) -> tuple[str, ...]:
        if path == GPU_FOLDER:
            return tuple(map(str, range(gpus_of(self._container))))
        files = (posixpath.split(file) for file in self._container.files)
        return tuple(name for folder, name in files if folder == path)

    def _lookup(self, name: str) -> Lookup:
        if address := literal_address(name):
            return Lookup((address,))
        if entries := read_config(self).hosts.answering(name):
            return Lookup((entries[0].address,), entries[0].names[0])
        record = self.record_for(name)
        if record and record.addresses:
            return Lookup(record.addresses)
        return Lookup(error="Name or service not known")

    def _interfaces(self) -> tuple[Interface, ...] | Unknown:
        resources = self._container.field("resources")
        names = (*self._container.pod.annotations, *resources["limits"].entries())
        has_more = any(map(MORE_NETWORKS.search, names)) or self._spec["resourceClaims"].is_set
        if self._pod.uses_host_network or has_more:
            return NOT_SHOWN
        return (
            Interface("lo", (InterfaceAddress("127.0.0.1", 8),)),
            Interface("eth0", (InterfaceAddress(self._pod.address, 15),)),
        )

    def _shared_memory_size(self) -> int | Unknown:
        if volume := shared_memory_volume(self._container):
            is_in_memory = volume["emptyDir"]["medium"].text() == "Memory"
            size = _quantity(volume["emptyDir"]["sizeLimit"]) if is_in_memory else None
            return NOT_SHOWN if size is None else size
        mounts = self._container.spec["volumeMounts"].items()
        is_mounted = any(
            mount["mountPath"].text().rstrip("/") in ("/dev", "/dev/shm") for mount in mounts
        )
        if (
            is_mounted
            or self._spec["hostIPC"].flag()
            or self._container.pod.role.role.may_be_patched
        ):
            return NOT_SHOWN
        return USUAL_SHARED_MEMORY


def shared_memory_volume(container: PlannedContainer) -> Field | None:
    for mount, volume in container.mounts():
        if mount["mountPath"].text().rstrip("/") == "/dev/shm":
            return volume
    return None


def gpus_of(container: PlannedContainer) -> int:
    resources = container.field("resources")
    amounts = {**resources["requests"].entries(), **resources["limits"].entries()}
    counts = (_quantity(one) for name, one in amounts.items() if re.search("/gpu$", name))
    return min(sum(filter(None, counts)), 1024)


def _quantity(field: Field) -> int | None:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([kKMGT]?)(i?)", field.text())
    if not match:
        return None
    return int(float(match[1]) * (1024 if match[3] else 1000) ** UNITS[match[2]])
