"""Why a name does not lead to a pod, as far as that shows from inside one."""

from collections.abc import Iterator

from netdiag.checks.evidence import walk_lines
from netdiag.checks.kubernetes import kinds
from netdiag.checks.names.facts import NameFacts, Unexplained, names_of, verb
from netdiag.checks.names.missing_names import UNRESOLVED, wait_step
from netdiag.core import fixes
from netdiag.core.findings import Finding
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.pods import PodName, is_short_pod_name, pod_name_in


def check_pod_dns(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    """Report cluster names that fail because a pod with hostNetwork asks its node's name servers.

    This runs before the checks of the name servers, so that those servers do not get the blame.
    """
    pod = facts.config.pod
    if not (pod and pod.uses_host_network and pod.domain is None):
        return
    if group := unexplained.take(_is_failed_cluster_name):
        yield kinds.NO_CLUSTER_DNS.found(
            "error",
            f"{verb(group, 'does', 'do')} not resolve, because this pod has hostNetwork and so "
            "asks its node's name servers",
            [
                "/etc/hosts is that of a pod with hostNetwork",
                "/etc/resolv.conf searches no svc domain",
            ],
            kinds.in_the_template("dnsPolicy: ClusterFirstWithHostNet"),
        )


def _is_failed_cluster_name(explained: ExplainedName) -> bool:
    if explained.name_verdict.addresses:
        return False
    return ".svc." in f"{explained.name.lower()}." or is_short_pod_name(explained.name)


def check_pod_names(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    if cached := unexplained.take(_is_cached_as_missing):
        yield _cached(facts, cached)
    pod = facts.config.pod
    if pod is None:
        return
    hostname = facts.config.hostname

    def missing_peer(explained: ExplainedName) -> PodName | None:
        """The parts of a name that does not resolve, if it has the form of another pod's."""
        if explained.name_verdict.verdict != "unresolved" or explained.name_verdict.own:
            return None
        return pod_name_in(explained.name, pod, hostname)

    group = unexplained.take(missing_peer)
    peer = missing_peer(group[0]) if group else None
    if peer is None:
        return
    evidence = walk_lines(facts.config, group[0])
    summary = f"{verb(group, 'does', 'do')} not resolve: "
    if peer.is_sibling_of(hostname) and not pod.uses_host_network and pod.subdomain != peer.service:
        subdomain = f"the subdomain {pod.subdomain}" if pod.subdomain else "no subdomain"
        summary += f"this pod has {subdomain}"
        if peer.pod != first_label(hostname):
            summary += ", and its peers most likely come from the same template"
        repair = kinds.in_the_template(f"subdomain: {peer.service}")
        yield kinds.NO_SUBDOMAIN.found("error", summary, [pod.own_line, *evidence], repair)
    else:
        summary += f"the Service {peer.service} does not publish that pod"
        repair = fixes.fix(
            wait_step("If that pod is still starting, wait for it:", group),
            fixes.see_explanation("If it never appears", kinds.UNPUBLISHED.id),
        )
        yield UNRESOLVED.found("error", summary, evidence, repair)


def _is_cached_as_missing(explained: ExplainedName) -> bool:
    if explained.name_verdict.verdict != "unresolved" or explained.name_trace is None:
        return False
    return bool(explained.name_trace.cached_for)


def _cached(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    seconds = max(e.name_trace.cached_for or 0 for e in group if e.name_trace)
    return kinds.CACHED.found(
        "error",
        f"{names_of(group)} exists now, but DNS has cached that it is missing, for {seconds} s "
        "more",
        [
            *walk_lines(facts.config, group[0]),
            "a query of another type, which is not cached, finds it",
        ],
        wait_step("It was looked up too early. Wait for the cached answer to expire:", group),
    )


def service_as_endpoint(name: str, addresses: tuple[str, ...], is_cluster_ip: bool) -> str:
    """The fix where the job's endpoint is a Service, and not a pod."""
    service, namespace = name.split(".")[:2]
    one_pod = fixes.alternative("Give the job the name of one pod as its endpoint:", f"POD.{name}")
    if not is_cluster_ip:
        pods = "several pods" if len(addresses) > 1 else "every pod behind the Service"
        return fixes.fix(fixes.step(f"The name {name} means {pods}."), one_pod)
    return fixes.fix(
        fixes.alternative(
            f"The Service {service} has a cluster IP, which is no pod's own. `clusterIP` cannot be "
            "patched, so delete the Service, and create it again with `clusterIP: None`:",
            kinds.kubectl(namespace, "delete", "service", service),
        ),
        one_pod,
    )
