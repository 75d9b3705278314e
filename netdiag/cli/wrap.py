"""The `netdiag wrap` command."""

from functools import partial
from typing import Annotated

import typer

from netdiag.commands.launch.wrap import run_wrapped
from netdiag.core.errors import BadInput
from netdiag.report.output import print_note, write_all


def wrap(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND...", help="The program and its arguments."),
    ] = None,
) -> None:
    """Run a program, and write each line of its output in one piece.

    As Julia's `exename`, it keeps workers' announcements from being mixed on a shared pipe.

    Example: netdiag wrap julia --worker
    """
    if not command:
        raise BadInput("No command was given.")
    try:
        raise typer.Exit(run_wrapped(command, partial(write_all, 1)))
    except (FileNotFoundError, PermissionError) as error:
        print_note(f"Cannot run {command[0]}: {error.strerror}.")
        # A shell uses the same exit codes.
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
