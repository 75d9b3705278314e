"""Read the facts out of a pasted terminal session, with whatever surrounds it."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from netdiag.commands.snapshots.ip_output import RouteLine, read_interfaces, read_routes
from netdiag.core.credentials import harmless_value
from netdiag.core.saved_text import as_plain_text
from netdiag.core.text import TERMINAL_ESCAPES
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.answers import Interface, InterfaceAddress

# An optional (env), then user@host:path, [user@host path], a busybox path, or nothing.
PROMPT = re.compile(
    r"\s*(\([^()]{1,60}\) ?){0,2}"
    r"(\[?[\w .!-]{1,40}@(?P<host>[\w.-]{1,255})[^\s$#%]{0,200}( [^\s$#%]{1,200})? "
    r"?|[/~][\w./~-]{0,200} ?|(ba|z|da)?sh-[\d.]+|PS [^>]{1,200})?"
    r"(?P<sign>[$#%>❯]) +(?P<command>\S.*)"  # noqa: RUF001 (a prompt's own character)
)
RUNNER = re.compile(
    r"(sudo|busybox|(kubectl|oc) .*?exec .*? --|docker exec( -\S+)* \S+|ssh \S+) +|(ba)?sh "
    r"-c +['\"]"
)
COMMAND = re.compile(r"(hostname|uname -n|cat|ip|ifconfig|env|printenv|export|echo|getent|ping)\b")
# In a chat, a fence shares its line with the first command and the last line of output.
ATTACHED_FENCE = re.compile(r"^```(?![\w`-]* *$)|(?<=[^\s`>])``` *$", re.M)
NAME = re.compile(r"[\w][\w.-]{0,253}")
FILE_LINES = {
    "/etc/hosts": re.compile(r"\s*([0-9a-fA-F:.]*[.:][0-9a-fA-F:.]+)(\s+[\w.-]+)+\s*(#.*)?"),
    "/etc/resolv.conf": re.compile(
        r"\s*(nameserver\s+\S+|(search|domain)(\s+[\w-]*\.[\w.-]*|\s+[\w-]+\s*$)+|options(\s+[\w:-]+)+)\s*(#.*)?"
    ),
    "/etc/nsswitch.conf": re.compile(r"\s*hosts:.*"),
    "/etc/host.conf": re.compile(r"\s*multi\s+(on|off)\s*"),
}
SETTING_LINE = re.compile(r"\s*\w+=.*")
# The script of `snapshot --script` names the variables that it has looked for in this way.
FILTERED_ENV = re.compile(r"env \| grep -E '\^\((.*)\)=")
ANY_PART_OF_A_NAME = "[A-Za-z0-9_]*"
PING_FINDS_NO_NAME = re.compile(
    r"ping: (?:([\w.-]+): Name or service not known|(?:bad address '|unknown host )([\w.-]+))"
)
MAX_LINE = 100_000


@dataclass
class Transcript:
    hostname: str | None = None
    prompt_host: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    interfaces: list[Interface] = field(default_factory=list)
    routes: list[RouteLine] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    has_whole_environment: bool = False
    # The transcript shows every variable with one of these names, which may have a `*`.
    sought_variables: list[str] = field(default_factory=list)
    # These files hold a framework's variables. The text of a missing one is empty.
    settings_files: dict[str, str] = field(default_factory=dict)
    folders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    echoed: list[str] = field(default_factory=list)  # what `echo $VAR` showed: the likely endpoints
    lookups: dict[str, list[str]] = field(default_factory=dict)
    lacks_ip: bool = False  # the program of that name


def is_among(name: str, names: Iterable[str]) -> bool:
    """In `names`, a `*` stands for any text."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in names)


def parse_transcript(text: str) -> Transcript:
    found = Transcript()
    for command, lines in _sections(text, found):
        for part in re.split(r"\s*(?:;|&&)\s*", command) if command else [""]:
            _read(found, RUNNER.sub("", part).strip("'\" "), lines)
    found.hostname = found.hostname or found.variables.get("HOSTNAME") or found.prompt_host
    return found


def _sections(text: str, found: Transcript) -> Iterator[tuple[str, list[str]]]:
    """Each command with the lines after it. Text that follows no command has an empty one."""
    command, lines = "", list[str]()
    plain = TERMINAL_ESCAPES.sub("", as_plain_text(text)).replace("\u00a0", " ")
    for raw in ATTACHED_FENCE.sub("\n```\n", plain).split("\n"):
        line = re.sub("^(> ?)+", "", raw[:MAX_LINE])
        prompt, is_fence = PROMPT.match(line), line.lstrip().startswith(("```", "~~~"))
        typed = prompt["command"] if prompt else line.strip().strip("*:").strip("`")
        is_known = COMMAND.match(RUNNER.sub("", typed))
        # A lone # begins a comment, and a line without a prompt is prose, unless it is a command.
        is_bare = not prompt or prompt[0].lstrip().startswith(("#", "%", ">"))
        is_plainly_typed = is_known and re.fullmatch(
            r"(\S+( (-\S+|/etc/\S+|\$\S+|a|addr|r|route|show))*)|(kubectl|docker) .*", typed
        )
        if (prompt and not is_bare) or is_plainly_typed:
            yield command, lines
            command, lines = typed, []
            if prompt and prompt["host"] and is_known and not RUNNER.match(typed):
                found.prompt_host = prompt["host"]
        elif is_fence and any(line.strip() for line in lines):
            yield command, lines
            command, lines = "", []
        elif is_fence:
            lines = []
        else:
            lines.append(line)
    yield command, lines


def _read(found: Transcript, command: str, lines: list[str]) -> None:
    words = command.split()
    first = next((line.strip() for line in lines if line.strip()), "")
    if words[:1] == ["ip"] and "not found" in first:
        found.lacks_ip = True
    elif words[:1] == ["ping"]:
        # Only a failure is the resolver's whole answer: ping shows just one of the addresses.
        if (failed := PING_FINDS_NO_NAME.search(first)) and (name := failed[1] or failed[2]):
            found.lookups.setdefault(name, [])
    elif command in ("hostname", "uname -n", "cat /etc/hostname") and NAME.fullmatch(first):
        found.hostname = first
    elif command in ("hostname -I", "hostname -i") and not found.interfaces:
        held = tuple(InterfaceAddress(a) for word in first.split() if (a := literal_address(word)))
        found.interfaces = [Interface("?", held, state="unknown")] * (bool(held) and "-I" in words)
    elif words[:1] in (["env"], ["printenv"], ["export"]):
        pairs = (re.fullmatch(r"\s*(?:declare -x |export )?(\w+)=(.*)", line) for line in lines)
        found.variables |= {
            pair[1]: harmless_value(pair[1], pair[2].strip("'\"")) for pair in pairs if pair
        }
        found.has_whole_environment |= len(words) == 1
        if sought := FILTERED_ENV.fullmatch(command):
            found.sought_variables += sought[1].replace(ANY_PART_OF_A_NAME, "*").split("|")
    elif words[:1] == ["ls"] and len(words) == 2:
        if "No such file" in first:
            found.folders[words[1]] = ()
        elif not first.startswith("ls:"):
            found.folders[words[1]] = tuple(" ".join(lines).split())
    elif variable := re.fullmatch(r"echo \"?\$\{?(\w+)\}?\"?", command):
        found.variables[variable[1]] = value = harmless_value(
            variable[1], lines[0].strip() if lines else ""
        )
        found.echoed += [value] * bool(re.search("HOST|ADDR|ENDPOINT|URI", variable[1]) and value)
    elif words[:1] == ["getent"] and len(words) == 3 and words[1] in ("hosts", "ahosts"):
        if not re.search("not found", first):
            found.lookups[words[2]] = [
                a for line in lines if line.split() and (a := literal_address(line.split()[0]))
            ]
    elif words[:1] == ["cat"] and len(words) == 2 and _holds_settings(words[1], found):
        found.settings_files[words[1]] = _file(lines, SETTING_LINE)
    elif not command or words[0] in ("cat", "ip", "ifconfig"):
        for path, pattern in FILE_LINES.items():
            if (path in words or (not command and path not in found.files)) and (
                text := _file(lines, pattern)
            ):
                found.files[path] = text
        if words[:1] != ["cat"]:
            found.interfaces = read_interfaces(lines) or found.interfaces
            if (routes := read_routes(lines)) or (re.match(r"ip( -\S+)* r", command) and not first):
                found.routes = [*(found.routes or ()), *routes]


def _holds_settings(path: str, found: Transcript) -> bool:
    """A framework's file is named like a configuration, or one of the variables names it."""
    return path not in FILE_LINES and (path.endswith(".conf") or path in found.variables.values())


def _file(lines: list[str], pattern: re.Pattern[str]) -> str:
    """Other lines become blank, so that the line numbers still hold. Pasting can add an indent."""
    kept = [line.strip() if pattern.fullmatch(line) else "" for line in lines]
    if pattern is FILE_LINES["/etc/hosts"]:
        kept = [
            line if line and literal_address(line.split()[0]) and " dev " not in line else ""
            for line in kept
        ]
    return "\n".join(kept).rstrip() + "\n" if any(kept) else ""
