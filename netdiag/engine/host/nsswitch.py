"""Read the `hosts` line of nsswitch.conf as glibc (`nss_action_parse.c`) does."""

import re
from typing import NamedTuple

from netdiag.engine.host.lines import (
    C_SPACE,
    FileLine,
    Misread,
    blemish,
    foreign_format,
    numbered,
    tidied,
)

PATH = "/etc/nsswitch.conf"
STATUSES = ("success", "notfound", "unavail", "tryagain")
ACTIONS = ("return", "continue", "merge")


class Source(NamedTuple):
    name: str
    returns_on: tuple[str, ...] = ("success",)
    criteria: str = ""  # as written between the brackets


class LookupOrder(NamedTuple):
    sources: tuple[Source, ...]
    line: FileLine | None = None  # None for the C library's default
    misread: tuple[Misread, ...] = ()

    def spelled(self) -> str:
        return " ".join(f"{s.name} [{s.criteria}]" if s.criteria else s.name for s in self.sources)


def is_before_glibc(glibc_version: str, minor: int) -> bool:
    """An unknown version counts as the newest."""
    return (2,) < tuple(map(int, re.findall("[0-9]{1,4}", glibc_version)[:2])) < (2, minor)


def default_order(glibc_version: str) -> str:
    # glibc 2.35 put the hosts file first (its bug 28700).
    return "dns [!UNAVAIL=return] files" if is_before_glibc(glibc_version, 35) else "files dns"


def parse_nsswitch(text: str, glibc_version: str = "") -> LookupOrder:
    # The parser before 2.33 knew comments, read an unfinished line, and kept what stood before a
    # bad action.
    default, is_old = default_order(glibc_version), is_before_glibc(glibc_version, 33)
    sources, chosen = _parse_sources(default)[0], None
    misread: list[Misread] = []
    for line in numbered(PATH, text):
        content = line.text.partition("#")[0] if is_old else line.text
        meant = re.fullmatch(r"hosts\b[ :]*(.*)", tidied(content), re.I)
        if not meant:
            continue
        read = re.fullmatch(f"[{C_SPACE}]*hosts[{C_SPACE}:]+(.*)", content)
        repaired = f"hosts: {_with_known_spelling(meant[1])}"
        if not read or (line.number > text.count("\n") and not is_old):
            reason = blemish(line.text.rstrip("\r")) or "has `hosts` in capitals"
            reason = "has no line end, so glibc drops it" if read else reason
            misread.append(Misread(line, reason, repaired != f"hosts: {default}", repaired))
            continue
        if chosen:
            misread.append(Misread(chosen, "is replaced by a later `hosts` line", harmful=False))
        parsed, is_whole = _parse_sources(read[1])
        sources, chosen = parsed if is_whole or is_old else (), line
        if not is_whole:
            effect = "the sources from there on are lost" if sources else "every lookup fails"
            reason = f"has an action that glibc cannot read, so {effect}"
            misread.append(Misread(line, reason, repaired=re.sub(r" ?\[[^]]*]?", "", repaired)))
        elif repaired != f"hosts: {tidied(read[1])}" or blemish(read[1].rstrip("\r")):
            misread.append(Misread(line, "misspells `files` or `dns`", repaired=repaired))
    whole_file = foreign_format(PATH, text)
    return LookupOrder(sources, chosen, (whole_file,) if whole_file else tuple(misread))


def _with_known_spelling(sources: str) -> str:
    def respell(word: re.Match[str]) -> str:
        return "dns" if word[1].lower() == "dns" else "files"

    return re.sub(r"(?<!\S)(files?|dns),?(?!\S)", respell, sources, flags=re.I)


def _parse_sources(text: str) -> tuple[tuple[Source, ...], bool]:
    """Those before the first bad action, and whether that is all of them."""
    sources: list[Source] = []
    for found in re.finditer(r"([^\s\[]+)\s*(\[([^]]*)(]?))?", text, re.ASCII):
        name, bracket, criteria, closed = found.groups("")
        returns_on = {"success"}
        items = re.sub(r"\s*=\s*", "=", criteria.lower()).split()
        if bracket and not (closed and items):
            return tuple(sources), False
        for item in items:
            status, _, action = item.removeprefix("!").partition("=")
            if status not in STATUSES or action not in ACTIONS:
                return tuple(sources), False
            affected = set(STATUSES) - {status} if item.startswith("!") else {status}
            returns_on = returns_on | affected if action == "return" else returns_on - affected
        sources.append(Source(name, tuple(sorted(returns_on)), criteria))
    return tuple(sources), True
