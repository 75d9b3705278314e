import random

import pytest

from netdiag import BadInput
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.engine.resolution.endpoints import parse_endpoint, parse_endpoints


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("node", "node", None),
        ("Node-1.Example.org.:29500", "Node-1.Example.org.", 29500),
        ("under_score:0", "under_score", 0),
        ("10.0.0.1:65535", "10.0.0.1", 65535),
        ("[::1]:80", "::1", 80),
        ("[fd00::1]", "fd00::1", None),
        ("fd00::1:80", "fd00::1:80", None),
        ("fe80::1%eth0.7", "fe80::1%eth0.7", None),
        ("tcp://[fe80::1%25eth0]:1", "fe80::1%eth0", 1),
        ("TCP://node:1/", "node", 1),
        ("etcd://node:2379/job?min_workers=1", "node", 2379),
        ("\ufeff node:1\r\n", "node", 1),
        ("bücher.example", "xn--bcher-kva.example", None),
        ("x" * 63, "x" * 63, None),
    ],
)
def test_spellings(text, host, port):
    assert parse_endpoint(text)[1:] == (host, port)


@pytest.mark.parametrize("text", ["a,b,c", "a b\tc", "a\r\nb\r\nc\r\n", ",a, b,,c,", "a\u00a0b c"])
def test_lists(text):
    assert [endpoint.host for endpoint in parse_endpoints([text, "d"])] == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "unset or empty"),
        (" , ", "unset or empty"),
        (":29500", "host is missing"),
        ("tcp://", "host is missing"),
        ("node:", "port is missing"),
        ("pod..ns", "missing beside a dot"),
        (".job", "missing beside a dot"),
        ("$MASTER_ADDR:1", "never expanded"),
        ("node:65536", "outside 0-65535"),
        ("node:-1", "outside 0-65535"),
        ("node:" + "9" * 5000, "outside 0-65535"),
        ("node:http", "not a number"),
        ("node:\u0661", "not a number"),
        ("[::1:80", "never closed"),
        ("[::1]80", "may follow"),
        ("[10.0.0.1]:80", "IPv6 addresses only"),
        ("node:1:2", "neither HOST:PORT nor"),
        ("x" * 64 + ".org", "64 characters"),
        (".".join(["x" * 60] * 5), "allows 253"),
        ("-oProxyCommand", "begin with '-'"),
        ("'node'", "cannot hold"),
        ("no\0de", "cannot hold"),
        ("no\udcffde", "cannot hold"),
        ("env://", "names no host"),
        ("a,b", "a list of 2"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        parse_endpoint(text)
    assert len(str(refusal.value)) < 250


def test_a_list_past_the_limit_is_refused():
    with pytest.raises(BadInput, match="the limit is"):
        parse_endpoints(["a," * (MAX_ENDPOINTS + 1)])


@pytest.mark.parametrize(
    "text",
    [
        "http://me:SECRET@node:1",
        "http://me:SECRET,SECRET/@SECRET@node:1,other",
        "me:SECRET@node:1",
        "tcp://node:1?token=SECRET",
        "http://me:SECRET@node:99999",
        "http://me:SECRET@",
    ],
)
def test_credentials_reach_neither_result_nor_error(text):
    try:
        shown = repr(parse_endpoints([text]))
    except BadInput as refusal:
        shown = str(refusal)
    assert "SECRET" not in shown


def test_any_text_is_read_or_refused_and_a_result_reads_the_same_again():
    rng = random.Random(2)
    pieces = [*"ab1.:[]%-_/@ ,\0é\u00df", "::", "tcp://", "80", "fe80::1", "\udc80"]
    read = 0
    for _ in range(5000):
        try:
            endpoints = parse_endpoints(["".join(rng.choices(pieces, k=rng.randint(1, 6)))])
        except BadInput:
            continue
        read += 1
        assert parse_endpoints([endpoint.input for endpoint in endpoints]) == endpoints
    assert read > 300
