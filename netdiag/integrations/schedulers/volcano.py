"""Volcano, whose svc plugin lists the hosts of each task."""

import re
from collections.abc import Iterator, Sequence

from netdiag.core.text import listed
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Cluster, Host, merged, parse_host_list
from netdiag.engine.cluster.kubernetes import LabelSelector, Peer, Policy, PolicyRule
from netdiag.engine.cluster.variables import number_if_valid, number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System, known
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.edits import SetField, append_item
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import (
    NameLimit,
    Plan,
    Replica,
    Role,
    StartOrder,
    Switch,
    annotation_path,
    indexes,
    longest_name,
    operators_service,
)
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.own_names import first_label
from netdiag.integrations.base import Variables
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler

VOLCANO_FOLDER = "/etc/volcano"
# Tasks with these names come before the others, unless one of those has the master.
LEADING_TASKS = ("master", "chief", "mpimaster", "launcher", "head", "ps")
# In an MPI job, tasks with these names only run mpirun.
LAUNCHING_TASKS = ("master", "mpimaster", "launcher")
# Volcano's webhook adds the svc plugin to a job that has one of these.
NEED_SERVICE = ("svc", "pytorch", "mpi", "tensorflow", "ray")
PUBLISH_EARLY = "publish-not-ready-addresses"
JOB_LABEL = "volcano.sh/job-name"
TASK_INDEX = "volcano.sh/task-index"

Plugins = dict[str, dict[str, str]]
Tasks = dict[str, tuple[Host, ...]]


class Volcano(Scheduler):
    """Reads hosts and rank from `VC_*_HOSTS`, or else `/etc/volcano`."""

    name = "volcano"
    title = "Volcano"
    order = 20
    workloads = (
        Workload(
            "Job",
            "jobs.batch.volcano.sh",
            ("vcjob", "vj"),
            label=JOB_LABEL,
            phase_field="status.state.phase",
        ),
    )
    variables = Variables(hosts=("VC_*_HOSTS",))
    own_variables = "V[CK]_[A-Z0-9_]+_(HOSTS|NUM|INDEX)"

    def read(self, system: System) -> Cluster | None:
        all_tasks, is_from_variables = _tasks(system)
        if not any(all_tasks.values()):
            return None
        own_task = _task_of(read_config(system).hostname, all_tasks)
        tasks = _members_among(system, all_tasks, own_task)
        source = VOLCANO_FOLDER
        if is_from_variables:
            source = listed(f"VC_{task.upper()}_HOSTS" for task in tasks)
        order = _task_order(system, tasks)
        hosts = merged(host for task in order for host in tasks[task])
        note = f"Volcano gives its tasks no order, so netdiag's is {', '.join(order)}."
        # The index starts again in each task.
        rank = number_in(system, "VC_TASK_INDEX", "VK_TASK_INDEX") if len(tasks) == 1 else None
        why_no_member = ""
        if own_task and own_task not in tasks:
            rank = None
            why_no_member = f"this pod's task, {own_task}, has no rank in the job"
        elif not own_task and len(tasks) < len(all_tasks) and _lacks_a_rank(system):
            why_no_member = "this pod has no RANK, so it is in none of the job's tasks"
        return Cluster(
            f"Volcano ({source})",
            hosts,
            rank=rank,
            notes=(note,) if len(tasks) > 1 else (),
            nodes_running_command=len(all_tasks.get(own_task, ())),
            why_no_member=why_no_member,
        )

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        """This follows its webhook's `mutate_job.go`, and the plugins of its job controller."""
        name = document.name
        plugins = _plugins_in(document.spec["plugins"])
        tasks = document.spec["tasks"].items()
        roles = [_role(document, plugins, task, number) for number, task in enumerate(tasks)]
        if "pytorch" not in plugins and any(role.name == "master" for role in roles):
            roles = _with_torch_switch(roles, document)
        limit = NameLimit("the name of its last pod", longest_name(roles), "the job is refused")
        if "svc" not in plugins:
            return Plan(roles, name_limits=[limit])
        roles = [_with_names(role, name) for role in roles]
        roles = _with_host_lists(roles, plugins)
        if "pytorch" in plugins:
            roles = _with_torch_variables(roles, plugins["pytorch"])
        flags = plugins["svc"]
        edit = append_item(document.spec.at("plugins.svc"), f"--{PUBLISH_EARLY}=true")
        selector = {JOB_LABEL: name}
        services = [operators_service(name, selector, _is_on(flags, PUBLISH_EARLY), edit)]
        if "ray" in plugins:
            head = {**selector, "volcano.sh/task-spec": plugins["ray"].get("head", "head")}
            services.append(operators_service(f"{name}-head-svc", head, publishes_unready=False))
        own_pods = LabelSelector(selector, ())
        rule = PolicyRule((Peer(own_pods, None),), has_all_ports=True, has_dns_port=True)
        policies = [Policy(name, own_pods, {"Ingress": (rule,)})]
        if _is_on(flags, "disable-network-policy"):
            policies = []
        return Plan(roles, services, policies, [limit])


def _plugins_in(field: Field) -> Plugins:
    """Each plugin's flags, as Go's `flag` reads them."""
    plugins: Plugins = {}
    for name, arguments in field.entries().items():
        line = " ".join(argument.text() for argument in arguments.items())
        plugins[name] = dict(re.findall(r"(?<!\S)--?([\w-]+)(?:[= ]([^\s-]\S*))?", line))
    if any(name in plugins for name in NEED_SERVICE):
        plugins.setdefault("svc", {})
    return plugins


def _is_on(flags: dict[str, str], name: str, default: str = "false") -> bool:
    return flags.get(name, default).lower() in ("", "1", "t", "true")


def _role(document: Document, plugins: Plugins, task: Field, number: int) -> Role:
    job = document.name
    name = task["name"].object_name() or f"default{number}"
    replicas = []
    for index in map(str, indexes(task["replicas"], 0)):
        metadata = {TASK_INDEX: index}
        pod = Replica(f"{job}-{name}-{index}", labels=metadata, annotations=metadata)
        if "env" in plugins:
            pod = pod._replace(variables={"VC_TASK_INDEX": index, "VK_TASK_INDEX": index})
        replicas.append(pod)
    shared = {JOB_LABEL: job, "volcano.sh/task-spec": name}
    depends_on = task["dependsOn"]
    orders = [
        StartOrder(other.text(), "ready", SetField(depends_on, None))
        for other in depends_on["name"].items()
    ]
    return Role(
        name=name,
        template=task["template"],
        replicas=replicas,
        count_field=task["replicas"],
        subdomain_field=task.at("template.spec.subdomain"),
        labels={**shared, "volcano.sh/job-namespace": document.namespace or "default"},
        annotations=shared,
        index_path=annotation_path(TASK_INDEX),
        default_dns_policy="ClusterFirstWithHostNet",
        may_be_patched=not set(plugins) <= {"svc", "env", "ssh", "pytorch", "mpi"},
        switches=list(_switches(document, plugins, name)),
        orders=orders,
    )


def _switches(document: Document, plugins: Plugins, task: str) -> Iterator[Switch]:
    def plugin(name: str, variables: str) -> Switch:
        edit = SetField(document.spec["plugins"][name], [])
        return Switch(f"the job lacks Volcano's plugin `{name}`", edit, variables)

    if "svc" not in plugins:
        hostnames = f"{re.escape(document.name)}-{re.escape(task)}-[0-9]+"
        switch = plugin("svc", "VC_.+_(HOSTS|NUM)")
        yield switch._replace(hostnames=hostnames, gives_subdomain=document.name)
    if "env" not in plugins:
        yield plugin("env", "V[CK]_TASK_INDEX")


def _with_torch_switch(roles: list[Role], document: Document) -> list[Role]:
    edit = SetField(document.spec.at("plugins.pytorch"), [])
    variables = "MASTER_ADDR|MASTER_PORT|WORLD_SIZE|RANK"
    switch = Switch("the job lacks Volcano's plugin `pytorch`", edit, variables)
    return [role._replace(switches=[*role.switches, switch]) for role in roles]


def _with_names(role: Role, job: str) -> Role:
    hostname = role.pod_spec["hostname"].object_name()
    replicas = [pod._replace(hostname=hostname or pod.name) for pod in role.replicas]
    return role._replace(replicas=replicas, subdomain=role.subdomain_field.object_name() or job)


def _hosts_of(role: Role) -> list[str]:
    return list(dict.fromkeys(f"{pod.hostname}.{role.subdomain}" for pod in role.replicas))


def _with_host_lists(roles: list[Role], plugins: Plugins) -> list[Role]:
    variables = {}
    files = {}
    for role in roles:
        hosts = _hosts_of(role)
        key = role.name.replace("-", "_")
        variables[f"VC_{key.upper()}_HOSTS"] = ",".join(hosts)
        variables[f"VC_{key.upper()}_NUM"] = str(len(hosts))
        files[f"{VOLCANO_FOLDER}/{key}.host"] = "\n".join(hosts)
    files |= {f"{VOLCANO_FOLDER}/{name}": value for name, value in variables.items()}
    if not _is_on(plugins["svc"], "inject-hosts-env", "true"):
        variables = {}
    for role in roles:
        if "mpi" in plugins and role.name == plugins["mpi"].get("worker", "worker"):
            variables["MPI_HOST"] = ",".join(_hosts_of(role))
    return [role._replace(variables=variables, files=files) for role in roles]


def _with_torch_variables(roles: list[Role], flags: dict[str, str]) -> list[Role]:
    first_ranks = {flags.get("master", "master"): 0, flags.get("worker", "worker"): 1}
    masters = [role for role in roles if first_ranks.get(role.name) == 0 and role.replicas]
    if not masters:
        return roles
    shared = {
        "MASTER_ADDR": _hosts_of(masters[0])[0],
        "MASTER_PORT": flags.get("port", "23456"),
        "WORLD_SIZE": str(sum(len(role.replicas) for role in roles if role.name in first_ranks)),
    }
    completed = []
    for role in roles:
        replicas = list(role.replicas)
        if role.name in first_ranks:
            for index, pod in enumerate(replicas):
                rank = index + 1 if first_ranks[role.name] else 0
                replicas[index] = pod._replace(variables={**pod.variables, "RANK": str(rank)})
        completed.append(role._replace(replicas=replicas, variables={**role.variables, **shared}))
    return completed


def _tasks(system: System) -> tuple[Tasks, bool]:
    """The hosts of each task, and whether they come from the variables."""
    tasks: Tasks = {}
    for name in known(system.variable_names("VC_.+_HOSTS")):
        if text := system.setting_if_known(name):
            task = name.removeprefix("VC_").removesuffix("_HOSTS").lower()
            tasks[task] = parsed_from(name, text, parse_host_list)
    if tasks:
        return tasks, True
    for name in known(system.directory(VOLCANO_FOLDER)):
        if name.endswith(".host"):
            path = f"{VOLCANO_FOLDER}/{name}"
            tasks[name.removesuffix(".host")] = parse_host_file(system.text_of(path), path)
    return tasks, False


def _task_order(system: System, tasks: Tasks) -> list[str]:
    """Sort the tasks: first the one with MASTER_ADDR, then the leading ones, then by name."""
    master = first_label(system.setting_if_known("MASTER_ADDR") or "")

    def precedence(task: str) -> tuple[bool, bool, str]:
        has_master = any(first_label(host.name) == master for host in tasks[task])
        return not has_master, task not in LEADING_TASKS, task

    return sorted(tasks, key=precedence)


def _lacks_a_rank(system: System) -> bool:
    """Whether Volcano's PyTorch plugin has given this pod no RANK.

    That is the only sign for a pod on its node's network, whose hostname is in no task's list.
    """
    has_plugin = bool(system.setting_if_known("MASTER_ADDR")) and not is_under_mpi(system)
    return has_plugin and not system.setting_if_known("RANK")


def _task_of(hostname: str, tasks: Tasks) -> str:
    for task, hosts in tasks.items():
        if any(first_label(host.name) == first_label(hostname) for host in hosts):
            return task
    return ""


def _members_among(system: System, tasks: Tasks, own_task: str) -> Tasks:
    """The tasks that have ranks. Volcano lists every task, but its plugins rank only some."""
    if is_under_mpi(system):
        ranked = {
            task: hosts
            for task, hosts in tasks.items()
            if task == own_task or task not in LAUNCHING_TASKS
        }
        return ranked if any(ranked.values()) else tasks
    members = {task: hosts for task, hosts in tasks.items() if task in ("master", "worker")}
    pods = sum(len(hosts) for hosts in members.values())
    per_pod = number_if_valid(system, "LOCAL_WORLD_SIZE") or 1
    # If these two tasks make up WORLD_SIZE, no other task has a rank.
    if members and pods * per_pod == number_if_valid(system, "WORLD_SIZE"):
        return members
    return tasks
