"""Each prediction against the real framework, and each fix against a real job on two nodes."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.integrations.frameworks.worlds import WORLDS, build, predictions
from tests.jobs import JOBS, julia_worker
from tests.lab.needs import need_module, need_program, need_tool
from tests.lab.network import ROOT, until

pytestmark = pytest.mark.full
IN_PYTHON = ["torchrun", "gloo", "nccl", "xgboost", "dask", "ray", "deepspeed", "openmpi"]
IN_PYTHON += ["jax", "vllm", "sglang"]


@pytest.fixture(autouse=True)
def _frameworks():
    for module in ("torch", "xgboost", "distributed", "ray", "nvidia"):
        need_module(module)
    need_program("mpirun")


def announced(host, *names, **options):
    host.env["SERVING"] = need_tool("serving")
    return json.loads(
        host.run(sys.executable, JOBS / "announce.py", *names, seconds=180, **options).out.split(
            "\n"
        )[-2]
    )


@pytest.mark.parametrize("name", WORLDS)
def test_predictions_equal_the_frameworks(lab, name):
    host, _ = build(lab, name)
    real = announced(host, *IN_PYTHON) | {"julia": julia_worker(host)[0]}
    predicted = predictions(host)
    assert real == {framework: predicted[framework]["address"] for framework in real}


@pytest.mark.parametrize(
    "variables",
    [
        *(
            {"NCCL_SOCKET_IFNAME": value}
            for value in ["eth1,eth0", "^eth0", "=eth", "^=lo,eth0", "e", "bond", "^,"]
        ),
        {"NCCL_SOCKET_FAMILY": "AF_INET6", "NCCL_CONF_FILE": "/etc/host.conf"},
        {"NCCL_CONF_FILE": "/etc/host.conf", "GLOO_SOCKET_IFNAME": "eth1"},
        {"GLOO_SOCKET_IFNAME": "eth", "OMPI_MCA_btl_tcp_if_include": "10.1.0.0/16"},
        {"OMPI_MCA_btl_tcp_if_exclude": "lo,eth0"},
        {"VLLM_HOST_IP": "10.1.0.1", "SGLANG_HOST_IP": "10.1.0.1"},
    ],
    ids=str,
)
def test_settings_match_as_in_the_libraries(lab, variables):
    host, _ = build(lab, "a policy rule")
    host.write("host.conf", ["NCCL_SOCKET_IFNAME=eth1"] if "NCCL_CONF_FILE" in variables else [])
    names = [
        {"NCCL": "nccl", "GLOO": "gloo", "OMPI": "openmpi", "VLLM": "vllm", "SGLA": "sglang"}[
            name[:4]
        ]
        for name in variables
    ]
    predicted = predictions(host, env=variables)
    expected = {
        name: (address := predicted[name]["address"]) and address.partition("%")[0]
        for name in names
    }
    assert announced(host, *expected, env=variables) == expected


@pytest.mark.parametrize("is_old", [True, False], ids=["2.27", "newest"])
@pytest.mark.parametrize("bridge", ["br-0123456789ab", "virbr0"])
def test_only_old_nccl_takes_an_idle_bridge(lab, is_old, bridge):
    idle = [
        f"link add {bridge} up type bridge",
        f"link add port master {bridge} type veth peer name end",  # down, so there is no carrier
        f"address add 172.18.0.1/16 dev {bridge}",
    ]
    host = lab.host("n1", ip=[*idle, "link add eth0 up type veth peer name other"])
    host.ip(
        "link set other addrgenmode none", "link set other up", "address add 10.0.0.1/24 dev eth0"
    )
    until(lambda: "state UP" in host.sh("ip link show eth0"))
    until(lambda: "NO-CARRIER" in host.sh(f"ip link show {bridge}"))
    env = {"PYTHONPATH": f"{ROOT}:{need_tool('nccl-old')}"} if is_old else {}
    predicted = predictions(host, env=env)["nccl"]

    assert announced(host, "nccl", env=env) == {"nccl": predicted["address"]}
    assert (predicted["address"], bool(predicted["trouble"])) == (
        ("172.18.0.1", True) if is_old else ("10.0.0.1", False)
    )


@pytest.mark.parametrize(
    ("variables", "in_file", "cited"),
    [
        ({"NCCL_COMM_ID": ""}, "", "NCCL_COMM_ID"),
        ({"NCCL_SOCKET_FAMILY": "AF_INET6"}, "", "NCCL_SOCKET_FAMILY"),
        ({}, "NCCL_COMM_ID=10.9.9.9:1234", ".nccl.conf:1"),
        ({}, "NCCL_SOCKET_FAMILY=AF_INET6", ".nccl.conf:1"),
    ],
)
def test_nccls_fix_removes_the_setting_that_breaks_it(lab, variables, in_file, cited):
    without_ipv6 = {"net.ipv6.conf.all.disable_ipv6": 1}
    host = lab.host("n1", {"eth0": ["10.0.0.1/24"]}, env=variables)
    host.sysctl(without_ipv6)
    (host.folder / ".nccl.conf").write_text(f"{in_file}\n")
    finding = host.report("whoami", "--for=nccl").finding("interface-setting-wrong")
    fixed = host.sh(f"{finding['fix']}\n{sys.executable} {JOBS / 'announce.py'} nccl")
    (host.folder / ".nccl.conf").write_text(f"{in_file}\n")

    assert cited in json.dumps(finding)
    assert (announced(host, "nccl"), json.loads(fixed)) == ({"nccl": None}, {"nccl": "10.0.0.1"})


def test_gloo_stops_where_it_may_bind_a_foreign_address(lab):
    host, _ = build(lab, "one NIC")
    host.write("hosts", ["10.0.0.77 n1"])
    host.sysctl({"net.ipv4.ip_nonlocal_bind": 1})
    assert (
        announced(host, "gloo") == {"gloo": predictions(host)["gloo"]["address"]} == {"gloo": None}
    )


WHO_GOES_TO_THE_PROXY = """
import grpc, json, socket, threading, urllib.request
proxy = socket.create_server(("127.0.0.1", 3128))
proxy.settimeout(1.5)
clients = {
    "HTTP": lambda: urllib.request.urlopen("http://head:1/", timeout=2),
    "gRPC": lambda: grpc.channel_ready_future(grpc.insecure_channel("head:1")).result(1),
}
threading.excepthook = lambda _: None
captured = []
for name, dial in clients.items():
    threading.Thread(target=dial).start()
    try:
        proxy.accept(), captured.append(name)
    except TimeoutError:
        pass
print(json.dumps(captured))
"""


@pytest.mark.parametrize(
    "variables",
    [
        "http_proxy=P",
        "http_proxy=P NO_PROXY=head",
        "http_proxy=P no_proxy=*",
        "http_proxy=P no_grpc_proxy=head",
        "http_proxy=P no_grpc_proxy=other",
        "http_proxy=P no_proxy=ead",
        "http_proxy=127.0.0.1:3128",
        "HTTPS_PROXY=P all_proxy=P",
        "grpc_proxy=P",
    ],
)
def test_which_client_a_proxy_captures_and_that_the_fix_frees_it(lab, variables):
    need_module("grpc")
    env = dict(
        pair.split("=") for pair in variables.replace("=P", "=http://127.0.0.1:3128").split()
    )
    host = lab.host("n1", {"eth0": ["10.0.0.1/24"]}, files={"hosts": ["10.0.0.1 n1 head"]}, env=env)
    findings = host.report("check-endpoint", "head", "--for=ray")["findings"]
    found = next(
        (f for f in findings if f["id"] == "proxy-captures-job"), {"summary": "", "fix": ""}
    )
    ask = shlex.join([sys.executable, "-c", WHO_GOES_TO_THE_PROXY])

    assert json.loads(host.sh(ask)) == [
        name for name in ("HTTP", "gRPC") if name in found["summary"]
    ]
    assert json.loads(host.sh(f"{found['fix']}\n{ask}")) == []


def ended_well(processes, seconds):
    try:
        return all(process.wait(seconds) == 0 for process in processes)
    except subprocess.TimeoutExpired:
        return False


def torch_job(n1, n2, fix):
    flags = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n2"
    command = f"PATIENCE=10 torchrun {flags} {JOBS / 'torch_worker.py'}"
    # Gloo dials from the higher address to the lower, so one node on loopback can get by.
    n2.write("hosts", ["10.0.0.1 n1", "127.0.1.1 n2"])
    peers_fix = "export GLOO_SOCKET_IFNAME=eth0" if fix else ""
    return ended_well(
        [node.start("sh", "-c", f"{own}\n{command}") for node, own in ((n1, fix), (n2, peers_fix))],
        50,
    )


def xgboost_job(n1, n2, fix):
    host = re.search("host_ip=('.*')", fix)[1] if fix else None
    code = (
        f"import xgboost; t = xgboost.tracker.RabitTracker(1, {host}, 9091); t.start(); "
        "print('at', t.worker_args()['dmlc_tracker_uri'], flush=True); t.wait_for()"
    )
    tracker = n1.start(sys.executable, "-c", code)
    until(lambda: tracker.out or tracker.poll() is not None, 60)
    return bool(tracker.out) and ended_well(
        [
            n2.start(sys.executable, JOBS / "xgboost_worker.py", tracker.out.split()[1], 9091, "a"),
            tracker,
        ],
        60,
    )


def flags_in(fix):
    return shlex.split(fix.rpartition("#")[2])


def dask_job(n1, n2, fix):
    """Workers find the scheduler by the address that it writes down."""
    file = n1.folder / f"scheduler{len(fix)}.json"
    n1.start(
        "dask", "scheduler", "--no-dashboard", "--scheduler-file", file, *flags_in(fix)
    ).wait_for("Scheduler at")
    code = (
        f"import distributed; distributed.Client(scheduler_file='{file}', "
        "timeout=5).scheduler_info()"
    )
    return ended_well([n2.start(sys.executable, "-c", code)], 60)


def ray_job(n1, n2, fix):
    """A node joins by the address that the head prints."""
    n1.env["RAY_AUTH_MODE"] = n2.env["RAY_AUTH_MODE"] = "disabled"
    small = ["--num-cpus=1", "--object-store-memory=80000000", "--disable-usage-stats"]
    head = n1.run(
        "ray", "start", "--head", "--include-dashboard=false", *small, *flags_in(fix), seconds=120
    )
    address = re.search(r"--address='(.*?)'", head.succeeded().out)[1]
    return ended_well([n2.start("ray", "start", f"--address={address}", *small)], 30)


def julia_job(n1, n2, fix):
    address, port = julia_worker(n1, *flags_in(fix))
    return address is not None and ended_well(
        [
            n2.start(
                need_tool("julia/bin/julia"), JOBS / "master.jl", f"julia_worker:{port}#{address}"
            )
        ],
        90,
    )


JOBS_BY_FRAMEWORK = {
    "torchrun": torch_job,
    "xgboost": xgboost_job,
    "dask": dask_job,
    "ray": ray_job,
    "julia": julia_job,
}
FAILING = [
    (name, framework)
    for name, (_, _, troubled) in WORLDS.items()
    for framework in dict.fromkeys(troubled.replace("gloo", "torchrun").split())
    if framework in JOBS_BY_FRAMEWORK
]


@pytest.mark.parametrize(("name", "framework"), FAILING)
def test_the_job_fails_and_the_fix_rescues_it(lab, name, framework):
    n1, n2 = build(lab, name)
    question = ["check-endpoint", "n2"] if framework == "torchrun" else ["whoami"]
    findings = n1.report(*question, "--for", framework)["findings"]
    fix = "\n".join(f["fix"] for f in findings if f["id"].startswith(("framework", "torchrun")))
    job = JOBS_BY_FRAMEWORK[framework]

    assert not job(n1, n2, "")
    n1.kill_all(), n2.kill_all()
    if (name, framework) == ("IPv6 only", "julia"):
        assert "No setting helps" in fix
        assert not job(n1, n2, "--bind-to fd00::1")
    else:
        assert job(n1, n2, fix), fix
