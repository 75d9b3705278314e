"""What the pods of a manifest would start, and which of them would meet."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.engine.host.addresses import is_loopback, is_unspecified
from netdiag.engine.host.answers import Lookup
from netdiag.engine.manifests.containers import PlannedContainer
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.gaps import Gap
from netdiag.engine.manifests.namespace import Record
from netdiag.engine.manifests.pod_system import PodSystem
from netdiag.engine.manifests.pods import PlannedPod, PlannedRole
from netdiag.engine.manifests.shell_script import Command
from netdiag.engine.manifests.traced_text import Excerpt, Traced, joined
from netdiag.facts.spec import NOTHING, JobSpec

# These are the fields of a JobSpec that hold each value.
FIELDS = {
    values.ENDPOINT: "host",
    values.PORT: "port",
    values.SIZE: "max_nodes",
    values.RANK: "rank",
}
PROBE = "7919"
MAX_PLACES_TRIED = 64


class Written(NamedTuple):
    """Where a value of the job stands in its command or its variables."""

    excerpt: Excerpt
    # This is empty if the value stands in the command.
    variable: str = ""

    @property
    def text(self) -> str:
        return self.excerpt.whole.text[self.excerpt.start : self.excerpt.end]


class Launch(NamedTuple):
    """The job that one pod would start, as far as the manifest shows it."""

    container: PlannedContainer
    command: Command
    system: PodSystem
    job: JobSpec
    # This reads a changed command as the real one was read.
    read: Callable[[Command], JobSpec]
    # These are all the commands of the container, in their order.
    commands: Sequence[Command] = ()
    # The keys are those of FIELDS. `job` has no value for them.
    unknown: Mapping[str, Gap] = NOTHING
    # This clause says why netdiag cannot be sure of what the pod starts.
    doubt: str = ""
    # The launcher would read this file, which only the image can have.
    unseen_file: str = ""
    # The container starts this many jobs, one after the other.
    turns: int = 1

    @property
    def pod(self) -> PlannedPod:
        return self.container.pod

    @property
    def role(self) -> PlannedRole:
        return self.container.pod.role

    @property
    def record(self) -> Record | None:
        """What the cluster's DNS would have for the endpoint."""
        return self.system.record_for(self.job.host or "")

    @property
    def leader(self) -> PlannedPod | None:
        """The one pod to which the endpoint leads from here, if there is such a pod."""
        if not self.job.host:
            return None
        lookup = self.system.lookup(self.job.host)
        if isinstance(lookup, Lookup) and len(lookup.addresses) == 1:
            (address,) = lookup.addresses
            if address == self.pod.pod.address or is_loopback(address) or is_unspecified(address):
                return self.pod
        record = self.record
        return record.pods[0] if record and len(record.pods) == 1 else None

    @property
    def assumptions(self) -> list[Assumption]:
        return [*self.job.assumptions, *self.role.plan.assumptions]

    @property
    def command_field(self) -> Field:
        fields = (self.container.field(name) for name in ("args", "command"))
        return next((field for field in fields if field.is_set), self.container.spec)

    def locate(self, value: str) -> Written | None:
        """Find a value by changing each place that has its text, and reading the job again.

        So no launcher has to say where it looks.
        """
        field = FIELDS[value]
        text = getattr(self.job, field)
        if text is None:
            return None
        pattern = re.compile(rf"(?<![\w.-]){re.escape(str(text))}(?![\w.-])", re.I)
        return self._first_place(pattern, field, [PROBE])

    def locate_refused_endpoint(self) -> Written | None:
        pattern = re.compile(r"(?<=[=])(?!.*=).+|^[^-=][^=]*$", re.S)
        return self._first_place(pattern, "host", [PROBE, f"{PROBE}:1"])

    def _first_place(
        self, pattern: re.Pattern[str], field: str, probes: Sequence[str]
    ) -> Written | None:
        for number, written in enumerate(self._places(pattern)):
            if number >= MAX_PLACES_TRIED:
                break
            for probe in probes:
                if str(getattr(self.with_text(written, probe), field)) == PROBE:
                    return written
        return None

    def _places(self, pattern: re.Pattern[str]) -> Iterator[Written]:
        texts = [("", word) for word in self.command.words]
        for variable, text in (*texts, *self.command.variables.items()):
            for match in pattern.finditer(text.text):
                yield Written(Excerpt(text, match.start(), match.end()), variable)

    def with_text(self, written: Written, text: str) -> JobSpec:
        """The job as it would be with another text in that place."""
        whole, start, end = written.excerpt
        new = joined([whole[:start], Traced(text), whole[end:]])
        command = self.command
        if written.variable:
            variables = {**command.variables, written.variable: new}
            return self.read(command._replace(variables=variables))
        words = [new if word is whole else word for word in command.words]
        return self.read(command._replace(words=words))

    def field_of(self, written: Written | None) -> Field:
        """The field in which the value is written, or else where the job's command begins."""
        if written and written.excerpt.field:
            return written.excerpt.field
        first_word = self.command.words[0] if self.command.words else Traced()
        return Excerpt(first_word, 0, len(first_word)).field or self.command_field


class Meeting(NamedTuple):
    """The pods that would go to one endpoint. Of a large role, a few stand for all."""

    launches: Sequence[Launch]
    # This is the number of those pods in each role. It is empty if it is not known.
    counts: Mapping[PlannedRole, int]
    # Further pods, whose job netdiag could not read, may come too.
    may_have_more: bool = False
    # Each of the pods takes itself for the endpoint.
    is_split: bool = False

    @property
    def pod_count(self) -> int:
        return sum(self.counts.values())

    @property
    def size(self) -> int:
        """The number of nodes that the job waits for, or 0 if that is not known."""
        return max(launch.job.min_nodes for launch in self.launches)

    @property
    def first(self) -> Launch:
        """The pod that should start the job's server."""
        starters = (one for one in self.launches if one.job.server.starts_here or one.job.rank == 0)
        return next(starters, self.launches[0])

    @property
    def has_all_nodes(self) -> bool:
        return 1 < self.size <= self.pod_count

    @property
    def one_of_each_role(self) -> list[Launch]:
        by_role: dict[PlannedRole, Launch] = {}
        for launch in self.launches:
            by_role.setdefault(launch.role, launch)
        return list(by_role.values())

    @property
    def roles(self) -> list[PlannedRole]:
        return [launch.role for launch in self.one_of_each_role]
