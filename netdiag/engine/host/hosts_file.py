"""Read the hosts file as glibc (`files-hosts.c`) or musl (`lookup_name.c`) does."""

import re
from typing import NamedTuple

from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host.addresses import literal_address, strict_address
from netdiag.engine.host.lines import (
    C_SPACE,
    FileLine,
    Misread,
    blemish,
    c_words,
    foreign_format,
    numbered,
    tidied,
)

PATH = "/etc/hosts"
MUSL_LINE_BYTES = 511


class HostsEntry(NamedTuple):
    line: FileLine
    address: str
    names: tuple[str, ...]  # as the author meant them
    readable_names: tuple[str, ...]  # those that the system resolver finds


class HostsFile:
    def __init__(
        self, entries: list[HostsEntry], misread: list[Misread], *, musl: bool, multi: bool
    ) -> None:
        self.entries = entries
        self.misread = misread
        self._musl = musl
        self._multi = multi
        self._by_name: dict[str, list[HostsEntry]] = {}
        for entry in entries:
            for name in {plain_name(name) for name in entry.names + entry.readable_names}:
                self._by_name.setdefault(name, []).append(entry)

    def naming(self, name: str) -> list[HostsEntry]:
        """The lines that a person would say list this name."""
        return self._by_name.get(plain_name(name), [])

    def answering(self, name: str) -> list[HostsEntry]:
        """The lines that the system resolver answers with. It never tries a search suffix."""
        if self._musl:
            return [entry for entry in self.naming(name) if name in entry.readable_names]
        matches = [
            entry
            for entry in self.naming(name)
            if name.lower() in map(str.lower, entry.readable_names)
        ]
        return matches if self._multi else matches[:1]


def plain_name(name: str) -> str:
    """A name without the differences that DNS ignores."""
    return name.lower().removesuffix(".")


def reads_all_lines(host_conf: str, resolv_multi: str | None) -> bool:
    """Whether glibc goes on past the first matching line: `multi on` in host.conf(5)."""
    settings = re.findall(r"^[ \t]*multi[ \t]+(on|off)", host_conf, re.I | re.M)
    settings += re.findall("^(on|off)", resolv_multi or "", re.I)
    return bool(settings) and settings[-1].lower() == "on"


def parse_hosts(text: str, *, musl: bool = False, multi: bool = False) -> HostsFile:
    whole_file = foreign_format(PATH, text)
    entries: list[HostsEntry] = []
    misread: list[Misread] = []
    unfinished_line = text.count("\n") + 1
    for line in numbered(PATH, as_plain_text(text) if whole_file else text):
        entry, problem = _read_line(line, musl, is_unfinished=line.number == unfinished_line)
        if entry:
            entries.append(entry._replace(readable_names=()) if whole_file else entry)
        if problem:
            misread.append(problem)
    return HostsFile(entries, [whole_file] if whole_file else misread, musl=musl, multi=multi)


def _read_line(
    line: FileLine, musl: bool, is_unfinished: bool
) -> tuple[HostsEntry | None, Misread | None]:
    content = line.text.partition("#")[0]
    words = c_words(content)
    meant = words if content.isascii() else tidied(content).split()
    if not meant:
        return None, None
    address = (literal_address if musl else strict_address)(meant[0])
    if address is None:
        return None, Misread(line, "does not begin with an IP address that the resolver accepts")
    if len(meant) == 1:
        return None, Misread(line, "has an address but no name", harmful=False)

    names = tuple(filter(None, (name.strip(",") for name in meant[1:])))
    readable = tuple(words[1:]) if words[0] == meant[0] else ()
    reason = None
    if musl and content[0] in C_SPACE:
        readable, reason = (), "is indented, which musl does not accept"
    elif musl and len(content.encode(errors="surrogateescape").rstrip()) >= MUSL_LINE_BYTES:
        read = c_words(content[:MUSL_LINE_BYTES] + "x")[1:-1]  # without the name that is cut
        reason = f"is longer than the {MUSL_LINE_BYTES} characters that musl reads as one"
        return HostsEntry(line, address, names, tuple(read)), Misread(line, reason)
    elif is_unfinished and line.text == content.rstrip(C_SPACE) and (musl or content[0] in C_SPACE):
        # glibc garbles the end of such a line when it takes the indent off.
        readable, reason = readable[:-1], "has no line end, so the resolver misses its last name"
    elif readable != names:
        reason = blemish(content.rstrip("\r")) or "has commas, which become part of the names"
    problem = Misread(line, reason, repaired=" ".join([address, *names])) if reason else None
    return HostsEntry(line, address, names, readable), problem
