"""The typer application: the commands, and the options that stand before them."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from netdiag import __version__
from netdiag.core.credentials import masked
from netdiag.report.output import print_value

SITUATIONS = {
    "Before the job": ("preflight", "fleet"),
    "While it hangs": ("why", "watch"),
    "After it failed": ("explain",),
    "This host, name or port": ("whoami", "check-endpoint", "resolve", "route", "probe", "hosts"),
    "A host that you cannot log in to": ("snapshot",),
    "Running a job": ("tracker", "launch", "wrap"),
    "Trying netdiag out": ("demo",),
}
COMMANDS = tuple(name for names in SITUATIONS.values() for name in names)
COMMANDS_THAT_RUN_A_JOB = ("preflight", "watch", "launch", "wrap")


class GroupBySituation(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for situation, names in SITUATIONS.items():
            rows = []
            for name in names:
                if name in self.commands:
                    help_text = self.commands[name].help or ""
                    first_paragraph = help_text.partition("\n\n")[0]
                    rows.append((name.ljust(width), first_paragraph))
            if rows:
                with formatter.section(situation):
                    formatter.write_dl(rows)


class CommandWithPlainHelp(TyperCommand):
    """A command whose help shows each argument as its metavar, with no added brackets or type.

    Its usage errors quote the arguments, so they are masked like any other text.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Its class differs between typer's versions.
            message = getattr(error, "message", None)
            if isinstance(message, str):
                error.message = masked(message)  # type: ignore[attr-defined]
            raise

    def argument_rows(self) -> list[tuple[str, str]]:
        """Each argument's metavar and help."""
        params: list[Any] = self.params
        return [(p.metavar, p.help or "") for p in params if p.param_type_name == "argument"]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(metavar for metavar, _ in self.argument_rows())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if arguments := self.argument_rows():
            with formatter.section("Arguments"):
                formatter.write_dl(arguments)
        options = [param for param in self.get_params(ctx) if param.param_type_name == "option"]
        rows = [option.get_help_record(ctx) for option in options]
        with formatter.section("Options"):
            formatter.write_dl([row for row in rows if row])


def _print_version(wanted: bool) -> None:
    if wanted:
        print_value(f"netdiag {__version__}")
        raise typer.Exit


def _netdiag(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find out why the nodes of a distributed job cannot find each other.

    Run `netdiag COMMAND --help` for a command's options and an example.

    The exit code is 0 if no error was found, 1 if one was, 2 for wrong usage, and 3 if a needed
    check could not run.
    """


def empty_app(help_text: str | None = None, *, has_completion: bool = True) -> typer.Typer:
    app = typer.Typer(
        name="netdiag",
        cls=GroupBySituation,
        no_args_is_help=True,
        add_completion=has_completion,
        # Rich would take help such as [V6]:PORT for markup.
        rich_markup_mode=None,
        # Pretty exceptions print local variables, which may hold credentials.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=help_text)(_netdiag)
    return app


def add_command(
    app: typer.Typer,
    name: str,
    command_class: type[TyperCommand] = CommandWithPlainHelp,
    help_text: str | None = None,
) -> None:
    # A command's module and its function have the same name.
    python_name = name.replace("-", "_")
    function = getattr(import_module(f"netdiag.cli.{python_name}"), python_name)
    # What follows the first word of a job's command is the job's own, even without `--`.
    settings = {"allow_interspersed_args": name not in COMMANDS_THAT_RUN_A_JOB}
    app.command(name, cls=command_class, help=help_text, context_settings=settings)(function)


def build_app(commands: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = empty_app()
    for name in commands:
        add_command(app, name)
    return app


def command_in_use(arguments: list[str]) -> tuple[str, ...]:
    """The one command that is named, or none. Each command costs milliseconds to build."""
    return tuple(name for name in COMMANDS if arguments[:1] == [name])


def run_netdiag(arguments: list[str]) -> None:
    build_app(command_in_use(arguments) or COMMANDS)(arguments, prog_name="netdiag")
