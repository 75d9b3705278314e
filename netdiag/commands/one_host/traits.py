"""The settings of a host that should be alike throughout a fleet."""

import hmac
import os
from collections.abc import Iterator

from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_link_local
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.node_facts import LAYOUT, PACKAGES, VARIABLES, Trait
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import all_frameworks, is_harmless_variable

MAX_VARIABLES, LONGEST_VALUE = 100, 200


def traits_of_host(
    system: System, job: JobSpec, good: Announcement | None, key: bytes
) -> tuple[Trait, ...]:
    """`key` is the same on all hosts of one run, and is never stored."""
    frameworks = all_frameworks().values()
    prefixes = "|".join(one.variables.prefix for one in frameworks if one.variables.prefix)
    variables = known(system.variable_names(f"({prefixes}).*"))[:MAX_VARIABLES]
    versions = ((name, system.package_version(name)) for one in frameworks for name in one.packages)
    return (
        *_network_traits(system, good),
        Trait(VARIABLES, "", ""),
        *(_variable_trait(system, name, key) for name in variables),
        *(
            Trait(PACKAGES, f"the version of {name}", version or "none")
            for name, version in dict(versions).items()
            if version is None or isinstance(version, str)
        ),
        *(trait for one in frameworks for trait in one.read_host(system, job).traits),
    )


def _variable_trait(system: System, name: str, key: bytes) -> Trait:
    value = system.variable_if_known(name) or ""
    if is_harmless_variable(name):
        return Trait(VARIABLES, name, f"'{shortened(value, LONGEST_VALUE)}'")
    # Without the key, not even a short password can be guessed from this.
    digest = hmac.new(key, os.fsencode(value), "sha256").hexdigest()
    return Trait(VARIABLES, name, digest[:16])


def _network_traits(system: System, good: Announcement | None) -> Iterator[Trait]:
    interfaces = known(system.interfaces())
    for interface in interfaces:
        if good and interface.name == good.interface and interface.mtu:
            yield Trait("link", "the MTU", str(interface.mtu))
    usable = sorted(
        one.name
        for one in interfaces
        if any(
            not (is_link_local(a.address) or drawback_of(a.address, one.name))
            for a in one.addresses
        )
    )
    if interfaces:
        yield Trait(LAYOUT, "the list of interfaces", ", ".join(usable[:16]) or "empty")
    settings = read_config(system).resolv_conf
    yield Trait(LAYOUT, "the name server", ", ".join(one.address for one in settings.servers))
    yield Trait(LAYOUT, "the search list", " ".join(settings.search_list) or "empty")
