"""Kubernetes' JobSet, which sets no variable of its own (its `jobset_controller.go`)."""

import re

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.indexed_job import IndexedJob

NAME_LABEL = "jobset.sigs.k8s.io/jobset-name"


class JobSet(Scheduler):
    """Knows a pod by its name, `SET-JOB-N-M.SET`, and takes the first pod for the master."""

    name = "jobset"
    title = "JobSet"
    order = 68
    workloads = (Workload("JobSet", "jobsets.jobset.x-k8s.io", ("jobset",), label=NAME_LABEL),)

    def read(self, system: System) -> Cluster | None:
        job = IndexedJob().read(system)
        if not job:
            return None
        first = first_pod(system)
        if not first:
            return None
        master = None if system.setting_if_known("MASTER_ADDR") else first
        # Each Job of a replicated Job has pods of its own, whose index starts again. The last
        # number but one in a pod's name is the index of its Job.
        pod = read_config(system).hostname.partition(".")[0]
        match = re.search(r"-([0-9]{1,6})-[0-9]+$", pod)
        job_index = int(match[1]) if match else 0
        return job._replace(
            source="a JobSet (this pod's name)",
            master=master,
            is_master_guessed=True,
            nodes_running_command=job.nodes_running_command * (job_index + 1),
        )


def first_pod(system: System) -> str | None:
    """The name of the first pod of this pod's replicated Job, or None outside a JobSet.

    It follows from this pod's full name, which the kubelet puts in the hosts file.
    """
    config = read_config(system)
    for entry in config.hosts.naming(config.hostname):
        pod, _, domain = entry.names[0].partition(".")
        subdomain = domain.partition(".")[0]
        if not subdomain:
            continue
        if match := re.fullmatch(rf"({re.escape(subdomain)}-.+)-\d+-\d+", pod):
            return f"{match[1]}-0-0.{subdomain}"
    return None
