"""Tell which names are one machine, and which is this one."""

from collections.abc import Iterable

from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.addresses import unmapped
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.verdicts import begin_lookups, judge

THIS_HOST = "this host"


class Machines:
    """It remembers, so that a lookup that fails once does not split a machine in two."""

    def __init__(self) -> None:
        self._marks: dict[str, frozenset[str]] = {}

    def is_here(self, name: str) -> bool:
        return THIS_HOST in self._marks.get(name, ())

    def distinct(
        self, system: System, hosts: Iterable[Host], earlier: Iterable[Host] = ()
    ) -> tuple[Host, ...]:
        """One entry for each machine. Those of `earlier` keep their name, and come first."""
        hosts, earlier = list(hosts), list(earlier)
        config, names = read_config(system), [host.name for host in hosts]
        begin_lookups(system, config, names)
        for name in names:
            name_verdict = judge(system, config, name)
            marks = (
                [THIS_HOST]
                if name_verdict.meant_for_this_host
                else list(map(unmapped, name_verdict.addresses))
            )
            self._marks[name] = frozenset(marks) or self._marks.get(name, frozenset())
        self._marks = {
            host.name: self._marks.get(host.name, frozenset()) for host in (*earlier, *hosts)
        }

        machines: list[Host] = []
        place_of: dict[str, int] = {}
        # The earlier ones hold their places with no slots, until the source lists them again.
        for host in (*(host._replace(slots=0) for host in earlier), *hosts):
            marks = [f"name {host.name.lower()}", *self._marks[host.name]]
            place = min(
                (place_of[mark] for mark in marks if mark in place_of), default=len(machines)
            )
            machines += [host] * (place == len(machines))
            # Two names of a machine do not double what it can run.
            machines[place] = machines[place]._replace(slots=max(machines[place].slots, host.slots))
            place_of.update(dict.fromkeys(marks, place))
        return tuple(machine for machine in machines if machine.slots)
