"""The findings about a job that is not simply running."""

from netdiag.core import causes
from netdiag.core.findings import FindingKind

NOT_RUNNING = FindingKind(
    "job-not-running",
    "the scheduler is not running the job",
    "The job, or one of its pods, is queued, held or suspended. The evidence gives the scheduler's "
    "own reason. Any part of the job that does run waits for the rest, which looks like a fault of "
    "the network.",
    "Wait, or remove the reason that the scheduler gives.",
    cause=causes.NOT_NETWORK,
    rests_on=(),
)
CANNOT_START = FindingKind(
    "pod-cannot-start",
    "a pod cannot start its container",
    "The pod has a node, but its image cannot be pulled, or a volume, Secret or ConfigMap is "
    "missing, or the network plugin gives it no interface. Kubernetes tries again for ever.",
    "Mend what the evidence names.",
    cause=causes.NOT_NETWORK,
    rests_on=(),
)
IN_INIT = FindingKind(
    "init-container-waits",
    "an init container has not ended",
    "The job's own container starts only after each init container has ended. One that waits for a "
    "name or a port holds the job back for as long as that does not come.",
    "Start what it waits for. If it is still working, wait.",
    cause=causes.NONE,
    rests_on=(),
)
FAILED = FindingKind(
    "job-failed",
    "the job has failed",
    "The scheduler says that the job, or one of its pods, has failed, is restarting or was "
    "requeued. The evidence quotes the logs of its last attempt.",
    "Follow the advice for the cause that the logs show.",
    cause=causes.NONE,
    rests_on=(),
)
IN_LOGS = FindingKind(
    "failure-in-logs",
    "the job's logs show a failure",
    "The scheduler does not say that the job has failed, but its logs show an error. A script may "
    "go on after one of its steps has died. For a job that runs again, the error is that of its "
    "previous attempt.",
    "Follow the advice for the cause that the logs show, unless the job has got over it.",
    cause=causes.NONE,
    rests_on=(),
)
