"""What the prefix adds to a healthy job's start on a real cluster, whose DNS caches denials."""

import re
import statistics
from datetime import datetime

from benchmarks.measure import Ratio
from tests.kubernetes.test_real_cluster import service
from tests.lab import kubernetes

STARTS = 10
TORCHRUN = ["torchrun", "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=bert-0.bert:29400"]


def seconds_to_start(lab, name, *prefix):
    """From the first container's first line until the last worker has joined its group."""
    (folder := lab.folder / name).mkdir()
    ns = kubernetes.Namespace(name, folder)
    ns.apply(service(publishNotReadyAddresses=True))
    command = ["sh", "-c", 'echo begun; exec "$@"', "sh", *prefix, *TORCHRUN, "torch_worker.py"]
    pod = {"containers": [{"name": "main", "command": command}], "restartPolicy": "Never"}
    job = {"completions": 2, "parallelism": 2, "completionMode": "Indexed"}
    job["template"] = {"spec": kubernetes.with_lab_image({**pod, "subdomain": "bert"})}
    ns.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "bert"}, "spec": job})
    waiting = ["wait", "--for=condition=complete", "job/bert", "--timeout=200s"]
    ns.start("kubectl", "-n", name, *waiting).succeeded(220)
    logs = ns.kubectl("logs", "--timestamps", "--tail=-1", "-l", "job-name=bert")
    ns.close()
    assert logs.count("preflight passed: ") == 2 * bool(prefix), logs

    def times(word):
        stamps = re.findall(rf"^(\S{{23}})\S* {word}", logs, re.M)
        return [datetime.fromisoformat(stamp) for stamp in stamps]

    return (max(times("running")) - min(times("begun"))).total_seconds()


def run(lab):
    with kubernetes.cluster():
        pairs = [
            (
                seconds_to_start(lab, f"checked{number}", "netdiag", "preflight", "--"),
                seconds_to_start(lab, f"bare{number}"),
            )
            for number in range(STARTS)
        ]
    checked, bare = map(statistics.median, zip(*pairs, strict=True))
    yield Ratio(
        "a job of 2 pods starts behind preflight", checked, "alone", bare, (bare + 2) / bare
    )
    slowest = max(seconds for seconds, _ in pairs)
    yield Ratio(f"the slowest of those {STARTS} starts", slowest, "their median", checked, 1.5)
