"""Split a shell's text into simple commands, whose words are not expanded yet."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.core.errors import BadInput
from netdiag.engine.manifests.traced_text import Traced

BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
OPERATOR = re.compile(r"\( *\)|;;&?|&&|\|\||\|&|[;&|()\n]")
REDIRECTION = re.compile(r"(?:[0-9]|&)?(<<<|<<-?|>>|[<>][&|]?)(?!\()[ \t]*")
CLOSERS = {"$(": ")", "${": "}", "(": ")", "`": "`", '"': '"'}
MAX_NESTING = 16


class SimpleCommand(NamedTuple):
    words: list[Traced]
    # This operator follows the command.
    operator: str


def simple_commands(script: Traced) -> Iterator[SimpleCommand]:
    """Redirections and here-documents are left out."""
    text = script.text
    words: list[Traced] = []
    document_ends: list[str] = []
    position = 0
    while position < len(text):
        is_in_test = any(word.text == "[[" for word in words[:3]) and words[-1].text != "]]"
        if match := BLANK.match(text, position):
            position = match.end()
        elif is_in_test and (match := re.compile(r"&&|\|\||[<>()]").match(text, position)):
            words.append(script[position : match.end()])
            position = match.end()
        elif match := REDIRECTION.match(text, position):
            position = _end_of_word(text, match.end())
            if match[1] in ("<<", "<<-"):
                document_ends.append(re.sub(r"""["'\\]""", "", text[match.end() : position]))
        elif not text.startswith("((", position) and (match := OPERATOR.match(text, position)):
            position = match.end()
            yield SimpleCommand(words, match[0].replace(" ", ""))
            words = []
            while match[0] == "\n" and document_ends:
                last_line = re.compile(rf"^[ \t]*{re.escape(document_ends.pop(0))}$", re.M)
                found = last_line.search(text, position)
                position = found.end() if found else len(text)
        else:
            end = _end_of_word(text, position)
            words.append(script[position:end])
            position = end
    yield SimpleCommand(words, "")


def _end_of_word(text: str, position: int) -> int:
    start = position
    while position < len(text):
        char = text[position]
        # A parenthesis belongs to the word in `((`, `<(` and `ARRAY=(`.
        if char == "(" and (position == start or text[position - 1] in "=<>"):
            position = _end_of_nested(text, position, "(", 0)
        elif char in "<>" and text.startswith("(", position + 1):
            position += 1
        elif char in " \t\n;&|()<>":
            break
        else:
            position = end_of_part(text, position)
    return position


def end_of_part(text: str, position: int, depth: int = 0, *, is_quoted: bool = False) -> int:
    """The end of the character, string or substitution that begins here."""
    if text[position] == "\\":
        return min(position + 2, len(text))
    if text[position] == "'" and not is_quoted:
        end = text.find("'", position + 1)
        if end < 0:
            raise BadInput("its script has a quote that is never closed")
        return end + 1
    for opener in ("$(", "${", "`", '"'):
        if text.startswith(opener, position):
            return _end_of_nested(text, position, opener, depth)
    return position + 1


def _end_of_nested(text: str, position: int, opener: str, depth: int) -> int:
    if depth > MAX_NESTING:
        raise BadInput("its script nests too deeply")
    closer = CLOSERS[opener]
    position += len(opener)
    while position < len(text):
        if text[position] == closer:
            return position + 1
        if text[position] == "(" and closer == ")":
            position = _end_of_nested(text, position, "(", depth + 1)
        else:
            position = end_of_part(text, position, depth + 1, is_quoted=opener == '"')
    raise BadInput(f"its script has a {opener} that is never closed")
