"""Ask for a pod's name without making the cluster's DNS remember that it is missing.

Kubernetes publishes a pod a second or two after its command has started. CoreDNS caches a denial
for 30 s, by name and type, and gives it to every pod. So one early lookup would delay the job.
"""

from collections.abc import Callable, Iterable, Mapping

from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import ANY_UNUSED_TYPE, DnsReply, Lookup, Unknown
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.host.system import Item, Question, Result, System
from netdiag.engine.resolution.config import ResolverConfig, read_config
from netdiag.engine.resolution.pods import has_own_service, pod_name_in

# After this, the system resolver alone decides, in case a server answers odd types wrongly.
LONGEST_SPARING = 25.0
SECONDS_FOR_AN_ANSWER = 0.5


def sparing_unpublished_names(system: System, seconds: float) -> System:
    config = read_config(system)
    if not (config.pod and config.pod.domain):
        return system
    return _SparingSystem(system, config, Deadline(min(seconds, LONGEST_SPARING)))


def name_in_the_cluster(name: str, config: ResolverConfig) -> str | None:
    """The full name, where it is that of a pod or a Service."""
    pod, name = config.pod, plain_name(name)
    if not (pod and pod.domain):
        return None
    services = pod.domain.partition(".")[2]
    if name.endswith(f".{services}"):
        return name
    if has_own_service(name, pod, config.hostname):
        return f"{name.partition('.')[0]}.{pod.domain}"
    if found := pod_name_in(name, pod, config.hostname):
        full_name = f"{found.pod}.{found.service}.{found.namespace}.{services}"
        # Another domain, such as that of a set of clusters, has records of its own.
        return full_name if full_name.startswith(f"{name}.") else None
    return None


class _SparingSystem(System):
    """It first asks for a type that nobody uses, and takes a denial of that for the answer."""

    def __init__(self, inner: System, config: ResolverConfig, sparing: Deadline) -> None:
        super().__init__()
        self.answers = inner.answers
        self._inner, self._config, self._sparing = inner, config, sparing

    def _denial(self, full_name: str | None) -> DnsReply | None:
        if full_name is None or self._sparing.passed():
            return None
        server = self._config.resolv_conf.servers[0].address
        reply = self._inner.query(server, full_name, ANY_UNUSED_TYPE, "udp", SECONDS_FOR_AN_ANSWER)
        return reply if isinstance(reply, DnsReply) and reply.status == "NXDOMAIN" else None

    def _find_out(self, question: Question, patience: float) -> object:
        if question[0] == "lookup" and not self._config.hosts.answering(question[1]):
            denial = self._denial(name_in_the_cluster(question[1], self._config))
            if denial:
                return Lookup(error="Name or service not known", seconds=denial.seconds)
        return self._inner._ask(*question, patience=patience)

    def query(
        self, server: str, name: str, types: str, transport: str, patience: float
    ) -> DnsReply | Unknown:
        is_full = name_in_the_cluster(name, self._config) == plain_name(name)
        if is_full and (denial := self._denial(name)):
            reply = denial._replace(server=server, statuses=denial.statuses * len(types.split()))
            self.answers.setdefault(("query", server, name, types, transport), reply)
        return self._inner.query(server, name, types, transport, patience)

    def afresh(
        self,
        deadline: Deadline,
        variables: Mapping[str, str | None] | None = None,
        retry_seconds: float | None = None,
    ) -> System:
        inner = self._inner.afresh(deadline, variables, retry_seconds)
        return _SparingSystem(inner, self._config, self._sparing)

    def begin_lookups(self, names: Iterable[str]) -> None:
        others = (name for name in names if not name_in_the_cluster(name, self._config))
        self._inner.begin_lookups(names if self._sparing.passed() else others)

    def side_by_side(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self._inner.side_by_side(work, items)

    def in_background(self, work: Callable[[], Result]) -> Callable[[], Result]:
        return self._inner.in_background(work)
