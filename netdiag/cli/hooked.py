"""Preflight as the child of a launcher that waits in the hook. See `preflight/hook/`."""

import json
import os
import signal
import threading
from typing import NoReturn

from netdiag.commands.preflight.hook import _netdiag_hook as hook
from netdiag.report.output import write_all

# The preflight that has set the hook may be installed elsewhere, so only the path's end is known.
FOLDER_ENDING = os.path.join(*hook.__name__.split(".")[:-1])


def leave_the_hook() -> int:
    """Take on the job's own variables, and return the pid of the launcher that waits, or 0."""
    if hook.VARIABLE in os.environ:  # The script has a preflight of its own, and one is enough.
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        hook_folders = [entry for entry in entries if entry.endswith(FOLDER_ENDING)]
        hook.leave_variables(hook_folders[0] if hook_folders else FOLDER_ENDING)
    if hook.ASKER not in os.environ:
        return 0
    launcher = json.loads(os.environ.pop(hook.ASKER))
    for name, value in launcher["variables"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    return int(launcher["pid"])


def _end_with_the_launcher() -> None:
    os.read(0, 1)  # The launcher writes nothing, so this returns when it has gone.
    os._exit(1)


def answer_launcher(answer: dict[str, object]) -> NoReturn:
    """Send the answer and exit at once, which frees the job's port before the launcher goes on."""
    try:
        write_all(1, f"\n{json.dumps(answer)}\n".encode())
    finally:
        os._exit(0)
