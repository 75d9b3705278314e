"""The options that every diagnosis takes, and how one begins and ends."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, Protocol, TypeVar

import typer

from netdiag.cli import STARTED
from netdiag.core.deadline import Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.findings import CheckResults
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.system import System
from netdiag.report.output import Row, print_json, print_note, print_rows, print_value
from netdiag.report.results import envelope, print_results, results_rows, source_rows

if TYPE_CHECKING:
    from netdiag.commands.peer_tests.settings import PeerTests
    from netdiag.commands.snapshots.origin import Origin
    from netdiag.facts.spec import JobSpec

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Timeout = Annotated[
    float,
    typer.Option(metavar="SECONDS", help="Stop after this long, and report what is known by then."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on warnings too.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID",
        help="Ignore the finding with this id. Repeat the flag, or separate ids with commas.",
    ),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every detail.")]

Hosts = Annotated[
    list[str] | None,
    typer.Option(
        "--hosts",
        metavar="HOSTS",
        help="The hosts, such as n1,n2 or gpu[01-04]. :8 after a name means 8 workers on it.",
    ),
]
Hostfile = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="A host file of Open MPI, MPICH, Horovod, DeepSpeed or Julia."
    ),
]
Discover = Annotated[
    str | None,
    typer.Option(
        metavar="SOURCE",
        help="Get the hosts from a script, a module:Class, a host file or a DNS name.",
    ),
]
IntervalOption = Annotated[
    float,
    typer.Option(
        metavar="SECONDS", help="How long to pause before asking the --discover source again."
    ),
]
Slots = Annotated[
    int,
    typer.Option(metavar="N", help="The number of workers on a host whose entry gives no count."),
]
From = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="FILE",
        help="Diagnose a snapshot or pasted terminal output, and not this host. - is stdin.",
    ),
]
For = Annotated[
    list[str] | None,
    typer.Option(
        "--for",
        metavar="NAME",
        help="The framework that the job uses. A bad choice of address by it is then an error.",
    ),
]
TorchVersionOption = Annotated[
    str | None,
    typer.Option(metavar="X.Y", help="Assume this version of torch, and not the installed one."),
]

Pid = Annotated[
    int | None,
    typer.Option("--pid", metavar="PID", help="Take the job and its variables from this process."),
]
BANDWIDTH_HELP = (
    "Also measure TCP throughput and packet loss, which loads the network for about 15 s."
)
MIN_BANDWIDTH_HELP = "Measure it, and fail a node that is slower than this, such as 10Gbit."
# --torch-version gives the version of this package.
TORCH = "torch"
EXIT_CODES = {"ok": 0, "failed": 1, "inconclusive": 3}
# A deadline ends this much before the timeout, which leaves time to print and to exit.
SECONDS_TO_REPORT = 0.25
SECONDS_BEFORE_PROGRESS = 2.0


class HasResults(Protocol):
    @property
    def results(self) -> CheckResults: ...


Diagnosis = TypeVar("Diagnosis", bound=HasResults)


def only_one_of(flags: dict[str, object]) -> None:
    """Raise BadInput if more than one of the flags has a true value."""
    given = [flag for flag, value in flags.items() if value]
    if len(given) > 1:
        raise BadInput(f"{given[0]} cannot go with {given[1]}.")


def peer_tests(mesh: bool, bandwidth: bool, min_bandwidth: str | None) -> "PeerTests":
    from netdiag.commands.peer_tests.settings import PeerTests
    from netdiag.core.rates import parse_rate

    if min_bandwidth is None:
        return PeerTests(mesh, bandwidth)
    return PeerTests(mesh, bandwidth=True, min_bandwidth=parse_rate(min_bandwidth))


def versions_given(torch_version: str | None) -> dict[str, str]:
    return {} if torch_version is None else {TORCH: torch_version}


def ignored_ids(ignore: list[str] | None) -> set[str]:
    if not ignore:
        return set()
    from netdiag.checks.catalog import kind_named

    return {kind_named(word).id for text in ignore for word in text.replace(",", " ").split()}


def job_of_process(system: System, pid: int) -> "tuple[JobSpec, System]":
    from netdiag.commands.hangs.jobs import job_of

    if system.process(pid) is None:
        raise BadInput(f"There is no process {pid} here.")
    variables = system.environment(pid)
    if isinstance(variables, Unknown):
        raise BadInput(f"Cannot read the variables of process {pid}: {variables.reason}.")
    return job_of(system, pid)


def _source_facts(origin: "Origin") -> dict[str, Any]:
    looked_up = []
    for kind, *arguments in origin.system.answers:
        if kind == "lookup" and arguments[0]:
            looked_up.append(arguments[0])
    return {
        "from": {
            "kind": origin.kind,
            "redacted": origin.is_redacted,
            "found": origin.found,
            "ask_for": origin.commands_to_ask_for(looked_up),
        }
    }


class Run:
    """One diagnostic command, from its common options to its exit code."""

    def __init__(
        self,
        command: str,
        as_json: bool,
        timeout: float,
        strict: bool,
        ignore: list[str] | None,
        verbose: bool,
        source: str | None = None,
    ) -> None:
        self.command = command
        self.as_json = as_json
        self.timeout = checked_seconds("--timeout", timeout)
        self.strict = strict
        self.ignored = ignored_ids(ignore)
        self.verbose = verbose
        self.origin: Origin | None = None
        if source is not None:
            from netdiag.commands.snapshots.origin import open_origin

            self.origin = open_origin(source)

    def system(self, wait: float = 0.0) -> System:
        return self.origin.system if self.origin else LiveSystem(self.deadline(wait))

    def endpoints(self, given: list[str] | None) -> list[str]:
        """The endpoints that the user gave, or else those in the file of --from.

        A redacted file has made-up names, which the user could not know.
        """
        if given:
            return given
        return list(self.origin.endpoints) if self.origin else []

    def deadline(self, wait: float = 0.0) -> Deadline:
        """The diagnosis's deadline. Up to `wait` seconds of waiting do not count against it."""
        elapsed = time.monotonic() - STARTED
        left = self.timeout + wait - elapsed - SECONDS_TO_REPORT
        # Without this floor, start-up would use up a tiny timeout before the first question.
        left = max(left, self.timeout / 2)
        return Deadline(min(left, self.timeout))

    @contextmanager
    def progress(self, awaited: str = "the resolver") -> Iterator[None]:
        note = f"still waiting for {awaited} (at most {self.timeout:g} s; see --timeout)"
        timer = threading.Timer(SECONDS_BEFORE_PROGRESS, print_note, [note])
        timer.daemon = True
        # No thread can start in a container that is at its limit of processes.
        with suppress(RuntimeError):
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def finish(
        self,
        diagnosis: Diagnosis,
        as_text: Callable[[Diagnosis, CheckResults, bool], Iterable[Row]],
        as_json: Callable[[Diagnosis], dict[str, object]],
        said: str = "",
    ) -> NoReturn:
        """`said` is what the report says before its findings, which need not repeat it."""
        results = diagnosis.results.ranked(self.ignored)
        status = results.status(self.strict)
        source = _source_facts(self.origin) if self.origin else {}
        if self.as_json:
            print_json(envelope(self.command, status, results, {**as_json(diagnosis), **source}))
        else:
            rows = [*as_text(diagnosis, results, self.verbose), *results_rows(results, said)]
            if source:
                rows += source_rows(**source["from"])
            print_rows(rows)
        raise typer.Exit(EXIT_CODES[status])

    def finish_with_value(self, value: str | None, why_none: CheckResults) -> NoReturn:
        """Print a bare value for scripts. Without one, print the reasons on stderr and fail."""
        if value is not None:
            print_value(value)
            raise typer.Exit
        print_results(why_none.ranked(), sys.stderr)
        raise typer.Exit(EXIT_CODES[why_none.status()] or 1)


class WaitingNotes:
    """Say what a `--wait` is waiting for, seldom enough for a log."""

    SECONDS_BETWEEN = 10.0

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._next_note = Deadline(0)

    def say(self, awaited: str) -> None:
        if self._next_note.passed() and not self._deadline.passed():
            print_note(f"waiting for {awaited} ({self._deadline.left():.0f} s left)")
            self._next_note = Deadline(self.SECONDS_BETWEEN)
