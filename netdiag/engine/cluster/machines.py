"""Tell which names are one machine, and which is this one."""

from collections.abc import Iterable

from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.addresses import unmapped
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.verdicts import begin_lookups, judge

THIS_HOST = "this host"


class Machines:
    """The machines behind host names.

    Earlier answers are remembered, so that a lookup that fails once does not split a machine.
    """

    def __init__(self) -> None:
        # A name's identities are its addresses, or only THIS_HOST. Names that share an identity
        # belong to one machine.
        self._identities: dict[str, frozenset[str]] = {}

    def is_here(self, name: str) -> bool:
        return THIS_HOST in self._identities.get(name, ())

    def distinct(
        self, system: System, hosts: Iterable[Host], earlier: Iterable[Host] = ()
    ) -> tuple[Host, ...]:
        """One entry for each machine. Those of `earlier` keep their name, and come first."""
        hosts = list(hosts)
        earlier = list(earlier)
        self._look_up(system, [host.name for host in hosts])
        # This forgets the names that are no longer listed.
        self._identities = {
            host.name: self._identities.get(host.name, frozenset()) for host in (*earlier, *hosts)
        }
        # The earlier hosts hold their positions with no slots, until the source lists them again.
        placeholders = [host._replace(slots=0) for host in earlier]
        machines = self._merge_by_machine([*placeholders, *hosts])
        return tuple(machine for machine in machines if machine.slots)

    def _look_up(self, system: System, names: list[str]) -> None:
        config = read_config(system)
        begin_lookups(system, config, names)
        for name in names:
            name_verdict = judge(system, config, name)
            if name_verdict.meant_for_this_host:
                self._identities[name] = frozenset([THIS_HOST])
            elif name_verdict.addresses:
                self._identities[name] = frozenset(map(unmapped, name_verdict.addresses))

    def _merge_by_machine(self, hosts: list[Host]) -> list[Host]:
        machines: list[Host] = []
        position_of: dict[str, int] = {}
        for host in hosts:
            identities = [f"name {host.name.lower()}", *self._identities[host.name]]
            known_positions = [position_of[key] for key in identities if key in position_of]
            if known_positions:
                position = min(known_positions)
                # Two names of a machine do not double what it can run.
                slots = max(machines[position].slots, host.slots)
                machines[position] = machines[position]._replace(slots=slots)
            else:
                position = len(machines)
                machines.append(host)
            position_of.update(dict.fromkeys(identities, position))
        return machines
