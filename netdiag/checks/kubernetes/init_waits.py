"""Find the names for which an init container waits, in its command and in its log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from netdiag.checks.kubernetes.names import existing_names, split_name
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.kubernetes import Objects
from netdiag.engine.host.addresses import is_address
from netdiag.engine.resolution.endpoints import parse_endpoint

# The arguments of these programs are the names that they look up.
LOOKUP = re.compile(
    r"(?<![\w.-])(?:nslookup|getent +a?hosts\w*|dig|ping|nc|check-endpoint|probe) ([^;&|<>\n]*)"
)
WORD = re.compile(r"""[^\s,;=|&<>()'"`]+""")


def awaited_names(command: str, log: str, objects: Objects) -> list[str]:
    """The log names what a variable stood for, where the pod's own spec does not give its value."""
    namespace = objects.pods[0].namespace
    existing = set(existing_names(objects))

    def existing_in(text: str) -> Iterator[str]:
        # A bare word that equals a Service's name is as likely to be a folder or a model.
        for host in _hosts([word for word in WORD.findall(text) if "." in word or ":" in word]):
            parts = split_name(host, namespace)
            if parts and parts.namespace == namespace and parts.head in existing:
                yield host

    arguments = [word for match in LOOKUP.finditer(command) for word in WORD.findall(match[1])]
    names = [*_hosts(arguments), *existing_in(command)]
    return list(dict.fromkeys(names or existing_in(log)))


def _hosts(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        # Flags, numbers and unknown variables are no names.
        if re.match("[a-zA-Z]", word) and "$" not in word:
            with suppress(BadInput):
                host = parse_endpoint(word.rstrip(":.")).host
                if not is_address(host):
                    yield host
