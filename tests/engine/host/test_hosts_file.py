import random

import pytest

from netdiag.engine.host.hosts_file import parse_hosts, reads_all_lines
from netdiag.engine.host.nsswitch import parse_nsswitch
from netdiag.engine.host.resolv_conf import parse_resolv_conf

CLEAN = "10.0.0.1 n1.site n1\n10.0.0.2 n2\n"


@pytest.mark.parametrize(
    ("text", "resolver_finds_it"),
    [
        (CLEAN, True),
        (CLEAN.replace("\n", "\r\n"), True),
        (CLEAN.replace(" ", "\t \t").upper(), True),
        (f"  {CLEAN}\n\n# end", True),
        (f"\ufeff{CLEAN}", False),
        (CLEAN.replace(" ", "\u00a0"), False),
        (CLEAN.replace("n1\n", "n1,\n"), False),
        (CLEAN.encode("utf-16").decode(errors="surrogateescape"), False),
    ],
)
def test_untidy_files_mean_the_same_and_say_where_the_resolver_differs(text, resolver_finds_it):
    hosts = parse_hosts(text)

    assert [(entry.line.number, entry.address) for entry in hosts.naming("n1")] == [(1, "10.0.0.1")]
    assert bool(hosts.answering("n1")) == resolver_finds_it == (not hosts.misread)


@pytest.mark.parametrize(
    ("name", "options", "lines"),
    [
        ("n", {}, [1]),
        ("N", {"multi": True}, [1, 3]),
        ("n", {"musl": True}, [1]),
        ("N", {"musl": True}, [3]),
        ("n.", {"multi": True}, []),
    ],
)
def test_which_lines_answer(name, options, lines):
    hosts = parse_hosts("10.0.0.1 n\n# 10.0.0.2 n\nfd00::3 N\n10.0.0.4 other # n\n", **options)
    assert [entry.line.number for entry in hosts.answering(name)] == lines


@pytest.mark.parametrize(
    ("host_conf", "variable", "expected"),
    [
        ("", None, False),
        ("order hosts\nMULTI on\r\n", None, True),
        ("multi on", "off", False),
        ("#multi on", None, False),
    ],
)
def test_multi(host_conf, variable, expected):
    assert reads_all_lines(host_conf, variable) == expected


def test_the_parsers_take_any_text_and_cite_lines_that_exist():
    rng = random.Random(1)
    pieces = [
        *" \t\r\n\n#;,[]!=:%\0\x1c\x85\u00a0\ufeff",
        "\udcff\udcfe",
        "nameserver",
        "search",
        "domain",
    ]
    pieces += ["options", "ndots:", "hosts", "files", "NOTFOUND", "return", "10.0.0.1", "::1", "n"]
    cited = 0
    for _ in range(4000):
        text, musl = "".join(rng.choices(pieces, k=rng.randint(0, 12))), rng.random() < 0.5
        for parsed in (
            parse_hosts(text, musl=musl),
            parse_resolv_conf(text, musl=musl),
            parse_nsswitch(text),
        ):
            cited += len(parsed.misread)
            assert all(1 <= m.line.number <= text.count("\n") + 1 for m in parsed.misread)
    assert cited > 1000


def test_musl_misses_the_end_of_a_long_line():
    text = f"10.0.0.2 {' '.join(f'alias{n:03}' for n in range(70))}\n"
    by_musl, by_glibc = parse_hosts(text, musl=True), parse_hosts(text)

    assert [len(by_musl.answering(name)) for name in ("alias054", "alias055")] == [1, 0]
    assert "longer than the 511" in by_musl.misread[0].reason
    assert (len(by_glibc.answering("alias069")), by_glibc.misread) == (1, [])
