"""The entry point: choose the command, and end cleanly whatever happens in it."""

import gc
import os
import signal
import sys

from netdiag.cli.handover import exec_job, hide_service_port, is_on, start_unchecked
from netdiag.commands.hangs.init import let_signals_end_process_one
from netdiag.core.errors import BadInput
from netdiag.report.output import print_note
from netdiag.report.streams import prepare_streams

EXIT_USAGE = 2
# Imports make many objects and no garbage. At Python's default of 700, collecting among them
# costs a tenth of a short command's time.
OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _job_command() -> list[str]:
    """The job's command after `preflight` or `watch`. It follows at once, or after `--`."""
    if sys.argv[1:2] not in (["preflight"], ["watch"]):
        return []
    words = sys.argv[2:]
    if words and not words[0].startswith("-"):
        return words
    if "--" in words:
        return words[words.index("--") + 1 :]
    return []


def _start_if_warn_only() -> None:
    """Start the job if `--warn-only` is set, which holds even if other settings are wrong."""
    job = _job_command()
    if job and sys.argv[1] == "preflight":
        from netdiag.cli.settings import says_warn_only

        own_arguments = sys.argv[2 : -len(job)]
        if says_warn_only(own_arguments):
            start_unchecked(job, "its settings are wrong")


def _run_command(is_plugin: bool) -> None:
    try:
        if is_plugin:
            from netdiag.cli.plugin import run_plugin

            run_plugin(sys.argv[1:])
        else:
            from netdiag.cli.app import run_netdiag

            run_netdiag(sys.argv[1:])
    except BadInput as problem:
        print_note(str(problem))
        _start_if_warn_only()
        sys.exit(EXIT_USAGE)
    except SystemExit as ending:
        if ending.code == EXIT_USAGE:  # typer has refused a flag, and has printed why.
            _start_if_warn_only()
        raise


def main(*, is_plugin: bool = False) -> None:
    # A diagnosis holds nothing that needs tidying, and must end at once even inside getaddrinfo.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    prepare_streams()
    job = _job_command()
    if job:
        # NETDIAG_SKIP takes effect here, before any flag or import can fail.
        if is_on("NETDIAG_SKIP"):
            exec_job(job)
        let_signals_end_process_one()
    hide_service_port()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        _run_command(is_plugin)
    except Exception as error:
        # A bug in netdiag, or a broken install, must not stop the job.
        if job:
            start_unchecked(job, f"netdiag failed with {error!r}")
        if not isinstance(error, OSError):
            raise
        # Python would fail once more when it flushes a full or closed stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        print_note(f"Cannot go on: {error}.")
        sys.exit(EXIT_USAGE)
    finally:
        # Python skips frozen objects in its collection at exit, which saves time.
        gc.freeze()


def kubectl_plugin() -> None:
    """Run as `kubectl netdiag`, which goes through kubectl and takes a job's name without --job."""
    main(is_plugin=True)
