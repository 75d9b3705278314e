"""Choose the tracker's address and port, allow enough open files, and begin to listen."""

import errno
import socket
from collections.abc import Callable, Iterable
from typing import NamedTuple

from netdiag.checks.job import tracker as checks
from netdiag.checks.network.listeners import cannot_listen
from netdiag.commands.tracker.aborts import MAX_IN_FLIGHT
from netdiag.core.errors import BadInput
from netdiag.core.findings import CheckResults
from netdiag.core.limits import MAX_ENDPOINTS, MAX_SPARE_CONNECTIONS
from netdiag.core.open_files import raise_file_limit
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_ipv6, is_loopback, is_unspecified
from netdiag.engine.host.listener import listen_on
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address, own_address_for
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import MAX_PORT, Endpoint, parse_endpoint
from netdiag.engine.resolution.verdicts import judge

FEWEST_SPARE_CONNECTIONS = 16
RESERVED_FILES = 16  # The listener, the selector, the log and a few aborts need these.


class Opening(NamedTuple):
    listener: socket.socket
    address: str  # The workers dial this address. The listener may be bound to 0.0.0.0 instead.
    port: int
    spare_connections: int
    results: CheckResults

    def worker_args(self) -> dict[str, str | int]:
        return {"dmlc_tracker_uri": self.address, "dmlc_tracker_port": self.port}


class CannotOpen(Exception):
    def __init__(self, results: CheckResults) -> None:
        self.results = results


def listen_where(host: str | None, port: int) -> tuple[Endpoint | None, int]:
    """The host and port to listen on. The host may carry the port, as endpoints do."""
    endpoint = None if host is None else parse_endpoint(host)
    if not 0 <= port <= MAX_PORT:
        raise BadInput(f"The port {port} is outside 0-{MAX_PORT}.")
    if endpoint is None or not endpoint.port:
        return endpoint, port
    if port and port != endpoint.port:
        raise BadInput(f"Two ports were given: {endpoint.port} with the host, and {port}.")
    return endpoint, endpoint.port


def open_tracker(system: System, host: Endpoint | None, port: int, workers: int) -> Opening:
    if not 0 < workers <= MAX_ENDPOINTS:
        raise BadInput(f"The number of workers must be from 1 to {MAX_ENDPOINTS:,}, not {workers}.")
    spare = _spare_connections(workers)
    bound, results = _address_to_bind(system, host)
    announced = _address_to_announce(system, bound)
    if is_loopback(announced):
        results = results.plus(checks.on_loopback(announced))
    try:
        listener = listen_on(bound, port, workers + spare)
    except OSError as error:
        holders = system.tcp_sockets() if error.errno == errno.EADDRINUSE else ()
        failure = cannot_listen(bound, port, error, holders, "--port")
        raise CannotOpen(results.plus(failure)) from None
    return Opening(listener, announced, listener.getsockname()[1], spare, results)


def _address_to_bind(system: System, host: Endpoint | None) -> tuple[str, CheckResults]:
    if host is None:
        chosen = choose_address(system)
        return chosen.address if chosen else "127.0.0.1", CheckResults()
    name_verdict = judge(system, read_config(system), host.host)
    address = own_address_for(system, name_verdict)
    if address and name_verdict.verdict == "local":
        return address, CheckResults()
    from netdiag.commands.one_host.endpoints import diagnose_endpoints

    diagnosis = diagnose_endpoints(system, [host])
    if address:
        # The workers are given the address, so a fault in the name need not stop them.
        return address, diagnosis.results.softened()
    if name_verdict.verdict == "remote":
        elsewhere = checks.not_this_host(
            diagnosis.config, diagnosis.explained_names[host.host], choose_address(system)
        )
        raise CannotOpen(diagnosis.results.plus(elsewhere))
    raise CannotOpen(diagnosis.results)


def _address_to_announce(system: System, bound: str) -> str:
    if not is_unspecified(bound):
        return bound
    chosen = choose_address(system)
    if chosen is None:
        return "127.0.0.1"
    # A listener on :: accepts both families, but one on 0.0.0.0 accepts only IPv4.
    if is_ipv6(chosen.address) and not is_ipv6(bound):
        return "127.0.0.1"
    return chosen.address


def _spare_connections(workers: int) -> int:
    """Raise the limit on open files, and return how many connections fit beside the workers'."""
    free = raise_file_limit(workers + MAX_SPARE_CONNECTIONS + MAX_IN_FLIGHT + RESERVED_FILES)
    spare = min(free - workers - RESERVED_FILES, MAX_SPARE_CONNECTIONS)
    if spare < FEWEST_SPARE_CONNECTIONS:
        missing = FEWEST_SPARE_CONNECTIONS - spare
        raise CannotOpen(CheckResults((checks.too_few_files(workers, free, missing),)))
    return spare


def allow_list(texts: Iterable[str]) -> Callable[[str], bool]:
    import ipaddress

    words = [word for text in texts for word in text.replace(",", " ").split()]
    if not words:
        words = [""]  # An empty list gets the same error as a malformed network.
    networks = []
    for word in words:
        try:
            networks.append(ipaddress.ip_network(word, strict=False))
        except ValueError:
            problem = f"'{shortened(word, 60)}' is not a network such as 10.0.0.0/8"
            raise BadInput(f"Cannot read the networks to allow: {problem}.") from None

    def is_allowed(address: str) -> bool:
        parsed = ipaddress.ip_address(address)
        return any(parsed in network for network in networks)

    return is_allowed
