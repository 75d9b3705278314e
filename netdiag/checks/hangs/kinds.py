"""The findings about a running job."""

from netdiag.core import causes
from netdiag.core.findings import FindingKind

STOPPED = FindingKind(
    "process-stopped",
    "one of the job's processes cannot run",
    "The process was stopped by a signal or a debugger, is frozen with its container, or is "
    "waiting inside the kernel, usually for a disk or a network file system. Its host still "
    "acknowledges all data, so the other nodes see nothing wrong and wait for it. It is only noted "
    "if the job goes on without it, or if the wait in the kernel may just be a slow write.",
    "Let the process continue, or repair the storage that it waits for.",
    cause=causes.STOPPED,
    rests_on=(),
)
UNANSWERED = FindingKind(
    "connection-unanswered",
    "the job's attempts to connect get no answer",
    "A process keeps sending the first packet of a TCP connection, and nothing comes back. A "
    "firewall drops it, the host is down, or the peer has announced an address on a network that "
    "this node is not on.",
    f"{causes.OPEN_THE_FIREWALL} Or name the interface that they share.",
    cause=causes.UNREACHABLE,
    rests_on=(),
)
UNACKNOWLEDGED = FindingKind(
    "data-unacknowledged",
    "the job's data is sent again and again, and never acknowledged",
    "The connection was made, but its data no longer arrives. Either the peer's host or link has "
    "gone down, or the path drops large packets because its MTU is smaller than the hosts think.",
    "See whether the host is up. If it is, measure the path's MTU with `netdiag probe --path`.",
    cause=causes.UNREACHABLE,
    rests_on=(),
)
NO_SERVER = FindingKind(
    "server-not-started",
    "nothing listens where the job's nodes meet",
    "The endpoint's host is up, but no process there has opened the job's port. That is normal "
    "while the master is still starting. It is an error if the job runs on that very host: it has "
    "not recognised the endpoint as its own, and waits for a server that nobody will start. It "
    "is also a fault if the server listens on another address than the endpoint leads to.",
    "Start the master. If it runs, tell it that it is the master, and start the job again.",
    cause=causes.UNREACHABLE,
)
WAITING = FindingKind(
    "waiting-for-nodes",
    "the job is waiting for other nodes",
    "The job's meeting point is up, and not all nodes have come or connected. That is normal for a "
    "while. It becomes a warning after five minutes, or after half of the job's own timeout if "
    "that is shorter.",
    "Run `netdiag why` on a missing node, or ask the scheduler why it has not started.",
    cause=causes.MISSING,
)
OUTSIDE = FindingKind(
    "rank-outside-collective",
    "a rank is late for a collective",
    "All nodes are connected and no data is in flight. The other ranks wait in a collective "
    "operation, and one is doing something else. That is normal while it saves a checkpoint or "
    "loads data, so it becomes a warning only after five minutes.",
    "Look at that rank's stack, for example with `py-spy dump --pid PID` on its host. If the host "
    "does not let you trace processes, read the end of that rank's log.",
    cause=causes.NOT_NETWORK,
)
ASTRAY = FindingKind(
    "collectives-differ",
    "a rank has called another collective than the others",
    "All ranks of a group must call the same collectives, in the same order and with the same "
    "sizes. One that takes another path through the code makes them wait for each other for ever.",
    "Find the condition in the job's code that differs between the ranks.",
    cause=causes.NOT_NETWORK,
    rests_on=(),
)
IN_COLLECTIVE = FindingKind(
    "waiting-in-collective",
    "ranks wait in a collective, and nothing shows for whom",
    "A rank here has begun a collective operation, and no data moves. That is normal during a long "
    "step, so it becomes a warning only after five minutes. A rank on another node may be late, or "
    "the network may have lost data there.",
    "Look at all nodes with `netdiag why --hosts`.",
    cause=causes.COLLECTIVE_TIMEOUT,
    rests_on=(),
)
RANK_GONE = FindingKind(
    "rank-gone",
    "a rank no longer answers, and the others wait for it",
    "The rank has ended, or it cannot run. A rank that has ended closes its connections, and one "
    "that is stopped keeps them open.",
    "Read that rank's log. If it still runs, run `netdiag why` on its node.",
    cause=causes.PEER_DIED,
    rests_on=(),
)
HOST_GONE = FindingKind(
    "peer-host-gone",
    "one of the job's hosts no longer answers",
    "The host has crashed or lost its link. If no data was in flight at that moment, its peers see "
    "nothing wrong with their connections, and wait until the job's timeout.",
    "Check that the host is up, and that its link is. Then start the job again.",
    cause=causes.UNREACHABLE,
    rests_on=(),
)
RDMA_UNACKNOWLEDGED = FindingKind(
    "rdma-unacknowledged",
    "the job's RDMA messages are not acknowledged",
    "A port keeps sending the job's packets again, or has given up and put a queue pair into the "
    "error state. The port at the other end is down, the path between them drops packets, or the "
    "rank there has ended. NCCL reports completion status 12 after about 30 seconds.",
    "Look at the other nodes. `netdiag fleet` then finds the port or path that is at fault.",
    cause=causes.RDMA,
    rests_on=(),
)
OVER_SOCKETS = FindingKind(
    "job-uses-sockets",
    "the job uses sockets although the host has RDMA",
    "The job sends its data over TCP and has no queue pair, while an RDMA port is active. It runs, "
    "but often ten times more slowly. Settings that choose sockets on purpose give no finding.",
    "Start the job with NCCL_DEBUG=INFO, and its log will say why.",
    cause=causes.NONE,
    rests_on=(),
)
