"""Have the launcher that a script or a front end starts ask preflight first.

Every such launcher is a Python program. So the folder `hook/` goes first on PYTHONPATH, where
Python finds its `sitecustomize`. That also works from inside the zipapp.
"""

import base64
import json
import os
import sys
from collections.abc import Sequence

from netdiag.commands.own_command import RUN_NETDIAG
from netdiag.commands.preflight.hook import _netdiag_hook as hook
from netdiag.engine.host.system import System
from netdiag.facts.spec import Interception, JobSpec
from netdiag.integrations.frameworks.scripts import code_of, frameworks_used_by
from netdiag.integrations.launchers.catalog import launcher_programs
from netdiag.integrations.launchers.scripts import (
    launcher_started_in_python,
    may_hide_a_launcher,
    obstacle_in_command,
)

FOLDER = os.path.dirname(os.path.abspath(hook.__file__))
# The script may change folder or Python, so this netdiag is started again by its own module path.
BOOTSTRAP = "import sys; sys.path[:] = {!r}; " + RUN_NETDIAG
# netdiag's Python gets these variables as it has them now, whatever the script does to them.
PREFIXES_FOR_PYTHON = ("PYTHON", "LD_LIBRARY_PATH", "DYLD_")


def interception_for(system: System, command: Sequence[str], job: JobSpec) -> Interception | None:
    """Describe the launcher that the command may start later, or return None if it starts none.

    The command would see the hook among its variables, so it gets the hook only if that is useful.
    """
    if job.command.launcher or job.command.starts_others or not command:
        return None
    interception = job.command.interception
    if not interception:
        interception = Interception(is_possible=may_hide_a_launcher(system, command))
    if not interception.launcher:
        interception = _with_python_files(system, job, interception)
    if not (interception.launcher or interception.is_possible):
        return None
    if obstacle := obstacle_in_command(command):
        return interception._replace(doubt=obstacle, is_possible=False)
    return interception


def _with_python_files(system: System, job: JobSpec, interception: Interception) -> Interception:
    """Add what the command's Python files show about a launcher."""
    code = code_of(system, job.command.scripts)
    launcher = launcher_started_in_python(code)
    is_a_worker = bool(frameworks_used_by(system, code))
    if not launcher:
        return interception._replace(is_possible=interception.is_possible and not is_a_worker)
    # A worker may well do without its launcher, and a program may give it another PYTHONPATH.
    if is_a_worker or "PYTHONPATH" in code:
        launcher = ""
    return interception._replace(launcher=launcher, is_possible=not interception.doubt)


def variables_for(interception: Interception, job: JobSpec, flags: Sequence[str]) -> dict[str, str]:
    """The variables that put the hook into every Python that the command starts."""
    python_path = job.command.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    if python_path:
        rule = hook.WAS_SET
    elif interception.guards_python_path:
        rule = hook.IS_GUARDED
    elif python_path is None:
        rule = hook.WAS_UNSET
    else:
        rule = hook.WAS_EMPTY
    launchers = ",".join("+".join(words) for words in launcher_programs())
    return {
        "PYTHONPATH": os.pathsep.join([FOLDER, python_path]) if python_path else FOLDER,
        hook.VARIABLE: ":".join([rule, launchers, _encoded_check(flags)]),
    }


def _encoded_check(flags: Sequence[str]) -> str:
    """Encode how the hook runs preflight. The hook appends the launcher's command."""
    bootstrap = BOOTSTRAP.format([os.path.abspath(folder) for folder in sys.path])
    options = ["-E"] if sys.flags.ignore_environment else []
    if sys.flags.no_site:
        options.append("-S")
    check = {
        "command": [sys.executable, *options, "-c", bootstrap, "preflight", *flags, "--"],
        "prefixes": PREFIXES_FOR_PYTHON,
        "variables": {k: v for k, v in os.environ.items() if k.startswith(PREFIXES_FOR_PYTHON)},
    }
    return base64.b64encode(json.dumps(check).encode()).decode()
