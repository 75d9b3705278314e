"""Check a manifest's text in this process, which is much quicker than the command."""

from netdiag.commands.manifests.run import ClusterObjects, check_manifest
from netdiag.commands.one_host.job import JobFlags
from netdiag.core.deadline import Deadline
from netdiag.engine.manifests.documents import read_documents
from tests.manifests.cases import as_yaml


def check(folder, manifest, cluster=None):
    path = folder / "job.yaml"
    path.write_text(manifest if isinstance(manifest, str) else as_yaml(manifest), errors="replace")
    documents = read_documents([str(path)])
    verdict = check_manifest(documents, cluster or ClusterObjects(), JobFlags(), Deadline(60))
    return verdict._replace(results=verdict.results.ranked())


def troubles(verdict):
    return [f"{f.severity} {f.id}" for f in verdict.results.findings if f.severity != "info"]
