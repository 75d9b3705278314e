"""What the few small programs that launch lines rely on would print or decide."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netdiag.engine.manifests.traced_text import Traced

TEXT_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
NUMBER_TESTS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


class Container(NamedTuple):
    """What a script can find out about its container."""

    # These are the keys that `hostname` takes, such as "-f", with its answers.
    names: Mapping[str, str]
    # The manifest gives these files.
    files: Mapping[str, Traced]
    # A loop's body is followed for its last item, and not for its first.
    takes_last_item: bool = False


def printed_by(words: Sequence[str], given: str | None, container: Container) -> str | None:
    """The output for the input `given`, or None if netdiag does not know it."""
    program, *arguments = words
    line = " ".join(arguments)
    if program == "hostname":
        return container.names.get(line)
    if program == "echo" and not line.startswith("-"):
        return f"{line}\n"
    if program == "seq" and (bounds := re.fullmatch("([0-9]{1,4}) ([0-9]{1,4})", line)):
        return "\n".join(map(str, range(int(bounds[1]), int(bounds[2]) + 1)))
    if arguments and arguments[-1] in container.files:
        given = container.files[arguments.pop()].text
        line = " ".join(arguments)
    if given is None:
        return None
    rows = given.splitlines()
    if program == "cat" and not arguments:
        return given
    if program == "head" and re.fullmatch("-n ?1|-1", line):
        return "".join(rows[:1])
    if program == "tr" and len(arguments) == 2:
        old, new = (argument.replace("\\n", "\n") for argument in arguments)
        return given.replace(old, new) if len(old) == len(new) == 1 else None
    if program == "cut" and (match := re.fullmatch("-d ?(.) -f ?([1-9][0-9]{0,3})", line)):
        return "\n".join(_column(row, match[1], int(match[2])) for row in rows)
    return None


def _column(row: str, separator: str, number: int) -> str:
    if separator not in row:
        return row
    return "".join(row.split(separator)[number - 1 : number])


def outcome_of_test(words: Sequence[str]) -> bool | None:
    """The result of `test` with these operands, or None unless it is one plain comparison."""
    if len(words) == 2 and words[0] in ("-z", "-n"):
        return bool(words[1]) == (words[0] == "-n")
    if len(words) != 3:
        return None
    left, comparison, right = words
    if comparison in TEXT_TESTS and not re.search(r"[*?\[]", right):
        return TEXT_TESTS[comparison](left, right)
    if comparison in NUMBER_TESTS and re.fullmatch("[0-9]{1,9} [0-9]{1,9}", f"{left} {right}"):
        return bool(NUMBER_TESTS[comparison](int(left), int(right)))
    return None
