"""Build fixes that can be pasted whole: advice is in comments, and outside text is quoted."""

import re
import shlex
import textwrap
from collections.abc import Iterable

from netdiag.core.text import printable

# With the report's indent, a comment fills 80 columns.
COMMENT_WIDTH = 76


def step(advice: str, *commands: str) -> str:
    comment = textwrap.wrap(
        printable(advice),
        COMMENT_WIDTH,
        initial_indent="# ",
        subsequent_indent="# ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join([*comment, *commands])


def alternative(advice: str, *commands: str) -> str:
    """A step whose commands are commented out, as pasting must not run them or they are partial."""
    return step(advice, *(f"#   {printable(command)}" for command in commands))


def see_explanation(condition: str, finding_id: str) -> str:
    """A step that leaves the less likely fixes to `netdiag explain`, to keep the report short."""
    return step(f"{condition}, run `netdiag explain {finding_id}`.")


def fix(*steps: str | None) -> str:
    return "\n".join(filter(None, steps))


UNLIMITED_LOCKED_MEMORY = fix(
    step("If the hard limit allows it:", "ulimit -l unlimited"),
    alternative("Or with Docker:", "--ulimit memlock=-1"),
)


def command(*words: object) -> str:
    return shlex.join(printable(str(word)) for word in words)


def export(name: str, value: object) -> str:
    return f"export {name}={command(value)}"


def append_line(path: str, text: str) -> str:
    # The file may lack its last line end.
    return command("printf", r"\n%s\n", text) + f" >> {path}"


def filter_file(path: str, pipeline: str) -> str:
    """A command that passes a file through a pipeline, and writes the result in place.

    `sed -i` would rename the file, which fails on the files that containers mount.
    """
    return f"new=$(cat {path} | {pipeline}) && printf '%s\\n' \"$new\" > {path}"


def replace_lines(path: str, replacements: Iterable[tuple[int, str | None]]) -> str:
    """A command that gives each numbered line a new text.

    A text of None comments the line out, so that the line numbers in other fixes still hold.
    """
    script = "; ".join(
        f"{number}s/^#*/#/" if text is None else f"{number}s/.*/{_sed_literal(text)}/"
        for number, text in replacements
    )
    return filter_file(path, f"LC_ALL=C sed {shlex.quote(script)}")


def _sed_literal(text: str) -> str:
    return re.sub(r"[\\/&]", r"\\\g<0>", printable(text))
