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
from collections.abc import Callable, Mapping
from typing import Any


def _script(command: list[str], limit: int) -> dict[str, Any]:
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout
        assert process.stderr
        complaint = [b""]

        def keep_last_words(read: Callable[[int], bytes] = process.stderr.read) -> None:
            while piece := read(4096):
                complaint[0] = (complaint[0] + piece)[-500:]

        (listener := threading.Thread(target=keep_last_words, daemon=True)).start()
        if len(output := process.stdout.read(limit + 1)) > limit:
            process.kill()
        elif status := process.wait():
            listener.join(1)
            words = complaint[0].decode(errors="replace").strip()
            return {
                "error": f"the script exited with status {status}" + (f": {words}" if words else "")
            }
    return _text(output, limit)


def _text(content: bytes, limit: int) -> dict[str, Any]:
    if len(content) > limit:
        return {"error": f"it gave more than the limit of {limit >> 20} MiB"}
    return {"text": content.decode(errors="surrogateescape")}


def _from_class(source: Any) -> dict[str, Any]:
    found = source.find_available_hosts_and_slots()
    try:
        if not (isinstance(found, Mapping) and all(isinstance(name, str) for name in found)):
            raise TypeError
        return {"slots": {name: operator.index(slots) for name, slots in found.items()}}
    except TypeError:
        return {
            "error": f"TypeError: it returned {repr(found)[:200]}, not a dict of hosts and slots"
        }


def _serve() -> None:
    kind, arguments, limit, sys.path[:] = json.loads(sys.argv[1])
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints is no answer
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
                if instance is None:  # made once, since it may keep state
                    importlib.invalidate_caches()
                    instance = operator.attrgetter(arguments[1])(
                        importlib.import_module(arguments[0])
                    )()
                answer = _from_class(instance)
        except BaseException as error:  # SystemExit too
            summary = traceback.format_exception_only(type(error), error)[-1].strip()[:1000]
            answer = {
                "error": summary,
                "traceback": traceback.format_exc()[-8000:] * (kind == "class"),
            }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
