"""Explain why a server on this host cannot listen on its port."""

import errno

from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.answers import TcpSocket, Unknown
from netdiag.engine.host.system import known

PORT_IN_USE = FindingKind(
    "port-in-use",
    "the port is taken",
    "Another process holds the port, so the job's server cannot listen there. It is often a "
    "leftover of the last run, or a second job with the same default port. Peers then talk to the "
    "wrong server, or time out.",
    "End the process if it is a leftover, or give the job another port.",
    cause=causes.PORT_IN_USE,
)
CANNOT_LISTEN = FindingKind(
    "cannot-listen",
    "the system refuses to listen there",
    "`bind` failed for another reason than a taken port. Ports below 1024 need privilege, and an "
    "IPv6 address cannot be used until the kernel has checked that it is unique.",
    "Use a port from 1024 up, on an address that `netdiag whoami` lists.",
    cause=causes.NO_INTERFACE,
)


def holder_words(holder: TcpSocket) -> str:
    if holder.state == "TIME_WAIT":
        return "an earlier server's closed connections, for up to 60 s more (TIME_WAIT)"
    if holder.pid is None:
        return "a process of another user or container"
    return f"{holder.process or 'a process'} (pid {holder.pid})"


def holder_line(holder: TcpSocket) -> str:
    if holder.state == "TIME_WAIT":
        return f"{with_port(holder.address, holder.port)} is in TIME_WAIT"
    verb = "listens on" if holder.listening else "has a connection from"
    return f"{holder_words(holder)} {verb} {with_port(holder.address, holder.port)}"


def cannot_listen(
    address: str,
    port: int,
    error: OSError,
    sockets: tuple[TcpSocket, ...] | Unknown,
    port_flag: str,
) -> Finding:
    failure = f"bind({with_port(address, port)}): {error.strerror}"
    if error.errno != errno.EADDRINUSE:
        advice = "Use a port from 1024 up, and one of the addresses that this lists:"
        summary = f"nothing can listen on {with_port(address, port)}: {error.strerror}"
        return CANNOT_LISTEN.found(
            "error", summary, [failure], fixes.step(advice, "netdiag whoami")
        )

    holders = _holders_of(address, port, known(sockets))
    evidence = [failure, *map(holder_line, holders)]
    if isinstance(sockets, Unknown):
        evidence.append(f"its holder is unknown: {sockets.reason}")
    steps = [fixes.step(f"Choose another port with {port_flag}.")]
    if holders and holders[0].pid:
        kill = f"kill {holders[0].pid}"
        steps.append(fixes.alternative("Or, if that process is a leftover, end it:", kill))
    holder = holder_words(holders[0]) if holders else "another process"
    summary = f"port {port} is held by {holder}"
    return PORT_IN_USE.found("error", summary, evidence, fixes.fix(*steps))


def _holders_of(address: str, port: int, sockets: tuple[TcpSocket, ...]) -> list[TcpSocket]:
    """The listeners on a port, or else all its sockets. Those on `address` come first."""
    on_port = [socket for socket in sockets if socket.port == port]
    listeners = [socket for socket in on_port if socket.listening]
    return sorted(listeners or on_port, key=lambda holder: holder.address != address)
