"""Predictions and settings on real hosts. test_real.py holds them against the real frameworks."""

import json

import pytest

from netdiag.engine.host.answers import Interface, InterfaceAddress, Lookup, Unknown
from netdiag.engine.host.system import Undecided
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.nccl.integration import Nccl
from tests.checks.scenarios import ENDPOINT, PEER
from tests.integrations.frameworks.worlds import NAMES, USUAL, WORLDS, build
from tests.lab.pretend import PretendSystem


def nccl(system):
    return Nccl().predict(system, JobSpec())


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.full
def test_world(lab, name):
    host, (_, unusual, troubled) = build(lab, name)[0], WORLDS[name]
    plain, chosen = host.report("whoami"), host.report("whoami", "--for", ",".join(NAMES))
    errors = [
        f
        for f in chosen["findings"]
        if f["id"] in ("framework-finds-no-address", "framework-address-unusable")
    ]

    assert {entry["name"]: entry["address"] for entry in plain["frameworks"]} == USUAL | unusual
    assert [entry["name"] for entry in plain["frameworks"] if entry["trouble"]] == troubled.split()
    own_troubles = set(troubled.split()) - {"lightning"}  # its backend reports that one
    assert not [id_ for id_ in plain.alarms if id_.startswith("framework")]
    assert [finding["severity"] for finding in errors] == ["error"] * len(own_troubles)


@pytest.mark.parametrize(
    ("variables", "alarm", "words"),
    [
        ({"NCCL_SOCKET_IFNAME": "^eth0"}, "interface-setting-wrong", "NCCL_SOCKET_IFNAME==eth0"),
        ({"GLOO_SOCKET_IFNAME": "eth"}, "interface-setting-wrong", "exact names"),
        ({"MASTER_ADDR": "[fd00::1]"}, "master-variable-malformed", "MASTER_ADDR=fd00::1"),
        ({"MASTER_ADDR": "n1:1234"}, "master-variable-malformed", "MASTER_PORT=1234"),
        ({"MASTER_PORT": "70000"}, "master-variable-malformed", "not a port"),
        ({"MASTER_PORT": "45678"}, "port-is-ephemeral", "32768"),
        (
            {"RAY_ADDRESS": "n1:1", "http_proxy": "me:SECRET@proxy:3128", "no_proxy": "10.0.0.0/8"},
            "proxy-captures-job",
            "10.0.0.0/8,10.0.0.1",
        ),
        (
            {
                "https_proxy": "http://me:SEC/RET@proxy",
                "MASTER_ADDR": "fd00::1",
                "MASTER_PORT": "29500",
                "NCCL_SOCKET_IFNAME": "eth",
            },
            None,
            "http://proxy",
        ),
    ],
)
@pytest.mark.full
def test_settings(lab, variables, alarm, words):
    report = build(lab, "one NIC")[0].report("whoami", env=variables)
    assert report.alarms == ({alarm: "warning"} if alarm else {})
    assert words in json.dumps(report)
    assert "SEC" not in json.dumps(report)


@pytest.mark.parametrize(
    ("world", "endpoint", "version", "hosts_store", "alarms", "words"),
    [
        ("volcano-record-present", ENDPOINT, "2.13", True, [], "shares an address"),
        (
            "volcano-record-present",
            ENDPOINT,
            "1.10.0+cu113",
            False,
            ["torchrun-misses-this-host"],
            "--rdzv_conf is_host=1",
        ),
        (
            "volcano-record-absent",
            ENDPOINT,
            "2.4",
            False,
            ["own-name-not-in-dns", "torchrun-misses-this-host"],
            "--rdzv-conf is_host=1",
        ),
        (
            "volcano-record-present",
            f"{PEER},{ENDPOINT}",
            "2.13",
            False,
            ["torchrun-rejects-endpoint"],
            f"{PEER}:29400",
        ),
        (
            "round-robin-mixed",
            "trainer",
            "2.13",
            True,
            ["torchrun-mistakes-this-host", "endpoint-mixed"],
            "is_host=0",
        ),
        (
            "debian-loopback-hostname",
            "10.20.0.42",
            "2.13",
            False,
            ["framework-address-unusable", "torchrun-misses-this-host"],
            "GLOO_SOCKET_IFNAME=eth0",
        ),
        ("debian-loopback-hostname", "localhost", "2.13", True, [], "loopback"),
    ],
)
def test_whether_torch_recognises_the_endpoint(
    visit, world, endpoint, version, hosts_store, alarms, words
):
    report = visit(world).report(
        "check-endpoint", "--for", "torchrun,gloo", "--torch-version", version, endpoint
    )
    assert (report["torchrun"]["hosts_store"], list(report.alarms)) == (hosts_store, alarms)
    assert words in json.dumps(report)


def test_workers_go_by_their_route_to_the_jobs_master(lab):
    n1, _ = build(lab, "a policy rule")
    report = n1.report("check-endpoint", "--job", "--for", "dask", env={"MASTER_ADDR": "10.1.0.2"})
    assert [(p["address"], p["worker_address"]) for p in report["frameworks"]] == [
        ("10.0.0.1", "10.1.0.1")
    ]


@pytest.mark.parametrize(("variables", "interfaces"), [({}, 1), ({"NCCL_IB_DISABLE": "2"}, 2)])
def test_beside_rdma_nccl_needs_only_its_first_interface(variables, interfaces):
    system = PretendSystem(variables, {"/dev/infiniband/uverbs0": ""})
    held = {"eth0": "10.0.0.1", "br-0123456789ab": "172.18.0.1"}
    system.answers["interfaces",] = [Interface(n, (InterfaceAddress(a),)) for n, a in held.items()]
    prediction = nccl(system)
    assert (len(prediction.links), bool(prediction.trouble)) == (interfaces, interfaces > 1)


def pretend_nccl(variables, files=None, version=None, held=None):
    system = PretendSystem(variables, files)
    held = held or {"eth0": "10.0.0.1", "eth1": "10.1.0.1"}
    interfaces = (Interface(n, (InterfaceAddress(a, 24),)) for n, a in held.items())
    system.answers["interfaces",] = tuple(interfaces)
    system.answers["lookup", "10.0.0.9"] = Lookup(("10.0.0.9",))
    system.answers["package_version", "nvidia-nccl-cu12"] = version
    system.answers["home_in_passwd",] = "/passwd"
    return system


def test_nccl_comm_id_decides_only_the_bootstrap():
    variables = {"NCCL_COMM_ID": "10.0.0.9:1234", "NCCL_SOCKET_IFNAME": "nosuch"}
    assert nccl(pretend_nccl(variables)).setting == "NCCL_SOCKET_IFNAME"
    both = nccl(pretend_nccl(variables | {"NCCL_SOCKET_IFNAME": "eth1"}))
    assert [link.interface for link in both.links] == ["eth0", "eth1"]

    (system := pretend_nccl(variables)).answers["interfaces",] = Unknown("psutil is missing")
    with pytest.raises(Undecided):
        nccl(system)


@pytest.mark.parametrize(
    ("version", "variables", "read"),
    [
        ("2.21.5", {"NCCL_CONF_FILE": "/chosen", "HOME": "/home"}, "/passwd/.nccl.conf"),
        ("2.27.7", {"NCCL_CONF_FILE": "/chosen"}, "/chosen"),
        ("2.29.2", {"HOME": "/home"}, "/passwd/.nccl.conf"),
        ("2.30.1", {"HOME": "/home"}, "/home/.nccl.conf"),
        ("2.30.1", {}, "/etc/nccl.conf"),
    ],
)
def test_which_file_each_version_of_nccl_reads(version, variables, read):
    homes = (f"/{home}/.nccl.conf" for home in ("passwd", "home", "root"))
    files = dict.fromkeys(["/chosen", "/etc/nccl.conf", *homes], "NCCL_SOCKET_IFNAME=eth1")
    evidence = nccl(pretend_nccl(variables, files, version)).evidence
    assert evidence[0] == f"{read}:1 sets NCCL_SOCKET_IFNAME"


def test_on_a_host_with_amd_gpus_the_files_are_those_of_rccl():
    files = dict.fromkeys(["/etc/nccl.conf", "/passwd/.rccl.conf"], "NCCL_SOCKET_IFNAME=eth1")
    system = pretend_nccl({"HOME": "/home"}, files | {"/sys/class/kfd/kfd/topology": ""}, "2.30.1")
    assert nccl(system).evidence == ("/passwd/.rccl.conf:1 sets NCCL_SOCKET_IFNAME",)
