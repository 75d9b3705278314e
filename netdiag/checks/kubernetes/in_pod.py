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
from netdiag.engine.resolution.pods import PodName, pod_name_in


def check_pod_dns(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    """It comes before the checks of the name servers, which are the wrong ones here."""
    pod = facts.config.pod
    if not (pod and pod.uses_host_network and pod.domain is None):
        return
    if group := unexplained.take(
        lambda e: not e.name_verdict.addresses and ".svc." in f"{e.name.lower()}."
    ):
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


def check_pod_names(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    def is_missing(explained: ExplainedName) -> bool:
        return explained.name_verdict.verdict == "unresolved"

    if cached := unexplained.take(
        lambda e: is_missing(e) and e.name_trace and e.name_trace.cached_for
    ):
        yield _cached(facts, cached)
    pod = facts.config.pod
    if pod is None:
        return

    def of_a_pod(explained: ExplainedName) -> PodName | None:
        is_peers = is_missing(explained) and explained.name_verdict.own is None
        return pod_name_in(explained.name, pod, facts.config.hostname) if is_peers else None

    if not (group := unexplained.take(of_a_pod)) or not (name := of_a_pod(group[0])):
        return
    evidence = walk_lines(facts.config, group[0])
    is_sibling = name.is_sibling_of(facts.config.hostname)
    if is_sibling and not pod.uses_host_network and pod.subdomain != name.service:
        is_own = name.pod == first_label(facts.config.hostname)
        has = f"the subdomain {pod.subdomain}" if pod.subdomain else "no subdomain"
        yield kinds.NO_SUBDOMAIN.found(
            "error",
            f"{verb(group, 'does', 'do')} not resolve: this pod has {has}"
            + ("" if is_own else ", and its peers most likely come from the same template"),
            [pod.own_line, *evidence],
            kinds.in_the_template(f"subdomain: {name.service}"),
        )
    else:
        yield UNRESOLVED.found(
            "error",
            f"{verb(group, 'does', 'do')} not resolve: the Service {name.service} does not publish "
            "that pod",
            evidence,
            fixes.fix(
                wait_step("If that pod is still starting, wait for it:", group),
                kinds.why_unpublished(name.service, name.namespace),
            ),
        )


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
        what = "several pods" if len(addresses) > 1 else "every pod behind the Service"
        return fixes.fix(fixes.step(f"The name {name} means {what}."), one_pod)
    return fixes.fix(
        fixes.alternative(
            f"The Service {service} has a cluster IP, which is no pod's own. `clusterIP` cannot be "
            "patched, so delete the Service, and create it again with `clusterIP: None`:",
            kinds.kubectl(namespace, "delete", "service", service),
        ),
        one_pod,
    )
