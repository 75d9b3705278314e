"""A cause from the logs in words: what has happened, what to do, and how to confirm it."""

from netdiag.commands.logs.cause import Cause
from netdiag.core import causes, fixes
from netdiag.engine.host.addresses import is_link_local, literal_address, with_port
from netdiag.engine.resolution.announce import Announcement
from netdiag.integrations.frameworks.catalog import framework

CLAIMS = {
    causes.UNRESOLVED: "a name did not resolve",
    causes.UNREACHABLE: "a peer could not be reached",
    causes.MISSING: "too few of the job's members joined it, and the log does not show why",
    causes.LOOPBACK: "a peer announced a loopback address",
    causes.PORT_IN_USE: "a server's port was taken",
    causes.NO_INTERFACE: "the framework found no interface or address that it could use",
    causes.GARBLED: "Julia workers' announcements were mixed on one stream",
    causes.RDMA: "an InfiniBand, RoCE or EFA operation failed",
    causes.SHARED_MEMORY: "there was no room for shared memory",
    causes.SSH: "the launcher could not log in to a host",
    causes.PROXY: "a connection went to an HTTP proxy",
    causes.MISMATCH: "the members disagree on a setting or a version",
    causes.PEER_DIED: "a connected peer went away, and the log does not show why",
    causes.COLLECTIVE_TIMEOUT: "ranks waited in a collective until it timed out, and the log does "
    "not show whether a rank was late or the network lost the data",
    causes.NOT_NETWORK: "not the network: a process failed for a reason of its own",
}
ADVICE = {
    causes.UNRESOLVED: "Make the name resolve on every node, or give the job an address in its "
    "place.",
    causes.UNREACHABLE: "Check that the peer was running, and allow all TCP ports between the "
    "nodes.",
    causes.MISSING: "Check that every node was started, and with the same number of nodes.",
    causes.LOOPBACK: "The fault is on the node that was dialled, which may log no error. Take its "
    "hostname off the loopback line of its /etc/hosts.",
    causes.PORT_IN_USE: "End what holds the port, or give the job another one.",
    causes.NO_INTERFACE: "Name an interface that all nodes have.",
    causes.GARBLED: "Give each worker an output file of its own, as `srun --output=%t.out` does.",
    causes.RDMA: "On RoCE, check NCCL_IB_GID_INDEX and NCCL_IB_HCA. NCCL_IB_DISABLE=1 runs the job "
    "without RDMA, though more slowly.",
    causes.SHARED_MEMORY: "Enlarge /dev/shm, with Docker's --shm-size=1g or an emptyDir with "
    "`medium: Memory`.",
    causes.SSH: "Make `ssh HOST true` work from the first node without a prompt.",
    causes.PROXY: "Add the nodes' names and addresses to no_proxy, or unset http_proxy for the "
    "job.",
    causes.MISMATCH: "Give every node the same image, variables and job size, and a rank of its "
    "own.",
    causes.PEER_DIED: "Read that peer's log. `netdiag explain` takes the logs of all nodes at "
    "once.",
    causes.COLLECTIVE_TIMEOUT: "Look for a rank that is slow or takes another path through the "
    "code. If the work just takes long, raise the timeout.",
    causes.NOT_NETWORK: "Fix the error that is quoted above.",
}
DEFAULT_BRIDGES = ("172.17.0.1", "192.168.122.1")  # of Docker and of libvirt
ANY_ADDRESS = Announcement("ADDRESS", "INTERFACE", "")


def claim(cause: Cause) -> str:
    if _dialled_link_local(cause):
        return "a peer announced a link-local address"
    if cause.kind == causes.UNRESOLVED and any("[" in host for host in cause.hosts):
        return "a Slurm list was taken for a name; `netdiag hosts --master` gives its first host"
    return cause.signature.claim or CLAIMS[cause.kind]


def _dialled_link_local(cause: Cause) -> bool:
    address = cause.kind == causes.UNREACHABLE and cause.hosts and literal_address(cause.hosts[0])
    return bool(address and is_link_local(address))


def _dialled_a_bridge(cause: Cause) -> bool:
    return cause.kind == causes.UNREACHABLE and bool(set(cause.hosts[:1]) & set(DEFAULT_BRIDGES))


def advice(cause: Cause) -> str:
    signature = cause.signature
    is_about_addresses = cause.kind in (causes.LOOPBACK, causes.NO_INTERFACE) or (
        cause.kind == causes.UNREACHABLE and signature.dials_peer
    )
    variables = framework(signature.framework).pin(ANY_ADDRESS) if is_about_addresses else {}
    settings = " ".join(f"{name}={value.lstrip('=')}" for name, value in variables.items())
    lead = "Or, without root," if cause.kind == causes.LOOPBACK else "To choose the network,"
    also = f" {lead} set {settings}." * bool(settings)
    if _dialled_link_local(cause) or _dialled_a_bridge(cause):
        return f"{cause.hosts[0]} is most likely an address that only its own host can use.{also}"
    return signature.advice or ADVICE[cause.kind] + also


def confirmation(cause: Cause) -> tuple[str, str] | None:
    """Where to run which command."""
    host, port = next(iter(cause.hosts), None), next(iter(cause.ports), None)
    chosen = ["--for", cause.signature.framework] if cause.signature.framework else []
    host = None if host and ("[" in host or host.startswith("-")) else host
    on_the_failed = "on the node that failed"
    behind_preflight = "in front of the launch line, on every node", ["preflight", "--", "COMMAND"]
    behind_watch = "in front of the launch line, on every node", ["watch", "--", "COMMAND"]
    where, words = {
        causes.UNRESOLVED: (on_the_failed, ["check-endpoint", host] if host else ["whoami"]),
        causes.UNREACHABLE: (
            f"{on_the_failed}, while the peer runs",
            ["probe", with_port(host, port)],
        )
        if host and port
        else behind_preflight,
        causes.MISSING: behind_preflight,
        causes.LOOPBACK: ("on each node, and look for NOT USABLE", ["whoami", *chosen]),
        causes.PORT_IN_USE: (on_the_failed, ["probe", f"localhost:{port or 'PORT'}"]),
        causes.NO_INTERFACE: (on_the_failed, ["whoami", *chosen]),
        causes.GARBLED: (
            "here",
            ["hosts", "--announcements", cause.evidence[0].path if cause.evidence else "-"],
        ),
        causes.RDMA: ("on each node", ["whoami", *chosen]),
        causes.SHARED_MEMORY: (on_the_failed, ["whoami", *chosen]),
        causes.SSH: ("on the first node", ["fleet", "--hosts", host or "HOSTS"]),
        causes.PROXY: (on_the_failed, ["whoami", *chosen]),
        causes.MISMATCH: ("on the login node", ["fleet", "--hosts", "HOSTS", *chosen]),
        causes.PEER_DIED: ("here, on the logs of all nodes", ["explain", "FOLDER"]),
        causes.COLLECTIVE_TIMEOUT: behind_watch,
    }.get(causes.LOOPBACK if _dialled_link_local(cause) else cause.kind, ("", []))
    return (where, fixes.command("netdiag", *words)) if words else None
