"""What `why --job` takes beyond the scheduler's own way into a running job of three nodes."""

from benchmarks.measure import Ratio, medians, seconds_in_lab
from tests.kubernetes.test_real_cluster import service
from tests.kubernetes.test_why_job import TORCH, container, job, wait_for_logs
from tests.lab import kubernetes
from tests.lab.network import NETDIAG
from tests.lab.slurm_users import SlurmCluster, nccl_step

ROUNDS = 7
SECONDS_ALLOWED = 3


def beyond(what, ours, peer, theirs):
    own_seconds, peer_seconds = medians(
        ROUNDS, lambda: seconds_in_lab(ours), lambda: seconds_in_lab(theirs)
    )
    at_most = (peer_seconds + SECONDS_ALLOWED) / peer_seconds
    return Ratio(what, own_seconds, peer, peer_seconds, at_most)


def on_slurm(lab):
    cluster = SlurmCluster(lab, 3)
    job_id = cluster.submit("-N3 --exclusive", nccl_step(29500))
    cluster.wait_for_log(f"slurm-{job_id}.out", "running", 3)
    yield beyond(
        "why --job, NCCL on 3 Slurm nodes",
        lambda: [cluster.start("netdiag", "why", "--job", job_id)],
        "srun true",
        lambda: [cluster.start("srun", f"--jobid={job_id}", "--overlap", "-N3", "true")],
    )
    cluster.run("scancel", job_id)


def requests_for(ns, folder, name):
    """The calls of kubectl, apart from `exec` and `logs`. Each list comes in one piece."""
    calls = folder / f"calls-{name}"
    ns.why(name, env=ns.with_kubectl('"$@"', before=f'echo "$2" >> {calls}'))
    return sum(verb not in ("exec", "logs") for verb in calls.read_text().split())


def on_kubernetes(lab):
    (folder := lab.folder / "kubernetes").mkdir()
    ns = kubernetes.Namespace("ml", folder)
    ns.apply(service(publishNotReadyAddresses=True), job(container(TORCH, size=3), size=3))
    pods = ns.pods(3)
    wait_for_logs(ns, "running", 3)
    yield beyond(
        "why --job, Gloo in 3 pods",
        lambda: [ns.start(*NETDIAG, "why", "--job=bert", "-n", ns.name)],
        "kubectl exec true",
        lambda: [ns.start_in(pod, "true") for pod in pods],
    )
    sizes = {"small": 3, "large": 24}
    ns.apply(*(job(container("sleep 999"), name=name, size=size) for name, size in sizes.items()))
    ns.pods(30)
    few, many = (requests_for(ns, folder, name) for name in sizes)
    yield Ratio("calls of kubectl, 24 pods", many, "3 pods", few, 1, "")
    ns.close()


def run(lab):
    yield from on_slurm(lab)
    with kubernetes.cluster():
        yield from on_kubernetes(lab)
