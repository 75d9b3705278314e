"""List the commands that a container would run, through `sh -c` and the manifest's own scripts."""

import re
from collections.abc import Iterator

from netdiag.core.errors import BadInput
from netdiag.engine.manifests.containers import PlannedContainer
from netdiag.engine.manifests.gaps import Gap
from netdiag.engine.manifests.shell_programs import Container
from netdiag.engine.manifests.shell_script import Command, Shell
from netdiag.engine.manifests.traced_text import Traced, joined

SHELL = re.compile(r"(\S*/)?(ba|da|z|k|a)?sh")
# These run the command that follows in the same container, and with the same variables.
PASSES_ON = re.compile(
    r"(\S*/)?(exec|env|time|timeout|nohup|stdbuf|tini|dumb-init|netdiag|preflight|watch|busybox)"
    r"|-.*|[0-9.]+[smh]?"
)
SHELLS_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)[^}]{0,100}\}")
MAX_SCRIPT_DEPTH = 8


def commands_of(container: PlannedContainer, *, takes_last_item: bool = False) -> list[Command]:
    command = container.command
    if _script_in(container, command) is None:
        words = [_without_a_shell(container, word) for word in command.words]
        return [command._replace(words=words)]
    surroundings = container.surroundings._replace(takes_last_item=takes_last_item)
    return list(_unfolded(container, surroundings, command, 0))


def _unfolded(
    container: PlannedContainer, surroundings: Container, command: Command, depth: int
) -> Iterator[Command]:
    found = _script_in(container, command)
    if found is None:
        yield command
        return
    if depth >= MAX_SCRIPT_DEPTH:
        raise BadInput("its scripts call each other too deeply")
    script, arguments = found
    shell = Shell(command, arguments, surroundings, container.gaps)
    for inner in shell.commands_of(container.gaps.spend(script)):
        yield from _unfolded(container, surroundings, inner, depth + 1)


def _script_in(container: PlannedContainer, command: Command) -> tuple[Traced, list[Traced]] | None:
    """The text that a shell would run for this command, and its arguments from `$0` on."""
    words = command.words
    start = next((i for i, word in enumerate(words) if not PASSES_ON.fullmatch(word.text)), None)
    if start is None:
        return None
    rest = words[start:]
    if not SHELL.fullmatch(rest[0].text):
        script = container.file(rest[0].text)
        is_for_a_shell = script and not re.match(r"#!(?!.*sh\b)", script.text)
        return (script, rest) if script and is_for_a_shell and "/" in rest[0].text else None
    rest = rest[1:]
    has_text = False
    while rest and rest[0].text.startswith(("-", "+")):
        option = rest[0].text
        has_text = has_text or bool(re.fullmatch("-[a-z]*c[a-z]*", option))
        # An option that ends in `o` takes the next word, as in `-eo pipefail`.
        rest = rest[2:] if re.fullmatch("[-+][a-z]*[oO]", option) else rest[1:]
    if not rest:
        return None
    if has_text:
        return rest[0], rest[1:]
    script = container.file(rest[0].text)
    return (script, rest) if script else None


def _without_a_shell(container: PlannedContainer, word: Traced) -> Traced:
    """Put a gap in place of each `$NAME`, which only a shell would expand."""
    parts = []
    position = 0
    for match in SHELLS_REFERENCE.finditer(word.text):
        name = match[1] or match[2]
        reference = word[match.start() : match.end()]
        gap = Gap(f"no shell expands ${name}", name, reference, "nobody")
        if not container.field("command").items():
            gap = Gap(f"the image's entry point may expand ${name}")
        parts += [word[position : match.start()], container.gaps.add(gap).through(reference)]
        position = match.end()
    return joined([*parts, word[position:]])
