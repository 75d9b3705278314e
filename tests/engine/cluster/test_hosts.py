"""Host lists, ranges and host files."""

import json
import random

import pytest

from netdiag import BadInput
from netdiag.engine.cluster.host_files import FORMATS, parse_host_file
from netdiag.engine.cluster.hosts import Host, parse_host_list
from netdiag.engine.resolution.endpoints import parse_endpoints
from netdiag.engine.resolution.ranges import folded, named
from tests.lab.network import ROOT

CASES = json.loads((ROOT / "fixtures/hostlists.json").read_text())["cases"]


def names(text):
    return [host.name for host in parse_host_list(text)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expression"])
def test_ranges(case):
    if case["hosts"] is None:
        with pytest.raises(BadInput, match=r"at position \d+"):
            parse_host_list(case["expression"])
    else:
        assert names(case["expression"]) == case["hosts"]
        assert [endpoint.host for endpoint in parse_endpoints([case["expression"]])] == case[
            "hosts"
        ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-2,5-3]", "position 7: the range runs backwards"),
        ("n[1-999999999999]", "position 2: it passes the limit"),
        ("a[1-999]b[1-999]", "position 10: it passes the limit"),
        ("n[1-200000],m[1-200000]", "limit is 250,000"),
        ("n" + "[1]" * 100_000, "too long"),
        ("n1:0", "number of slots"),
        ("", "unset or empty"),
    ],
    ids=range(7),
)
def test_refusals(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_host_list(text)


def test_slots_users_and_repeats():
    expected = (Host("a1", 5), Host("a2", 4), Host("fd00::1", 2), Host("b", 1, "me"))
    assert parse_host_list("a[1-2]:4,[fd00::1]:2 me@b", "A1") == expected


def test_folding_is_undone_by_expanding():
    rng = random.Random(5)
    for _ in range(500):
        shapes = ["n{}", "n{:02}", "n{}-ib.dc2", "10.0.0.{}", "login", "r1n{:03}"]
        hosts = list(
            dict.fromkeys(
                shape.format(n)
                for shape in rng.choices(shapes, k=3)
                for n in rng.sample(range(7, 13), 4)
            )
        )
        assert names(",".join(folded(hosts))) == hosts
    assert named(["n10", "n9", "n1", "login", "n2", "n9"]) == "login and n[1-2,9-10]"


@pytest.mark.parametrize(
    "text",
    [
        "a slots=2\nb slots=1 max_slots=4\n",
        "# Open MPI\na SLOTS = 2 # two\n\n\tb\n",
        "a:2\nb:1 ifhn=b-ib\n",
        "a\na\nb",
        "a 2\nb\u00a01\n",
        "2*a\nb\n",
        "a:2, b\n",
        "\ufeffa slots=2\r\nb slots=1\r\n",
        "a: 2\rb\r",
        "a:2\r\nb\r\n".encode("utf-16").decode(errors="surrogateescape"),
    ],
    ids=repr,
)
def test_host_files_as_people_save_them(text):
    assert parse_host_file(text, "f") == (Host("a", 2), Host("b", 1))


def test_in_a_julia_file_the_number_after_the_colon_is_a_port():
    assert parse_host_file("4*me@a:2222 10.0.0.1:9000\nb:22\n", "f") == (
        Host("a", 4, "me", 2222),
        Host("b", 1, None, 22),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb slots=x", "f:2: 'x' is not a number"),
        ("a slost=2", "did you mean slots"),
        ("My hosts", "several words"),
        ("slots=2", "no host"),
        ("-oEvil", "begin with '-'"),
    ],
)
def test_bad_host_files(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_host_file(text, "f")


@pytest.mark.parametrize("name", ["openmpi", "mpich", "horovod", "deepspeed", "julia"])
def test_each_format_reads_back(name):
    hosts = (Host("a", 2), Host("10.0.0.1", 8), Host("fd00::1", 1))
    assert parse_host_file("\n".join(FORMATS[name](hosts)), "f") == hosts


def test_the_command(netdiag):
    long = netdiag("hosts", "--hosts", "gpu[000001-100000]:8").stdout
    from_stdin = netdiag("hosts", "--hostfile", "-", "--format", "mpich", input="a slots=2\n")

    assert long.startswith("100,000 hosts with 800,000 slots, from --hosts;")
    assert "gpu[000001-100000]" in long
    assert from_stdin.stdout == "a:2\n"
    assert netdiag("hosts", "--master", env={"SLURM_JOB_NODELIST": "n[3-4]"}).stdout == "n3\n"
    only_index = netdiag("hosts", "--master", env={"JOB_COMPLETION_INDEX": "1"})
    assert (only_index.stdout, only_index.returncode) == ("", 3)
    assert (
        netdiag("hosts", "--hostfile", "missing").stderr
        == "netdiag: Cannot read missing: No such file or directory.\n"
    )


def test_slots_for_hosts_that_have_none(netdiag):
    listed = netdiag("hosts", "--hosts=a,b:1", "--slots=8", "--format=mpich")
    scheduled = netdiag("hosts", "--slots=8", "--format=mpich", env={"VC_W_HOSTS": "a,b"})
    assert (listed.stdout, scheduled.stdout) == ("a:8\nb:1\n", "a:8\nb:8\n")


def test_a_slurm_list_has_no_text_after_a_bracket(netdiag):
    done = netdiag("hosts", "--hosts=n[1-2],n[1-2]-ib", "--format=slurm")
    assert done.stdout == "n[1-2],n1-ib,n2-ib\n"


def test_this_host_is_found_under_a_name_that_only_dns_knows(lab):
    (node,) = lab.nodes(1)
    lab.name_servers({"10.0.0.53": "answers"}, {"ib1.test": ["10.0.0.1"]})
    node.write("resolv.conf", ["nameserver 10.0.0.53"])
    assert node.report("hosts", "--hosts", "ib0.test,ib1.test")["rank"] == 1
