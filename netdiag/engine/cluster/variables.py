"""Read a scheduler's variables, so that a refusal names the variable."""

import re
from collections.abc import Callable
from typing import TypeVar

from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.system import System

Parsed = TypeVar("Parsed")


def parsed_from(source: str, text: str, parse: Callable[[str], Parsed]) -> Parsed:
    try:
        return parse(text)
    except BadInput as problem:
        raise BadInput(f"{source}: {problem}") from None


def number_in(system: System, *names: str) -> int | None:
    """The number in the first of the variables that is set, or None if none is set."""
    for name in names:
        if (text := system.setting_if_known(name)) is not None:
            if not re.fullmatch("[0-9]{1,10}", text.strip()):
                raise BadInput(f"{name} is '{shortened(text, 40)}', which is not a whole number.")
            return int(text)
    return None


def number_if_valid(system: System, name: str) -> int | None:
    text = system.setting_if_known(name) or ""
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def host_file_in(system: System, variable: str) -> tuple[Host, ...]:
    path = system.setting_if_known(variable)
    return parse_host_file(system.text_of(path), path) if path else ()
