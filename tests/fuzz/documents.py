"""The readers of JSON from kubectl, from agents and from saved files, each with good samples."""

import json
import pickle
import tempfile
from pathlib import Path

from netdiag.checks.hangs.judge import judge
from netdiag.checks.hangs.records import compare_records
from netdiag.checks.job.verdict import JobVerdict
from netdiag.checks.kubernetes.attempts import attempts_of
from netdiag.checks.kubernetes.job_state import job_of_pods
from netdiag.checks.kubernetes.objects import Observed, check_objects
from netdiag.commands.fleet.run import Survey
from netdiag.commands.fleet.saved import FORMAT as FLEET
from netdiag.commands.fleet.verdicts import decide
from netdiag.commands.preflight.verdict import verdict_of
from netdiag.commands.remote.containers import with_job_container
from netdiag.commands.snapshots.views import FORMAT as VIEWS
from netdiag.commands.snapshots.views import SavedViews
from netdiag.engine.cluster import kubernetes
from netdiag.engine.host.system import known
from netdiag.integrations.frameworks.flight_recorder import FLIGHT_RECORDER
from netdiag.integrations.frameworks.nccl import ras
from netdiag.report.fleet import fleet_json, fleet_text
from netdiag.report.why import why_json, why_text
from tests.commands.logs.test_dumps import DONE, PAIRS, dump, waits
from tests.lab.network import ROOT
from tests.manifests.cases import CASES
from tests.manifests.checking import check

LABELS = {"job-name": "bert"}
POD = {
    "metadata": {
        "name": "a",
        "namespace": "ml",
        "labels": LABELS,
        "ownerReferences": [{"kind": "Job", "name": "bert"}],
    },
    "spec": {
        "hostname": "a",
        "subdomain": "bert",
        "containers": [{"args": ["a.bert:1"], "env": [{"value": "x"}]}],
    },
    "status": {
        "phase": "Running",
        "podIP": "10.0.0.1",
        "conditions": [{"type": "Ready", "status": "False"}],
    },
}
SELECTOR = {
    "matchLabels": LABELS,
    "matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}],
}
RULE = {"from": [{"podSelector": SELECTOR}], "ports": [{"port": 1, "endPort": 9}]}
OBJECTS = [
    {"items": [POD, POD]},
    {"items": [{"metadata": {"name": "bert"}, "spec": {"clusterIP": "None", "selector": LABELS}}]},
    {"items": [{"metadata": {"labels": LABELS}, "endpoints": [{"addresses": ["10.0.0.1"]}]}]},
    {
        "items": [
            {
                "metadata": {"name": "p"},
                "spec": {"podSelector": SELECTOR, "policyTypes": ["Ingress"], "ingress": [RULE]},
            }
        ]
    },
]


def of_kubectl(lists):
    parsers = (
        kubernetes.parse_pod,
        kubernetes.parse_service,
        kubernetes.parse_slice,
        kubernetes.parse_policy,
    )
    if isinstance(lists, list) and len(lists) == len(parsers):
        pods, *others = map(kubernetes.parse_list, lists, parsers)
        pods = tuple(with_job_container(pod, None, "") for pod in known(pods))
        list(check_objects(kubernetes.Objects(pods, *others), Observed(True, True, True)))
        job_of_pods("job/bert", None, attempts_of(pods, (), 0).current, ())


def of_views(document):
    verdict = judge(VIEWS.parse(json.dumps(document), "view", SavedViews).views)
    why_json(JobVerdict(verdict)), list(why_text(JobVerdict(verdict), verdict.results, True))


def of_a_fleet(document):
    verdict = decide(FLEET.parse(json.dumps(document), "fleet", Survey), (), strict=True)
    pairs = verdict_of(verdict.survey.record, verdict.results, True)
    fleet_json(verdict, pairs), list(fleet_text(verdict, pairs, True))


def of_ras(document):
    status = ras.parse_status(json.dumps(document))
    ras.standing_of(status, status)


def of_dumps(dumps):
    if isinstance(dumps, list):
        read = FLIGHT_RECORDER.read
        compare_records([read(f"t{rank}", pickle.dumps(dump)) for rank, dump in enumerate(dumps)])


def of_a_manifest(manifest):
    text = manifest if isinstance(manifest, str) else "\n".join(map(json.dumps, manifest))
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), text)


MANIFESTS = [json.loads(json.dumps(case.documents)) for case in CASES.values()]
DUMPS = [pickle.loads(dump(entries, PAIRS)) for entries in ([*DONE, waits(3)], DONE)]
TARGETS = [
    (of_ras, [json.loads(path.read_text()) for path in (ROOT / "fixtures/ras").glob("2.3*.json")]),
    (of_dumps, [json.loads(json.dumps(DUMPS))]),
    (of_a_manifest, MANIFESTS),
    (of_a_manifest, [case.text for case in CASES.values()]),
    (of_kubectl, [OBJECTS]),
    (of_views, [json.loads((ROOT / "fixtures/views/version-1.json").read_text())]),
    (of_a_fleet, [json.loads((ROOT / "fixtures/fleets/version-1/fleet.json").read_text())]),
]
