"""The reference pages, made from the code."""

import re
import textwrap

from netdiag.checks.catalog import all_kinds
from netdiag.cli.app import COMMANDS, build_app
from netdiag.engine.resolution.announce import Announcement
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.schedulers.catalog import all_schedulers

NOTICE = "<!-- Made from the code: NETDIAG_UPDATE_DOCS=1 pytest tests/docs -->"


def findings_page():
    parts = [
        NOTICE,
        "# Findings",
        "`netdiag explain ID` prints the same text. `--ignore ID` silences a finding.",
    ]
    for kind in all_kinds().values():
        parts += [
            f"## {kind.id}",
            f"**In short:** {kind.title}.",
            kind.meaning,
            f"**Remedy:** {kind.remedy}",
        ]
    wrap = {"width": 100, "break_on_hyphens": False, "break_long_words": False}
    return "\n\n".join(textwrap.fill(part, **wrap) for part in parts) + "\n"


def commands_page():
    import typer.main

    parts = [NOTICE, "# Commands"]
    group = typer.main.get_command(build_app())
    for name in COMMANDS:
        command = group.commands[name]
        summary = "\n\n".join(" ".join(p.split()) for p in command.help.split("\n\n"))
        rows = [
            f"| `{_spelling(parameter)}` | {parameter.help}{_default(parameter)} |"
            for parameter in command.params
        ]
        summary = re.sub("Example: (.*)", r"Example: `\1`", summary)
        table = ["\n".join(["| option | meaning |", "|---|---|", *rows])] * bool(rows)
        parts += [f"## netdiag {name}", summary, *table]
    return "\n\n".join(parts) + "\n"


def support_page():
    def row(kind, one):
        variables = one.pin(Announcement("ADDRESS", "INTERFACE", "")) if kind == "framework" else {}
        does = " ".join(one.__doc__.split()) + "".join(
            f" `--fix` sets `{name}`." for name in variables
        )
        does += " `explain` knows its errors." * bool(one.signatures)
        for workload in getattr(one, "workloads", ()):
            if workload.is_a_job:
                does += f" `--job` finds a `{workload.names[0]}`."
        does += " `--job` finds its jobs." * bool(getattr(one, "client", ""))
        tested = one.tested_with or "No, it is modelled from its source or documentation."
        return f"| `{one.name}` | {kind} | {does} | {tested} |"

    kinds = {
        "framework": all_frameworks(),
        "launcher": all_launchers(),
        "scheduler": all_schedulers(),
    }
    table = [
        "| name | kind | what netdiag does | tested against the real program? |",
        "|---|---|---|---|",
        *(row(kind, one) for kind, found in kinds.items() for one in found.values()),
    ]
    introduction = (
        "A framework's name goes to `--for`, and netdiag predicts the address that it announces.\n"
        "Launchers are recognised in a job's command. A scheduler's name is `source_kind` in the "
        "JSON\nof `hosts`. A version in the last column is the one that the tests run."
    )
    return "\n\n".join([NOTICE, "# What netdiag supports", introduction, "\n".join(table)]) + "\n"


def _spelling(parameter):
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar.replace("|", "\\|")
    value = "" if parameter.is_flag else f" {parameter.metavar}"
    return ", ".join(parameter.opts) + value.replace("|", "\\|")


def _default(parameter):
    default = getattr(parameter.default, "value", parameter.default)
    if not default or default is True:
        return ""
    return f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."


PAGES = {"findings.md": findings_page, "commands.md": commands_page, "support.md": support_page}
