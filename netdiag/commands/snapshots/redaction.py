"""Replace a snapshot's names and addresses, and keep every relation that a check goes by.

Everything is replaced unless it is known to be harmless. Labels keep their length, case, dashes and
common prefixes, and stay siblings where they differ only in digits. Addresses keep their kind and
their common prefixes. The key is random and thrown away.
"""

import hashlib
import os
import re
import secrets
import socket
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from netdiag.commands.snapshots.snapshot import Snapshot
from netdiag.core.errors import BadInput
from netdiag.core.saved_text import BOM, as_plain_text, is_utf16
from netdiag.engine.host import hosts_file, nsswitch, resolv_conf
from netdiag.engine.host.addresses import (
    family_of,
    is_ipv6,
    is_link_local,
    is_loopback,
    is_multicast,
    is_private,
    is_unspecified,
    literal_address,
    packed,
    strict_address,
    unmapped,
)
from netdiag.engine.resolution.config import RESOLVED_SERVERS_PATH
from netdiag.engine.resolution.explained_names import ABSENT_LABEL
from netdiag.engine.resolution.pods import KUBELET_HEADER
from netdiag.engine.resolution.routes import (
    HOST_ONLY_INTERFACES,
    PRIVATE_TARGET,
    PUBLIC_TARGET,
    PUBLIC_TARGET_V6,
)

# Words that mean something to a check, and say nothing about a site.
PLAIN_WORDS = {
    *resolv_conf.KEYWORDS,
    *resolv_conf.DEFAULTS,
    *resolv_conf.TRACED_FLAGS,
    ABSENT_LABEL,
    "0",  # as an address, it means this host, which no other digit does
    *("localhost", "localhost4", "localhost6", "localdomain", "ip6-localhost", "ip6-loopback"),
    *("svc", "cluster", "local", "rotate", "edns0", "trust-ad", "multi", "on", "off", "conf"),
    *("tcp", "http", "https", "c10d", "static", "is_host", "nccl", "af_inet", "af_inet6"),
    *("socket", "etcd", "etcd-v2", "store_type", "file", "true", "false", "yes", "no"),
    *("ib", "ofi", "none", "libfabric", "libnccl-net", "libnccl-net-ofi", "libibverbs", "so"),
    *nsswitch.STATUSES,
    *nsswitch.ACTIONS,
    *("hosts", "files", "dns", "myhostname", "resolve", "mdns4_minimal", "mymachines", "sss"),
}
# Fields that hold the system's own words.
PLAIN_FIELDS = (
    "error",
    "statuses",
    "kind",
    "state",
    "version",
    "missing",
    "link_layer",
    "rate",
    "driver",
)
# Variables whose value stays, if it is such a small number or a range of two.
COUNT_VARIABLES = re.compile(".*_(PORT|NNODES|RANK|DISABLE|ENABLE|INDEX|NUM)")
COUNT = re.compile(r"\s*[0-9]{1,5}(:[0-9]{1,5})?\s*")
KERNEL_FOLDERS = ("/proc/sys/", "/sys/")
KERNEL_NUMBERS = re.compile(r"\s*([0-9]{1,6}(\s+|[,-]|$))*|[0-9]{3}\.[0-9]+(\.[0-9]+)?\s*")
RESOLVER_FILES = (
    hosts_file.PATH,
    resolv_conf.PATH,
    nsswitch.PATH,
    RESOLVED_SERVERS_PATH,
    "/etc/host.conf",
)
# How the kernel, drivers and container runtimes begin the name of an interface.
GENERIC_INTERFACE = re.compile(
    rf"{HOST_ONLY_INTERFACES}|enx|wlx|(en|ib|wl)([ospfdnv][0-9]{{0,3}}|P[0-9]{{1,3}})+"
    r"|(eth|ens?|em|ib|lo|bond|team|br|docker|virbr|veth|vlan|tun|tap|wg|wlan|net|hsn|rdma|cni"
    r"|cali|flannel|sppp)[0-9]{0,3}"
    r"|(mlx[45]_(bond_)?|efa_|rxe|hfi1_|bnxt_re|irdma|(rdma|roce)p[0-9]{1,3}s)[0-9]{0,3}"
)
TOKEN = re.compile(
    r"(?P<v6>[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)"
    r"|(?P<v4>(?<![\w.-])(\d+(\.\d+){3}(?![\w-]|\.\w)|127(\.\d{1,3}){1,2}(?![\w.-])))"
    # A port, an option's value, a prefix length, a zone, or the value of a switch.
    r"|(?P<number>((?<=:)[0-9]{1,5}|(?<=[0-9a-f:][/%])[0-9]{1,3}|(?<==)[01])(?![\w.@-]))"
    r"|[\w-]+",
    re.I,
)
ATTEMPTS = 200


class _Unlucky(Exception):
    pass


def redacted(snapshot: Snapshot) -> Snapshot:
    lists = (
        e.get("answer", ())
        for e in snapshot.answers
        if e["ask"] in (["interfaces"], ["rdma_devices"])
    )
    names = {device["name"] for devices in lists for device in devices}
    for attempt in range(ATTEMPTS):
        redactor = _Redactor(names)
        try:
            result = Snapshot(
                tuple(map(redactor.text, snapshot.endpoints)),
                list(map(redactor.entry, snapshot.answers)),
                True,
            )
        except _Unlucky:
            continue
        # Among thousands of short names, a stand-in is bound to equal some other original.
        is_hopeless = attempt > 10 or len(redactor.replaced) > 1000
        if is_hopeless or not set(redactor.replaced) & set(redactor.replaced.values()):
            return result
    raise BadInput(
        "Cannot redact this snapshot: its addresses cover too much of the address space."
    )


class _Redactor:
    def __init__(self, interfaces: set[str]) -> None:
        self._key = os.urandom(16)
        self._interfaces = {word for name in interfaces for word in re.findall(r"[\w-]+", name)}
        self.replaced: dict[str, str] = {}
        self._numbers_in_use = {"0"}
        self._shift = lru_cache(maxsize=1 << 16)(self._keyed_shift)  # neighbours share prefixes

    def entry(self, entry: dict[str, Any]) -> dict[str, Any]:
        kind, *arguments = entry["ask"]
        subject, answer = arguments[0] if arguments else "", entry.get("answer")
        if kind == "libc":
            return entry
        if kind in ("lookup", "reverse_lookup", "route", "udp_source", "can_send_from", "query"):
            arguments = [*map(self.text, arguments[:2]), *arguments[2:]]
        elif kind == "has_library":
            arguments = [subject if subject.startswith("libibverbs.") else self.text(subject)]
        elif kind == "file":
            arguments = [self.path(subject)]
        result = {**entry, "ask": [kind, *arguments]}
        if answer is None:
            return result
        if kind == "file":
            answer = {**answer, "text": self.file(subject, answer["text"])}
        elif kind == "package_version":
            answer = re.sub(r"[^0-9.].*", "", answer)  # a local version may name its builder
        elif kind == "variable":
            answer = self.variable(subject, answer)
        else:
            answer = self.value(answer)
        return {**result, "answer": answer}

    def path(self, path: str) -> str:
        if path.startswith(KERNEL_FOLDERS):
            parts = path.split("/")
            return "/".join(self.interface(p) if p in self._interfaces else p for p in parts)
        return path if path in (*RESOLVER_FILES, "/etc/nccl.conf") else self.text(path)

    def variable(self, name: str, value: str) -> str:
        if COUNT_VARIABLES.fullmatch(name) and COUNT.fullmatch(value):
            return value
        if name.lower().endswith(("ifname", "clude", "ib_hca")):
            return TOKEN.sub(
                lambda m: self.token(m) if m.lastgroup else self.interface(m[0]), value
            )
        return self.text(value)

    def interface(self, name: str) -> str:
        """Also for a prefix of a name, which must go on matching that name."""
        if any(other.startswith(name) for other in filter(_is_generic, self._interfaces)):
            return name
        kept = max(n for n in range(len(name) + 1) if not n or _is_generic(name[:n]))
        stand_in = name[:kept] + (self.label(name[kept:]) if name[kept:] else "")
        if not kept and GENERIC_INTERFACE.match(stand_in):
            raise _Unlucky
        return stand_in

    def file(self, path: str, text: str) -> str:
        if is_utf16(text):
            return (
                self.file(path, as_plain_text(text))
                .encode("utf-16")
                .decode(errors="surrogateescape")
            )
        if path.startswith(KERNEL_FOLDERS):
            return text if KERNEL_NUMBERS.fullmatch(text) else self.text(text)
        if path in RESOLVER_FILES:
            header = re.match(rf"{KUBELET_HEADER}( \(host network\))?\.\n|", text)
            kept = header[0] if header else ""
            return kept + self.text(
                re.sub(rf"(?m)^([ \t{BOM}]*[#;])[^\r\n]*", r"\1", text[len(kept) :])
            )
        settings = re.findall(
            r"(?m)^(NCCL_(?:SOCKET_\w+|COMM_ID|IB_\w+|NET|NET_PLUGIN|SHM_DISABLE|CUMEM_\w+))=(.*)",
            text,
        )
        return "".join(f"{name}={self.variable(name, value)}\n" for name, value in settings)

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                k: v if k in PLAIN_FIELDS else None if k == "mac" else self.value(v)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        return TOKEN.sub(self.token, text)

    def token(self, found: re.Match[str]) -> str:
        word = found[0]
        if found["v6"] or found["v4"]:
            if not (address := literal_address(word)):  # a MAC, a time, or a broken address
                return re.sub("[0-9a-fA-F]+", lambda part: "9" * len(part[0]), word) + "999" * bool(
                    found["v4"]
                )
            stand_in = self.address(address)
            if found["v4"] and _is_the_same_everywhere(address):
                return word
            if found["v4"] and not strict_address(word):  # keep a misleading spelling misleading
                first, _, rest = stand_in.partition(".")
                return f"0{int(first):o}.{rest}"
            return stand_in
        if found["number"] or word.lower() in PLAIN_WORDS:
            return word
        if word in self._interfaces:
            return self.interface(word)
        return self.number(word) if word.isdigit() else self.label(word)

    def number(self, digits: str) -> str:
        """Drawn at random: if its digits were shifted, one guessed number would give all away."""
        if (key := f"number {digits}") not in self.replaced:
            for _ in range(ATTEMPTS):
                drawn = "".join(secrets.choice(string.digits) for _ in digits)
                # libc reads most numbers as addresses, and those with a leading zero as octal.
                is_read_alike = bool(literal_address(drawn)) == bool(literal_address(digits))
                if drawn not in self._numbers_in_use and drawn != digits and is_read_alike:
                    break
            else:
                raise _Unlucky
            self._numbers_in_use.add(drawn)
            self.replaced[key] = drawn
        return self.replaced[key]

    def _keyed_shift(self, context: str, modulus: int) -> int:
        digest = hashlib.blake2b(
            context.encode(errors="replace"), key=self._key, digest_size=4
        ).digest()
        return int.from_bytes(digest, "big") % modulus

    def label(self, word: str) -> str:
        lower = word.lower()
        if lower not in self.replaced:
            self.replaced[lower] = "".join(self._shifted(lower))
            if self.replaced[lower] in PLAIN_WORDS:
                raise _Unlucky
        return "".join(
            new.upper() if old.isupper() else new
            for old, new in zip(word, self.replaced[lower], strict=False)
        )

    def _shifted(self, label: str) -> Iterator[str]:
        """Each character moves by what stands before it, where all numbers count as one."""
        before, digits = "", 0
        for character in label:
            is_digit = character in string.digits
            alphabet = string.digits if is_digit else string.ascii_lowercase
            shift = 1 + self._shift(f"{before} {digits}" if is_digit else before, len(alphabet) - 1)
            moved = alphabet[(ord(character) - ord(alphabet[0]) + shift) % len(alphabet)]
            yield character if character in "-_" else moved
            before += "0" * (not digits) if is_digit else character
            digits = digits + 1 if is_digit else 0

    def address(self, address: str) -> str:
        if (plain := unmapped(address)) != address:
            return f"::ffff:{self.address(plain)}"
        if _is_the_same_everywhere(address):
            return address
        if address not in self.replaced:
            bits = "".join(f"{byte:08b}" for byte in packed(address))
            kept = _bits_of_its_kind(address)
            flipped = (
                int(bit) ^ (at >= kept and self._shift(f"{len(bits)} {bits[:at]}", 2))
                for at, bit in enumerate(bits)
            )
            raw = int("".join(map(str, flipped)), 2).to_bytes(len(bits) // 8, "big")
            self.replaced[address] = stand_in = socket.inet_ntop(family_of(address), raw)
            if (
                stand_in == address
                or _is_the_same_everywhere(stand_in)
                or _bits_of_its_kind(stand_in) != kept
            ):
                raise _Unlucky
        return self.replaced[address]


def _is_generic(interface: str) -> bool:
    return bool(GENERIC_INTERFACE.fullmatch(interface))


def _is_the_same_everywhere(address: str) -> bool:
    targets = (PRIVATE_TARGET, PUBLIC_TARGET, PUBLIC_TARGET_V6, "fe00::")
    return (
        is_loopback(address)
        or is_unspecified(address)
        or is_multicast(address)
        or address in targets
    )


def _bits_of_its_kind(address: str) -> int:
    if is_link_local(address):
        return 64 if is_ipv6(address) else 16
    if is_private(address):
        return {10: 8, 172: 12, 192: 16, 100: 10}.get(packed(address)[0], 8)
    return 7  # enough to keep a public address clear of most of the special ranges
