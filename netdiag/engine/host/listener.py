"""A listening socket, as the tracker and preflight need it."""

import socket
from contextlib import suppress

from netdiag.engine.host.addresses import family_of, socket_address


def listen_on(address: str, port: int, backlog: int) -> socket.socket:
    listener = socket.socket(family_of(address))
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Accepted sockets inherit these. Keep-alives free the place of a host that has vanished.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 6)):
            with suppress(AttributeError, OSError):
                listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        if address == "::":
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(socket_address(address, port))
        listener.listen(backlog)
    except OSError:
        listener.close()
        raise
    return listener


def listen_everywhere(port: int, backlog: int) -> socket.socket:
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return listen_on("0.0.0.0", port, backlog)
    return listen_on("::", port, backlog)
