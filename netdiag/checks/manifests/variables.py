"""Check the launch line of one pod: its variables, and the form of its endpoint."""

import difflib
import re
from collections.abc import Iterator

from netdiag.checks.job.settings import MASTER_MALFORMED, check_master_variables
from netdiag.checks.manifests import kinds, remedies
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding, NotRun
from netdiag.engine.host.addresses import with_port
from netdiag.engine.manifests.edits import Edit
from netdiag.engine.manifests.fields import SUBSTITUTE_IT
from netdiag.engine.manifests.gaps import Gap
from netdiag.engine.manifests.traced_text import Excerpt
from netdiag.engine.resolution.endpoints import meant_endpoint
from netdiag.facts.planned_jobs import Launch
from netdiag.facts.settings import USUAL_MASTER_PORT, read_settings
from netdiag.integrations.frameworks.catalog import elastic_rendezvous_of
from netdiag.integrations.schedulers.catalog import is_a_schedulers_variable

# By difflib's measure, MASTER_ADDR and MASTER_PORT are 0.73 alike, and mean different things.
LEAST_LIKENESS = 0.85


def check_unknown_values(launch: Launch) -> Iterator[Result]:
    for value, gap in launch.unknown.items():
        if gap.unset_variable:
            yield _unset_variable(launch, value, gap)
        else:
            check = f"the check of the {value} of {launch.role.document.title}"
            yield NotRun(check, gap.reason, needed=value != values.PORT)


def _unset_variable(launch: Launch, value: str, gap: Gap) -> Fault:
    name = gap.unset_variable
    reference = Excerpt(gap.reference, 0, len(gap.reference))
    is_set = name in launch.container.command.variables
    switches = [one for one in launch.role.role.switches if re.fullmatch(one.variables, name)]
    meant = "" if is_set or switches else _meant_variable(launch, name)
    assumptions = []
    edits: list[Edit | None]
    if is_set and gap.expanded_by == "nobody":
        reason = "no shell runs the command, and Kubernetes expands only $(NAME)"
        is_plain = gap.reference.text.strip("${}") == name
        edits = [reference.edit_to(f"$({name})")] if is_plain else []
    elif is_set:
        reason = f"{name} is set only after the variable that uses it"
        edits = _definition(launch, value, name)
    elif switches:
        reason = switches[0].lack
        edits = [switches[0].edit]
    elif meant:
        reason = f"it most likely means {meant}"
        edits = [reference.edit_to(gap.reference.text.replace(name, meant, 1))]
    else:
        reason = "neither the manifest nor its operator sets it"
        edits = _definition(launch, value, name)
        if gap.expanded_by == "shell" and not is_a_schedulers_variable(name):
            claim = f"neither the image nor a webhook sets {name}"
            assumptions.append(Assumption(claim, "setting it in the manifest states that"))
    advice = ""
    if gap.expanded_by == "nobody":
        advice = "Run the command through `sh -c`."
        if not is_set:
            edits = []
            advice = f"Set {name}, and write $({name}). Or is this a template? {SUBSTITUTE_IT}"
    finding = kinds.UNSET_VARIABLE.found(
        "error",
        f"the job's {value} comes from {gap.reference.text}, which gets no value: {reason}",
        [],
        "",
    )
    field = reference.field or launch.command_field
    return Fault(finding, field, list(filter(None, edits)), assumptions, advice)


def _meant_variable(launch: Launch, name: str) -> str:
    names = list(launch.command.variables)
    if is_a_schedulers_variable(name):
        # Such a name is certainly not the image's, so a distant likeness is enough.
        ending = name.rpartition("_")[2]
        alike = [one for one in names if is_a_schedulers_variable(one) and one.endswith(ending)]
        if close := difflib.get_close_matches(name, alike, n=1, cutoff=0.5):
            return close[0]
    return "".join(difflib.get_close_matches(name, names, n=1, cutoff=LEAST_LIKENESS))


def _definition(launch: Launch, value: str, name: str) -> list[Edit | None]:
    """Set the variable to what it stands for, where the manifest leaves no doubt about that."""
    planned = launch.role
    given = launch.container.command.variables.get(name)
    index = launch.container.downward(planned.role.index_path)
    is_whole_job = len(planned.plan.roles) == 1 and len(planned.pods) > 1
    if value == values.RANK and index and (given.text == index if given else is_whole_job):
        return [remedies.new_variable(launch, name, path=planned.role.index_path)]
    if given or not is_whole_job:
        return []
    if value == values.ENDPOINT:
        better = remedies.name_for(launch.container.namespace, planned.pods[0], [planned])
        return [remedies.new_variable(launch, name, better.name), *better.edits] if better else []
    numbers = {values.SIZE: len(planned.pods), values.PORT: USUAL_MASTER_PORT}
    return [remedies.new_variable(launch, name, str(numbers[value]))] if value in numbers else []


def check_endpoint_form(launch: Launch) -> Iterator[Fault]:
    job = launch.job
    if values.ENDPOINT in launch.unknown:
        return
    for rendezvous in elastic_rendezvous_of(job.frameworks):
        if refusal := rendezvous.refusal(launch.system, job):
            yield _refused(launch, refusal)
    if job.command.launcher or not job.host:
        return
    for finding in check_master_variables(read_settings(launch.system), job.frameworks):
        if finding.id == MASTER_MALFORMED.id and not launch.container.gaps.all_in(finding.evidence):
            written = launch.locate(values.ENDPOINT)
            meant = meant_endpoint(job.host)
            edits = []
            if meant and meant.host != job.host:
                edits = remedies.edits_of_value([launch], values.ENDPOINT, meant.host)
            yield Fault(finding, launch.field_of(written), edits)


def _refused(launch: Launch, refusal: Finding) -> Fault:
    if launch.job.host:
        # The launcher's own advice names the flags, which is what the manifest needs.
        advice = " ".join(line.lstrip("# ") for line in refusal.fix.splitlines())
        return Fault(refusal, launch.field_of(None), advice=advice)
    written = launch.locate_refused_endpoint()
    meant = meant_endpoint(written.text) if written else None
    if not (written and meant):
        return Fault(refusal, launch.field_of(written))
    port = re.search(r":([0-9]{1,5})$", written.text)
    new = with_port(meant.host, meant.port or int(port[1] if port else USUAL_MASTER_PORT))
    if launch.with_text(written, new).host is None:
        # The text is that of a flag for the host alone.
        new = meant.host
    edit = written.excerpt.edit_to(new)
    return Fault(refusal, launch.field_of(written), [edit] if edit else [])
