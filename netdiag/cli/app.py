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
RUN_A_COMMAND = ("preflight", "watch", "launch", "wrap")


class GroupBySituation(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for situation, names in SITUATIONS.items():
            helps = (
                (name, self.commands[name].help or "") for name in names if name in self.commands
            )
            with formatter.section(situation):
                formatter.write_dl(
                    [(name.ljust(width), text.partition("\n\n")[0]) for name, text in helps]
                )


class CommandWithPlainHelp(TyperCommand):
    """Shows each argument as its metavar is written, without more brackets or a Python type.

    Its usage errors quote the arguments, so they are masked like any other text.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Its class differs between typer's versions.
            if isinstance(message := getattr(error, "message", None), str):
                error.message = masked(message)  # type: ignore[attr-defined]
            raise

    def _arguments(self) -> list[Any]:
        return [one for one in self.params if one.param_type_name == "argument"]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(argument.metavar for argument in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if arguments := self._arguments():
            with formatter.section("Arguments"):
                formatter.write_dl([(one.metavar, one.help or "") for one in arguments])
        options = (one for one in self.get_params(ctx) if one.param_type_name == "option")
        with formatter.section("Options"):
            formatter.write_dl([row for one in options if (row := one.get_help_record(ctx))])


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


def build_app(commands: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="netdiag",
        cls=GroupBySituation,
        no_args_is_help=True,
        rich_markup_mode=None,  # help full of [v6]:port is no markup
        pretty_exceptions_enable=False,  # they print local variables, which may hold credentials
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_netdiag)
    for name in commands:
        module = name.replace("-", "_")
        # What follows the first word of a job's command is the job's own, even without `--`.
        settings = {"allow_interspersed_args": name not in RUN_A_COMMAND}
        app.command(name, cls=CommandWithPlainHelp, context_settings=settings)(
            getattr(import_module(f"netdiag.cli.{module}"), module)
        )
    return app
