"""The readers of text, each with good samples."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import typer.main

from netdiag.cli.app import build_app
from netdiag.cli.settings import load_settings
from netdiag.commands.fleet.messages import PeersDialled
from netdiag.commands.logs.diagnosis import find_cause
from netdiag.commands.logs.files import read_logs
from netdiag.commands.logs.reader import LogReader
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.commands.one_host.route import diagnose_route
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.commands.peer_tests.requests import DialResult
from netdiag.commands.scheduled.job_logs import JobLogs
from netdiag.commands.scheduled.verdicts import of_ended, of_waiting
from netdiag.commands.snapshots.origin import open_origin
from netdiag.core.codec import as_line, from_line
from netdiag.core.rates import parse_rate
from netdiag.engine.cluster.announcements import AnnouncementParser
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import parse_host_list
from netdiag.engine.cluster.programs import Output
from netdiag.engine.host import links
from netdiag.engine.host.hosts_file import parse_hosts
from netdiag.engine.host.nsswitch import parse_nsswitch
from netdiag.engine.host.processes import (
    read_command_line,
    read_details,
    read_environment,
    read_process,
)
from netdiag.engine.host.replay import ReplayedSystem
from netdiag.engine.host.resolv_conf import parse_resolv_conf
from netdiag.engine.host.tcp_info import parse_connection
from netdiag.engine.probes.identify import Answer, _interrogate
from netdiag.engine.resolution.endpoints import parse_endpoints
from netdiag.facts.node_facts import DialOutcome
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import all_frameworks, predict
from netdiag.integrations.frameworks.nccl.integration import Nccl
from netdiag.integrations.launchers.catalog import read_command
from netdiag.integrations.schedulers.catalog import read_scheduler
from netdiag.integrations.schedulers.slurm.queue import find_job
from netdiag.report.endpoints import endpoints_json, endpoints_text
from netdiag.report.logs import cause_json, cause_text
from netdiag.report.whoami import host_json, host_text
from tests.commands.logs.test_forms import PACKINGS, WRAPPINGS
from tests.commands.scheduled.test_slurm_records import record
from tests.lab.network import ROOT
from tests.lab.pretend import PretendSystem
from tests.rdma.test_transport import Host
from tests.rdma.trees import device

PREFLIGHT = typer.main.get_command(build_app(("preflight",))).commands["preflight"]
EVERYTHING = JobSpec(tuple(all_frameworks()))
FIXTURES = ROOT / "fixtures"
TRANSCRIPT = """\
$ ip addr
2: eth0@if7: <BROADCAST,UP,LOWER_UP> mtu 1500 state UP
    inet 192.168.15.246/24 scope global eth0
    inet6 fe80::1/64 scope link
$ ifconfig
eth1      Link encap:Ethernet
          inet addr:10.1.0.2  Bcast:10.1.0.255  Mask:255.255.255.0
          UP BROADCAST RUNNING  MTU:9000
eth2: flags=4163<UP,RUNNING>  mtu 1500
        inet 10.2.0.2  netmask 255.255.0.0
        inet6 fd00::2  prefixlen 64
$ ip route
default via 192.168.15.1 dev eth0 metric 100
192.168.15.0/24 dev eth0 proto kernel src 192.168.15.246
$ env
NCCL_SOCKET_IFNAME=^docker,lo
NCCL_COMM_ID=10.2.0.1:1234
MASTER_ADDR=n1
MASTER_PORT=29500
$ getent ahosts n1
10.0.0.1 STREAM n1
"""
SCHEDULERS = [
    "SLURM_JOB_NODELIST=n[1-3];SLURM_NODEID=1;SLURM_STEP_ID=0;SLURM_TASKS_PER_NODE=2(x2),1",
    'SM_HOSTS=["a","b"];SM_CURRENT_HOST=a',
    "LSB_MCPU_HOSTS=a 2 b 4;MASTER_ADDR=a:1",
    "PET_RDZV_ENDPOINT=a:1;PET_NNODES=1:2;PET_NODE_RANK=0",
    "MASTER_ADDR=a;WORLD_SIZE=8;LOCAL_WORLD_SIZE=4;RANK=5",
]


@contextmanager
def saved(text, name="input"):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text, errors="surrogateescape")
        yield path


def diagnose(text):
    with saved(text) as path:
        origin = open_origin(str(path))
    host = diagnose_host(origin.system, EVERYTHING)
    host_json(host), list(host_text(host, host.results, True))
    diagnose_route(origin.system, None)
    found = diagnose_endpoints(origin.system, parse_endpoints(origin.endpoints or ["n1"]))
    found = for_frameworks(origin.system, found, [], EVERYTHING)
    endpoints_json(found), list(endpoints_text(found, found.results, True))


def stream(reader, text):
    reader.feed(text.encode(errors="surrogateescape"))
    return reader.finish()


def with_variables(text):
    pairs = (item.partition("=")[::2] for item in text.split(";"))
    return ReplayedSystem([{"ask": ["variable", name], "answer": value} for name, value in pairs])


def with_file(path, text):
    answers = {("file", path): {"text": text}, ("variable", "HOME"): "/home"}
    answers["interfaces",] = [{"name": "eth0", "addresses": [{"address": "10.0.0.1"}]}]
    return ReplayedSystem([{"ask": list(ask), "answer": value} for ask, value in answers.items()])


def settings(text):
    context = SimpleNamespace(command=PREFLIGHT)
    with saved(text) as path:
        load_settings(context, str(path))


def identified(text):
    answers = iter(text.encode(errors="surrogateescape").split(b"|"))
    _interrogate(lambda *_: Answer(next(answers, b""), closed=False))


def explained(cause):
    cause_json(cause), list(cause_text(cause))


def of_a_process(text):
    with patch("netdiag.engine.host.processes._read", return_value=text):
        read_process("1"), read_details("1"), read_command_line("1"), read_environment("1")


def of_sysfs(text):
    with tempfile.TemporaryDirectory() as root:
        for path, part in zip(device("mlx5_0", layer="Ethernet"), text.split("|"), strict=False):
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            Path(root, path).write_text(part, errors="surrogateescape")
        links.read_link_state("mlx5_0:1", root), links.read_link_errors("mlx5_0:1", root)
        links.read_link_hardware("mlx5_0:1", root), links.read_rdma_traffic("mlx5_0:1", root)
        Nccl().read_host(Host(root, NCCL_IB_HCA=text[:20], NCCL_IB_GID_INDEX=text[:3]), JobSpec())


def of_an_archive(text):
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode("latin-1", errors="replace"))
        file.flush()
        explained(find_cause(read_logs([file.name], lambda _: None).logs))


def of_slurm(text):
    """The text holds the answers of squeue, scontrol and sacct, with a form feed between them."""
    answers = dict(zip(("squeue", "scontrol", "sacct"), text.split("\f"), strict=False))

    def run(words):
        return Output(next((answers[word] for word in words if word in answers), ""))

    job = find_job("train", run)
    of_waiting(job), of_ended(job, JobLogs())


def slurms_answers():
    fields = {"WorkDir": "/w", "StdOut": "/w/%x-%4j_%a.out", "SubmitTime": 100, "EndTime": 200}
    records = [
        record(**fields),
        record(JobState="PENDING", Reason="ReqNodeNotAvail,_UnavailableNodes:n[1-2]", Restarts=1),
        record("JobId=101 ArrayJobId=100 ArrayTaskId=1 JobName=train", JobState="RUNNING"),
        "\n\n".join(record(f"JobId=10{n} HetJobId=100 HetJobOffset={n}", **fields) for n in (0, 1)),
    ]
    accounted = "101|100_1|CANCELLED by 5|0:15|n[1-2]|100|200|alice|/w|train\n"
    return [*(f"100 FAILED 0\n\f{one}" for one in records), f"100 FAILED 0\n\f\f{accounted}"]


def archives():
    return [pack(logs()[0].encode()).decode("latin-1") for pack in PACKINGS.values()]


def wrapped_logs():
    return [
        "\n".join(map(wrap, log.split("\n"))) for wrap in WRAPPINGS.values() for log in logs()[:5]
    ]


def logs():
    files = sorted((FIXTURES / "logs").glob("*.json"))
    cases = [case for path in files for case in json.loads(path.read_text())]
    return ["\n".join(case["log"]) for case in cases]


TARGETS = [
    (parse_hosts, ["127.0.0.1 localhost\n::1 ip6-localhost # c\n10.0.0.1\tn1.example n1\n"]),
    (parse_resolv_conf, ["nameserver 10.0.0.1\nsearch a.b c\noptions ndots:5 timeout:1 rotate\n"]),
    (parse_nsswitch, ["hosts: files mdns4 [NOTFOUND=return !UNAVAIL=continue] dns\n"]),
    (lambda text: parse_endpoints([text]), ["tcp://n1:29400,[fe80::1%eth0]:1,gpu[01-04,07]:80"]),
    (parse_host_list, ["gpu[01-04,07]:8,r[1-2]n[1-3],[::1]:2"]),
    (
        lambda text: parse_host_file(text, "file"),
        ["n1 slots=4 max_slots=8\nn2:4 # c\nn3 port=22\n", "4*me@n1:22 10.0.0.1:9000\nauto*n2\n"],
    ),
    (lambda text: read_scheduler(with_variables(text)), SCHEDULERS),
    (
        lambda text: read_command(PretendSystem(), text.split(" "), JobSpec()),
        [
            "torchrun --nnodes=1:4 --node_rank 0 --rdzv-conf is_host=1 --rdzv-e n1:1 train.py",
            "accelerate launch --num_machines 2 --machine_rank 1 --main_process_port 1 train.py",
            "mpirun -np 4 -H n1:2,n2:2 -x A=b --mca plm_rsh_agent ssh --hostfile f ./a.out",
            "deepspeed --no_ssh --node_rank 1 --master_addr n1 --include n1:0@n2 train.py",
            "vllm serve model --nnodes 2 --node-rank 1 --master-addr n1",
            "bash -c cd${IFS}x&&torchrun;ray start --address=n1:6379",
        ],
    ),
    (
        lambda text: stream(AnnouncementParser(), text),
        ["julia_worker:julia_worker:9276#172.1.1.19275#172.1.1.2\n\njulia_worker:1#fd00::1\n"],
    ),
    (lambda text: explained(find_cause([stream(LogReader(), text)])), logs()),
    (lambda text: explained(find_cause([stream(LogReader(), text)])), wrapped_logs()),
    (of_an_archive, archives()),
    (of_slurm, slurms_answers()),
    (of_a_process, ["7 (a b) S 1 7 7 0 -1 4 0 0 0 0 3 4 5 6 20 0 1 0 999 1 1"]),
    (
        lambda text: parse_connection(text.encode(errors="surrogateescape").ljust(72)),
        ["\x02\x01" + "\0" * 70 + "\xf0\0\x02\0" + "\x01" * 90],
    ),
    (of_sysfs, ["|".join(map(str, device("mlx5_0", layer="Ethernet").values()))]),
    (
        lambda text: from_line(text.encode(errors="surrogateescape"), PeersDialled),
        [as_line(PeersDialled((DialResult(DialOutcome.OK),))).decode()],
    ),
    (parse_rate, ["2.5Gbit/s"]),
    (diagnose, [(FIXTURES / "transcripts/volcano.md").read_text() + TRANSCRIPT]),
    (diagnose, [(FIXTURES / "snapshots/version-1.json").read_text()]),
    (settings, ['[tool.netdiag]\nfor = "torchrun"\ntimeout = 300\nignore = ["no-route"]\n']),
    (
        lambda text: predict(with_file("/etc/nccl.conf", text), "nccl", EVERYTHING),
        [
            "# note\nNCCL_SOCKET_IFNAME=^=docker0,lo\nNCCL_SOCKET_FAMILY=AF_INET\n",
            "NCCL_COMM_ID=10.0.0.2:1",
        ],
    ),
    (
        lambda text: read_command(
            PretendSystem({}, {"c": text}), ["accelerate", "launch", "--config_file=c"], JobSpec()
        ),
        ["num_machines: 2\nmachine_rank: 1\nmain_process_ip: 'n1'\nmain_process_port: 29500\n"],
    ),
    (
        identified,
        [
            "SSH-2.0-x\r\n",
            '||HTTP/1.1 400 No\r\nServer: envoy\r\nVia: x\r\n\r\n{"etcdserver":"3.5"}',
        ],
    ),
]
