"""Hosts that `fleet` could not log in to, or that stopped answering."""

import re
from collections.abc import Iterator, Mapping

from netdiag.core import causes, fixes
from netdiag.core.findings import Blame, FindingKind, Gap, NotRun
from netdiag.engine.resolution.ranges import named

UNREACHED = FindingKind(
    "host-unreached",
    "a host does not answer on the network",
    "Connections to it timed out or found no route for several seconds, while other hosts "
    "answered. The evidence gives the message of ssh or kubectl. A host that answers but does not "
    "let netdiag in is not unreached, but unchecked.",
    "Check that the host is up, and that its link is.",
    cause=causes.UNREACHABLE,
)
SILENCE = "(No route to host|(Connection|Operation) timed out|Host is down)"
# ssh also prints one of these when the command that leads it through a jump host has ended.
THROUGH_A_JUMP_HOST = "UNKNOWN port 65535|exchange_identification"
# Each pattern in a message of ssh or kubectl maps to a reason and advice. The first match counts.
REASONS = {
    "Permission denied|[Pp]assword|authentication": (
        "the login was refused, or needs a password",
        "Put your public key on the host, or load it into ssh-agent",
    ),
    "Host key|HOST IDENTIFICATION": (
        "ssh does not trust the host's key",
        "Log in once by hand, or pass --ssh 'ssh -o StrictHostKeyChecking=accept-new'",
    ),
    "cannot be run": ("the command to log in cannot be run", "Check --ssh, or your PATH"),
    "resolve": ("the name does not resolve here", "Check the spelling of the host list"),
    "Access/permission denied": (
        "the scheduler lets only the job's own user join it",
        "Run netdiag as that user, or add --via ssh",
    ),
    "[Ff]orbidden": ("you may not run commands there", "Ask for the right to create pods/exec"),
    "host assigned|container not found|ContainerCreating|completed pod": (
        "the pod is not running",
        "`kubectl describe pod` says why",
    ),
    "refused": ("the connection was refused", "Check that sshd runs there, on that port"),
    "banner exchange": ("sshd did not greet in time", "Log in by hand, and see what hangs"),
    "in time|did not come": ("the time ran out", "Raise --timeout, or log in by hand"),
    "No route|unreachable|timed out": (
        "no connection could be made from here",
        "Check this machine's own way to the hosts",
    ),
    "exchange_identification|Connection (closed|reset) by": (
        "the connection was closed",
        "Log in by hand with `ssh -v`, and read its messages",
    ),
    "no Python": ("it has no Python 3.10 or later", "Install one, or put it on the login's PATH"),
    "executable file not found": (
        "the image has no shell",
        "Run netdiag beside the job through `kubectl debug --target`",
    ),
    "": ("the command did not run", "Run a plain command there by hand, and read its error"),
}


def is_silence(message: str) -> bool:
    """Whether the host itself did not answer, and not a jump host or an API server."""
    if re.search(THROUGH_A_JUMP_HOST, message):
        return bool(re.search(f"open failed: connect failed: {SILENCE}", message))
    ssh_pattern = rf"connect to host \S+ port \d+: {SILENCE}"
    kubectl_pattern = "error dialing backend: dial tcp .*(no route to host|i/o timeout)"
    return bool(re.search(f"{ssh_pattern}|{kubectl_pattern}", message))


def is_turned_away(message: str) -> bool:
    """Whether sshd closed the connection before authentication, as it does when it is busy."""
    if re.search("Permission denied|open failed|Connection refused|Host key|timed out", message):
        return False
    closed = r"exchange_identification|Connection (closed|reset) by \S+ port"
    return bool(re.search(closed, message))


def check_unreached(silent: Mapping[str, str]) -> Iterator[Blame]:
    if names := sorted(silent):
        finding = UNREACHED.found(
            "error",
            f"{named(names)} {'does' if len(names) == 1 else 'do'} not answer on the network",
            (f"{name}: {silent[name]}" for name in names),
            fixes.step(UNREACHED.remedy),
        )
        yield Blame(finding, tuple(names))


def login_gaps(lost: Mapping[str, str], check: str = "the checks of") -> Iterator[Gap]:
    hosts_by_pattern: dict[str, list[str]] = {}
    for name, message in lost.items():
        first_match = next(pattern for pattern in REASONS if re.search(pattern, message))
        hosts_by_pattern.setdefault(first_match, []).append(name)
    for pattern, (reason, advice) in REASONS.items():
        if names := sorted(hosts_by_pattern.get(pattern, ())):
            message = lost[names[0]].rstrip(".")
            full_reason = reason if message == reason else f'{reason} ("{message}")'
            not_run = NotRun(f"{check} {named(names)}", f"{full_reason}. {advice}", needed=True)
            # Where netdiag does not know the message, that message is the best advice.
            next_step = advice if pattern else f'The error was "{message}"'
            yield Gap(not_run, tuple(names), headline=reason, advice=next_step)
