"""Follow a shell script far enough to list its commands, with their words and their variables.

Nothing is run. A condition that is no plain comparison makes what depends on it uncertain.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.engine.manifests.gaps import Gap, Gaps
from netdiag.engine.manifests.shell_programs import Container, outcome_of_test, printed_by
from netdiag.engine.manifests.shell_tokens import simple_commands
from netdiag.engine.manifests.shell_words import expand_text, expand_words
from netdiag.engine.manifests.traced_text import Traced, joined

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
ARRAY = re.compile(r"\b(\w+)\[")
DECLARATIONS = ("export", "readonly", "local", "declare", "typeset")
# These change the variables that they name, in ways that are not followed.
SETTERS = ("read", "let", "mapfile", "readarray", "getopts", "printf")
# A file that activates an environment sets none of the job's own variables.
ACTIVATES = re.compile(r"(activate|conda\.sh|profile\.d/[\w.-]+|bashrc|setvars\.sh|set_env\.sh)$")
# The shell, the kubelet or nearly every image sets these.
USUAL_VARIABLES = re.compile(r"HOME|PATH|PWD|USER|RANDOM|KUBERNETES_\w+|\w+_SERVICE_(HOST|PORT)\w*")

MAX_SOURCES = 64

# This is None where netdiag cannot tell.
Truth = bool | None


class Command(NamedTuple):
    words: list[Traced]
    variables: Mapping[str, Traced]
    # This names what may have set further variables, such as a file that was sourced.
    more_variables_from: str = ""
    # This is false if it depends on a condition, or stands in a loop or a function.
    is_certain: bool = True
    # That file was sourced, and so may have changed any variable.
    sourced_file: str = ""


class _Block:
    def __init__(self, closer: str, runs: Truth) -> None:
        self.closer = closer
        self.runs = runs
        # An earlier branch of this `if` has run.
        self.is_done: Truth = False


def _both(first: Truth, second: Truth) -> Truth:
    if first is False or second is False:
        return False
    return True if first and second else None


def _opposite(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _either(first: Truth, second: Truth) -> Truth:
    return _opposite(_both(_opposite(first), _opposite(second)))


def _is_plain_assignment(word: Traced) -> bool:
    """Such a word cannot fail, as one with a command's output can."""
    is_assignment = word.text == "export" or bool(ASSIGNMENT.match(word.text))
    return is_assignment and not re.search(r"\$\(|`", word.text)


class Shell:
    def __init__(
        self, started_by: Command, arguments: list[Traced], container: Container, gaps: Gaps
    ) -> None:
        self.gaps = gaps
        self.arguments = arguments
        self._container = container
        self._parent = started_by
        self._variables = dict(started_by.variables)
        self._exported = set(started_by.variables)
        self._arrays: set[str] = set()
        self._exports_all = False
        self._blocks: list[_Block] = []
        self._status: Truth = True
        self._is_status_of_a_test = False
        self._has_ended = False
        self._sources_left = MAX_SOURCES

    def value_of(self, name: str) -> Traced | None:
        if name in self._variables:
            return self._variables[name]
        is_argument = name in ("@", "*") or name.isdecimal()
        if is_argument and any(block.closer == "function" for block in self._blocks):
            return self.gaps.unknown("netdiag does not follow the arguments of a function")
        if name in ("@", "*"):
            return joined(self.arguments[1:], " ")
        if name.isdecimal() and len(name) < 4:
            return self.arguments[int(name)] if int(name) < len(self.arguments) else Traced()
        if source := self._parent.more_variables_from:
            return self.gaps.unknown(f"{name} may come from {source}")
        if USUAL_VARIABLES.fullmatch(name) or not name.isidentifier() or name in self._arrays:
            return self.gaps.unknown(f"only the running pod knows ${name}")
        return None

    def set_default(self, name: str, value: Traced) -> None:
        self._assign(name, value, is_certain=all(block.runs for block in self._blocks))

    def unset(self, name: str, reference: Traced) -> Traced:
        return self.gaps.add(Gap(f"the manifest does not set {name}", name, reference))

    def output_of(self, script: Traced) -> Traced | None:
        output = None
        for command in simple_commands(script):
            words = [word.text for word in self._expanded(command.words)]
            if mark := self.gaps.first_mark_in(" ".join(words)):
                # A program may well cope with a variable that is not set.
                return mark if words[0] == "echo" else None
            if not words or command.operator not in ("", "|"):
                return None
            output = printed_by(words, output, self._container)
        return None if output is None else Traced(output.rstrip("\n"))

    def commands_of(self, script: Traced) -> Iterator[Command]:
        self._arrays.update(ARRAY.findall(script.text))
        operator = ""
        for words, next_operator in simple_commands(script):
            if self._has_ended:
                return
            if next_operator == "()":
                words = [Traced("function")]
            if words:
                yield from self._step(words, operator)
            # A line may end in an operator, which then applies to the next line.
            if words or next_operator != "\n":
                operator = next_operator

    def _step(self, words: list[Traced], operator: str) -> Iterator[Command]:
        runs: Truth = True
        if operator == "&&" and self._is_status_of_a_test:
            runs = self._status
        elif operator == "||":
            runs = _opposite(self._status)
        earlier_status = self._status
        is_negated = False
        while words and (words[0].text == "!" or self._follow_keyword(words, runs)):
            is_negated = is_negated or words[0].text == "!"
            words = [] if words[0].text in ("for", "case") else words[1:]
        for block in self._blocks:
            runs = _both(runs, block.runs)
        if not words or runs is False:
            return
        is_test = words[0].text in ("[", "[[", "test")
        status = self._test(words) if is_test else None
        if not is_test:
            yield from self._run(words, is_certain=runs is True)
            if all(map(_is_plain_assignment, words)):
                status = True
        status = _opposite(status) if is_negated else status
        if operator == "&&":
            status = _both(earlier_status, status)
            is_test = is_test or self._is_status_of_a_test
        elif operator == "||":
            status = _either(earlier_status, status)
        self._status, self._is_status_of_a_test = status, is_test

    def _follow_keyword(self, words: list[Traced], runs: Truth) -> bool:
        """Open or close a block, or return False if the first word is no keyword."""
        keyword = words[0].text
        block = self._blocks[-1] if self._blocks else _Block("", True)
        if keyword == "if":
            # The outer block keeps the condition under which the whole `if` runs.
            self._blocks += [_Block("", runs), _Block("fi", True)]
        elif keyword == "then":
            block.runs = _both(_opposite(block.is_done), self._status)
            block.is_done = _either(block.is_done, self._status)
        elif keyword in ("elif", "else"):
            block.runs = _opposite(block.is_done)
        elif keyword in ("while", "until", "for", "case"):
            closer = "esac" if keyword == "case" else "done"
            self._blocks += [_Block("", runs), _Block(closer, None)]
            if keyword == "for" and len(words) > 1:
                self._begin_loop(words[1].text, words[3:])
        elif keyword == "function":
            self._blocks.append(_Block("function", None))
            del words[1:2]
        elif keyword == "{":
            if block.closer != "function":
                self._blocks.append(_Block("", runs))
            self._blocks.append(_Block("}", True))
        elif keyword == block.closer:
            del self._blocks[-2:]
            self._status, self._is_status_of_a_test = None, False
        else:
            return keyword in ("do", "time")
        return True

    def _begin_loop(self, name: str, items: list[Traced]) -> None:
        """The body is followed once, for one item."""
        expanded = self._expanded(items)
        chosen = expanded[-1:] if self._container.takes_last_item else expanded[:1]
        self._assign(name, joined(chosen), is_certain=bool(chosen))

    def _test(self, words: list[Traced]) -> Truth:
        operands = words[1:] if words[0].text == "test" else words[1:-1]
        texts = [expand_text(word, self).text for word in operands]
        if self.gaps.first_mark_in(" ".join(texts)):
            return None
        return outcome_of_test(texts)

    def _run(self, words: list[Traced], *, is_certain: bool) -> Iterator[Command]:
        assigned: dict[str, Traced] = {}
        while words and ASSIGNMENT.match(words[0].text):
            name, value = self._assignment(words[0], assigned)
            assigned[name] = value
            words = words[1:]
        if not words:
            for name, value in assigned.items():
                self._assign(name, value, is_certain=is_certain)
            return
        if words[0].text in DECLARATIONS:
            self._declare(words, is_certain=is_certain)
            return
        expanded = self._expanded(words)
        program = expanded[0].text if expanded else ""
        if program in (*SETTERS, "unset") or program.startswith("(("):
            for name in re.findall(r"(?<![\w-])[A-Za-z_]\w*", joined(expanded, " ").text):
                if program != "printf" or "-v" in (word.text for word in expanded):
                    self._assign(name, Traced(), is_certain=False)
        elif program in ("shift", "set"):
            options = joined(expanded[1:], " ").text
            if re.search(r"(^| )-[a-z]*a|-o allexport", options):
                self._exports_all = True
            if program == "shift" or "--" in options:
                self.arguments = [self.gaps.unknown("the script changes its arguments")] * 10
        elif program in (".", "source", "eval") and len(expanded) > 1:
            yield from self._source(program, expanded[1:])
        elif expanded:
            exported = {name: self._variables[name] for name in self._exported}
            self.gaps.spend(Traced(" " * len(exported)))
            is_certain = is_certain and self._parent.is_certain
            yield self._parent._replace(
                words=expanded, variables=exported | assigned, is_certain=is_certain
            )
            if is_certain and (program == "exit" or (program == "exec" and expanded[1:])):
                self._has_ended = True

    def _source(self, program: str, operands: list[Traced]) -> Iterator[Command]:
        path = operands[0].text
        self._sources_left -= 1
        if self._sources_left < 0:
            raise BadInput("its script sources or evaluates too much other text")
        if program == "eval" and not self.gaps.first_mark_in(path):
            yield from self.commands_of(self.gaps.spend(joined(operands, " ")))
        elif path in self._container.files:
            yield from self.commands_of(self.gaps.spend(self._container.files[path]))
        elif not ACTIVATES.search(path):
            is_known = not self.gaps.first_mark_in(path)
            name = shortened(path, 60) if is_known else f"what the script gives to `{program}`"
            self._parent = self._parent._replace(more_variables_from=name, sourced_file=name)

    def _declare(self, words: list[Traced], *, is_certain: bool) -> None:
        is_export = words[0].text == "export" or "-x" in (word.text for word in words)
        for word in words[1:]:
            name = word.text
            if ASSIGNMENT.match(name):
                name, value = self._assignment(word, {})
                self._assign(name, value, is_certain=is_certain)
            elif not re.fullmatch(r"[\w-]+", name):
                source = f"`{words[0].text} {shortened(name, 40)}`"
                self._parent = self._parent._replace(
                    more_variables_from=source, sourced_file=source
                )
            if is_export and name in self._variables:
                self._exported.add(name)

    def _assignment(self, word: Traced, assigned: Mapping[str, Traced]) -> tuple[str, Traced]:
        name, _, _ = word.text.partition("=")
        written = word[len(name) + 1 :]
        if written.text.startswith("(") or name.endswith("+"):
            name = name.removesuffix("+")
            return name, self.gaps.unknown(f"netdiag does not follow how the script builds {name}")
        # In `A=1 B=$A`, the second assignment sees the first.
        outer = self._variables
        self._variables = {**outer, **assigned} if assigned else outer
        value = expand_text(written, self)
        self._variables = outer
        return name, value

    def _assign(self, name: str, value: Traced, *, is_certain: bool) -> None:
        if not is_certain:
            value = self.gaps.unknown(f"the script sets {name} in a way that netdiag cannot follow")
        self._variables[name] = value
        if self._exports_all:
            self._exported.add(name)

    def _expanded(self, words: Sequence[Traced]) -> list[Traced]:
        return [expanded for word in words for expanded in expand_words(word, self)]
