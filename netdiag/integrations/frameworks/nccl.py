"""NCCL's sockets (its `misc/socket.cc`, `os/linux.cc`, `bootstrap.cc` and `misc/param.cc`)."""

import re
from collections.abc import Iterator
from functools import partial

from netdiag.core import causes
from netdiag.core.errors import BadInput
from netdiag.engine.host.addresses import is_in_network, is_ipv6, without_zone
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, Undecided, known, once_per_system
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.engine.resolution.routes import drawback_of_held
from netdiag.facts.prediction import LocalAddress, Prediction, SettingOrigin
from netdiag.facts.readings import Reading
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Variables
from netdiag.integrations.framework import Framework, Sockets
from netdiag.integrations.frameworks.rules import (
    failing,
    first_of_each,
    is_running,
    links_of,
    resolved,
    using,
)
from netdiag.integrations.frameworks.torch_backend import (
    GPU_FOLDERS,
    TORCH_THREADS,
    BackendDetection,
    TorchStore,
    has_only_amd_gpus,
)
from netdiag.integrations.signature import (
    HOST,
    PORT,
    Gravity,
    Signature,
    Weight,
)

VARIABLE, FAMILY, COMM_ID = "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID"
PACKAGES = ("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu11")
HARMLESS_VARIABLES = """
    ALGO ASYNC_ERROR_HANDLING BLOCKING_WAIT BUFFSIZE COLLNET_ENABLE CROSS_NIC CUMEM_ENABLE
    CUMEM_HOST_ENABLE DEBUG DEBUG_SUBSYS DMABUF_ENABLE IB_ADAPTIVE_ROUTING IB_ADDR_FAMILY
    IB_ADDR_RANGE IB_AR_THRESHOLD IB_DISABLE IB_GID_INDEX IB_HCA IB_MERGE_NICS
    IB_PCI_RELAXED_ORDERING IB_QPS_PER_CONNECTION IB_RETRY_CNT IB_ROCE_VERSION_NUM IB_SL
    IB_SPLIT_DATA_ON_QPS IB_TC IB_TIMEOUT IGNORE_CPU_AFFINITY LAUNCH_MODE MAX_CTAS MAX_NCHANNELS
    MIN_CTAS MIN_NCHANNELS MNNVL_ENABLE NET NET_GDR_LEVEL NET_GDR_READ NET_PLUGIN NSOCKS_PERTHREAD
    NTHREADS NVLS_ENABLE OOB_NET_ENABLE OOB_NET_IFNAME P2P_DISABLE P2P_LEVEL PROTO PXN_DISABLE
    RAS_ENABLE RUNTIME_CONNECT SHM_DISABLE SOCKET_FAMILY SOCKET_IFNAME SOCKET_NTHREADS VERSION
"""
RDMA_DEVICE_FILES = "/dev/infiniband"
NEWEST_KNOWN = (2, 32)
MAX_INTERFACES = 16
# Without a setting, the first of these that matches anything.
DEFAULTS = {
    "ib": "all ib* interfaces",
    "^docker,lo,virbr": "all but docker, lo",
    "docker": "nothing but docker*",
    "lo": "nothing but loopback",
    "virbr": "nothing but virbr*",
}


SIGNATURES = (
    Signature(
        "interface found",
        r"no socket interface found|No usable listening interface found|Socket "
        r": no interface",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "NCCL WARN Bootstrap : no socket interface found",
        "NCCL INFO Bootstrap : Using eth0:10.0.0.1<0>",
    ),
    Signature(
        "interface found",
        r"No IP interface found",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "NCCL WARN NET/IB : No IP interface found.",
        "NCCL INFO NET/IB : No device found.",
        gravity=Gravity.WARNING,
    ),
    Signature(
        "onnect",
        rf"(?i:connect) to {HOST}<{PORT}>.* (failed|returned (?!.*retrying))",
        causes.UNREACHABLE,
        Weight.NO_CONNECTION,
        "NCCL WARN socketPollConnect: Connect to 10.0.0.2<44317> returned 113(No route to host)",
        "NCCL INFO socketPollConnect: connect to 10.0.0.2<44317> returned Connection refused,"
        " retrying (1/34)",
        dials_peer=True,
    ),
    Signature(
        "onnect",
        r"(Call to connect|socket\w+Connect:? (connect|poll\(\))|connect) (returned|"
        r"failed|timeout).*(exceeded|timed out|refused|No route)(?!.*retrying)|"
        r"socketStartConnect: exceeded",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "NCCL WARN socketPollConnect: connect returned Connection refused, exceeded error "
        "retry count (35)",
        "NCCL INFO Call to connect returned Connection refused, retrying",
    ),
    Signature(
        "retrying",
        r"NCCL INFO .*onnect.* returned .*(refused|timed out|No route).*retrying",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "NCCL INFO Call to connect returned Connection timed out, retrying",
        "NCCL INFO Connected all rings",
        gravity=Gravity.WARNING,
    ),
    Signature(
        "is neither AF_INET",
        r"ncclSocketInit: connecting to address",
        causes.NO_INTERFACE,
        Weight.NO_CONNECTION,
        "NCCL WARN ncclSocketInit: connecting to address  with family 0 is neither AF_INET(2)"
        " nor AF_INET6(10)",
        "NCCL INFO NCCL_SOCKET_FAMILY set by environment to AF_INET",
    ),
    Signature(
        "ot completion",
        rf"Got completion (from peer {HOST}<\d+> )?with (error|status)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<47702> with error 12, opcode 0",
        "NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE",
        advice="Check the cables, and on RoCE check NCCL_IB_GID_INDEX. To see whether RDMA is at "
        "fault, run once with NCCL_IB_DISABLE=1.",
    ),
    Signature(
        "Call to ibv_",
        r"Call to ibv_(reg_\w+|create_[cq][pq]\w*) failed",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        "NCCL INFO Call to ibv_query_ece failed with error Operation not supported",
        claim="RDMA could not register memory or make a queue",
        advice="Lift the limit on locked memory: `ulimit -l unlimited`, or `--ulimit "
        "memlock=-1` with Docker.",
    ),
    Signature(
        "Call to ibv_",
        r"Call to ibv_(modify_qp|post_\w+|alloc_pd) failed(?!.*retrying)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable",
        "NCCL INFO Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34",
    ),
    Signature(
        "NET/IB",
        r"NET/IB ?: .*(async fatal event|communicator encountered a fatal error)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : mlx5_0:1 async fatal event on QP (0x7f): local access violation",
        "NCCL WARN NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)",
    ),
    Signature(
        "NET/OFI",
        r"NET/OFI .*(completed with error|[Uu]nable to (register memory|write "
        r"to endpoint)|Couldn't open)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103. Error: Unreachable remote",
        "NCCL WARN NET/OFI aws-ofi-nccl initialization failed",
        advice="With EFA, the security group must allow all traffic from and to itself.",
    ),
    Signature(
        "NET plugin",
        r"Failed to initialize any NET plugin",
        causes.NO_INTERFACE,
        Weight.NO_CONNECTION,
        "NCCL WARN Failed to initialize any NET plugin",
        "NCCL INFO NET/Plugin: Could not find: libnccl-net.so. Using internal network plugin.",
        claim="NCCL found no network, or not the one that NCCL_NET names",
    ),
    Signature(
        "/dev/shm/nccl",
        r"(?i:failed to extend|error while \w+( to)? shared memory segment) "
        r"/dev/shm/nccl(?!.*No such file)",
        causes.SHARED_MEMORY,
        Weight.OWN_FAILURE,
        "NCCL WARN Error: failed to extend /dev/shm/nccl-q7ZbTe to 9637892 bytes",
        "NCCL INFO Allocated 9637892 bytes of shared memory in /dev/shm/nccl-q7ZbTe",
    ),
    Signature(
        "shared memory segment",
        r"Error while creating shared memory segment nccl-",
        causes.SHARED_MEMORY,
        Weight.OWN_FAILURE,
        "NCCL WARN Error while creating shared memory segment nccl-shm-recv-1 (size 9637888)",
        "NCCL INFO Channel 00 : 0[0] -> 1[1] via direct shared memory",
    ),
    Signature(
        "wrong type",
        r"socket\w*: wrong type \d+ != \d+",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN socketFinalizeAccept: wrong type 4 != 3",
        "ValueError: wrong type for the learning rate",
        claim="the nodes chose different transports, as when only some have RDMA",
    ),
    Signature(
        "ismatch",
        r"Bootstrap Root : mismatch in|Mismatched NCCL version",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN Bootstrap Root : mismatch in rank count from procs 8 : 16",
        "NCCL INFO NCCL_IGNORE_NET_MISMATCH set by environment to 1",
    ),
    Signature(
        "NET/",
        r"NET/IB : .*(only one link type|incompatible devices|collective mismatch)|"
        r"NET/Socket : .*message truncated",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : Attempted to connect incompatible devices: [0]mlx5_0:1/IB and "
        "[1]mlx5_1:1/RoCE.",
        "NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE",
    ),
    Signature(
        "rank",
        r"Duplicate GPU detected : rank|rank \d+ of \d+ ranks has already checked "
        r"in",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
        "NCCL INFO comm 0x55 rank 0 nranks 2 - Init COMPLETE",
        claim="two ranks claim the same GPU or the same rank",
        advice="Give each process its own GPU, with torch.cuda.set_device(local_rank).",
    ),
    Signature(
        "Connection",
        rf"(Connection closed by remote peer|Call to recv from) {HOST}<\d+>|NET/Socket "
        r": Connection closed by remote",
        causes.PEER_DIED,
        Weight.ECHO,
        "NCCL WARN socketProgress: Connection closed by remote peer n2<38215>",
        "NCCL INFO Connection to proxy localRank 0 -> connection 0x7f",
    ),
    Signature(
        "remote process",
        r"NCCL error.*remote process exited or there was a network error|ncclRemoteEr"
        r"ror: ",
        causes.PEER_DIED,
        Weight.FAINT,
        "DistBackendError: NCCL error: remote process exited or there was a network error",
        "Waiting for the remote process to start",
    ),
    Signature(
        "Watchdog caught",
        r"Watchdog caught collective operation timeout",
        causes.COLLECTIVE_TIMEOUT,
        Weight.STALL,
        "[Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2214)",
        "[Rank 2] NCCL watchdog thread started, timeout 600000 ms",
    ),
    Signature(
        "Cuda failure",
        r"Cuda failure (\d+ )?'",
        causes.NOT_NETWORK,
        Weight.OWN_FAILURE,
        "NCCL WARN Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
        "NCCL INFO cudaDriverVersion 12040",
        claim="not the network: CUDA failed",
    ),
)


class Nccl(Framework):
    """Predicts all `ib*` interfaces, or else all but `docker*`, `lo` and `virbr*`."""

    name = "nccl"
    title = "NCCL"
    order = 30
    tested_with = "NCCL 2.27 and 2.32, the bootstrap only"
    signatures = SIGNATURES
    variables = Variables(
        address=(VARIABLE, FAMILY, COMM_ID, "NCCL_CONF_FILE"),
        other=("HOME", "NCCL_NET", "NCCL_IB_DISABLE"),
        prefix="NCCL_",
        safe_to_show=tuple(HARMLESS_VARIABLES.split()),
        files=("/etc/nccl.conf", "${NCCL_CONF_FILE:-$HOME/.nccl.conf}", "/etc/rccl.conf"),
        folders=(*GPU_FOLDERS, RDMA_DEVICE_FILES),
    )
    packages = PACKAGES
    detection = BackendDetection(name)
    sockets = Sockets(binds_one_address=True, connects_lazily=True)
    threads = TORCH_THREADS
    rendezvous = TorchStore()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        family = _setting(system, FAMILY)
        prediction = _predict(system, family)
        if prediction.trouble and family and _predict(system, None)[1:4] != prediction[1:4]:
            prediction = prediction._replace(
                setting=FAMILY,
                trouble=f"{prediction.trouble} when it may use only {family}",
                conflicting=_origins(system, FAMILY),
            )
        # Its bootstrap takes the first interface. Which others carry data depends on the topology.
        if prediction.address and not drawback_of_held(system, prediction.address):
            prediction = prediction._replace(is_doubtful=bool(prediction.trouble))
        in_files = (
            [o for o in _origins(system, prediction.setting) if o.path]
            if prediction.setting
            else []
        )
        return prediction._replace(
            evidence=tuple(f"{origin.path}:{origin.line} sets {origin.name}" for origin in in_files)
        )

    def read_host(self, system: System, job: JobSpec) -> Reading:
        from netdiag.integrations.frameworks.nccl_checks import read_transport

        return read_transport(system, partial(_setting, system), _version(system))

    def pin(self, good: Announcement) -> dict[str, str]:
        return {VARIABLE: f"={good.interface or 'INTERFACE'}"}


def matching(links: list[LocalAddress], pattern: str) -> list[LocalAddress]:
    """A leading `^`, `=` or `^=` governs the whole list, whose order counts for nothing."""
    is_negated, rest = pattern.startswith("^"), pattern.removeprefix("^")
    is_exact = rest.startswith("=")
    names = [name for item in rest.removeprefix("=").split(",") if (name := item.partition(":")[0])]

    def is_listed(interface: str) -> bool:
        return not names or (interface in names if is_exact else interface.startswith(tuple(names)))

    return first_of_each(link for link in links if is_listed(link.interface or "") != is_negated)


def _predict(system: System, family: str | None) -> Prediction:
    """NCCL_COMM_ID chooses the bootstrap's interface, but the data may take other ones."""
    if (comm_id := _setting(system, COMM_ID)) is None:
        return _for_data(system, family, None)
    bootstrap = _by_subnet(system, comm_id)
    if bootstrap.trouble:
        return bootstrap._replace(conflicting=_origins(system, COMM_ID))
    data = _for_data(system, family, bootstrap)
    links = tuple(dict.fromkeys((*bootstrap.links, *data.links)))
    return data if data.trouble else bootstrap._replace(links=links)


def _for_data(system: System, family: str | None, bootstrap: Prediction | None) -> Prediction:
    is_old = _version(system) < (2, 28)  # it ignores the interfaces' flags, and takes virbr* too
    links = [
        link
        for link in links_of(system, bool if is_old else is_running)
        if link.address != "::1" and family != ("AF_INET" if is_ipv6(link.address) else "AF_INET6")
    ]
    wanted = _setting(system, VARIABLE) or ""
    if len(wanted) > 1:  # a single character counts as unset
        if found := matching(links, wanted):
            return using(system, "nccl", VARIABLE, _in_use(system, found), VARIABLE)
        return failing(
            "nccl", VARIABLE, f"finds no running interface that matches '{wanted}'", VARIABLE
        )
    for pattern, rule in DEFAULTS.items():
        if found := matching(links, pattern.removesuffix(",virbr") if is_old else pattern):
            return using(system, "nccl", rule, _in_use(system, found))
        if bootstrap:  # its subnet comes right after ib*
            return bootstrap
    return failing("nccl", "any running interface", "finds no running interface")


def _in_use(system: System, links: list[LocalAddress]) -> list[LocalAddress]:
    """Where RDMA carries the data, the sockets that set it up need just the first interface."""
    devices = system.directory(RDMA_DEVICE_FILES)
    if isinstance(devices, Unknown) and len(links) > 1:
        system.assumed_unset[RDMA_DEVICE_FILES] = devices
    if not known(devices):
        return links[:MAX_INTERFACES]
    is_off = re.match(r"\s*[-+]?(0x)?0*[1-9]", _setting(system, "NCCL_IB_DISABLE") or "")
    uses_sockets = is_off or (_setting(system, "NCCL_NET") or "").lower() == "socket"
    return links[: MAX_INTERFACES if uses_sockets else 1]


def _by_subnet(system: System, comm_id: str) -> Prediction:
    if not comm_id:
        return failing("nccl", COMM_ID, "refuses an empty value for its bootstrap address", COMM_ID)
    try:
        addresses = resolved(system, parse_endpoint(comm_id).host)
    except BadInput:
        addresses = ()
    if isinstance(interfaces := system.interfaces(), Unknown):
        raise Undecided(interfaces.reason)
    links = [
        LocalAddress(interface.name, held.address)
        for interface in interfaces
        for held in interface.addresses
        if addresses
        and is_in_network(addresses[0], f"{without_zone(held.address)}/{held.prefix_length}")
    ]
    if not links:
        return failing("nccl", COMM_ID, f"has no interface on the subnet of {comm_id}", COMM_ID)
    return using(system, "nccl", COMM_ID, links[:1], COMM_ID)


@once_per_system
def _version(system: System) -> tuple[int, int]:
    for text in map(system.package_version, PACKAGES):
        if isinstance(text, str) and (found := re.match(r"([0-9]{1,4})\.([0-9]{1,4})", text)):
            return int(found[1]), int(found[2])
    return NEWEST_KNOWN


def _conf_files(system: System) -> list[str]:
    """The user's, then the system's. RCCL, which stands in for NCCL on AMD's GPUs, has its own."""
    version, name = _version(system), "rccl" if has_only_amd_gpus(system) else "nccl"
    systems_file = f"/etc/{name}.conf"
    if version >= (2, 23) and (chosen := system.setting("NCCL_CONF_FILE")):
        return [chosen, systems_file]
    goes_by_variable = name == "nccl" and version >= (2, 30)
    home = system.setting("HOME") if goes_by_variable else system.home_in_passwd()
    if isinstance(home, Unknown):
        raise Undecided(f"the home folder is unknown, because {home.reason}")
    return [f"{home}/.{name}.conf", systems_file] if home else [systems_file]


def _values(system: System, name: str) -> Iterator[tuple[SettingOrigin, str]]:
    """In order of precedence: the environment, the user's file, then the system's."""
    if (value := system.known_variable(name)) is not None:
        yield SettingOrigin(name), value
    for path in _conf_files(system):
        for number, line in enumerate(system.text_of(path).split("\n"), 1):
            key, equals, value = line.removesuffix("\r").partition("=")
            if equals and key == name:
                yield SettingOrigin(name, path, number), value


def _setting(system: System, name: str) -> str | None:
    return next((value for _, value in _values(system, name)), None)


def _origins(system: System, name: str) -> tuple[SettingOrigin, ...]:
    return tuple(origin for origin, _ in _values(system, name))
