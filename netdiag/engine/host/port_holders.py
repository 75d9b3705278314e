"""Which processes hold this host's TCP ports. psutil stands in where there is no netlink."""

import os
from contextlib import suppress
from functools import cache

from netdiag.engine.host.answers import Process, TcpSocket, Unknown
from netdiag.engine.host.processes import read_process, read_socket_inodes
from netdiag.engine.host.system import known
from netdiag.engine.host.tcp_info import STATES, read_tcp_connections


def read_tcp_sockets() -> tuple[TcpSocket, ...] | Unknown:
    connections = read_tcp_connections(STATES.values())
    if isinstance(connections, Unknown):
        return _sockets_by_psutil()
    holders = _holders_of({one.inode for one in connections})
    sockets = []
    for one in connections:
        if holder := holders.get(one.inode):
            sockets.append(TcpSocket(one.address, one.port, one.state, holder.pid, holder.name))
        else:
            sockets.append(TcpSocket(one.address, one.port, one.state))
    return tuple(dict.fromkeys(sockets))


def _holders_of(inodes: set[int]) -> dict[int, Process]:
    """Where a parent shares a socket with its children, the lowest process id counts."""
    holders: dict[int, Process] = {}
    with suppress(OSError):
        for pid in sorted(filter(str.isdigit, os.listdir("/proc")), key=int):
            held = inodes.intersection(known(read_socket_inodes(pid)))
            if held and isinstance(process := read_process(pid), Process):
                for inode in held:
                    holders.setdefault(inode, process)
    return holders


def _sockets_by_psutil() -> tuple[TcpSocket, ...] | Unknown:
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
