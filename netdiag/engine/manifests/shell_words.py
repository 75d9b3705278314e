"""Expand one word as a shell would, without running anything. What is not plain becomes a gap."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Protocol

from netdiag.core.text import shortened
from netdiag.engine.manifests.gaps import Gaps
from netdiag.engine.manifests.shell_tokens import end_of_part
from netdiag.engine.manifests.traced_text import Traced, joined

PARAMETER = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?$!-])")
IN_BRACES = re.compile(r"\$\{(\w+|[@*])(?:(:?[-=?+]|%%?|##?|//?)(.*))?\}", re.S)
PLAIN_PATTERN = re.compile(r"(\*?)([^*?\[\\$'\"`]+)(\*?)")
ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}
LONGEST_SUM = 200


class Scope(Protocol):
    gaps: Gaps
    arguments: list[Traced]

    def value_of(self, name: str) -> Traced | None:
        """The value, which may be a gap, or None if the variable is not set."""

    def set_default(self, name: str, value: Traced) -> None:
        """Set the variable, as `${NAME:=VALUE}` does."""

    def unset(self, name: str, reference: Traced) -> Traced:
        """The gap that stands for a variable that is not set."""

    def output_of(self, script: Traced) -> Traced | None:
        """What the script prints, or None if that is not known."""


def expand_text(word: Traced, scope: Scope) -> Traced:
    """The word as one text, as in an assignment."""
    return joined(text for text, _ in _parts(word, scope, is_quoted=False))


def expand_words(word: Traced, scope: Scope) -> list[Traced]:
    if word.text in ('"$@"', '"${@}"') and not scope.gaps.all_in(_needed("@", word, scope).text):
        return scope.arguments[1:]
    words: list[list[Traced]] = [[]]
    for text, is_split in _parts(word, scope, is_quoted=False):
        if not is_split:
            words[-1].append(text)
            continue
        for match in re.finditer(r"(\s+)|\S+", text.text):
            if match[1]:
                words.append([])
            else:
                words[-1].append(text[match.start() : match.end()])
    return [joined(parts) for parts in words if parts]


def _parts(word: Traced, scope: Scope, *, is_quoted: bool) -> Iterator[tuple[Traced, bool]]:
    """The parts of the word's value, and for each whether the shell splits it at spaces."""
    text = word.text
    position = 0
    while position < len(text):
        parameter = PARAMETER.match(text, position)
        end = parameter.end() if parameter else end_of_part(text, position, is_quoted=is_quoted)
        part = word[position:end]
        position = end
        if len(part) == 1:
            yield part, False
        elif part.text[0] == "'":
            yield part[1:-1], False
        elif part.text[0] == '"':
            yield joined(one for one, _ in _parts(part[1:-1], scope, is_quoted=True)), False
        elif part.text[0] != "\\":
            yield scope.gaps.spend(_substituted(part, scope)).through(part), True
        elif part.text[1] != "\n":
            keeps_backslash = is_quoted and part.text[1] not in '$`"\\'
            yield (part if keeps_backslash else part[1:]), False


def _substituted(part: Traced, scope: Scope) -> Traced:
    text = part.text
    value: Traced | None = None
    if text.startswith("$((") and text.endswith("))"):
        value = _arithmetic(part[3:-2], scope)
    elif text.startswith("$("):
        value = scope.output_of(part[2:-1])
    elif text.startswith("`"):
        value = scope.output_of(part[1:-1])
    elif match := IN_BRACES.fullmatch(text):
        value = _with_operator(part, match, scope)
    elif not text.startswith("${"):
        value = _needed(text[1:], part, scope)
    if value is None:
        return scope.gaps.unknown(f"netdiag does not run {shortened(text, 60)}")
    return value


def _needed(name: str, reference: Traced, scope: Scope) -> Traced:
    value = scope.value_of(name)
    return scope.unset(name, reference) if value is None else value


def _with_operator(part: Traced, match: re.Match[str], scope: Scope) -> Traced | None:
    name, action, operand = match.groups("")
    if not action or action.endswith("?"):
        return _needed(name, part, scope)
    if action[-1] in "-=+":
        value = scope.value_of(name)
        if value is not None and (mark := scope.gaps.first_mark_in(value.text)):
            return mark
        is_set = value is not None and not (action[0] == ":" and not value.text)
        if is_set != (action[-1] == "+"):
            return value or Traced()
        value = expand_text(part[match.start(3) : -1], scope)
        if action[-1] == "=":
            scope.set_default(name, value)
        return value
    value = _needed(name, part, scope)
    if mark := scope.gaps.first_mark_in(value.text):
        return mark
    if action[0] != "/":
        return _trimmed(value, action, operand)
    old, _, new = operand.partition("/")
    if not old or re.search(r"[*?\[\\$'\"`#%]", operand):
        return None
    if len(value) * len(new) > 1 << 20:
        return None
    return Traced(value.text.replace(old, new, -1 if action == "//" else 1))


def _trimmed(value: Traced, action: str, pattern: str) -> Traced | None:
    """Remove a prefix or a suffix. The pattern is plain text, with a `*` at its outer end."""
    match = PLAIN_PATTERN.fullmatch(pattern)
    if not match:
        return None
    star_before, literal, star_after = match.groups()
    text = value.text
    if action[0] == "#" and not star_after:
        if not star_before:
            return value[len(literal) :] if text.startswith(literal) else value
        found = text.rfind(literal) if action == "##" else text.find(literal)
        return value if found < 0 else value[found + len(literal) :]
    if action[0] == "%" and not star_before:
        if not star_after:
            return value[: -len(literal)] if text.endswith(literal) else value
        found = text.find(literal) if action == "%%" else text.rfind(literal)
        return value if found < 0 else value[:found]
    return None


def _arithmetic(expression: Traced, scope: Scope) -> Traced | None:
    text = expand_text(expression, scope).text
    if len(text) > LONGEST_SUM:
        return None
    text = re.sub(r"[A-Za-z_]\w*", lambda name: _needed(name[0], expression, scope).text, text)
    if mark := scope.gaps.first_mark_in(text):
        return mark
    if not re.fullmatch(rf"[-+*/%() 0-9]{{1,{LONGEST_SUM}}}", text):
        return None
    try:
        return Traced(str(_calculated(ast.parse(text.strip(), mode="eval").body)))
    except (SyntaxError, ArithmeticError, MemoryError):
        return None


def _calculated(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
        return ARITHMETIC[type(node.op)](_calculated(node.left), _calculated(node.right))
    raise ArithmeticError
