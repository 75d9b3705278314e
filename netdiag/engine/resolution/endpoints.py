"""Endpoints as people and schedulers write them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from netdiag.core.credentials import without_credentials
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.core.saved_text import without_boms
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.resolution.ranges import expand, split_words

MAX_LABEL, MAX_NAME, MAX_PORT = 63, 253, 65535
UNSET_HINT = "is the variable that should hold it unset or empty?"


class Endpoint(NamedTuple):
    input: str  # as written, less any credentials
    host: str  # as a job would pass it to getaddrinfo: no brackets, but the same case and dot
    port: int | None = None


def parse_endpoints(arguments: Iterable[str]) -> list[Endpoint]:
    """Each argument is one endpoint or range, or a list split by commas or white space."""
    return [parse_word(word) for word in endpoint_words(arguments)]


def endpoint_words(arguments: Iterable[str]) -> list[str]:
    words: list[str] = []
    for argument in arguments:
        for word in split_words(without_boms(without_credentials(argument), " ")):
            # `user:password@host` needs no scheme.
            words += expand(word.rpartition("@")[2] or word, MAX_ENDPOINTS - len(words))
            if len(words) > MAX_ENDPOINTS:
                raise BadInput(f"The list is too long: the limit is {MAX_ENDPOINTS:,} endpoints.")
    if not words:
        raise BadInput(f"No endpoint was given: {UNSET_HINT}")
    return words


def parse_endpoint(text: str) -> Endpoint:
    first, *others = parse_endpoints([text])
    if others:
        raise BadInput(f"One endpoint is needed here, but this is a list of {len(others) + 1:,}.")
    return first


def meant_endpoint(text: str) -> Endpoint | None:
    """What the user meant by a text that a framework refuses: the first endpoint in it."""
    try:
        return parse_endpoints([text])[0]
    except BadInput:
        return None


def parse_word(word: str) -> Endpoint:
    try:
        host, port = _split(word)
        return Endpoint(word, checked_host(host), None if port is None else parse_port(port))
    except BadInput as problem:
        raise BadInput(f"Cannot read the endpoint '{shortened(word, 100)}': {problem}") from None


def _split(word: str) -> tuple[str, str | None]:
    if "$" in word or "{" in word:
        raise BadInput("it holds a variable that was never expanded.")
    scheme, separator, rest = word.partition("://")
    if separator and scheme.lower() in ("env", "file", "unix"):
        raise BadInput(f"{scheme}:// names no host; pass the master's address instead.")
    text = rest.partition("/")[0] if separator else word
    if text.startswith("["):
        host, closed, after = text[1:].partition("]")
        if not closed:
            raise BadInput("the bracket is never closed.")
        if after[:1] not in ("", ":"):
            raise BadInput("only ':PORT' may follow the closing bracket.")
        if ":" not in host:
            raise BadInput("brackets are for IPv6 addresses only.")
        # A URL spells the zone's percent sign as %25 (RFC 6874).
        return re.sub("%25(?=.)", "%", host) if separator else host, after[1:] if after else None
    if text.count(":") == 1:
        host, _, port = text.partition(":")
        return host, port
    return text, None


def parse_port(text: str) -> int:
    if not text:
        raise BadInput(f"the port is missing; {UNSET_HINT}")
    if not re.fullmatch(r"-?\d+", text, re.ASCII):
        raise BadInput(f"the port '{shortened(text, 20)}' is not a number.")
    if len(text) > 9 or not 0 <= int(text) <= MAX_PORT:
        raise BadInput(f"the port {shortened(text, 20)} is outside 0-{MAX_PORT}.")
    return int(text)


def checked_host(host: str) -> str:
    if not host:
        raise BadInput(f"the host is missing; {UNSET_HINT}")
    if ":" in host:
        if not (literal_address(host) and re.fullmatch(r"[^%]+(%[\w.@-]{1,15})?", host, re.ASCII)):
            raise BadInput("it is neither HOST:PORT nor an IPv6 address ([ADDRESS]:PORT).")
        return host
    if stray := re.search(r"[^\w.-]", host):
        raise BadInput(f"a host name cannot hold {stray[0]!r}.")
    if host.startswith("-"):
        raise BadInput("a host name cannot begin with '-'.")
    for label in host.removesuffix(".").split("."):
        if not label:
            raise BadInput(f"a part of the name is missing beside a dot; {UNSET_HINT}")
        if len(label) > MAX_LABEL:
            raise BadInput(f"one label has {len(label)} characters, and DNS allows {MAX_LABEL}.")
    try:
        host = host if host.isascii() else host.encode("idna").decode()  # as Python's sockets do
    except UnicodeError:
        raise BadInput("it is not a valid international name.") from None
    if len(host.removesuffix(".")) > MAX_NAME:
        raise BadInput(f"the name has {len(host)} characters, and DNS allows {MAX_NAME}.")
    return host
