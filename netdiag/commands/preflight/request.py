"""What the user asked of a preflight."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.peer_tests.settings import PeerTests


class Request(NamedTuple):
    command: Sequence[str] = ()
    flags: JobFlags = JobFlags()
    tests: PeerTests = PeerTests()
    timeout: float | None = None
    # Starting netdiag has used this much of the timeout.
    seconds_spent: float = 0.0
    is_local_only: bool = False
    token: bytes = b""
    fix: bool = False
    # If a script starts a launcher, the hook runs another preflight with these flags.
    own_flags: Sequence[str] = ()
    # In a preflight that the hook runs, this is the launcher's process id.
    waiting_launcher: int = 0
    # This process writes to a file of its own, or for a script, and so must print all it knows.
    has_own_report: bool = True


class Tolerance(NamedTuple):
    ignored: Collection[str] = ()
    strict: bool = False
    warn_only: bool = False
