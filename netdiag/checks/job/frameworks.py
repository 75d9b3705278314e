"""Findings and fixes for a framework that would find no address, or one that peers cannot use."""

from netdiag.checks.evidence import on_interface
from netdiag.core import causes, fixes, values
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import listed
from netdiag.engine.resolution.announce import Announcement
from netdiag.facts.prediction import WORKER_RULE, Prediction, SettingOrigin
from netdiag.integrations.frameworks.catalog import announces_name, framework

IF_IT_IS_USED = "The job fails only if it has to use that address."

FAILS = FindingKind(
    "framework-finds-no-address",
    "a framework would find no address",
    "The framework's own rule for choosing its address gives nothing here, so it stops at start. "
    "Each framework has a rule of its own, which is why a healthy host can fail just one.",
    "Give the framework its address or interface, by the flag or variable in the fix.",
    cause=causes.NO_INTERFACE,
    why_the_job_runs=IF_IT_IS_USED,
    rests_on=values.OF_THE_ADDRESSES,
)
UNUSABLE = FindingKind(
    "framework-address-unusable",
    "a framework would announce an address that peers cannot use",
    "The framework picks a loopback address, a link-local address or a container "
    "bridge as its own. It starts, but its peers then connect to themselves or time"
    " out. NCCL and Open MPI can use every interface that matches, so one bad "
    "interface among them can be enough.",
    "Give the framework its address or interface, by the flag or variable in the fix.",
    cause=causes.NO_INTERFACE,
    why_the_job_runs=IF_IT_IS_USED,
    rests_on=values.OF_THE_ADDRESSES,
)
BAD_SETTING = FindingKind(
    "interface-setting-wrong",
    "an interface setting matches nothing, or the wrong interface",
    "NCCL_SOCKET_IFNAME holds prefixes; a leading `=` makes them exact, and a leading `^` excludes "
    "them and also drops NCCL's own exclusion of `lo` and `docker0`. GLOO_SOCKET_IFNAME takes "
    "exact names only. A value copied from another cluster is the usual cause.",
    "Name an interface that `netdiag whoami` lists.",
    cause=causes.NO_INTERFACE,
    why_the_job_runs=IF_IT_IS_USED,
    rests_on=values.OF_THE_ADDRESSES,
)


def remedy(prediction: Prediction, reachable: Announcement | None) -> str:
    """The fix that makes a framework use `reachable`, this host's address that peers can reach."""
    chosen = framework(prediction.name)
    if reachable is None:
        return fixes.step(
            "No setting helps until this host shows an address that peers could reach."
        )
    if prediction.is_hopeless:
        return fixes.step(f"No setting helps: {chosen.title} needs an IPv4 address on this host.")
    if prediction.rule == WORKER_RULE:
        return fixes.alternative(
            "Give every worker this address of the coordinator:", reachable.address
        )
    return fixes.fix(*map(_removal, prediction.conflicting), chosen.fix(prediction, reachable))


def _removal(setting: SettingOrigin) -> str:
    if setting.path is None:
        return fixes.step(f"Remove {setting.name}:", f"unset {setting.name}")
    return fixes.step(
        f"Comment out {setting.name} in {setting.path}:",
        fixes.replace_lines(fixes.command(setting.path), [(setting.line, None)]),
    )


def kind_of_trouble(prediction: Prediction) -> FindingKind:
    if prediction.setting and not announces_name(prediction.name):
        return BAD_SETTING
    return FAILS if prediction.address is None else UNUSABLE


def prediction_lines(prediction: Prediction) -> list[str]:
    rule = f"{framework(prediction.name).title} chooses its address by this rule: {prediction.rule}"
    lines = [rule, *prediction.evidence]
    links = listed((on_interface(link.address, link.interface) for link in prediction.links), 8)
    if links:
        lines.append(f"this rule picks {links}")
    return lines


def framework_trouble(
    prediction: Prediction, severity: Severity, reachable: Announcement | None
) -> Finding:
    if prediction.is_doubtful:
        severity = "warning"
        effect = "so peers cannot connect if it sends data that way"
    elif prediction.address is None:
        effect = "so it stops at start"
    else:
        effect = "so peers cannot connect"
    cause = f"by {prediction.setting}, " if prediction.setting else ""
    evidence = prediction_lines(prediction)
    if reachable:
        evidence.append(f"peers could use {on_interface(reachable.address, reachable.interface)}")
    return kind_of_trouble(prediction).found(
        severity,
        f"{cause}{framework(prediction.name).title} {prediction.trouble}, {effect}",
        evidence,
        remedy(prediction, reachable),
    )


def worker_on_loopback(
    prediction: Prediction, coordinator: str, reachable: Announcement | None
) -> Finding:
    return UNUSABLE.found(
        "error",
        f"a worker of {framework(prediction.name).title} here would be known as "
        f"{prediction.address}, so workers on other nodes cannot connect to it",
        [f"workers go by their route to the coordinator, {coordinator}"],
        remedy(prediction, reachable),
    )
