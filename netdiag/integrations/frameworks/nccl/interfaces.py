"""Which interfaces NCCL's sockets use (its `misc/socket.cc`, `os/linux.cc` and `bootstrap.cc`)."""

from netdiag.core.errors import BadInput
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_in_network, is_ipv6, without_zone, zone_of
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, Undecided, known
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.engine.resolution.routes import drawback_of_held
from netdiag.facts.prediction import LocalAddress, Prediction
from netdiag.integrations.frameworks.nccl.channels import LinkChoice, choose_links, must_use_one_of
from netdiag.integrations.frameworks.nccl.settings import Settings, number_of
from netdiag.integrations.frameworks.nccl.transport import SOCKET, UNKNOWN, transport_on
from netdiag.integrations.frameworks.rules import (
    failing,
    first_of_each,
    is_running,
    links_of,
    resolved,
    using,
)

VARIABLE = "NCCL_SOCKET_IFNAME"
FAMILY = "NCCL_SOCKET_FAMILY"
COMM_ID = "NCCL_COMM_ID"
RDMA_DEVICE_FILES = "/dev/infiniband"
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


def predict_interfaces(settings: Settings) -> Prediction:
    family = settings.get(FAMILY)
    prediction = _predict(settings, family)
    if prediction.trouble and family and _is_changed_by_family(settings, prediction):
        prediction = prediction._replace(
            setting=FAMILY,
            trouble=f"{prediction.trouble} when it may use only {family}",
            conflicting=settings.origins(FAMILY),
        )
    origins = settings.origins(prediction.setting) if prediction.setting else ()
    cited = (f"{origin.path}:{origin.line} sets {origin.name}" for origin in origins if origin.path)
    return prediction._replace(
        evidence=(*cited, *prediction.evidence),
        is_doubtful=bool(prediction.trouble) and _may_get_by(settings.system, prediction),
    )


def _may_get_by(system: System, prediction: Prediction) -> bool:
    """Whether a job could run in spite of the links that look unusable from this host."""
    if prediction.address is None:
        return False
    # A link-local IPv6 address works where its interface has the same number on every node.
    unusable = [
        link.address
        for link in prediction.links
        if drawback_of_held(system, link.address) and not zone_of(link.address)
    ]
    # NCCL's bootstrap takes the first interface. Another node may have only one channel.
    if prediction.address in unusable:
        return False
    return not must_use_one_of(unusable, prediction.channel_plans, job_channels=1)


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


def _is_changed_by_family(settings: Settings, prediction: Prediction) -> bool:
    """Whether NCCL would choose otherwise if NCCL_SOCKET_FAMILY were unset."""
    unrestricted = _predict(settings, None)
    return (
        unrestricted.address != prediction.address
        or unrestricted.rule != prediction.rule
        or unrestricted.trouble != prediction.trouble
    )


def _predict(settings: Settings, family: str | None) -> Prediction:
    comm_id = settings.get(COMM_ID)
    if comm_id is None:
        return _predict_for_data(settings, family, None)
    # NCCL_COMM_ID chooses the bootstrap's interface, but the data may take other ones.
    bootstrap = _by_subnet(settings.system, comm_id)
    if bootstrap.trouble:
        return bootstrap._replace(conflicting=settings.origins(COMM_ID))
    data = _predict_for_data(settings, family, bootstrap)
    if data.trouble:
        return data
    links = {link.address: link for link in (*bootstrap.links, *data.links)}
    return bootstrap._replace(links=tuple(links.values()), channel_plans=data.channel_plans)


def _predict_for_data(
    settings: Settings, family: str | None, bootstrap: Prediction | None
) -> Prediction:
    system = settings.system
    # Before 2.28, NCCL ignores the interfaces' flags, and does not pass over virbr*.
    is_old = settings.version < (2, 28)
    eligible = links_of(system) if is_old else links_of(system, is_running)
    links = [link for link in eligible if link.address != "::1" and _is_allowed_by(family, link)]
    wanted = settings.get(VARIABLE) or ""
    # NCCL treats a value of one character as unset.
    if len(wanted) > 1:
        if selected := matching(links, wanted):
            return _using(settings, VARIABLE, selected)._replace(setting=VARIABLE)
        trouble = f"finds no running interface that matches '{wanted}'"
        return failing("nccl", VARIABLE, trouble, VARIABLE)
    for pattern, rule in DEFAULTS.items():
        if is_old:
            pattern = pattern.removesuffix(",virbr")
        if selected := matching(links, pattern):
            return _using(settings, rule, selected)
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


def _using(settings: Settings, rule: str, selected: list[LocalAddress]) -> Prediction:
    """Predict that NCCL sets up over the first link, and sends data over those that it chooses."""
    first, *others = selected[:MAX_INTERFACES]
    choice = _choose_for_data(settings, [first, *others])
    used = [first, *(link for link in others if link not in choice.unused)]
    prediction = using(settings.system, "nccl", rule, used)._replace(channel_plans=choice.plans)
    if choice.plans and len(used) <= len(others):
        passed_over = listed(link.interface or "" for link in others if link not in used)
        line = f"NCCL passes over {passed_over}, since another interface is faster or nearer"
        return prediction._replace(evidence=(line,))
    return prediction


def _choose_for_data(settings: Settings, links: list[LocalAddress]) -> LinkChoice:
    try:
        transport = transport_on(settings)
    except Undecided:
        return _choose_by_device_files(settings, links)
    # Where RDMA carries the data, the sockets that set it up need just the first interface.
    if transport.ports:
        return LinkChoice(unused=frozenset(links))
    if transport.name == UNKNOWN:
        return LinkChoice()
    try:
        return choose_links(settings, links)
    except Undecided:
        return LinkChoice()


def _choose_by_device_files(settings: Settings, links: list[LocalAddress]) -> LinkChoice:
    """The choice for a transcript, which shows no more of RDMA than its device files."""
    devices = settings.system.directory(RDMA_DEVICE_FILES)
    if isinstance(devices, Unknown) and len(links) > 1:
        settings.system.assumed_unset[RDMA_DEVICE_FILES] = devices
    if not known(devices) or number_of(settings.get("NCCL_IB_DISABLE"), 0):
        return LinkChoice()
    if (settings.get("NCCL_NET") or "").lower() == SOCKET.lower():
        return LinkChoice()
    return LinkChoice(unused=frozenset(links))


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
                    links.append(LocalAddress(interface.name, assigned.address, interface.number))
    if not links:
        return failing("nccl", COMM_ID, f"has no interface on the subnet of {comm_id}", COMM_ID)
    return using(system, "nccl", COMM_ID, links[:1], COMM_ID)
