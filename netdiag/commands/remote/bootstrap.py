"""How `fleet` and `launch` start their agents on a host that has Python but not netdiag.

1. The command of `agent_command` finds a Python. It is the same for every job, so nothing that a
   user or a discovery source has written can become shell syntax.
2. The host prints its greeting. `read_greeting` tells that from the output of login scripts.
3. This machine sends `code_message`, and the host calls the agent's `main`. The code stays in
   memory or in a file without a name, so nothing is left on the host.
"""

import importlib.util
import sys
from typing import NamedTuple

MARK = "netdiag-agent"
NO_PYTHON = "shell"
# In place of a module's name, this says that the code is the source of one file. Such an agent also
# runs on a host without /proc, which the import from a zip needs.
ONE_FILE = "-"
PYTHONS = "python3 python python3.14 python3.13 python3.12 python3.11 python3.10"
RUN_THE_CODE = f"""
import gc, importlib.util, os, sys
try:
    os.write(1, b"\\n{MARK} " + importlib.util.MAGIC_NUMBER.hex().encode() + b"\\n")
    size, module, *arguments = sys.stdin.buffer.readline().decode().split()
    code = sys.stdin.buffer.read(int(size))
    if module == "{ONE_FILE}":
        agent = {{"__name__": "netdiag_agent"}}
        exec(code, agent)
    else:
        if hasattr(os, "memfd_create"):
            archive = open(os.memfd_create("netdiag"), "w+b")
        else:
            import tempfile
            archive = tempfile.TemporaryFile()
        archive.write(code)
        archive.flush()
        sys.path[:] = ["/dev/fd/%d" % archive.fileno()] + [folder for folder in sys.path if folder]
        gc.set_threshold(200000)
        agent = vars(importlib.import_module(module))
    agent["main"](*map(int, arguments))
except Exception as error:
    os.write(2, ("netdiag failed with %r\\n" % error).encode())
os._exit(0)
"""


class Greeting(NamedTuple):
    # If this is false, a shell waits there for a script.
    has_python: bool
    # The host's Python can run code that this one has compiled.
    takes_compiled_code: bool


def agent_command(oldest_python: tuple[int, int], python_options: str) -> list[str]:
    """The command that finds a Python on a host, and has it wait for the agent's code.

    It prefers the path of this very Python, which the hosts of a cluster often share.
    """
    is_new_enough = f"import sys; sys.exit(sys.version_info < {oldest_python})"
    # The script is one line, and the code is in hex, because the login shell may be csh.
    find_python = (
        f'for p in "$0" {PYTHONS}; do command -v "$p" >/dev/null && "$p" -S -c "$1" </dev/null && '
        f'exec "$p" {python_options} -c "$2"; done; echo; echo {MARK} {NO_PYTHON}; exec sh -s'
    )
    run_the_code = f"exec(bytes.fromhex('{RUN_THE_CODE.encode().hex()}'))"
    return ["sh", "-c", find_python, sys.executable, is_new_enough, run_the_code]


def read_greeting(line: bytes) -> Greeting | None:
    """The greeting in this line of a host's output, or None if the line is something else."""
    mark, _, magic_number = line.decode(errors="replace").strip().partition(" ")
    if mark != MARK:
        return None
    return Greeting(
        has_python=magic_number != NO_PYTHON,
        takes_compiled_code=magic_number == importlib.util.MAGIC_NUMBER.hex(),
    )


def code_message(code: bytes, module: str, *arguments: int) -> bytes:
    """The message that has a host call `main`. `code` is a zip with the module, or `ONE_FILE`."""
    header = " ".join(map(str, (len(code), module, *arguments)))
    return f"{header}\n".encode() + code
