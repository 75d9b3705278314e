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
    # This is the interface's index in the kernel, or 0 if that is not known.
    interface_number: int = 0


class ChannelPlan(NamedTuple):
    """One way in which a framework may spread parallel channels over a host's links."""

    addresses: tuple[str, ...]
    channels: int
    # An address gets at most this many channels before the next gets its first.
    in_a_row: int = 1


class SettingOrigin(NamedTuple):
    name: str
    # The path is None for a variable of the environment.
    path: str | None = None
    line: int = 0


class Prediction(NamedTuple):
    name: str
    # This is None if the framework would fail, and a name if the framework announces names.
    address: str | None
    rule: str
    # This says why the framework fails, or why peers cannot use what it announces.
    trouble: str | None = None
    # The framework uses all of these addresses.
    links: tuple[LocalAddress, ...] = ()
    # This variable of the user's decided the address.
    setting: str | None = None
    # Workers use this address. It is set if they choose by another rule, and the endpoint is known.
    worker_address: str | None = None
    # No setting of the framework can cure the trouble.
    is_hopeless: bool = False
    # This says why there is no prediction.
    unknown: str | None = None
    # These lines add to what the rule and the links show.
    evidence: tuple[str, ...] = ()
    # The user must remove these settings, or naming an interface will not help.
    conflicting: tuple[SettingOrigin, ...] = ()
    # This is the framework's version, if the fix depends on it.
    version: Version | None = None
    # The prediction comes from another of the job's frameworks, which reports any trouble.
    is_borrowed: bool = False
    # The trouble is on a link that the framework may not use.
    is_doubtful: bool = False
    # The framework follows one of these plans, if it chooses among its links by their speed.
    channel_plans: tuple[ChannelPlan, ...] = ()

    def lent_to(self, name: str, rule: str) -> "Prediction":
        return self._replace(name=name, rule=rule, setting=None, is_borrowed=True)
