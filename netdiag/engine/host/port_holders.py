"""Which processes hold this host's TCP ports, from psutil."""

from contextlib import suppress
from functools import cache

from netdiag.engine.host.answers import TcpSocket, Unknown


def read_tcp_sockets() -> tuple[TcpSocket, ...] | Unknown:
    try:
        import psutil
    except ImportError:
        return Unknown("psutil is not installed")

    @cache
    def name_of(pid: int | None) -> str | None:
        with suppress(psutil.Error):
            return psutil.Process(pid).name() if pid else None
        return None

    try:
        found = psutil.net_connections("tcp")
    except (OSError, psutil.Error):
        return Unknown("the system does not list its sockets to this user")
    sockets = (
        TcpSocket(*entry.laddr, entry.status, entry.pid, name_of(entry.pid))
        for entry in found
        if entry.laddr
    )
    return tuple(dict.fromkeys(sockets))
