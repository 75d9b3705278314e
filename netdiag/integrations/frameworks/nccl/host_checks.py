"""Checks for what would make NCCL slow or fail on this host's transport or shared memory."""

import re
from collections.abc import Iterator, Sequence

from netdiag.core import causes, fixes, values
from netdiag.core.findings import CheckResults, Finding, FindingKind, NotRun
from netdiag.core.text import counted, listed, shortened
from netdiag.engine.host.addresses import is_link_local, unmapped
from netdiag.engine.host.answers import Gid, RdmaDevice
from netdiag.engine.host.system import System, Undecided, known
from netdiag.facts.node_facts import FOR_THE_FRAMEWORK, RDMA, Trait
from netdiag.facts.readings import Reading
from netdiag.integrations.frameworks.nccl import comparison
from netdiag.integrations.frameworks.nccl.rdma_use import use_of, why_untested
from netdiag.integrations.frameworks.nccl.settings import Setting, Settings, number_of
from netdiag.integrations.frameworks.nccl.transport import (
    IB,
    NONE,
    SEARCHES_GIDS,
    UNKNOWN,
    NcclTransport,
    UsedPort,
    searched_gid,
    transport_on,
)
from netdiag.integrations.frameworks.nccl.version import JobsVersion, Release, spelled

SLOWER = "The job will run, but more slowly."
ONLY_MODELLED = "NCCL may fail by it, but netdiag knows that only from its model of NCCL."

FALLS_BACK = FindingKind(
    "nccl-falls-back-to-sockets",
    "NCCL would use sockets although the host has RDMA",
    "NCCL passes over RDMA without a warning if the device files are not in the container, "
    "libibverbs is missing, no port is active, NCCL_IB_HCA matches nothing, or EFA lacks its "
    "plugin. The job then runs over TCP, often ten times more slowly.",
    "Remove the obstacle. On InfiniBand and RoCE, NCCL_NET=IB turns the silent fallback into an "
    "error.",
    cause=causes.RDMA,
    why_the_job_runs=SLOWER,
)
NO_TRANSPORT = FindingKind(
    "nccl-net-unavailable",
    "NCCL cannot use the transport that NCCL_NET names",
    "With NCCL_NET, NCCL tries only the transport of that very name, and stops if it is missing or "
    "has no device. Its own are IB, for InfiniBand and RoCE, and Socket. Any other needs a plugin.",
    "Unset NCCL_NET, or give the host that transport.",
    cause=causes.NO_INTERFACE,
    why_the_job_runs="The job fails as soon as it uses NCCL.",
    rests_on=(values.FRAMEWORK, values.HOST, values.TRANSPORT),
)
PORTS_DOWN = FindingKind(
    "rdma-ports-down",
    "all of the host's RDMA ports are down",
    "NCCL will use sockets. If the ports are down on every node, they are taken to be unused, and "
    "this is only a note.",
    "Check the cables and the switch. If RDMA is not meant to be used, set NCCL_IB_DISABLE=1.",
    cause=causes.RDMA,
    why_the_job_runs=SLOWER,
    is_normal_on_every_node=True,
    caused_by=("rdma-port-dead",),
)
BAD_GID = FindingKind(
    "nccl-gid-index-unusable",
    "NCCL would use a GID that is empty or cannot be routed",
    "On RoCE, the GID index picks the port's source address. NCCL uses NCCL_IB_GID_INDEX without "
    "checking it, and before 2.21 its default was 0. An empty entry makes `ibv_modify_qp` fail. A "
    "link-local or RoCE v1 entry works only within one Ethernet segment. The indexes differ "
    "between hosts and containers, so a copied value is the usual cause.",
    "With NCCL 2.21 or later, unset NCCL_IB_GID_INDEX. Before that, name a RoCE v2 entry.",
    cause=causes.RDMA,
    why_the_job_runs=ONLY_MODELLED,
    caused_by=("rdma-gid-wrong",),
)
MEMLOCK = FindingKind(
    "memlock-limit-low",
    "the limit on locked memory is too low for RDMA",
    "RDMA registers its buffers, which counts against the limit on locked memory. Past it, NCCL "
    "stops with a failed `ibv_reg_mr` or `ibv_create_qp`. Slurm passes on the submitting shell's "
    "limit.",
    "Lift the limit, or give the container the capability IPC_LOCK.",
    cause=causes.RDMA,
    why_the_job_runs=ONLY_MODELLED,
    caused_by=("rdma-cannot-lock-memory",),
)
SMALL_SHM = FindingKind(
    "shared-memory-small",
    "/dev/shm is too small for NCCL",
    "NCCL before 2.24, or with a driver before CUDA 12.6, keeps buffers for the GPUs of one host "
    "in /dev/shm. A container gets 64 MiB by default, and NCCL stops when that is full.",
    "Give the container 1 GiB of /dev/shm or more. In Kubernetes, mount an `emptyDir` with "
    "`medium: Memory` there, which needs no size.",
    cause=causes.SHARED_MEMORY,
    why_the_job_runs=ONLY_MODELLED,
)
NO_VERSION = NotRun(
    "the comparison of NCCL's versions", "netdiag finds no NCCL library for the job"
)
ENOUGH_LOCKED_MEMORY = 256 << 20
ENOUGH_SHARED_MEMORY = 256 << 20
FIRST_NCCL_WITH_CUMEM = (2, 24)
FIRST_DRIVER_WITH_CUMEM = 560
# Each key is a value of `NcclTransport.obstacle`.
REPAIRS = {
    "device-file": fixes.alternative(
        "Pass the devices into the container. In Kubernetes, request the RDMA device plugin's "
        "resource. With Docker:",
        "--device=/dev/infiniband --cap-add=IPC_LOCK",
    ),
    "verbs": fixes.alternative(
        "Install rdma-core in the image. On Debian or Ubuntu:",
        "apt-get install libibverbs1 ibverbs-providers",
    ),
    "setting": fixes.step("Let NCCL take all active ports:", "unset NCCL_IB_HCA"),
    "inactive": fixes.step("A port that stays in INIT has no subnet manager. Check that one runs."),
    "down": fixes.step(PORTS_DOWN.remedy),
    "plugin": fixes.step(
        "Install aws-ofi-nccl and libfabric, and put the plugin's folder on LD_LIBRARY_PATH. If it "
        "is called libnccl-net-ofi.so, set NCCL_NET_PLUGIN=ofi."
    ),
}


def read_transport(name: str, system: System, jobs_version: JobsVersion) -> Reading:
    version = jobs_version.release
    settings = Settings(system, version)
    setting = settings.get
    version_traits = tuple(_version_traits(jobs_version))
    try:
        transport = transport_on(settings)
        findings = (
            *_check_fallback(transport, known(system.rdma_devices()), settings),
            *_check_gids(transport, setting, version),
            *_check_memlock(system, transport),
            *_check_shared_memory(system, setting, version),
        )
        rdma = use_of(name, transport, known(system.rdma_devices()), setting)
    except Undecided as gap:
        not_run = NotRun("the prediction of NCCL's transport", str(gap))
        return Reading(CheckResults((), (not_run,)), traits=version_traits)
    return Reading(
        CheckResults(findings),
        facts=_facts(transport, version),
        row=("NCCL's data", _describe(transport)),
        traits=(*version_traits, *_traits(system, transport)),
        uncompared=() if version_traits else (NO_VERSION,),
        rdma=rdma,
        untested=why_untested(transport),
    )


def _describe(transport: NcclTransport) -> str:
    ports = listed(map(_describe_port, transport.ports), 8)
    if transport.name == UNKNOWN:
        unknown = f"unknown, because {_reason(transport)}"
        return f"{unknown}; without it, {IB} over {ports}" if ports else unknown
    if transport.name == NONE:
        return f"none, because NCCL_NET names a transport, and {transport.reason}"
    if ports:
        return f"{transport.name} over {ports}"
    return f"TCP sockets, because {transport.reason}"


def _reason(transport: NcclTransport) -> str:
    if transport.plugin:
        return f"netdiag does not model the plugin {transport.plugin}"
    return transport.reason


def _facts(transport: NcclTransport, version: Release) -> dict[str, object]:
    return {
        "transport": transport.name,
        "reason": _reason(transport),
        "version": spelled(version[:2]),
        "ports": [
            {
                "device": used.device,
                "port": used.port.number,
                "link_layer": used.port.link_layer,
                "rate": used.port.rate,
                "gid_index": used.gid_index,
            }
            for used in transport.ports
        ],
    }


def _describe_port(used: UsedPort) -> str:
    if used.port.link_layer != "Ethernet":
        return f"{used.name} ({used.port.rate})"
    return f"{used.name} ({used.port.rate}, RoCE, GID index {used.gid_index})"


def _version_traits(version: JobsVersion) -> Iterator[Trait]:
    if version.origin:
        value = spelled(version.release)
        reason = f"going by {version.origin}"
        yield Trait(FOR_THE_FRAMEWORK, comparison.VERSION, value, reason, version.is_guess)


def _traits(system: System, transport: NcclTransport) -> Iterator[Trait]:
    if transport.name == NONE:  # This node has an error of its own.
        return
    ports = transport.ports
    is_guess = transport.name == IB and not _has_verbs_driver(system)
    if transport.name != UNKNOWN:
        yield Trait(RDMA, comparison.TRANSPORT, transport.name, f"as {transport.reason}", is_guess)
    if ports or (transport.plugin and transport.obstacle):
        yield Trait(RDMA, "the number of active RDMA ports", str(len(ports)))
    if ports:
        rates = {used.port.rate for used in ports}
        yield Trait(RDMA, "the RDMA link rate", " and ".join(sorted(rates)))
        kinds = {_kind_of_rdma(used) for used in ports}
        yield Trait(RDMA, "the kind of RDMA", " and ".join(sorted(kinds)))
    if transport.name == IB:
        layers = {used.port.link_layer.replace("Ethernet", "RoCE") for used in ports}
        value = " and ".join(sorted(layers))
        reason = f"over {listed(used.name for used in ports)}"
        yield Trait(FOR_THE_FRAMEWORK, comparison.LINK_LAYERS, value, reason, is_guess)


def _has_verbs_driver(system: System) -> bool:
    """Without a vendor's driver, libibverbs lists no device, and NCCL takes sockets."""
    # The package for developers brings the drivers with it.
    has_developers_package = system.has_library("libibverbs.so") is True
    return has_developers_package or bool(known(system.directory("/etc/libibverbs.d")))


def _kind_of_rdma(used: UsedPort) -> str:
    if used.gid and used.gid.version:
        return f"RoCE v{used.gid.version}"
    return used.port.link_layer


def _check_fallback(
    transport: NcclTransport, devices: Sequence[RdmaDevice], settings: Settings
) -> Iterator[Finding]:
    evidence = [
        f"{device.name}:{port.number} is {port.state} ({port.link_layer}, {port.rate})"
        for device in devices
        for port in device.ports
    ]
    if transport.name == NONE:
        yield _no_transport(transport, evidence, settings)
    elif transport.obstacle:
        effect = "would silently use TCP sockets"
        if transport.plugin:
            effect += f", unless {transport.plugin} finds another way"
        kind = PORTS_DOWN if transport.obstacle == "down" else FALLS_BACK
        yield kind.found(
            "warning",
            f"this host has {counted(len(devices), 'RDMA device')}, but {transport.reason}, so "
            f"NCCL {effect}",
            evidence,
            REPAIRS[transport.obstacle],
        )


def _no_transport(transport: NcclTransport, ports: list[str], settings: Settings) -> Finding:
    origin = settings.origins("NCCL_NET")[0]
    where = f"{origin.path}:{origin.line}" if origin.path else "the environment"
    if transport.obstacle in REPAIRS:
        repair = REPAIRS[transport.obstacle]
    elif origin.path:
        repair = fixes.step(f"Let NCCL choose its transport: take NCCL_NET out of {where}.")
    else:
        repair = fixes.step("Let NCCL choose its transport:", "unset NCCL_NET")
    wanted = shortened(settings.get("NCCL_NET") or "", 40)
    return NO_TRANSPORT.found(
        "error",
        f"NCCL_NET is '{wanted}', but {transport.reason}, so NCCL would stop at its start",
        [f"{where} sets NCCL_NET", *ports],
        repair,
    )


def _check_gids(transport: NcclTransport, setting: Setting, version: Release) -> Iterator[Finding]:
    """Warn of the first port on which NCCL would use an unusable GID."""
    for used in transport.ports:
        gid = used.gid
        gids = used.port.gids
        best = used._replace(gid_index=searched_gid(gids, setting)).gid
        # A RoCE v1 entry with an IP address passes too, as a choice that works on one segment.
        if not gids or _is_routable(gid):
            continue
        # A link-local entry passes if NCCL's own search would find nothing better.
        if gid and not _is_routable(best):
            continue
        if version >= SEARCHES_GIDS and setting("NCCL_IB_GID_INDEX"):
            repair = fixes.step("Let NCCL search for it:", "unset NCCL_IB_GID_INDEX")
        else:
            usable = best or gids[-1]
            repair = fixes.step(
                "Name a usable one:", fixes.export("NCCL_IB_GID_INDEX", usable.index)
            )
        fault = "link-local, so no router passes it" if gid else "empty, so it cannot connect"
        yield BAD_GID.found(
            "warning",
            f"NCCL would use GID index {used.gid_index} of {used.name}, which is {fault}",
            (f"index {g.index} is {unmapped(g.address)}, RoCE v{g.version or '?'}" for g in gids),
            repair,
        )
        return


def _is_routable(gid: Gid | None) -> bool:
    return gid is not None and not is_link_local(gid.address)


def _check_memlock(system: System, transport: NcclTransport) -> Iterator[Finding]:
    if not transport.ports:
        return
    limit = system.locked_memory_limit()
    if isinstance(limit, int) and limit < ENOUGH_LOCKED_MEMORY:
        yield MEMLOCK.found(
            "warning",
            f"this process may lock only {limit >> 10:,} KiB, so NCCL may fail to register its "
            "buffers",
            ["`ulimit -l` gives that limit, and the process lacks CAP_IPC_LOCK"],
            fixes.UNLIMITED_LOCKED_MEMORY,
        )


def _check_shared_memory(system: System, setting: Setting, version: Release) -> Iterator[Finding]:
    gpus = known(system.directory("/proc/driver/nvidia/gpus"))
    driver_version = system.text_of("/sys/module/nvidia/version") if gpus else ""
    if len(gpus) != 1 and not _uses_cumem(setting, version, driver_version):
        evidence = f"NCCL {spelled(version[:2])} keeps its buffers there on this host"
        yield from _check_size_of_shared_memory(system, setting, evidence)


def check_planned_shared_memory(system: System, setting: Setting) -> Iterator[Finding]:
    """Check a host of which neither NCCL's version nor the driver's is known yet."""
    if len(known(system.directory("/proc/driver/nvidia/gpus"))) > 1:
        evidence = (
            "NCCL keeps its buffers there if its version is below 2.24, or the driver's CUDA is "
            "below 12.6, and a manifest shows neither"
        )
        yield from _check_size_of_shared_memory(system, setting, evidence)


def _check_size_of_shared_memory(
    system: System, setting: Setting, evidence: str
) -> Iterator[Finding]:
    if number_of(setting("NCCL_SHM_DISABLE"), 0):
        return
    size = system.shared_memory_size()
    # A size of 0 means a tmpfs without a limit.
    if isinstance(size, int) and 0 < size < ENOUGH_SHARED_MEMORY:
        yield SMALL_SHM.found(
            "warning",
            f"/dev/shm has only {size >> 20} MiB, so NCCL may run out of it when it "
            "connects the local GPUs",
            [evidence],
            fixes.alternative(
                "In Kubernetes, mount an emptyDir with `medium: Memory` at /dev/shm. With Docker:",
                "--shm-size=1g",
            ),
        )


def _uses_cumem(setting: Setting, version: Release, driver_version: str) -> bool:
    """Whether NCCL takes its host buffers from CUDA's cuMem functions, and not from /dev/shm."""
    if version < FIRST_NCCL_WITH_CUMEM:
        return False
    if not number_of(setting("NCCL_CUMEM_HOST_ENABLE"), 1):
        return False
    major = re.match(r"[0-9]{1,5}", driver_version)
    return major is None or int(major[0]) >= FIRST_DRIVER_WITH_CUMEM
