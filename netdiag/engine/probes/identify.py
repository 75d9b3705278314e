"""Recognise what listens, by questions in an order that the known services survive.

Listening comes first, because XGBoost's tracker speaks first and can be killed by bytes. Its magic
number is never sent. Each question takes a connection of its own.
"""

import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ANSWER_BYTES
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import family_of, socket_address, unmapped
from netdiag.engine.protocols import http2, rabit, tcpstore

SERVICES = {
    "rabit": "an XGBoost tracker",
    "tcpstore": "a torch TCPStore",
    "etcd": "etcd",
    "grpc": "a gRPC server",
    "http": "an HTTP server",
    "proxy": "an HTTP proxy",
    "ssh": "an SSH server",
}
ALIASES = {
    "tracker": "rabit",
    "xgboost": "rabit",
    "torch": "tcpstore",
    "c10d": "tcpstore",
    "sshd": "ssh",
}

# A service gets this long on top of the round trips, because sshd forks before it greets.
SECONDS_TO_ANSWER = 0.7
PROXY_HEADERS = rb"\n(via|proxy-[\w-]+|x-squid-error):|\nserver: *(istio-)?(envoy|squid|tinyproxy)"


class Identification(NamedTuple):
    service: str | None
    detail: str  # This tells what the service answered, or how it behaved.
    complete: bool = True


class Answer(NamedTuple):
    data: bytes
    closed: bool


class _Unfinished(Exception):
    pass


def service_named(text: str) -> str:
    service = ALIASES.get(text.lower(), text.lower())
    if service not in SERVICES:
        raise BadInput(
            f"Unknown service '{shortened(text, 40)}'; choose from {', '.join(SERVICES)}."
        )
    return service


def send_and_read(
    address: str,
    port: int,
    question: bytes,
    is_whole: Callable[[bytes], object],
    deadline: Deadline,
    limit: int = MAX_ANSWER_BYTES,
) -> Answer:
    """Send one question and read a bounded answer. Raises OSError if no connection is made."""
    address = unmapped(address)
    with socket.socket(family_of(address)) as sock:
        sock.settimeout(deadline.left() or 0.001)
        sock.connect(socket_address(address, port))
        data = b""
        try:
            sock.sendall(question)
            while len(data) < limit and not is_whole(data):
                seconds_left = deadline.left()
                if not seconds_left:
                    break
                sock.settimeout(seconds_left)
                piece = sock.recv(min(limit - len(data), 65536))
                if not piece:
                    return Answer(data, closed=True)
                data += piece
        except TimeoutError:
            pass
        except OSError:
            return Answer(data, closed=True)
    return Answer(data, closed=False)


def identify(address: str, port: int, round_trip: float, deadline: Deadline) -> Identification:
    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        answer_deadline = deadline.capped(SECONDS_TO_ANSWER + 3 * round_trip)
        try:
            answer = send_and_read(address, port, question, is_whole, answer_deadline)
        except OSError as error:
            if deadline.passed():
                raise _Unfinished("the deadline came first") from None
            raise _Unfinished(f"it stopped accepting ({error})") from None
        if deadline.passed() and not is_whole(answer.data):
            raise _Unfinished("the deadline came first")
        return answer

    try:
        return _interrogate(ask)
    except _Unfinished as reason:
        return Identification(None, str(reason), complete=False)


def _interrogate(ask: Callable[[bytes, Callable[[bytes], object]], Answer]) -> Identification:
    greeting = ask(b"", _is_whole_greeting)
    if greeting.data:
        return _by_greeting(greeting.data)

    nonce = tcpstore.new_nonce()
    pong = ask(tcpstore.ping(nonce), lambda data: len(data) >= len(nonce))
    if pong.data == nonce:
        return Identification("tcpstore", "it echoed the store's ping")
    if pong.data.startswith((rabit.MAGIC, b"SSH-")) or http2.is_server(pong.data):
        # This is the greeting of a server that was too slow for the first question.
        return _by_greeting(pong.data)

    page = ask(b"GET /version HTTP/1.0\r\n\r\n", lambda data: data.endswith(b"}"))
    if page.data.startswith(b"HTTP/"):
        return _by_page(page.data)
    if unrecognised := pong.data or page.data:
        return Identification(None, f"it answered {_quoted(unrecognised)}")

    # The store of torch 2.4 knows no ping, but it answers a check for a key.
    checked = ask(tcpstore.check(f"netdiag-{nonce.hex()}"), tcpstore.result_of_check)
    if tcpstore.result_of_check(checked.data) == tcpstore.KEY_ABSENT:
        return Identification("tcpstore", "it answered the store's check for a key")
    if greeting.closed:
        return Identification(
            None, "it accepts and then closes, like a proxy with nothing behind it"
        )
    if page.closed:
        return Identification(None, "it accepts, and closes on every question that netdiag knows")
    return Identification(None, "it accepts and stays silent, like a stalled server or a sidecar")


def _is_whole_greeting(data: bytes) -> bool:
    return data.startswith(rabit.MAGIC) or http2.is_server(data) or b"\n" in data


def _by_greeting(data: bytes) -> Identification:
    if data.startswith(rabit.MAGIC):
        return Identification("rabit", "it greeted with XGBoost's magic number")
    if http2.is_server(data):
        return Identification("grpc", "it greeted with HTTP/2's settings, as Ray's and JAX's do")
    if data.startswith(b"Not allowed at this time"):
        return Identification("ssh", "it has locked this address out for a while")
    if data.startswith(b"HTTP/"):
        return _by_page(data)
    service = "ssh" if data.startswith(b"SSH-") else None
    return Identification(service, f"it greeted with {_quoted(data)}")


def _by_page(data: bytes) -> Identification:
    head, _, body = data.partition(b"\r\n\r\n")
    if version := re.search(rb'"etcdserver": ?"([^"]{1,20})"', body):
        return Identification("etcd", f"version {version[1].decode(errors='replace')}")
    detail = f"it answered {_quoted(head)}"
    if server := re.search(rb"\nserver: *([^\r\n]*)", head, re.I):
        detail += f" as {_quoted(server[1])}"
    return Identification("proxy" if _is_proxy_error(head) else "http", detail)


def _is_proxy_error(head: bytes) -> bool:
    """Whether an HTTP response is a proxy's own error.

    A proxy that passes on its backend's answer is as good as that server, so it does not count.
    """
    # Status 407 asks for a proxy's credentials.
    if re.match(rb"\S+ 407", head):
        return True
    is_error = re.match(rb"\S+ (400|403|426|5\d\d)", head)
    return bool(is_error and re.search(PROXY_HEADERS, head, re.I))


def _quoted(data: bytes) -> str:
    if not data:
        return "''"
    first_line = data.splitlines()[0].decode(errors="backslashreplace")
    return f"'{shortened(first_line, 80)}'"
