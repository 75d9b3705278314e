"""Check the jobs of a manifest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netdiag.checks.manifests.faults import Fault, findings_of
from netdiag.checks.manifests.judge import check_namespace
from netdiag.commands.manifests.meetings import read_jobs
from netdiag.commands.manifests.namespaces import planned_namespaces
from netdiag.commands.one_host.job import JobFlags
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults, Finding, NotRun, Place
from netdiag.engine.manifests.documents import Document

NO_WORKLOAD = NotRun(
    "the checks of a job",
    "it has no Job, StatefulSet, Pod or operator's job of a kind that netdiag reads",
    needed=True,
)


class ClusterObjects(NamedTuple):
    """What kubectl has read from the namespaces that the manifest goes to."""

    documents: Sequence[Document] = ()
    # All the Services of these namespaces are among the documents.
    complete: Sequence[str] = ()
    not_run: Sequence[NotRun] = ()


class ManifestVerdict(NamedTuple):
    results: CheckResults
    places: Mapping[Finding, Place]
    # These are the titles of the objects that make pods, and of those whose job was checked.
    workloads: Sequence[str]
    checked: Sequence[str]
    has_read_the_cluster: bool


def check_manifest(
    documents: Sequence[Document], cluster: ClusterObjects, flags: JobFlags, deadline: Deadline
) -> ManifestVerdict:
    faults: list[Fault] = []
    not_run: list[NotRun] = []
    workloads: list[str] = []
    checked: list[str] = []
    for namespace in planned_namespaces(documents, cluster.documents, cluster.complete):
        workloads += (document.title for document, _ in namespace.plans)
        for jobs in read_jobs(namespace, flags, deadline):
            checked += (one.role.document.title for m in jobs.meetings for one in m.launches)
            for role in jobs.left_out:
                check = f"the checks of {role.document.title}"
                not_run.append(NotRun(check, "the time ran out; see --timeout", needed=True))
            for result in check_namespace(namespace, jobs.launches, jobs.meetings):
                if isinstance(result, Fault):
                    faults.append(result)
                else:
                    not_run.append(result)
    if not workloads:
        not_run.append(NO_WORKLOAD)
    elif not checked and not any(gap.needed for gap in not_run):
        not_run = [gap._replace(needed=True) for gap in not_run]
    places = findings_of(faults)
    results = CheckResults(tuple(places), (*not_run, *cluster.not_run))
    checked = list(dict.fromkeys(checked))
    return ManifestVerdict(results, places, workloads, checked, bool(cluster.complete))
