"""The address that a framework would announce, and why."""

from typing import NamedTuple

WORKER_RULE = "the route to the coordinator"


class Version(NamedTuple):
    major: int
    minor: int
    is_assumed: bool = False

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class LocalAddress(NamedTuple):
    interface: str | None
    address: str


class SettingOrigin(NamedTuple):
    name: str
    path: str | None = None  # None for the environment
    line: int = 0


class Prediction(NamedTuple):
    name: str
    address: str | None  # None where the framework would fail; a name for one that announces names
    rule: str
    trouble: str | None = None  # why it fails, or why peers cannot use what it announces
    links: tuple[LocalAddress, ...] = ()  # all that it uses
    setting: str | None = None  # the user's variable that decided
    worker_address: str | None = None  # where workers choose otherwise, and the endpoint is known
    is_hopeless: bool = False  # no setting of the framework helps
    unknown: str | None = None  # why there is no prediction
    evidence: tuple[str, ...] = ()  # beyond the rule and the links
    conflicting: tuple[SettingOrigin, ...] = ()  # to remove, or naming an interface will not help
    version: Version | None = None  # where the fix depends on it
    is_borrowed: bool = False  # from another of the job's frameworks, which reports any trouble
    is_doubtful: bool = False  # the trouble is on a link that it may not use

    def lent_to(self, name: str, rule: str) -> "Prediction":
        return self._replace(name=name, rule=rule, setting=None, is_borrowed=True)
