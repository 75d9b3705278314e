"""Hosts on which the frameworks choose differently. Each is n1, beside a healthy peer n2."""

from tests.lab.network import LOCALHOST

ETH0, ETH1, DOCKER0 = (
    {"eth0": ["10.0.0.1/24"]},
    {"eth1": ["10.1.0.1/24"]},
    {"docker0": ["172.17.0.1/16"]},
)
FIRST, SECOND, BRIDGE, LOOP = "10.0.0.1", "10.1.0.1", "172.17.0.1", "127.0.0.1"
NAMES = (
    "torchrun",
    "gloo",
    "nccl",
    "xgboost",
    "dask",
    "ray",
    "horovod",
    "julia",
    "deepspeed",
    "openmpi",
    "jax",
    "lightning",
    "vllm",
    "sglang",
)
BY_HOSTNAME = ("gloo", "jax", "lightning")
USUAL = dict.fromkeys(NAMES, FIRST) | {"torchrun": "n1"}
POLICY = ["route add default via 10.1.0.2 table 9", "rule add to 10.255.0.0/16 lookup 9"]
V6 = {"interfaces": {"eth0": ["fd00::1/64"]}, "gateway": "fd00::fe", "own": "fd00::1"}

# The set-up, the addresses that differ from the usual, and the frameworks that are in trouble.
WORLDS = {
    "one NIC": ({}, {}, ""),
    "two NICs": (
        {"interfaces": ETH1 | ETH0, "gateway": None, "ip": ["route add default via 10.0.0.2"]},
        dict.fromkeys(["nccl", "horovod", "julia", "deepspeed", "openmpi"], SECOND),
        "",
    ),
    "docker0 first": (
        {"interfaces": DOCKER0 | ETH0, "gateway": None, "ip": ["route add default via 10.0.0.2"]},
        dict.fromkeys(["julia", "deepspeed", "openmpi"], BRIDGE),
        "julia deepspeed openmpi",
    ),
    "own name on 127.0.1.1": (
        {"own": "127.0.1.1"},
        dict.fromkeys(BY_HOSTNAME, "127.0.1.1"),
        "gloo jax lightning",
    ),
    "own name unresolvable": (
        {"own": None},
        {"torchrun": None, "gloo": LOOP, "lightning": LOOP, "jax": None},
        "torchrun gloo jax lightning",
    ),
    "no default route": ({"gateway": None}, {"xgboost": None, "vllm": "0.0.0.0"}, "xgboost vllm"),
    "no default route, own name on 127.0.1.1": (
        {"gateway": None, "own": "127.0.1.1"},
        {"xgboost": None, "vllm": "0.0.0.0"}
        | dict.fromkeys([*BY_HOSTNAME, "dask", "ray", "sglang"], "127.0.1.1"),
        "gloo xgboost dask ray jax lightning vllm sglang",
    ),
    "a policy rule": ({"interfaces": ETH0 | ETH1, "ip": POLICY}, {"xgboost": SECOND}, ""),
    "IPv6 only": (
        V6,
        dict.fromkeys([*BY_HOSTNAME, "nccl", "ray", "deepspeed", "vllm", "sglang"], "fd00::1")
        | dict.fromkeys(["xgboost", "horovod", "julia", "openmpi"])
        | {"dask": LOOP},
        "xgboost dask horovod julia",
    ),
}


def build(lab, name):
    setup = {"interfaces": ETH0, "gateway": "10.0.0.254", "own": FIRST} | WORLDS[name][0]
    own, is_v6 = setup.pop("own"), name == "IPv6 only"
    lines = ["fd00::1 n1", "fd00::2 n2"] if is_v6 else ["10.0.0.1 n1", "10.0.0.2 n2"]
    n1 = lab.host(
        "n1", **setup, files={"hosts": [*LOCALHOST, *([f"{own} n1"] if own else []), lines[1]]}
    )
    links = (
        {"eth0": ["fd00::2/64"]} if is_v6 else {"eth0": ["10.0.0.2/24"], "eth1": ["10.1.0.2/24"]}
    )
    n2 = lab.host("n2", links, files={"hosts": [*LOCALHOST, *lines]})
    return n1, n2


def predictions(host, *flags, **options):
    return {
        entry["name"]: entry for entry in host.report("whoami", *flags, **options)["frameworks"]
    }
