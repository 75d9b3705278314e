"""No planted secret survives `--redact`, in whatever shape and place."""

import json
import random
import re
import string

import pytest

from netdiag.commands.snapshots.redaction import redacted
from netdiag.commands.snapshots.snapshot import Snapshot
from netdiag.engine.host.addresses import literal_address

VARIABLES = [
    *("no_proxy", "http_proxy", "MASTER_ADDR", "MASTER_PORT", "PET_NNODES", "PET_NODE_RANK"),
    *("PET_RDZV_CONF", "RES_OPTIONS", "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "HOME"),
    *("OMPI_MCA_btl_tcp_if_include", "A_VARIABLE_OF_A_LATER_CHECK"),
]
FILES = ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/proc/sys/kernel/domainname"]
SHAPES = [
    *("{word}", "{digits}", "{digits}.aws.internal", "token={digits}", "{word}:{digits}"),
    *("{address}", "tcp://{address}:80", "{address}.nip.io", "{address}-{address}", "{network}.*"),
    *("{network}.", "{address}/24", "a.{address}", "ip-{dashed}.{word}", "[fd{hex}::{hex}]:1"),
    *("{word}_{digits}", "/home/{word}/x", "0x{hex}{hex}", "eth0{word}"),
]


def planted(draw):
    octets = [str(draw.randint(100, 254)) for _ in range(3)]
    secrets = {
        "word": "".join(draw.choices(string.ascii_lowercase, k=9)),
        "digits": "".join(draw.choices(string.digits, k=draw.randint(7, 12))),
        "address": ".".join(["10", *octets]),
        "network": ".".join(["10", *octets[:2]]),
        "dashed": "-".join(["10", *octets]),
        "hex": "".join(draw.choices("123456789abcdef", k=4)),
    }
    shape = draw.choice(SHAPES)
    text = shape.format(**secrets)
    secrets |= {"address": ".".join(octets), "hex": f"{secrets['hex']}]"}
    return text, [secret for name, secret in secrets.items() if f"{{{name}}}" in shape]


def entries_with(text):
    yield from ({"ask": ["variable", name], "answer": text} for name in VARIABLES)
    yield from ({"ask": ["file", path], "answer": {"text": f"a {text}\n"}} for path in FILES)
    yield {"ask": ["file", f"/{text}"], "answer": {"text": f"NCCL_NET={text}\n{text}\n"}}
    yield {"ask": ["lookup", text], "answer": {"addresses": [], "canonical_name": text}}
    yield {"ask": ["hostname"], "answer": text}
    yield {"ask": ["package_version", "torch"], "answer": f"2.4.0+{text}"}
    yield {"ask": ["interfaces"], "answer": [{"name": text, "addresses": []}]}


def test_no_planted_secret_survives():
    for seed in range(200):
        text, secrets = planted(random.Random(seed))
        shown = json.dumps(redacted(Snapshot((text,), list(entries_with(text)))))
        assert [secret for secret in secrets if secret in shown] == [], (seed, text, shown)


@pytest.mark.parametrize(
    "entry",
    [
        {"ask": ["file", "/sys/class/net/eth0/mtu"], "answer": {"text": "9000\n"}},
        {
            "ask": ["file", "/proc/sys/net/ipv4/ip_local_port_range"],
            "answer": {"text": "1\t60999\n"},
        },
        {
            "ask": ["file", "/etc/nsswitch.conf"],
            "answer": {"text": "hosts: files [NOTFOUND=return] dns"},
        },
        {"ask": ["variable", "MASTER_PORT"], "answer": "29500"},
        {"ask": ["variable", "PET_RDZV_ENDPOINT"], "answer": "0:29400"},
        {"ask": ["variable", "PET_NNODES"], "answer": "2:4"},
        {"ask": ["variable", "PET_RDZV_CONF"], "answer": "is_host=1"},
        {"ask": ["variable", "RES_OPTIONS"], "answer": "ndots:5 rotate"},
        {"ask": ["variable", "NCCL_SOCKET_IFNAME"], "answer": "^docker0,lo,enp1s0f0,ib"},
    ],
    ids=lambda entry: entry["ask"][1],
)
def test_what_is_known_to_be_harmless_stays(entry):
    assert redacted(Snapshot((), [entry])).answers == [entry]


def test_a_password_for_the_rendezvous_is_stored_nowhere(lab):
    (node,) = lab.nodes(1, env={"PET_RDZV_CONF": "password=SECRET,is_host=1,token=a,SECRET"})
    script = node.sh(node.netdiag("snapshot", "--script").out)
    for text in (node.netdiag("snapshot").out, script):
        assert ("SECRET" in text, bool(re.search("is_host=1", text))) == (False, True)


@pytest.mark.parametrize("number", ["29500", "08", "017", "9999999999"])
def test_a_number_is_an_address_to_libc_only_if_it_was_one(number):
    stand_ins = [redacted(Snapshot((number,), [])).endpoints[0] for _ in range(200)]

    assert {bool(literal_address(one)) for one in stand_ins} == {bool(literal_address(number))}
