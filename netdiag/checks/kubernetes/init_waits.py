"""Find the names for which an init container waits, in its command and in its log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from netdiag.checks.kubernetes.names import existing_names, split_name
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.kubernetes import Objects
from netdiag.engine.host.addresses import is_address
from netdiag.engine.resolution.endpoints import parse_endpoint

# A program's name counts only where a command begins. In `mysqladmin ping`, a password may follow.
START_OF_A_COMMAND = r"(?:^|[;&|(!{\n]|\b(?:until|while|if|do|then|exec|sh -\w*c|timeout \w+) )\s*"
LOOKUP = re.compile(
    rf"{START_OF_A_COMMAND}(?:/[\w/]*/)?"
    r"(?:nslookup|getent +a?hosts\w*|dig|ping|nc|netdiag +(?:check-endpoint|probe)) ([^;&|<>)\n]*)"
)
WAITS = re.compile(r"\b(until|while|for)\b|wait")
LOOKUP_HAS_FAILED = re.compile(
    "NXDOMAIN|can't (find|resolve)|bad address|not known|not resolve|unknown host", re.I
)
WORD = re.compile(r"""[^\s,;=|&<>()'"`]+""")


def awaited_names(command: str, log: str, objects: Objects) -> list[str]:
    """The log names what a variable stood for, where the pod's own spec does not give its value."""
    names: list[str] = []
    for match in LOOKUP.finditer(command):
        words = (word.strip("'\"") for word in match[1].split())
        # The first word that is no flag or number is the name, or a list of names.
        operand = next((word for word in words if re.match("[a-zA-Z$]", word)), "")
        names += _hosts(operand.split(","))
    if not names and WAITS.search(command):
        names += _existing_in(command, objects) or _existing_in(log, objects)
    return list(dict.fromkeys(names))


def _existing_in(text: str, objects: Objects) -> list[str]:
    namespace = objects.pods[0].namespace
    existing = set(existing_names(objects))
    names = []
    # A bare word that equals a Service's name is as likely to be a folder or a model.
    for host in _hosts([word for word in WORD.findall(text) if "." in word or ":" in word]):
        parts = split_name(host, namespace)
        if parts and parts.namespace == namespace and parts.head in existing:
            names.append(host)
    return names


def _hosts(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        if re.match("[a-zA-Z]", word) and "$" not in word:
            with suppress(BadInput):
                host = parse_endpoint(word.rstrip(":.")).host
                if not is_address(host):
                    yield host
