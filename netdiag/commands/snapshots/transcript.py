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

# A prompt may begin with (env). Before its sign it has user@host:path, [user@host path], a busybox
# path, a shell's name, or nothing.
PROMPT = re.compile(
    r"\s*(\([^()]{1,60}\) ?){0,2}"
    r"(\[?[\w .!-]{1,40}@(?P<host>[\w.-]{1,255})[^\s$#%]{0,200}( [^\s$#%]{1,200})? "
    r"?|[/~][\w./~-]{0,200} ?|(ba|z|da)?sh-[\d.]+|PS [^>]{1,200})?"
    r"(?P<sign>[$#%>❯]) +(?P<command>\S.*)"  # noqa: RUF001 (a prompt's own character)
)
# These prefixes run the rest of a command as another user, on another host or in another shell.
RUNNER = re.compile(
    r"(sudo|busybox|(kubectl|oc) .*?exec .*? --|docker exec( -\S+)* \S+|ssh \S+) +|(ba)?sh "
    r"-c +['\"]"
)
COMMAND = re.compile(r"(hostname|uname -n|cat|ip|ifconfig|env|printenv|export|echo|getent|ping)\b")
# A line without a clear prompt counts as a command only if it has this simple form.
SIMPLE_COMMAND = re.compile(
    r"(\S+( (-\S+|/etc/\S+|\$\S+|a|addr|r|route|show))*)|(kubectl|docker) .*"
)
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
    # `echo $VAR` showed these values, which are probably the job's endpoints.
    echoed: list[str] = field(default_factory=list)
    lookups: dict[str, list[str]] = field(default_factory=dict)
    lacks_ip: bool = False  # This is true if the host has no `ip` program.


def is_among(name: str, names: Iterable[str]) -> bool:
    """True if the name matches one of `names`, in which a `*` stands for any text."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in names)


def parse_transcript(text: str) -> Transcript:
    transcript = Transcript()
    for command_line, lines in _sections(text, transcript):
        for command in re.split(r"\s*(?:;|&&)\s*", command_line):
            _read_output(transcript, RUNNER.sub("", command).strip("'\" "), lines)
    if not transcript.hostname:
        transcript.hostname = transcript.variables.get("HOSTNAME") or transcript.prompt_host
    return transcript


def _plain_lines(text: str) -> Iterator[str]:
    """The lines without terminal escapes and quote marks. Each fence gets a line of its own."""
    plain = TERMINAL_ESCAPES.sub("", as_plain_text(text)).replace("\u00a0", " ")
    for line in ATTACHED_FENCE.sub("\n```\n", plain).split("\n"):
        yield re.sub("^(> ?)+", "", line[:MAX_LINE])


def _sections(text: str, transcript: Transcript) -> Iterator[tuple[str, list[str]]]:
    """Yield each command with the lines after it, and note the prompt's host in `transcript`.

    Text that follows no command comes with an empty command.
    """
    command = ""
    lines: list[str] = []
    for line in _plain_lines(text):
        prompt = PROMPT.match(line)
        typed = prompt["command"] if prompt else line.strip().strip("*:").strip("`")
        is_known = COMMAND.match(RUNNER.sub("", typed))
        # A lone # may begin a comment, and a line without a prompt may be prose. Such a line counts
        # only if it holds a known command in a simple form.
        has_clear_prompt = prompt and not prompt[0].lstrip().startswith(("#", "%", ">"))
        if has_clear_prompt or (is_known and SIMPLE_COMMAND.fullmatch(typed)):
            yield command, lines
            command = typed
            lines = []
            if prompt and prompt["host"] and is_known and not RUNNER.match(typed):
                transcript.prompt_host = prompt["host"]
        elif line.lstrip().startswith(("```", "~~~")):
            # A fence after some output ends the section. A fence before any output opens it.
            if _first_line(lines):
                yield command, lines
                command = ""
            lines = []
        else:
            lines.append(line)
    yield command, lines


def _first_line(lines: list[str]) -> str:
    """The first line that is not blank, stripped, or "" if there is none."""
    for line in lines:
        if stripped := line.strip():
            return stripped
    return ""


def _read_output(transcript: Transcript, command: str, lines: list[str]) -> None:
    """Add what one command printed to the transcript."""
    words = command.split()
    program = words[0] if words else ""
    arguments = words[1:]
    first_line = _first_line(lines)
    if program == "ip" and "not found" in first_line:
        transcript.lacks_ip = True
    elif program == "ping":
        _read_ping(transcript, first_line)
    elif command in ("hostname", "uname -n", "cat /etc/hostname") and NAME.fullmatch(first_line):
        transcript.hostname = first_line
    elif command == "hostname -I" and not transcript.interfaces:
        _read_own_addresses(transcript, first_line)
    elif program in ("env", "printenv", "export"):
        _read_environment(transcript, command, lines)
    elif program == "ls" and len(arguments) == 1:
        _read_folder(transcript, arguments[0], lines)
    elif echo := re.fullmatch(r"echo \"?\$\{?(\w+)\}?\"?", command):
        _read_echo(transcript, echo[1], lines)
    elif program == "getent" and len(arguments) == 2 and arguments[0] in ("hosts", "ahosts"):
        _read_getent(transcript, arguments[1], lines)
    elif program == "cat" and len(arguments) == 1 and _holds_settings(arguments[0], transcript):
        transcript.settings_files[arguments[0]] = _file_text(lines, SETTING_LINE)
    elif program == "cat":
        _read_resolver_files(transcript, arguments, lines)
    elif program in ("ip", "ifconfig"):
        _read_resolver_files(transcript, arguments, lines)
        _read_network(transcript, command, lines)
    elif not command:
        # Text that follows no command may show any of the files that are still missing.
        missing_files = [path for path in FILE_LINES if path not in transcript.files]
        _read_resolver_files(transcript, missing_files, lines)
        _read_network(transcript, command, lines)


def _read_ping(transcript: Transcript, first_line: str) -> None:
    # Only a failure is the resolver's whole answer: ping shows just one of the addresses.
    if failure := PING_FINDS_NO_NAME.search(first_line):
        name = failure[1] or failure[2]
        transcript.lookups.setdefault(name, [])


def _read_own_addresses(transcript: Transcript, line: str) -> None:
    """Read the output of `hostname -I`, which does not name the interfaces."""
    addresses = tuple(map(InterfaceAddress, _addresses_among(line.split())))
    if addresses:
        transcript.interfaces = [Interface("?", addresses, state="unknown")]


def _read_environment(transcript: Transcript, command: str, lines: list[str]) -> None:
    for line in lines:
        if assignment := re.fullmatch(r"\s*(?:declare -x |export )?(\w+)=(.*)", line):
            name, value = assignment.groups()
            transcript.variables[name] = harmless_value(name, value.strip("'\""))
    if len(command.split()) == 1:
        transcript.has_whole_environment = True
    if filtered := FILTERED_ENV.fullmatch(command):
        transcript.sought_variables += filtered[1].replace(ANY_PART_OF_A_NAME, "*").split("|")


def _read_folder(transcript: Transcript, path: str, lines: list[str]) -> None:
    first_line = _first_line(lines)
    if "No such file" in first_line:
        transcript.folders[path] = ()
    elif not first_line.startswith("ls:"):
        transcript.folders[path] = tuple(" ".join(lines).split())


def _read_echo(transcript: Transcript, name: str, lines: list[str]) -> None:
    value = harmless_value(name, lines[0].strip() if lines else "")
    transcript.variables[name] = value
    if value and re.search("HOST|ADDR|ENDPOINT|URI", name):
        transcript.echoed.append(value)


def _read_getent(transcript: Transcript, name: str, lines: list[str]) -> None:
    if "not found" in _first_line(lines):  # The host has no `getent`.
        return
    first_words = [line.split()[0] for line in lines if line.strip()]
    transcript.lookups[name] = _addresses_among(first_words)


def _addresses_among(words: list[str]) -> list[str]:
    return [address for address in map(literal_address, words) if address]


def _read_resolver_files(transcript: Transcript, paths: list[str], lines: list[str]) -> None:
    for path, pattern in FILE_LINES.items():
        if path in paths and (text := _file_text(lines, pattern)):
            transcript.files[path] = text


def _read_network(transcript: Transcript, command: str, lines: list[str]) -> None:
    if interfaces := read_interfaces(lines):
        transcript.interfaces = interfaces
    routes = read_routes(lines)
    shows_empty_table = re.match(r"ip( -\S+)* r", command) and not _first_line(lines)
    if routes or shows_empty_table:
        transcript.routes = (transcript.routes or []) + routes


def _holds_settings(path: str, transcript: Transcript) -> bool:
    """True for a framework's file: it ends in `.conf`, or one of the variables names it."""
    if path in FILE_LINES:
        return False
    return path.endswith(".conf") or path in transcript.variables.values()


def _file_text(lines: list[str], pattern: re.Pattern[str]) -> str:
    """The text of a file whose lines match the pattern, or "" if no line does.

    Other lines become blank, so that the line numbers still hold. Each line is stripped, since
    pasting can add an indent.
    """
    kept = [line.strip() if pattern.fullmatch(line) else "" for line in lines]
    if pattern is FILE_LINES["/etc/hosts"]:
        kept = [line if _is_hosts_entry(line) else "" for line in kept]
    if not any(kept):
        return ""
    return "\n".join(kept).rstrip() + "\n"


def _is_hosts_entry(line: str) -> bool:
    # A line of `ip route` can begin with an address too.
    if not line or " dev " in line:
        return False
    return bool(literal_address(line.split()[0]))
