"""NCCL's sockets (its `misc/socket.cc`, `os/linux.cc`, `bootstrap.cc` and `misc/param.cc`)."""

import re
from collections.abc import Iterator
from functools import partial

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
from netdiag.integrations.frameworks.nccl_signatures import SIGNATURES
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

VARIABLE = "NCCL_SOCKET_IFNAME"
FAMILY = "NCCL_SOCKET_FAMILY"
COMM_ID = "NCCL_COMM_ID"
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
# Without NCCL_SOCKET_IFNAME, NCCL takes the first of these patterns that matches an interface.
# Each value names that rule in reports.
DEFAULTS = {
    "ib": "all ib* interfaces",
    "^docker,lo,virbr": "all but docker, lo",
    "docker": "nothing but docker*",
    "lo": "nothing but loopback",
    "virbr": "nothing but virbr*",
}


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
        if prediction.trouble and family and _is_changed_by_family(system, prediction):
            prediction = prediction._replace(
                setting=FAMILY,
                trouble=f"{prediction.trouble} when it may use only {family}",
                conflicting=_origins(system, FAMILY),
            )
        # NCCL's bootstrap takes the first interface. The topology decides which others carry data,
        # so trouble on one of those may do no harm.
        if prediction.address and not drawback_of_held(system, prediction.address):
            prediction = prediction._replace(is_doubtful=bool(prediction.trouble))
        origins = _origins(system, prediction.setting) if prediction.setting else ()
        evidence = tuple(
            f"{origin.path}:{origin.line} sets {origin.name}" for origin in origins if origin.path
        )
        return prediction._replace(evidence=evidence)

    def read_host(self, system: System, job: JobSpec) -> Reading:
        from netdiag.integrations.frameworks.nccl_checks import read_transport

        return read_transport(system, partial(_setting, system), _version(system))

    def pin(self, reachable: Announcement) -> dict[str, str]:
        return {VARIABLE: f"={reachable.interface or 'INTERFACE'}"}


def matching(links: list[LocalAddress], pattern: str) -> list[LocalAddress]:
    """The first link of each interface that a pattern such as NCCL_SOCKET_IFNAME selects.

    A leading `^`, `=` or `^=` governs the whole list, and the order of the names does not matter.
    """
    is_negated = pattern.startswith("^")
    rest = pattern.removeprefix("^")
    is_exact = rest.startswith("=")
    items = rest.removeprefix("=").split(",")
    names = tuple(name for item in items if (name := item.partition(":")[0]))

    def is_listed(interface: str) -> bool:
        if not names:
            return True
        return interface in names if is_exact else interface.startswith(names)

    return first_of_each(link for link in links if is_listed(link.interface or "") != is_negated)


def _is_changed_by_family(system: System, prediction: Prediction) -> bool:
    """Whether NCCL would choose otherwise if NCCL_SOCKET_FAMILY were unset."""
    unrestricted = _predict(system, None)
    return (
        unrestricted.address != prediction.address
        or unrestricted.rule != prediction.rule
        or unrestricted.trouble != prediction.trouble
    )


def _predict(system: System, family: str | None) -> Prediction:
    comm_id = _setting(system, COMM_ID)
    if comm_id is None:
        return _predict_for_data(system, family, None)
    # NCCL_COMM_ID chooses the bootstrap's interface, but the data may take other ones.
    bootstrap = _by_subnet(system, comm_id)
    if bootstrap.trouble:
        return bootstrap._replace(conflicting=_origins(system, COMM_ID))
    data = _predict_for_data(system, family, bootstrap)
    if data.trouble:
        return data
    return bootstrap._replace(links=tuple(dict.fromkeys((*bootstrap.links, *data.links))))


def _predict_for_data(
    system: System, family: str | None, bootstrap: Prediction | None
) -> Prediction:
    # Before 2.28, NCCL ignores the interfaces' flags, and does not pass over virbr*.
    is_old = _version(system) < (2, 28)
    eligible = links_of(system) if is_old else links_of(system, is_running)
    links = [link for link in eligible if link.address != "::1" and _is_allowed_by(family, link)]
    wanted = _setting(system, VARIABLE) or ""
    # NCCL treats a value of one character as unset.
    if len(wanted) > 1:
        if selected := matching(links, wanted):
            return using(system, "nccl", VARIABLE, _links_in_use(system, selected), VARIABLE)
        trouble = f"finds no running interface that matches '{wanted}'"
        return failing("nccl", VARIABLE, trouble, VARIABLE)
    for pattern, rule in DEFAULTS.items():
        if is_old:
            pattern = pattern.removesuffix(",virbr")
        if selected := matching(links, pattern):
            return using(system, "nccl", rule, _links_in_use(system, selected))
        # NCCL tries the subnet of NCCL_COMM_ID right after the first pattern, ib*.
        if bootstrap:
            return bootstrap
    return failing("nccl", "any running interface", "finds no running interface")


def _is_allowed_by(family: str | None, link: LocalAddress) -> bool:
    if family == "AF_INET":
        return not is_ipv6(link.address)
    if family == "AF_INET6":
        return is_ipv6(link.address)
    return True


def _links_in_use(system: System, links: list[LocalAddress]) -> list[LocalAddress]:
    """Those of the selected links on which NCCL opens sockets."""
    devices = system.directory(RDMA_DEVICE_FILES)
    if isinstance(devices, Unknown) and len(links) > 1:
        system.assumed_unset[RDMA_DEVICE_FILES] = devices
    if not known(devices):
        return links[:MAX_INTERFACES]
    # The pattern matches any number but 0.
    is_rdma_disabled = re.match(r"\s*[-+]?(0x)?0*[1-9]", _setting(system, "NCCL_IB_DISABLE") or "")
    if is_rdma_disabled or (_setting(system, "NCCL_NET") or "").lower() == "socket":
        return links[:MAX_INTERFACES]
    # Where RDMA carries the data, the sockets that set it up need just the first interface.
    return links[:1]


def _by_subnet(system: System, comm_id: str) -> Prediction:
    if not comm_id:
        return failing("nccl", COMM_ID, "refuses an empty value for its bootstrap address", COMM_ID)
    try:
        addresses = resolved(system, parse_endpoint(comm_id).host)
    except BadInput:
        addresses = ()
    if isinstance(interfaces := system.interfaces(), Unknown):
        raise Undecided(interfaces.reason)
    links = []
    if addresses:
        for interface in interfaces:
            for assigned in interface.addresses:
                subnet = f"{without_zone(assigned.address)}/{assigned.prefix_length}"
                if is_in_network(addresses[0], subnet):
                    links.append(LocalAddress(interface.name, assigned.address))
    if not links:
        return failing("nccl", COMM_ID, f"has no interface on the subnet of {comm_id}", COMM_ID)
    return using(system, "nccl", COMM_ID, links[:1], COMM_ID)


@once_per_system
def _version(system: System) -> tuple[int, int]:
    for package in PACKAGES:
        text = system.package_version(package)
        if not isinstance(text, str):
            continue
        if match := re.match(r"([0-9]{1,4})\.([0-9]{1,4})", text):
            return int(match[1]), int(match[2])
    return NEWEST_KNOWN


def _conf_files(system: System) -> list[str]:
    """The paths of the user's configuration file and of the system's, in that order."""
    version = _version(system)
    # RCCL, which stands in for NCCL on AMD's GPUs, has files of its own.
    library = "rccl" if has_only_amd_gpus(system) else "nccl"
    system_file = f"/etc/{library}.conf"
    if version >= (2, 23) and (user_file := system.setting("NCCL_CONF_FILE")):
        return [user_file, system_file]
    reads_home_variable = library == "nccl" and version >= (2, 30)
    home = system.setting("HOME") if reads_home_variable else system.home_in_passwd()
    if isinstance(home, Unknown):
        raise Undecided(f"the home folder is unknown, because {home.reason}")
    return [f"{home}/.{library}.conf", system_file] if home else [system_file]


def _values(system: System, name: str) -> Iterator[tuple[SettingOrigin, str]]:
    """Each value that a setting is given, with its origin, in order of precedence.

    The environment comes first, then the user's file, then the system's.
    """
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
