"""Which hosts the user has chosen, and how to reach them. `fleet` and `why` pass this whole."""

from typing import NamedTuple

AUTO = "auto"
KUBECTL = "kubectl"


class HostChoice(NamedTuple):
    hosts: list[str] | None
    hostfile: str | None
    via: str
    ssh: str
    namespace: str | None
    selector: str | None
    container: str | None

    @property
    def is_given(self) -> bool:
        options = (self.hosts, self.hostfile, self.namespace, self.selector, self.container)
        return self.via != AUTO or any(option is not None for option in options)
