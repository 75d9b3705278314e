"""Read resolv.conf as glibc (`res_init.c`) or musl (`resolvconf.c`) does."""

import re
from typing import NamedTuple

from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.lines import (
    FileLine,
    Misread,
    blemish,
    c_words,
    foreign_format,
    numbered,
    tidied,
)
from netdiag.engine.host.nsswitch import is_before_glibc

PATH = "/etc/resolv.conf"
MAX_SERVERS = 3
DEFAULT_SERVER = "127.0.0.1"
KEYWORDS = ("nameserver", "search", "domain", "options", "sortlist")
MUSL_LINE_BYTES = 254
SURPLUS_SERVER = f"is ignored, because only the first {MAX_SERVERS} name servers count"

TRACED_FLAGS = ("no-tld-query", "no-aaaa", "use-vc")
DEFAULTS = {"ndots": 1, "timeout": 5, "attempts": 2}
GLIBC_CAPS = {"ndots": 15, "timeout": 30, "attempts": 5}
MUSL_CAPS = {"ndots": 15, "timeout": 60, "attempts": 10}


class NameServer(NamedTuple):
    address: str
    line: FileLine | None  # None for the default


class ResolvConf(NamedTuple):
    servers: tuple[NameServer, ...]
    search_list: tuple[str, ...]
    search_line: FileLine | None  # None where the hostname's domain stands in, or nothing does
    ndots: int
    timeout: int
    attempts: int
    flags: tuple[str, ...]  # the other options, such as "rotate"
    misread: tuple[Misread, ...]


def parse_resolv_conf(
    text: str,
    *,
    musl: bool = False,
    glibc_version: str = "",
    hostname: str = "",
    localdomain: str | None = None,
    res_options: str | None = None,
    path: str = PATH,
) -> ResolvConf:
    reader = _Reader(musl, can_clear_flags=not is_before_glibc(glibc_version, 41))
    for line in numbered(path, text):
        reader.read(line)
    if whole_file := foreign_format(path, text):
        reader.misread = [whole_file]
    reader.apply_environment(localdomain, res_options)
    if not (musl or reader.search_line) and "." in hostname:
        reader.search_list = [hostname.partition(".")[2]]
    return ResolvConf(
        servers=tuple(reader.servers) or (NameServer(DEFAULT_SERVER, None),),
        search_list=tuple(reader.search_list),
        search_line=reader.search_line,
        flags=tuple(dict.fromkeys(reader.flags)),
        misread=tuple(reader.misread),
        **reader.numbers,
    )


class _Reader:
    def __init__(self, musl: bool, *, can_clear_flags: bool) -> None:
        self.musl = musl
        self.can_clear_flags = can_clear_flags
        self.servers: list[NameServer] = []
        self.search_list: list[str] = []
        self.search_line: FileLine | None = None
        self.numbers = dict(DEFAULTS)
        self.flags: list[str] = []
        self.misread: list[Misread] = []

    def split(self, text: str) -> list[str]:
        # glibc splits at blanks only, which is how a carriage return stays in the last word.
        return c_words(text) if self.musl else re.findall("[^ \t]+", text)

    def read(self, line: FileLine) -> None:
        meant = tidied(line.text)
        if not meant or meant[0] in "#;":
            return
        keyword, *values = self.split(line.text)
        if keyword not in KEYWORDS or not line.text.startswith(keyword):
            self.skip(line, meant)
        elif self.musl and len(line.text.encode(errors="surrogateescape")) > MUSL_LINE_BYTES:
            reason = f"is longer than the {MUSL_LINE_BYTES} characters that musl reads"
            self.misread.append(Misread(line, reason))
        elif keyword == "nameserver":
            self.read_server(line, values)
        elif keyword == "options":
            self.read_options(line, values)
        elif keyword != "sortlist" and (values or self.musl):
            self.read_search(line, values[:1] if keyword == "domain" and not self.musl else values)

    def skip(self, line: FileLine, meant: str) -> None:
        keyword, _, rest = meant.partition(" ")
        if keyword.lower() not in KEYWORDS:
            harmful = keyword.lower().startswith(("name", "search"))  # a likely slip of the pen
            self.misread.append(Misread(line, "begins with no keyword of the resolver", harmful))
        elif rest:
            if keyword not in KEYWORDS:
                reason = "has its keyword in capitals"
            elif line.text[0] in " \t":
                reason = "is indented"
            else:
                reason = blemish(line.text) or "has no plain space after its keyword"
            self.misread.append(Misread(line, reason, repaired=f"{keyword.lower()} {rest}"))

    def read_server(self, line: FileLine, values: list[str]) -> None:
        address = literal_address(values[0]) if values else None
        if address is None:
            meant = re.split("[ #;,]+", tidied(line.text))[1:2]
            repaired = f"nameserver {meant[0]}" if meant and literal_address(meant[0]) else None
            reason = (repaired and blemish(line.text)) or "does not hold a plain IP address"
            self.misread.append(Misread(line, reason, repaired=repaired))
        elif len(self.servers) == MAX_SERVERS:
            self.misread.append(Misread(line, SURPLUS_SERVER, harmful=False))
        else:
            self.servers.append(NameServer(address, line))
            if any(map(literal_address, values[1:2])):
                reason = "names several servers, and only the first counts"
                self.misread.append(Misread(line, reason, harmful=False))

    def read_search(self, line: FileLine, suffixes: list[str]) -> None:
        if self.search_line and not set(self.search_list) <= set(suffixes):
            replaced = "is replaced by a later `search` or `domain`"
            self.misread.append(Misread(self.search_line, replaced, harmful=False))
        self.search_list, self.search_line = suffixes, line
        meant = re.split("[#;]", tidied(line.text))[0].replace(",", " ").split()
        if suffixes == meant[1 : len(suffixes) + 1]:
            return
        reason = blemish(line.text)
        if reason:
            harmful = suffixes != tidied(line.text).split()[1:]
        elif re.search("[#;]", line.text):
            # The real suffixes come first, so the words after them only cost queries.
            reason, harmful = "has a comment, whose words become suffixes", False
        else:
            reason, harmful = "has commas, which become part of the suffixes", True
        self.misread.append(Misread(line, reason, harmful, " ".join(meant)))

    def read_options(self, line: FileLine, options: list[str]) -> None:
        if self.musl:
            for name, cap in MUSL_CAPS.items():
                if number := re.match(r"\d{1,9}", line.text.partition(f"{name}:")[2], re.ASCII):
                    self.numbers[name] = min(int(number[0]), cap)
            return
        for option in options:
            name, colon, value = option.partition(":")
            if colon and name in GLIBC_CAPS:
                number = re.match(r"\d{1,9}", value, re.ASCII)  # atoi: anything else is 0
                self.numbers[name] = min(int(number[0]) if number else 0, GLIBC_CAPS[name])
            elif flag := option.strip().replace("no_tld_query", "no-tld-query"):
                self.read_flag(flag)
        if slip := re.search(r"\b(ndots|timeout|attempts)(=| +)(\d+)", line.text):
            repaired = tidied(line.text.replace(slip[0], f"{slip[1]}:{slip[3]}"))
            self.misread.append(Misread(line, f"needs a colon after {slip[1]}", False, repaired))

    def read_flag(self, word: str) -> None:
        clears = self.can_clear_flags and word.startswith("-")
        if clears:
            word = word[1:]
        # glibc compares only as many characters as its own word has.
        flag = next(filter(word.startswith, TRACED_FLAGS), word)
        if clears:
            self.flags = [other for other in self.flags if other != flag]
        else:
            self.flags.append(flag)

    def apply_environment(self, localdomain: str | None, res_options: str | None) -> None:
        search = None if localdomain is None else FileLine("LOCALDOMAIN", 0, localdomain)
        options = FileLine("RES_OPTIONS", 0, res_options) if res_options else None
        if self.musl:
            lines = filter(None, (search, options))
            self.misread += [Misread(line, "is ignored by musl", harmful=False) for line in lines]
            return
        if search:
            first_line = search.text.partition("\n")[0]
            # glibc takes whatever precedes the first blank as a suffix, even nothing.
            root = [""] if first_line[:1] in ("", " ", "\t") else []
            self.search_list, self.search_line = root + self.split(first_line), search
        if options:
            self.read_options(options, self.split(options.text))
