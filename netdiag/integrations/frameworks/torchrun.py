"""torchrun's decisions (`torch/distributed/elastic/rendezvous/utils.py` and `api.py`)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from netdiag.core import causes, fixes, values
from netdiag.core.errors import BadInput
from netdiag.core.findings import CheckResults, Finding, FindingKind, NotRun
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_loopback, strict_address, with_port
from netdiag.engine.host.answers import Lookup, Unknown
from netdiag.engine.host.system import System, Undecided
from netdiag.engine.protocols import tcpstore
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint, meant_endpoint
from netdiag.engine.resolution.identity import fqdn_from
from netdiag.engine.resolution.own_names import is_localhost
from netdiag.engine.resolution.pods import has_own_service
from netdiag.engine.resolution.verdicts import NameVerdict, judge
from netdiag.facts.node_facts import MASTER, NodeFacts, grouped
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.prediction import Prediction, Version
from netdiag.facts.readings import Reading
from netdiag.facts.settings import HTTP
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Variables
from netdiag.integrations.clues import Insight, Story
from netdiag.integrations.framework import Detection, Framework
from netdiag.integrations.frameworks import torchrun_logs
from netdiag.integrations.frameworks.rules import failing, hostname_of, is_local, resolved
from netdiag.integrations.frameworks.torch_backend import (
    TORCH_THREADS,
    WHY_IT_RUNS,
    TorchStore,
    backend_to_add,
    has_key,
)
from netdiag.integrations.frameworks.torchrun_signatures import SIGNATURES
from netdiag.integrations.launchers.torchrun import (
    ANNOUNCE_AN_ADDRESS,
    C10D_PORT,
    TorchLaunch,
    TorchVersion,
    launch_from_variables,
    read_endpoint,
    torch_version,
)
from netdiag.integrations.rendezvous import Ask, ElasticRendezvous, RankZero, RepairRequest

REJECTS = FindingKind(
    "torchrun-rejects-endpoint",
    "torchrun cannot read the endpoint",
    "torchrun takes one HOST:PORT, with brackets around an IPv6 address. It refuses a list such as "
    "Volcano's VC_*_HOSTS, a scheme such as tcp://, and with the static backend a missing port.",
    "Pass one host with its port.",
    cause=causes.MISSING,
)
MISSES = FindingKind(
    "torchrun-misses-this-host",
    "torchrun will not see that the endpoint is this host",
    "With the c10d backend, the node that recognises the endpoint starts the store. torch compares "
    "it with the hostname and the hostname's addresses, once, and never looks at the interfaces. "
    "If it misses, nobody starts the store, and every node times out.",
    "On this node alone, set `is_host=1` in the rendezvous configuration.",
    cause=causes.MISSING,
    rests_on=(*values.OF_THE_MEETING, values.HOST),
)
MISTAKES = FindingKind(
    "torchrun-mistakes-this-host",
    "torchrun will take the endpoint for this host",
    "The endpoint is another host or a shared name, but it has an address in common with this "
    "node's hostname. Or c10d was given no endpoint, and takes localhost. This node starts a store "
    "of its own, and the job splits.",
    "Give an endpoint that names one host, or on this node set `is_host=0` in the rendezvous "
    "configuration.",
    cause=causes.MISSING,
    rests_on=(*values.OF_THE_MEETING, values.HOST),
)

SAME_ID = FindingKind(
    "torchrun-nodes-share-an-id",
    "torchrun will take two nodes for one",
    "With the c10d backend, torchrun knows a node by its full name and its process id. Containers "
    "that share a hostname, such as pods with hostNetwork on one machine, often have the same "
    "process id too. They then count as one node, and the job waits without any message.",
    "Run one such container on each machine, or give each its own name with `--local-addr`.",
    cause=causes.MISSING,
    rests_on=(*values.OF_THE_MEETING, values.HOST),
)


class Recognition(NamedTuple):
    """Whether torch would start the store on this node, and why."""

    hosts_store: bool | None  # This is None where torch raises an exception.
    reason: str
    is_dialable: bool = True  # This is False while the endpoint does not resolve.


class TorchrunRendezvous(TorchStore, ElasticRendezvous):
    def proxy_clients(self, system: System, job: JobSpec) -> tuple[str, ...]:
        _, launch = _version_and_launch(system, job)
        return (HTTP,) if launch.backend.startswith("etcd") else ()

    def not_run(self, system: System, job: JobSpec) -> tuple[NotRun, ...]:
        version = torch_version(system, job)
        reason = f"this Python has no torch, so {version} is assumed; see --torch-version"
        return (NotRun("reading torch's version", reason),) if version.is_assumed else ()

    def refusal(self, system: System, job: JobSpec) -> Finding | None:
        version, launch = _version_and_launch(system, job)
        if not (job.command.details_as(TorchLaunch) and launch.has_network_endpoint):
            return None
        if launch.nodes_awaited > 1:
            return _standalone_with_nodes(launch.nodes_awaited, version)
        ignores_master = launch.backend == "c10d" and launch.master_addr and not launch.endpoint
        if ignores_master and launch.min_nodes > 1:
            master = judge(system, read_config(system), launch.master_addr)
            if master.verdict == "remote" and not master.meant_for_this_host:
                return _ignored_master(launch.master_addr, version)
        # `read_endpoint` returns a string, which is the reason, if torchrun refuses the text.
        if isinstance(reason := read_endpoint(launch.endpoint, launch.backend), str):
            meant = meant_endpoint(launch.endpoint)
            return _rejected_endpoint(launch.endpoint, reason, meant, version)
        return None

    def read_endpoint(
        self,
        system: System,
        job: JobSpec,
        first: Endpoint,
        written: Sequence[str],
        name: NameVerdict,
    ) -> Reading:
        version, launch = _version_and_launch(system, job)
        findings = []
        for text in written:
            if isinstance(reason := read_endpoint(text, launch.backend), str):
                findings.append(_rejected_endpoint(text, reason, first, version))
                break
        try:
            recognition = _recognise(system, first.host, version, launch)
        except Undecided as gap:
            return Reading(CheckResults(tuple(findings), (_not_recognised(gap),)))
        if name.meant_for_this_host or name.verdict != "unknown":
            findings += _check_recognition(
                first.host, name.meant_for_this_host, recognition, version, launch
            )
        verbs = {True: "starts", False: "does not start", None: "crashes before it starts"}
        outcome = f"torch {version} {verbs[recognition.hosts_store]} it here, with {launch.backend}"
        note = "Without --rdzv-backend c10d, torchrun is static: --node-rank 0 starts the store."
        return Reading(
            CheckResults(tuple(findings)),
            facts={
                "host": first.host,
                "version": str(version),
                "backend": launch.backend,
                "hosts_store": recognition.hosts_store,
                "reason": recognition.reason,
            },
            row=("the store", f"{outcome}: {recognition.reason}"),
            note=note if launch.backend == "c10d" else None,
        )

    def describe(self, system: System, job: JobSpec, node: NodeFacts, is_meant: bool) -> NodeFacts:
        version, launch = _version_and_launch(system, job)
        # torchrun hands out a name of its own only with the c10d backend.
        if not _c10d_launch(job):
            return node._replace(
                predictions=tuple(p for p in node.predictions if p.name != Torchrun.name)
            )
        try:
            node = node._replace(sort_key=launch.local_addr or _full_name(system))
            recognition = _recognise(system, job.host or "", version, launch)
        except Undecided as gap:
            return node._replace(not_run=(*node.not_run, _not_recognised(gap)))
        # A second node on the leader's host fails to bind, and torch then joins as a client.
        if is_meant and not node.leads:
            return node
        findings = _check_recognition(job.host or "", node.leads, recognition, version, launch)
        return node._replace(findings=(*node.findings, *findings))

    def rank_zero(self, nodes: Sequence[NodeFacts]) -> RankZero | None:
        # c10d sorts the nodes by their full names, and the first one hands out its own.
        keys = [node.sort_key for node in nodes if node.sort_key]
        if not nodes or len(keys) < len(nodes):
            return None
        position = keys.index(min(keys))
        prediction = nodes[position].prediction(Torchrun.name)
        if prediction and prediction.address:
            return RankZero(position, prediction.address)
        return RankZero(position, keys[position])

    def repair(
        self, system: System, job: JobSpec, node: NodeFacts, request: RepairRequest
    ) -> dict[str, str | None]:
        version, launch = _version_and_launch(system, job.with_command(repairs={}))
        variables: dict[str, str | None] = {}
        if MASTER in request.failed and version.honours_local_addr:
            variables["PET_LOCAL_ADDR"] = None if launch.local_addr else request.address
        if any(finding.id in (MISSES.id, MISTAKES.id) for finding in node.findings):
            variables["PET_RDZV_CONF"] = _conf_with_host(launch.conf, node.leads)
        return variables

    def arrivals(self, system: System, job: JobSpec, ask: Ask) -> Sequence[str]:
        if not (launch := _c10d_launch(job)):
            return ()
        key = tcpstore.rendezvous_key(launch.rdzv_id)
        if has_key(system, job, ask, key) is not True:
            return ()
        return tcpstore.nodes_in(_stored_value(ask, key))

    def fix_for_missing_server(self, job: JobSpec) -> str | None:
        if not (launch := _c10d_launch(job)):
            return None
        conf = _conf_with_host(launch.conf, is_host=True)
        advice = "Start the job again, on this node alone with this (or with it in --rdzv-conf):"
        return fixes.step(advice, fixes.export("PET_RDZV_CONF", conf))

    def fix_for_every_node(self, prediction: Prediction) -> str | None:
        if prediction.version and TorchVersion(*prediction.version).honours_local_addr:
            return fixes.step("On every node:", ANNOUNCE_AN_ADDRESS)
        return None

    def recognise_server(
        self, system: System, job: JobSpec, endpoint: str, greeting: bytes, ask: Ask
    ) -> Obstacle | None:
        launch = job.command.details_as(TorchLaunch)
        if greeting or not launch:
            return super().recognise_server(system, job, endpoint, greeting, ask)
        is_c10d = launch.backend == "c10d"
        run_id = launch.rdzv_id
        key = tcpstore.rendezvous_key(run_id) if is_c10d else tcpstore.exit_key(run_id)
        is_present = has_key(system, job, ask, key)
        if is_present is None:
            return None
        # The exit key shows by itself that the job has ended. c10d's key is there while the job
        # runs too, so its value decides.
        has_ended = is_present is True
        if has_ended and is_c10d:
            has_ended = tcpstore.is_closed_rendezvous(_stored_value(ask, key))
        if has_ended:
            words = f"the store of a job that has ended still has {endpoint}"
            return Obstacle(Occupant.FINISHED_JOB, words)
        if is_c10d and is_present:
            words = f"the job's store already listens on {endpoint}, {WHY_IT_RUNS}"
            return Obstacle(Occupant.OWN_JOB, words)
        words = f"a torch store already listens on {endpoint}"
        return Obstacle(Occupant.OTHER_STORE, words if is_c10d else f"{words}, {WHY_IT_RUNS}")


class Torchrun(Framework):
    """Predicts who starts the store, and which `MASTER_ADDR` the workers get."""

    name = "torchrun"
    title = "torchrun"
    order = 10
    tested_with = "torch 2.13"
    signatures = SIGNATURES
    clues = torchrun_logs.CLUES
    variables = Variables(
        hints=("PET_NNODES", "PET_RDZV_ENDPOINT", "PET_MASTER_ADDR", "TORCHELASTIC_RUN_ID"),
        rank=("RANK",),
    )
    aliases = ("torch", "pytorch")
    explains_better = ("fqdn-unusable",)
    # Many programs that use NCCL make a Gloo group beside it.
    detection = Detection(often_used_with=("gloo",))
    threads = TORCH_THREADS
    rendezvous = TorchrunRendezvous()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        version, launch = _version_and_launch(system, job)
        return _master_addr(system, version, launch)._replace(version=Version(*version))

    def explain_log(self, story: Story) -> Insight | None:
        return torchrun_logs.run_ids_differ(story) or torchrun_logs.store_not_started(story)

    def fix(self, prediction: Prediction, reachable: Announcement) -> str:
        version = TorchVersion(*(prediction.version or (0, 0)))
        if version.honours_local_addr:
            advice = "Tell torchrun this node's address (or pass --local-addr):"
            return fixes.step(advice, fixes.export("PET_LOCAL_ADDR", reachable.address))
        flag = version.flag
        return fixes.alternative(
            f"No flag of torch {version} changes that under c10d. Use the static backend, "
            "here with:",
            fixes.command(
                flag("rdzv_backend"),
                "static",
                flag("master_addr"),
                reachable.address,
                flag("node_rank"),
                0,
            ),
        )

    def backends(self, system: System, chosen: Sequence[str]) -> tuple[str, ...]:
        # torchrun only starts the workers, which then meet again through Gloo or NCCL.
        return backend_to_add(system, chosen)

    def compare(self, nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
        identified = (node for node in nodes if node.sort_key and node.launcher_pid)
        groups = grouped(identified, lambda node: (node.sort_key, node.launcher_pid)).values()
        sharing_an_id = [group for group in groups if len(group) > 1]
        uncounted = sum(len(group) - 1 for group in sharing_an_id)
        if sharing_an_id and len(nodes) - uncounted < nodes[0].min_nodes:
            group = sharing_an_id[0]
            first = group[0]
            yield SAME_ID.found(
                "error",
                f"{len(group)} nodes are all {first.sort_key} with process id "
                f"{first.launcher_pid}, so torchrun counts them as one and waits for more",
                ["torchrun tells nodes apart only by their full name and process id"],
                fixes.step(SAME_ID.remedy),
            )

    def addresses_to_dial(self, node: NodeFacts, prediction: Prediction) -> list[str]:
        # Peers connect only to rank 0's name, which `rank_zero` gives.
        return []


def _c10d_launch(job: JobSpec) -> TorchLaunch | None:
    launch = job.command.details_as(TorchLaunch)
    return launch if launch and launch.backend == "c10d" else None


def _version_and_launch(system: System, job: JobSpec) -> tuple[TorchVersion, TorchLaunch]:
    """torch's version, and the launch as it is after any repairs by --fix."""
    launch = job.command.details_as(TorchLaunch)
    if not launch:
        with suppress(BadInput):
            launch = launch_from_variables(system)
    if not launch:
        # With no launch line to go by, c10d is the backend whose choices are worth predicting.
        launch = TorchLaunch(
            "c10d",
            conf=system.setting_if_known("PET_RDZV_CONF") or "",
            local_addr=system.setting_if_known("PET_LOCAL_ADDR"),
        )
    repaired = launch._replace(
        conf=job.command.repairs.get("PET_RDZV_CONF", launch.conf),
        local_addr=job.command.repairs.get("PET_LOCAL_ADDR", launch.local_addr),
    )
    return torch_version(system, job), repaired


def _stored_value(ask: Ask, key: str) -> bytes:
    return tcpstore.value_of_get(ask(tcpstore.get(key), tcpstore.value_of_get).data)


def _not_recognised(gap: Undecided) -> NotRun:
    return NotRun("torch's reading of the endpoint", str(gap), needed=True)


def _recognise(
    system: System, host: str, version: TorchVersion, launch: TorchLaunch
) -> Recognition:
    """Whether this node starts the store. torch never looks at the interfaces."""
    if launch.backend == "static":
        return Recognition(
            launch.node_rank == 0,
            f"the backend is static, and the node's rank is {launch.node_rank}",
        )
    if launch.is_host is not None:
        return Recognition(launch.is_host, "is_host says so")
    literal = strict_address(host)
    hostname = hostname_of(system)
    if host == "localhost" or (literal and is_loopback(literal)):
        return Recognition(True, "it is loopback")
    if host == hostname:
        return Recognition(True, "it is the hostname")
    own_addresses = resolved(system, hostname)
    if not own_addresses:
        return Recognition(None, f"the hostname {hostname} does not resolve, which raises gaierror")
    lookup = system.lookup(hostname)
    if isinstance(lookup, Lookup) and host == lookup.canonical_name:
        return Recognition(True, "it is the hostname's canonical name")
    if literal or version.resolves_endpoint:
        addresses = [literal] if literal else resolved(system, host)
        if set(addresses) & set(own_addresses):
            return Recognition(True, "it shares an address with the hostname")
        resolution = f"it is {', '.join(addresses)}" if addresses else "it does not resolve"
        reason = f"{resolution}, and the hostname is {', '.join(own_addresses)}"
        return Recognition(False, reason, is_dialable=bool(addresses))
    return Recognition(False, "as text it is neither the hostname nor its canonical name")


def _master_addr(system: System, version: TorchVersion, launch: TorchLaunch) -> Prediction:
    """The MASTER_ADDR that workers get if this node is rank 0."""
    if launch.backend == "static":
        endpoint = read_endpoint(launch.endpoint, "static")
        if isinstance(endpoint, str):
            return failing("torchrun", "static: the endpoint", f"refuses its endpoint: {endpoint}")
        host, _ = endpoint
        return Prediction("torchrun", host, "static: the endpoint")
    if launch.local_addr and version.honours_local_addr:
        name = launch.local_addr
        rule = "c10d: --local-addr"
        setting = "--local-addr"
    else:
        name = _full_name(system)
        rule = "c10d: the FQDN"
        setting = None
    addresses = resolved(system, name)
    if not addresses:
        return failing("torchrun", rule, f"hands out {name}, which does not resolve", setting)
    trouble = None
    # Peers resolve the name themselves, so 127.0.1.1 here is no trouble, but `localhost` is.
    if is_localhost(name) or (strict_address(name) and is_loopback(addresses[0])):
        trouble = f"hands out {name}, which on every other node means that node"
    elif not any(is_local(system, address) for address in addresses):
        trouble = f"hands out {name}, which resolves to {addresses[0]} and not to this host"
    elif not setting and _is_known_only_in_this_pod(system, name, launch):
        trouble = f"hands out {name}, which other pods cannot resolve, as this pod has no subdomain"
    return Prediction("torchrun", name, rule, trouble, setting=setting)


def _is_known_only_in_this_pod(system: System, name: str, launch: TorchLaunch) -> bool:
    """Whether this host is a Kubernetes pod whose name the other pods cannot resolve."""
    pod = read_config(system).pod
    if not pod or not pod.domain:
        return False
    if pod.subdomain or pod.uses_host_network or "." in name:
        return False
    # Kubeflow's pods have no subdomain, but each has a Service of its own name. That Service may
    # not publish the pod yet, but an endpoint of the same form shows that it exists.
    if has_own_service(launch.endpoint.partition(":")[0], pod, name):
        return False
    lookup = system.lookup(f"{name}.{pod.domain}.")
    return isinstance(lookup, Lookup) and not (lookup.addresses or lookup.is_temporary)


def _full_name(system: System) -> str:
    hostname = hostname_of(system)
    addresses = resolved(system, hostname)
    reverse = system.reverse_lookup(addresses[0]) if addresses else None
    if isinstance(reverse, Unknown):
        raise Undecided(reverse.reason)
    return fqdn_from(hostname, reverse)


def _conf_with_host(conf: str, is_host: bool) -> str:
    """The user's rendezvous configuration, with `is_host` set to this value."""
    # A second --rdzv-conf replaces the first, so the user's settings must go into the new one.
    items = [item for item in conf.split(",") if item.strip()]
    kept = [item for item in items if item.partition("=")[0].strip() != "is_host"]
    return ",".join([*kept, f"is_host={int(is_host)}"])


def _rejected_endpoint(
    text: str, reason: str, meant: Endpoint | None, version: TorchVersion
) -> Finding:
    written = with_port(meant.host, meant.port or C10D_PORT) if meant else "HOST:PORT"
    return REJECTS.found(
        "error",
        f"torchrun refuses the job's endpoint, because {reason}",
        [f"the endpoint is '{shortened(text)}'"],
        fixes.alternative("Give it:", fixes.command(version.flag("rdzv_endpoint"), written)),
    )


def _check_recognition(
    host: str, is_meant: bool, recognition: Recognition, version: TorchVersion, launch: TorchLaunch
) -> Iterator[Finding]:
    """Report if torch disagrees with `is_meant`, which says that this node must start the store."""
    torch_decides = launch.backend == "c10d" and launch.is_host is None
    if not torch_decides or recognition.hosts_store == is_meant:
        return
    conf = _conf_with_host(launch.conf, is_meant)
    flag = fixes.command(version.flag("rdzv_conf"), conf)
    # Where `words_after_flags` is set, a flag of the command would override PET_RDZV_CONF.
    if launch.words_after_flags is None:
        repair = fixes.step(
            f"On this node alone (or pass {flag}):", fixes.export("PET_RDZV_CONF", conf)
        )
    else:
        repair = fixes.alternative("On this node alone, give the launcher:", flag)
    if not recognition.is_dialable:
        repair = fixes.fix(
            fixes.step("This starts the store, but no node gets to it until the name resolves."),
            repair,
        )
    evidence = [f"torch {version} on {host}: {recognition.reason}"]
    if recognition.hosts_store is None:
        summary = f"torch {version} will crash when it compares {host} with the hostname"
        yield MISSES.found("error", summary, evidence, repair)
    elif is_meant:
        summary = (
            f"torch {version} will not see that {host} is this host, so nobody starts the store"
        )
        yield MISSES.found("error", summary, evidence, repair)
    else:
        summary = f"torch {version} will take {host} for this host, and start a second store"
        yield MISTAKES.found("error", summary, evidence, repair)


def _ignored_master(master: str, version: TorchVersion) -> Finding:
    flag = version.flag
    return MISTAKES.found(
        "error",
        f"c10d ignores {flag('master_addr')} {master}, so this node will wait at localhost for a "
        "job of its own",
        [f"there is no {flag('rdzv_endpoint')}, and {master} is another host"],
        fixes.alternative(
            "On every node, give the launcher:",
            fixes.command(flag("rdzv_endpoint"), with_port(master, C10D_PORT)),
        ),
    )


def _standalone_with_nodes(count: int, version: TorchVersion) -> Finding:
    flag = version.flag
    return MISTAKES.found(
        "error",
        f"this node will wait for {count} nodes on a port of localhost, where no other can come",
        [f"the launch is standalone, as `tune run` is without {flag('rdzv_endpoint')}"],
        fixes.alternative(
            "Remove any --standalone, and on every node, give the launcher:",
            fixes.command(flag("rdzv_backend"), "c10d", flag("rdzv_endpoint"), f"HOST:{C10D_PORT}"),
        ),
    )
