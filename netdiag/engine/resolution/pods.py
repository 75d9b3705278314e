"""What the files that the kubelet writes say about this pod, and the parts of a pod's name."""

import re
from typing import NamedTuple

from netdiag.engine.host.hosts_file import HostsFile, plain_name

KUBELET_HEADER = "# Kubernetes-managed hosts file"


class PodSettings(NamedTuple):
    uses_host_network: bool
    domain: str | None  # NAMESPACE.svc.CLUSTER, if it uses the cluster's DNS
    subdomain: str | None
    own_line: str  # of the hosts file, as evidence


class PodName(NamedTuple):
    pod: str
    service: str
    namespace: str

    def is_sibling_of(self, hostname: str) -> bool:
        """The pods of one job differ only in their number."""
        own = hostname.partition(".")[0].lower()
        return self.pod.rstrip("0123456789") == own.rstrip("0123456789")


def read_pod(
    hosts_text: str, hosts: HostsFile, hostname: str, search_list: tuple[str, ...]
) -> PodSettings | None:
    header = hosts_text[:100].partition("\n")[0]
    if not header.startswith(KUBELET_HEADER):
        return None
    domains = (plain_name(one) for one in search_list if re.match(r"[^.]+\.svc\.", one))
    own = hosts.naming(hostname)
    full = re.match(r"[^.]+\.([^.]+)\.[^.]+\.svc\.", own[0].names[0]) if own else None
    return PodSettings(
        "host network" in header,
        next(domains, None),
        full[1] if full else None,
        own[0].line.cited() if own else "",
    )


def pod_name_in(name: str, pod: PodSettings, hostname: str) -> PodName | None:
    """Without `.svc`, two or three labels could be any domain, so the pod must look like ours."""
    labels, namespace = plain_name(name).split("."), (pod.domain or "").partition(".")[0]
    if labels[3:4] == ["svc"]:
        return PodName(*labels[:3])
    if has_own_service(name, pod, hostname):
        return None
    if namespace and len(labels) > 1 and labels[2:] in ([], [namespace]):
        found = PodName(labels[0], labels[1], namespace)
        return found if found.service == pod.subdomain or found.is_sibling_of(hostname) else None
    return None


def has_own_service(name: str, pod: PodSettings, hostname: str) -> bool:
    """Whether it is a Service that is named after a pod of this job, as Kubeflow's are."""
    if not pod.domain or pod.uses_host_network:
        return False
    first, _, domain = plain_name(name).partition(".")
    is_in_namespace = not domain or (
        domain != pod.subdomain and f"{pod.domain}.".startswith(f"{domain}.")
    )
    job, own_job = (
        re.fullmatch(r"(.+)-(master|worker)-[0-9]+", one) for one in (first, hostname.lower())
    )
    return is_in_namespace and bool(job and own_job and job[1] == own_job[1])


def is_short_pod_name(name: str) -> bool:
    """Whether it is POD.JOB, perhaps with a namespace, where the pod is named after its job."""
    pod, _, domain = plain_name(name).partition(".")
    job, _, namespace = domain.partition(".")
    is_numbered = re.fullmatch(rf"{re.escape(job)}(-.+)?-[0-9]+", pod)
    return bool(job and is_numbered) and "." not in namespace
