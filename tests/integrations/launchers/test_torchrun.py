import shlex

import pytest

from netdiag import BadInput
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launchers.catalog import read_command
from netdiag.integrations.launchers.torchrun import read_endpoint
from tests.lab.pretend import PretendSystem

CONFIG = (
    "num_machines: 4\nmachine_rank: 2\nmain_process_ip: '10.0.0.1'\nmain_process_port: "
    "null\nfsdp_config:\n  num_machines: 9\n"
)
COMMANDS = [
    (
        "torchrun --nnodes 2 --master_addr=m --node-rank 1 t.py --nnodes 9",
        {},
        {"backend": "static", "endpoint": "m:29500", "max_nodes": 2, "node_rank": 1},
    ),
    (
        "/v/bin/torchrun --nn=2:4 --rdzv-b c10d --rdzv_e m:1 --rdzv-i j -m pkg",
        {},
        {"backend": "c10d", "endpoint": "m:1", "min_nodes": 2, "max_nodes": 4, "rdzv_id": "j"},
    ),
    (
        "python -u -m torch.distributed.run -r3 -t 1 --rdzv-conf is_host=1 --rdzv-conf timeout=5 "
        "--local-addr x t",
        {},
        {"conf": "timeout=5", "is_host": None, "local_addr": "x"},
    ),
    (
        "torchrun --nnodes 3 t.py",
        {
            "PET_NNODES": "2",
            "PET_MASTER_ADDR": "m",
            "PET_RDZV_CONF": "is_host = No",
            "MASTER_PORT": "1",
        },
        {"max_nodes": 3, "endpoint": "m:29500", "is_host": False},
    ),
    ("torchrun --standalone t.py", {}, {"standalone": True, "max_nodes": 1}),
    ("env PET_NNODES=2 uv run torchrun t.py", {}, {"max_nodes": 2, "standalone": False}),
    (
        "accelerate launch --multi_gpu --num-machines 2 --machine_rank=1 --main_process_ip m "
        "--main_process_port 7 t.py",
        {},
        {"endpoint": "m:7", "max_nodes": 2, "node_rank": 1},
    ),
    (
        "accelerate launch --config_file /c --machine_rank 3 t.py",
        {},
        {"endpoint": "10.0.0.1:29500", "max_nodes": 4, "node_rank": 3},
    ),
    ("accelerate launch t.py", {}, {"standalone": True, "is_portless": False}),
    ("torchrun --nnodes 1:2 t.py", {}, {"min_nodes": 2}),
    (
        "accelerate launch --config_file /c --same_network --rdzv_backend c10d t",
        {},
        {"endpoint": ""},
    ),
    (
        "accelerate launch --config_file /c --use_deepspeed "
        "--deepspeed_multinode_launcher standard t",
        {},
        {"max_nodes": 4},
    ),
]
ENDPOINTS = [
    "",
    "n1",
    " n1:80 ",
    "[::1]",
    "[fd00::1]:80",
    "fd00::1:80",
    "a,b",
    "a:1,b:2",
    "tcp://a:1",
    "a:",
    ":1",
    "a:65536",
    "n[1-2]",
    "[fe80::1%eth0]:1",
]


def read(command, env=None, config=CONFIG):
    return read_command(
        PretendSystem(env, {"/c": config}), shlex.split(command), JobSpec()
    ).command.details


@pytest.mark.parametrize(("command", "env", "expected"), COMMANDS)
def test_commands(command, env, expected):
    launch = read(command, env)
    assert {key: getattr(launch, key) for key in expected} == expected


@pytest.mark.parametrize(
    "command",
    [
        "python train.py",
        "srun torchrun --nnodes 2 t.py",
        "python t.py --by torchrun x",
        "echo torchrun",
        "accelerate launch --config_file /c --use_deepspeed t",
        "accelerate launch --config_file /c --mpirun_hostfile f t",
    ],
)
def test_other_commands(command):
    assert read(command) is None


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --rdzv c10d t",
        "torchrun --new-flag t",
        "torchrun --nnodes= t",
        "torchrun --nnodes",
    ],
)
def test_flags_that_cannot_be_read(command):
    with pytest.raises(BadInput):
        read(command)


@pytest.mark.full
def test_against_torchs_own_parsers():
    run = pytest.importorskip("torch.distributed.run")
    from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

    for action in run.get_args_parser()._actions:
        for flag in action.option_strings:
            assert (
                read(
                    f"torchrun {flag} {'' if action.nargs == 0 else 1} --rdzv-id last t.py"
                ).rdzv_id
                == "last"
            )
    for text in ENDPOINTS:
        try:
            theirs = parse_rendezvous_endpoint(text, 29400)
        except ValueError:
            theirs = None
        ours = read_endpoint(text)
        assert (None if isinstance(ours, str) else ours) == theirs


@pytest.mark.parametrize(
    "saved", [CONFIG.replace("\n", end) for end in ("\r", "\r\n")] + [f"\ufeff{CONFIG}"]
)
def test_a_config_file_as_editors_save_it(saved):
    command = "accelerate launch --config_file=/c t"
    assert read(command, config=saved) == read(command)


@pytest.mark.parametrize(
    "config",
    [
        "{num_machines: 2, main_process_ip: n1, main_process_port: 7000}",
        "  num_machines: 2\n  main_process_ip:\n    n1\n  main_process_port: 7_000\n",
        "head: &head n1\n'num_machines': 2\nmain_process_ip: *head\nmain_process_port: 7000\n",
        "num_machines: 2\nmain_process_ip: n1\nmain_process_port: 7000\n# mpirun_hostfile: old\n",
    ],
)
def test_a_config_file_in_any_of_yamls_spellings(config):
    launch = read("accelerate launch --config_file /c t.py", config=config)
    assert (launch.max_nodes, launch.endpoint) == (2, "n1:7000")


@pytest.mark.parametrize(
    "config",
    ["a: [SECRET", "- SECRET", "a: !!python/name:os.SECRET", "[" * 5000, "a: b\n" * 20_000],
    ids=["cut short", "a list", "code", "nested", "large"],
)
def test_a_config_file_that_cannot_be_read_is_named_but_not_quoted(config):
    with pytest.raises(BadInput, match="/c ") as refusal:
        read("accelerate launch --config_file /c t.py", config=config)
    assert "SECRET" not in str(refusal.value)
