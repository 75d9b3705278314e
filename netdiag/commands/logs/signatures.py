"""All signatures in the order in which a line is put to them."""

import re
from functools import cache

from netdiag.commands.logs import general, other_programs
from netdiag.core import causes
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
# The ids of the errors by which netdiag's own commands report in a job's log.
OWN_REPORTS = {
    "port-in-use": causes.PORT_IN_USE,
    "name-unresolved|own-name-not-in-dns|own-name-stale|master-addr-unusable|name-server-dead"
    "|pod-has-no-subdomain|pod-without-cluster-dns|missing-name-cached": causes.UNRESOLVED,
    "node-unreachable|leader-unreachable|mtu-black-hole|duplicate-address|connection-unanswered"
    "|data-unacknowledged|server-not-started": causes.UNREACHABLE,
    "framework-address-unusable|framework-finds-no-address|interface-setting-wrong"
    "|no-common-interface": causes.NO_INTERFACE,
    "two-leaders|rank-conflict|job-size-differs|ip-versions-differ": causes.MISMATCH,
    "nodes-missing|workers-missing|no-leader|node-lost|torchrun-[a-z-]+": causes.MISSING,
}


def _own_report(ids: str, cause: str, words: str = "") -> Signature:
    first = ids.partition("|")[0]
    return Signature(
        "error: ",
        rf"(^|[:\]] )error: (?P<claim>.*{words}.*) \[({ids})\]$",
        cause,
        Weight.ABSENCE if cause == causes.MISSING else Weight.MISCONFIGURED,
        f"error: something is wrong {words} [{first}]",
        f"warning: something is wrong {words} [{first}]",
        endpoints=bound_port if cause == causes.PORT_IN_USE else None,
        advice="Follow the fix that netdiag printed below that line.",
    )


@cache
def all_signatures() -> list[tuple[Signature, re.Pattern[str]]]:
    """For each line, the first that matches counts. The general ones come last."""
    own = [_own_report("framework-address-unusable", causes.LOOPBACK, "loopback")]
    own += (_own_report(ids, cause) for ids, cause in OWN_REPORTS.items())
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
    return [(one, re.compile(one.pattern)) for one in (*own, *declared, *general.SIGNATURES)]


@cache
def signs_of_trouble() -> tuple[bytes, ...]:
    """With the trigger of any signature whose example shows none of the usual signs."""
    extra = (
        signature.trigger.lower().encode().translate(None, b"0123456789")
        for signature, _ in all_signatures()
        if not any(sign in signature.example.lower().encode() for sign in SIGNS_OF_TROUBLE)
    )
    return tuple(dict.fromkeys((*SIGNS_OF_TROUBLE, *extra)))
