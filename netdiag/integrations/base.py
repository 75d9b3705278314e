"""What every framework, launcher and scheduler declares. docs/extending.md has examples.

netdiag finds and uses each subclass with a `name` in `frameworks/`, `launchers/` or `schedulers/`.
"""

from typing import NamedTuple

from netdiag.integrations.signature import Signature

LAST = 1000


class Variables(NamedTuple):
    """The environment variables that an integration reads, by what they tell netdiag.

    The script of `snapshot --script` prints these and no others, so none may hold a secret.
    """

    # If one of these is set, preflight takes the integration to be the job's framework.
    proof: tuple[str, ...] = ()
    # If one of these is set, `whoami` warns of this framework's trouble even without --for.
    hints: tuple[str, ...] = ()
    # The framework chooses its address by these. A job's program that names one may change it.
    address: tuple[str, ...] = ()
    # The framework chooses between sockets and RDMA by these. A program may change them too.
    transport: tuple[str, ...] = ()
    # These give a worker's rank in the whole job. `why` finds the workers by them.
    rank: tuple[str, ...] = ()
    # These hold one host, or several with commas between them. A name may have a `*`.
    hosts: tuple[str, ...] = ()
    # Any other variable that a prediction reads goes here.
    other: tuple[str, ...] = ()
    # `fleet` compares the variables with this prefix between hosts.
    prefix: str | None = None
    # `fleet` shows the values of these, which are written without the prefix. It hides the rest.
    safe_to_show: tuple[str, ...] = ()
    # These files hold more variables, as NAME=VALUE. The shell expands each path.
    files: tuple[str, ...] = ()
    # A prediction depends on what these folders list.
    folders: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        choices = (*self.address, *self.transport)
        return (*self.proof, *self.hints, *choices, *self.rank, *self.hosts, *self.other)


class Integration:
    """A subclass's docstring is its row in docs/support.md."""

    # This names the integration in flags, reports and JSON.
    name = ""
    # This is the name as its makers write it.
    title = ""
    # Lower numbers come first in tables, and are asked first.
    order = LAST
    # This names the real program that the tests run, with its version.
    tested_with = ""
    # `explain` knows the integration's log lines by these.
    signatures: tuple[Signature, ...] = ()
    variables = Variables()
