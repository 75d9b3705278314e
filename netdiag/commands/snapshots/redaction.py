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

# These words mean something to a check, and say nothing about a site.
PLAIN_WORDS = {
    *resolv_conf.KEYWORDS,
    *resolv_conf.DEFAULTS,
    *resolv_conf.TRACED_FLAGS,
    ABSENT_LABEL,
    "0",  # As an address, 0 means this host, which no other digit does.
    *("localhost", "localhost4", "localhost6", "localdomain", "ip6-localhost", "ip6-loopback"),
    *("svc", "cluster", "local", "rotate", "edns0", "trust-ad", "multi", "on", "off", "conf"),
    *("tcp", "http", "https", "c10d", "static", "is_host", "nccl", "af_inet", "af_inet6"),
    *("socket", "etcd", "etcd-v2", "store_type", "file", "true", "false", "yes", "no"),
    *("libfabric", "nvidia-topologyd", "virtualtopology", "xml", "var", "run"),
    *("ib", "ofi", "none", "libnccl-net", "librccl-net", "libnccl-net-ofi", "libibverbs", "so"),
    *nsswitch.STATUSES,
    *nsswitch.ACTIONS,
    *("hosts", "files", "dns", "myhostname", "resolve", "mdns4_minimal", "mymachines", "sss"),
}
# These fields of an answer hold the system's own words, so they are kept.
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
# These variables keep their value if it is a small number or a range of two such numbers.
COUNT_VARIABLES = re.compile(".*_(PORT|NNODES|RANK|DISABLE|ENABLE|INDEX|NUM|MAX_[A-Z]+)")
COUNT = re.compile(r"\s*[0-9]{1,5}(:[0-9]{1,5})?\s*")
KERNEL_FOLDERS = ("/proc/sys/", "/sys/")
KERNEL_NUMBERS = re.compile(r"\s*(-1\s*|[0-9]{1,6}(\s+|[,-]|$))*|[0-9]{3}\.[0-9]+(\.[0-9]+)?\s*")
RESOLVER_FILES = (
    hosts_file.PATH,
    resolv_conf.PATH,
    nsswitch.PATH,
    RESOLVED_SERVERS_PATH,
    "/etc/host.conf",
)
# The kernel, drivers and container runtimes begin the names of interfaces in these ways.
GENERIC_INTERFACE = re.compile(
    rf"{HOST_ONLY_INTERFACES}|enx|wlx|(en|ib|wl)([ospfdnv][0-9]{{0,3}}|P[0-9]{{1,3}})+"
    r"|(eth|ens?|em|ib|lo|bond|team|br|docker|virbr|veth|vlan|tun|tap|wg|wlan|net|hsn|rdma|cni"
    r"|cali|flannel|sppp)[0-9]{0,3}"
    r"|(mlx[45]_(bond_)?|efa_|rxe|hfi1_|bnxt_re|irdma|(rdma|roce)p[0-9]{1,3}s)[0-9]{0,3}"
)
TOKEN = re.compile(
    r"(?P<v6>[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)"
    r"|(?P<v4>(?<![\w.-])(\d+(\.\d+){3}(?![\w-]|\.\w)|127(\.\d{1,3}){1,2}(?![\w.-])))"
    # This number is a port, an option's value, a prefix length, a zone, or the value of a switch.
    r"|(?P<number>((?<=:)[0-9]{1,5}|(?<=[0-9a-f:][/%])[0-9]{1,3}|(?<==)[01])(?![\w.@-]))"
    r"|[\w-]+",
    re.I,
)
ATTEMPTS = 200


class _BadStandIn(Exception):
    """A random stand-in is unusable, so the redaction must start again with a new key."""


def redacted(snapshot: Snapshot) -> Snapshot:
    device_names = _device_names(snapshot)
    for attempt in range(ATTEMPTS):
        redactor = _Redactor(device_names)
        try:
            result = Snapshot(
                endpoints=tuple(map(redactor.text, snapshot.endpoints)),
                answers=list(map(redactor.entry, snapshot.answers)),
                is_redacted=True,
            )
        except _BadStandIn:
            continue
        reuses_an_original = bool(set(redactor.stand_ins) & set(redactor.stand_ins.values()))
        # Among thousands of short names, a stand-in is bound to equal some other original.
        is_reuse_unavoidable = attempt > 10 or len(redactor.stand_ins) > 1000
        if not reuses_an_original or is_reuse_unavoidable:
            return result
    raise BadInput(
        "Cannot redact this snapshot: its addresses cover too much of the address space."
    )


def _device_names(snapshot: Snapshot) -> set[str]:
    """The names of the host's interfaces and RDMA devices."""
    names: set[str] = set()
    for entry in snapshot.answers:
        if entry["ask"] in (["interfaces"], ["rdma_devices"]):
            names.update(device["name"] for device in entry.get("answer", ()))
    return names


class _Redactor:
    """One attempt with one key. Each public method returns the redacted form of its argument."""

    def __init__(self, interfaces: set[str]) -> None:
        self._key = os.urandom(16)
        self._interfaces = {word for name in interfaces for word in re.findall(r"[\w-]+", name)}
        self.stand_ins: dict[str, str] = {}
        self._numbers_in_use = {"0"}
        # Neighbouring names and addresses share prefixes, so the same shifts are needed often.
        self._shift = lru_cache(maxsize=1 << 16)(self._keyed_shift)

    def entry(self, entry: dict[str, Any]) -> dict[str, Any]:
        kind, *arguments = entry["ask"]
        if kind == "libc":
            return entry
        subject = arguments[0] if arguments else ""
        if kind in ("lookup", "reverse_lookup", "route", "udp_source", "can_send_from", "query"):
            # Only the first two arguments can be names or addresses.
            arguments = [*map(self.text, arguments[:2]), *arguments[2:]]
        elif kind == "has_library":
            arguments = [
                subject if subject.startswith(("libibverbs.", "libfabric.")) else self.text(subject)
            ]
        elif kind == "file":
            arguments = [self.path(subject)]
        result = {**entry, "ask": [kind, *arguments]}
        if entry.get("answer") is not None:
            result["answer"] = self.answer(kind, subject, entry["answer"])
        return result

    def answer(self, kind: str, subject: str, answer: Any) -> Any:
        if kind == "file":
            return {**answer, "text": self.file(subject, answer["text"])}
        if kind in ("package_version", "library_version"):
            # The local part of a version may name its builder.
            return re.sub(r"[^0-9.].*", "", answer)
        if kind == "variable":
            return self.variable(subject, answer)
        return self.value(answer)

    def path(self, path: str) -> str:
        if path.startswith(KERNEL_FOLDERS):
            return "/".join(map(self._part_of_kernel_path, path.split("/")))
        if path in RESOLVER_FILES or path == "/etc/nccl.conf":
            return path
        return self.text(path)

    def _part_of_kernel_path(self, part: str) -> str:
        # An interface's name may have several words, as in `bond0.100`.
        is_interface = self._interfaces.issuperset(re.findall(r"[\w-]+", part))
        return self.text(part) if is_interface else part

    def variable(self, name: str, value: str) -> str:
        if COUNT_VARIABLES.fullmatch(name) and COUNT.fullmatch(value):
            return value
        lists_interfaces = name.lower().endswith(("ifname", "clude", "ib_hca"))
        if lists_interfaces:
            return TOKEN.sub(self._token_among_interfaces, value)
        return self.text(value)

    def _token_among_interfaces(self, match: re.Match[str]) -> str:
        is_address_or_number = match.lastgroup is not None
        return self.token(match) if is_address_or_number else self.interface(match[0])

    def interface(self, name: str) -> str:
        """Replace what follows the generic start of an interface's name.

        `name` may also be a prefix of a name, and must then go on matching that name.
        """
        if any(other.startswith(name) for other in filter(_is_generic, self._interfaces)):
            return name
        prefix = _generic_prefix(name)
        rest = name.removeprefix(prefix)
        if not rest:
            return name
        stand_in = prefix + self.label(rest)
        if not prefix and GENERIC_INTERFACE.match(stand_in):
            raise _BadStandIn
        return stand_in

    def file(self, path: str, text: str) -> str:
        if is_utf16(text):
            plain = self.file(path, as_plain_text(text))
            return plain.encode("utf-16").decode(errors="surrogateescape")
        if path.startswith(KERNEL_FOLDERS):
            return text if KERNEL_NUMBERS.fullmatch(text) else self.text(text)
        if path in RESOLVER_FILES:
            return self._resolver_file(text)
        # Any other file is reduced to these settings of NCCL.
        settings = re.findall(
            r"(?m)^(NCCL_(?:SOCKET_\w+|COMM_ID|IB_\w+|NET|NET_PLUGIN|SHM_DISABLE|CUMEM_\w+))=(.*)",
            text,
        )
        return "".join(f"{name}={self.variable(name, value)}\n" for name, value in settings)

    def _resolver_file(self, text: str) -> str:
        """Redact the file, and empty each comment line except the kubelet's header."""
        header_match = re.match(rf"{KUBELET_HEADER}( \(host network\))?\.\n", text)
        header = header_match[0] if header_match else ""
        body = re.sub(rf"(?m)^([ \t{BOM}]*[#;])[^\r\n]*", r"\1", text.removeprefix(header))
        return header + self.text(body)

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._field(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return value

    def _field(self, name: str, value: Any) -> Any:
        if name in PLAIN_FIELDS:
            return value
        if name == "mac":
            return None
        return self.value(value)

    def text(self, text: str) -> str:
        return TOKEN.sub(self.token, text)

    def token(self, match: re.Match[str]) -> str:
        word = match[0]
        if match["v6"] or match["v4"]:
            return self._address_token(word, is_v4=bool(match["v4"]))
        if match["number"] or word.lower() in PLAIN_WORDS:
            return word
        if word in self._interfaces:
            return self.interface(word)
        return self.number(word) if word.isdigit() else self.label(word)

    def _address_token(self, word: str, is_v4: bool) -> str:
        address = literal_address(word)
        if not address:
            # The word is a MAC address, a time, or a broken address.
            nines = re.sub("[0-9a-fA-F]", "9", word)
            # The extra digits keep a broken IPv4 address from becoming a valid one.
            return nines + "999" if is_v4 else nines
        stand_in = self.address(address)
        if is_v4 and _is_the_same_everywhere(address):
            return word
        if is_v4 and not strict_address(word):
            # A misleading spelling must stay misleading, so the first byte is written in octal.
            first_byte, _, rest = stand_in.partition(".")
            return f"0{int(first_byte):o}.{rest}"
        return stand_in

    def number(self, digits: str) -> str:
        key = f"number {digits}"
        if key not in self.stand_ins:
            self.stand_ins[key] = self._draw_number(digits)
        return self.stand_ins[key]

    def _draw_number(self, digits: str) -> str:
        """Draw an unused number of the same length.

        If the digits were shifted as in a label, one guessed number would give all of them away.
        """
        for _ in range(ATTEMPTS):
            drawn = "".join(secrets.choice(string.digits) for _ in digits)
            # libc reads most numbers as addresses, and those with a leading zero as octal.
            is_read_alike = bool(literal_address(drawn)) == bool(literal_address(digits))
            if drawn not in self._numbers_in_use and drawn != digits and is_read_alike:
                self._numbers_in_use.add(drawn)
                return drawn
        raise _BadStandIn

    def _keyed_shift(self, context: str, modulus: int) -> int:
        """A number below `modulus` that depends only on the context and the secret key."""
        digest = hashlib.blake2b(
            context.encode(errors="replace"), key=self._key, digest_size=4
        ).digest()
        return int.from_bytes(digest, "big") % modulus

    def label(self, word: str) -> str:
        lower = word.lower()
        if lower not in self.stand_ins:
            self.stand_ins[lower] = "".join(self._shifted(lower))
            if self.stand_ins[lower] in PLAIN_WORDS:
                raise _BadStandIn
        return "".join(
            new.upper() if old.isupper() else new
            for old, new in zip(word, self.stand_ins[lower], strict=False)
        )

    def _shifted(self, label: str) -> Iterator[str]:
        """Shift each character along its alphabet, by an amount that the text before it decides.

        In that text, every number counts as "0". So labels that differ only in their digits get
        stand-ins that differ only in their digits.
        """
        prefix = ""
        digits_so_far = 0  # This counts the digits of the current number.
        for character in label:
            if character in string.digits:
                yield self._shifted_character(character, string.digits, f"{prefix} {digits_so_far}")
                if digits_so_far == 0:
                    prefix += "0"
                digits_so_far += 1
                continue
            if character in "-_":
                yield character
            else:
                yield self._shifted_character(character, string.ascii_lowercase, prefix)
            prefix += character
            digits_so_far = 0

    def _shifted_character(self, character: str, alphabet: str, context: str) -> str:
        # The shift is never zero, so no character stands in for itself.
        shift = 1 + self._shift(context, len(alphabet) - 1)
        position = ord(character) - ord(alphabet[0])
        return alphabet[(position + shift) % len(alphabet)]

    def address(self, address: str) -> str:
        plain = unmapped(address)
        if plain != address:
            return f"::ffff:{self.address(plain)}"
        if _is_the_same_everywhere(address):
            return address
        if address not in self.stand_ins:
            self.stand_ins[address] = self._scrambled(address)
        return self.stand_ins[address]

    def _scrambled(self, address: str) -> str:
        """Keep the bits that show the address's kind, and flip some of the others.

        The bits before a bit decide whether it flips, so common prefixes stay common.
        """
        bits = "".join(f"{byte:08b}" for byte in packed(address))
        kept_bits = _bits_of_its_kind(address)
        new_bits = bits[:kept_bits]
        for position in range(kept_bits, len(bits)):
            flip = self._shift(f"{len(bits)} {bits[:position]}", 2)
            new_bits += str(int(bits[position]) ^ flip)
        raw = int(new_bits, 2).to_bytes(len(bits) // 8, "big")
        stand_in = socket.inet_ntop(family_of(address), raw)
        if (
            stand_in == address
            or _is_the_same_everywhere(stand_in)
            or _bits_of_its_kind(stand_in) != kept_bits
        ):
            raise _BadStandIn
        return stand_in


def _generic_prefix(name: str) -> str:
    """The longest start of the name that is a generic interface name, or ""."""
    for length in range(len(name), 0, -1):
        if _is_generic(name[:length]):
            return name[:length]
    return ""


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
    """The number of leading bits that make the address link-local, private or public."""
    if is_link_local(address):
        return 64 if is_ipv6(address) else 16
    if is_private(address):
        bits_by_first_byte = {10: 8, 172: 12, 192: 16, 100: 10}
        return bits_by_first_byte.get(packed(address)[0], 8)
    # Seven bits are enough to keep a public address clear of most of the special ranges.
    return 7
