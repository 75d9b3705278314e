"""All signatures in the order in which a line is put to them."""

import re
from functools import cache

from netdiag.checks.catalog import all_kinds
from netdiag.checks.job.frameworks import UNUSABLE
from netdiag.commands.logs import general, other_programs
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.schedulers.catalog import all_schedulers
from netdiag.integrations.signature import Signature, Weight, bound_port

# A line without one of these, in any letter case, is passed over unread. Each costs a pass over
# the log, so they are few.
SIGNS_OF_TROUBLE = (
    *(b"error", b"exception", b"fail", b"warn", b"fatal", b"timed out", b"timeout", b"connect"),
    *(b"unable", b"cannot", b"could not", b"kill", b"denied", b"of memory", b"unreach", b"abort"),
    *(b"julia_worker", b"mismatch", b"not success", b' "get http', b"has lost", b"marked dead"),
)


def _own_report(ids: list[str], cause: CauseKind, words: str = "") -> Signature:
    """The errors by which netdiag's own commands report in a job's log."""
    return Signature(
        "error: ",
        rf"(^|[:\]] )error: (?P<claim>.*{words}.*) \[({'|'.join(ids)})\]$",
        cause,
        Weight.ABSENCE if cause == causes.MISSING else Weight.MISCONFIGURED,
        f"error: something is wrong {words} [{ids[0]}]",
        f"warning: something is wrong {words} [{ids[0]}]",
        endpoints=bound_port if cause == causes.PORT_IN_USE else None,
        advice="Follow the fix that netdiag printed below that line.",
    )


def _own_reports() -> list[Signature]:
    ids_by_cause: dict[CauseKind, list[str]] = {}
    for kind in all_kinds().values():
        if kind.cause != causes.NONE:
            ids_by_cause.setdefault(kind.cause, []).append(kind.id)
    # Loopback is one of the addresses that this finding is about, and has a cause of its own.
    loopback = _own_report([UNUSABLE.id], causes.LOOPBACK, "loopback")
    return [loopback, *(_own_report(ids, cause) for cause, ids in ids_by_cause.items())]


@cache
def all_signatures() -> list[tuple[Signature, re.Pattern[str]]]:
    """For each line, the first that matches counts. The general ones come last."""
    declared = [
        *(
            s._replace(framework=name)
            for name, one in all_frameworks().items()
            for s in one.signatures
        ),
        *(
            s
            for one in (*all_launchers().values(), *all_schedulers().values())
            for s in one.signatures
        ),
        *other_programs.SIGNATURES,
    ]
    declared.sort(key=lambda signature: -signature.weight)
    return [
        (one, re.compile(one.pattern)) for one in (*_own_reports(), *declared, *general.SIGNATURES)
    ]


@cache
def signs_of_trouble() -> tuple[bytes, ...]:
    """With the trigger of any signature whose example shows none of the usual signs."""
    extra = (
        signature.trigger.lower().encode().translate(None, b"0123456789")
        for signature, _ in all_signatures()
        if not any(sign in signature.example.lower().encode() for sign in SIGNS_OF_TROUBLE)
    )
    return tuple(dict.fromkeys((*SIGNS_OF_TROUBLE, *extra)))
