"""The child process that calls a user's discovery source, so that a hang can be ended.

It runs as `python -c`, on the standard library alone. Each line on stdin asks for one poll, and
the answer is one line of JSON. When stdin closes, it ends with all that it has started.
"""

import importlib
import json
import operator
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from typing import Any


def _script(command: list[str], limit: int) -> dict[str, Any]:
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout
        assert process.stderr
        read_stderr = process.stderr.read
        stderr_tail = b""

        def keep_stderr_tail() -> None:
            nonlocal stderr_tail
            while piece := read_stderr(4096):
                stderr_tail = (stderr_tail + piece)[-500:]

        stderr_reader = threading.Thread(target=keep_stderr_tail, daemon=True)
        stderr_reader.start()
        output = process.stdout.read(limit + 1)
        if len(output) > limit:
            process.kill()
        elif status := process.wait():
            stderr_reader.join(1)
            message = f"the script exited with status {status}"
            stderr_text = stderr_tail.decode(errors="replace").strip()
            if stderr_text:
                message += f": {stderr_text}"
            return {"error": message}
    return _text(output, limit)


def _text(content: bytes, limit: int) -> dict[str, Any]:
    if len(content) > limit:
        return {"error": f"it gave more than the limit of {limit >> 20} MiB"}
    return {"text": content.decode(errors="surrogateescape")}


def _from_class(source: Any) -> dict[str, Any]:
    hosts = source.find_available_hosts_and_slots()
    try:
        if not (isinstance(hosts, Mapping) and all(isinstance(name, str) for name in hosts)):
            raise TypeError
        return {"slots": {name: operator.index(slots) for name, slots in hosts.items()}}
    except TypeError:
        return {
            "error": f"TypeError: it returned {repr(hosts)[:200]}, not a dict of hosts and slots"
        }


def _serve() -> None:
    kind, arguments, limit, import_path = json.loads(sys.argv[1])
    sys.path[:] = import_path
    questions = os.fdopen(os.dup(0))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # What the user's code prints goes to stderr, so that it is not taken for an answer.
    os.dup2(2, 1)
    asked: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in questions:
            asked.put(line)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    instance = None
    while asked.get():
        try:
            if kind == "script":
                answer = _script(arguments, limit)
            elif kind == "file":
                with open(arguments[0], "rb") as file:
                    answer = _text(file.read(limit + 1), limit)
            else:
                # The instance is made only once, since it may keep state.
                if instance is None:
                    importlib.invalidate_caches()
                    module_name, class_name = arguments
                    module = importlib.import_module(module_name)
                    source_class = operator.attrgetter(class_name)(module)
                    instance = source_class()
                answer = _from_class(instance)
        # This also catches a SystemExit from the user's code.
        except BaseException as error:
            summary = traceback.format_exception_only(type(error), error)[-1].strip()[:1000]
            trace = traceback.format_exc()[-8000:] if kind == "class" else ""
            answer = {"error": summary, "traceback": trace}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
