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
    context: str | None = None
    # This is the id or the name of a scheduler's job.
    job: str | None = None

    @property
    def is_given(self) -> bool:
        options = (self.hosts, self.hostfile, self.job)
        return self.via != AUTO or self.has_kubectl_flags or any(o is not None for o in options)

    @property
    def has_kubectl_flags(self) -> bool:
        options = (self.namespace, self.selector, self.container, self.context)
        return any(option is not None for option in options)
