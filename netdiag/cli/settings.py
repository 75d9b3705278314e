"""Defaults for `preflight` from `[tool.netdiag]`. Flags beat variables, which beat the file."""

import os
import sys
from contextlib import suppress

import typer

from netdiag.cli.handover import is_on
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.saved_text import as_plain_text

DEFAULT_FILE = "pyproject.toml"


def _read_table(path: str | None) -> dict[str, object]:
    if path is None and not (os.path.isfile(DEFAULT_FILE) and os.access(DEFAULT_FILE, os.R_OK)):
        return {}
    source = path or DEFAULT_FILE
    text = as_plain_text(read_text(source))
    # A file that does not mention netdiag is not parsed, so its syntax errors stop nothing.
    if "netdiag" not in text:
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(text).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise BadInput(f"Cannot read {source}: {error}.") from None
    table = tools.get("netdiag", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise BadInput(f"Cannot read {source}: tool.netdiag must be a table.")
    return {key.lower().replace("_", "-"): value for key, value in table.items()}


def load_settings(context: typer.Context, path: str | None) -> str | None:
    """Make the file's settings the defaults of the command's options. typer calls this first."""
    options = {
        option.opts[0].removeprefix("--"): option
        for option in context.command.params
        if option.envvar and option.opts[0] != "--config"
    }
    defaults = {}
    for key, value in _read_table(path).items():
        option = options.get(key)
        if option is None:
            raise BadInput(
                f"{path or DEFAULT_FILE}: [tool.netdiag] has no setting '{key}'; "
                f"it has {', '.join(options)}."
            )
        items = value if isinstance(value, list) else [value]
        values = [str(item) for item in items]
        defaults[str(option.name)] = values if option.multiple else ",".join(values)
    context.default_map = defaults
    return path


def says_warn_only(arguments: list[str]) -> bool:
    """Tell whether --warn-only is set, without typer, which may have refused the arguments."""
    if "--warn-only" in arguments:
        return True
    if os.environ.get("NETDIAG_WARN_ONLY"):
        return is_on("NETDIAG_WARN_ONLY")
    # Splitting at `=` makes `--config=FILE` read like `--config FILE`.
    words = [part for word in arguments for part in word.split("=", 1)]
    path = None
    if "--config" in words[:-1]:
        path = words[words.index("--config") + 1]
    with suppress(BadInput):
        table = _read_table(path or os.environ.get("NETDIAG_CONFIG"))
        return table.get("warn-only") is True
    return False
