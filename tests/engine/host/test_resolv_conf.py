import pytest

from netdiag.engine.host.resolv_conf import parse_resolv_conf


def servers(settings):
    return [server.address for server in settings.servers]


def test_a_pod_with_line_numbers():
    text = "# by kubelet\nsearch a.svc b\n\nnameserver\t10.0.0.10 # dns\noptions ndots:5 rotate\n"
    settings = parse_resolv_conf(text)

    assert [(s.address, s.line.place) for s in settings.servers] == [
        ("10.0.0.10", "/etc/resolv.conf:4")
    ]
    assert (settings.search_list, settings.search_line.number) == (("a.svc", "b"), 2)
    assert (settings.ndots, settings.flags, settings.misread) == (5, ("rotate",), ())


@pytest.mark.parametrize(
    ("line", "reason", "repaired"),
    [
        ("nameserver 10.0.0.2\r", "CRLF", "nameserver 10.0.0.2"),
        ("\ufeffnameserver 10.0.0.2", "byte order mark", "nameserver 10.0.0.2"),
        (" nameserver 10.0.0.2", "indented", "nameserver 10.0.0.2"),
        ("NameServer 10.0.0.2", "capitals", "nameserver 10.0.0.2"),
        ("nameserver\u00a010.0.0.2", "invisible", "nameserver 10.0.0.2"),
        ("nameserver 10.0.0.2#x", "plain IP address", "nameserver 10.0.0.2"),
        ("nameserver 10.0.0.2:53", "plain IP address", None),
        ("nameserver dns.example", "plain IP address", None),
        ("nameservers 10.0.0.2", "no keyword", None),
    ],
)
def test_a_lost_server_is_kept_with_its_reason(line, reason, repaired):
    settings = parse_resolv_conf(f"{line}\n")
    (misread,) = settings.misread

    assert servers(settings) == ["127.0.0.1"]
    assert reason in misread.reason
    assert (misread.line.number, misread.harmful, misread.repaired) == (1, True, repaired)


def test_crlf_spoils_the_last_suffix_in_glibc_alone():
    text = "search a b\r\nnameserver 10.0.0.2\r\n"
    musl = parse_resolv_conf(text, musl=True)

    assert parse_resolv_conf(text).search_list == ("a", "b\r")
    assert (musl.search_list, servers(musl), musl.misread) == (("a", "b"), ["10.0.0.2"], ())


def test_musl_drops_a_long_search_line():
    text = f"search {' '.join(['a' * 40] * 7)}\n"
    assert len(parse_resolv_conf(text).search_list) == 7
    assert parse_resolv_conf(text, musl=True).search_list == ()


@pytest.mark.parametrize(
    ("text", "options", "search_list", "ndots"),
    [
        ("", {"hostname": "n1.site"}, ("site",), 1),
        ("", {"hostname": "n1.site", "musl": True}, (), 1),
        ("search a\ndomain b c\noptions ndots:99\n", {}, ("b",), 15),
        ("search a\n", {"localdomain": "x y", "res_options": "ndots:3"}, ("x", "y"), 3),
        ("search a\n", {"localdomain": "", "hostname": "n1.site"}, ("",), 1),
        ("search a\n", {"localdomain": "x", "res_options": "ndots:3", "musl": True}, ("a",), 1),
    ],
)
def test_where_the_search_list_comes_from(text, options, search_list, ndots):
    settings = parse_resolv_conf(text, **options)
    assert (settings.search_list, settings.ndots) == (search_list, ndots)


@pytest.mark.parametrize(("version", "is_set"), [("2.40", True), ("2.41", False)])
def test_a_minus_clears_an_option_from_glibc_2_41_on(version, is_set):
    text = "options no-aaaa use-vc\n"
    flags = parse_resolv_conf(text, glibc_version=version, res_options="-no-aaaa").flags
    assert ("no-aaaa" in flags, "use-vc" in flags) == (is_set, True)
