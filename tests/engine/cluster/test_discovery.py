import json
import signal

import pytest

from tests.lab.network import LOCALHOST, NETDIAG, until

# Does what each line of the file `steps` says, one line a poll, and then stays with the last.
MOODY = """
import os, sys, time
class Source:
    def find_available_hosts_and_slots(self):
        step, *rest = open("steps").read().split("\\n")
        open("steps", "w").write("\\n".join(rest or [step]))
        print("chatter")
        return eval(step)
"""
STEPS = [
    "{'n2': 1, 'n3': 2}",
    "__import__('absent')",
    "__import__('absent')",
    "sys.exit(3)",
    "None",
    "{'n2': 'many'}",
    "{'-oEvil': 1}",
    "time.sleep(600)",
    "os._exit(9)",
    "{'n1': 1, 'n3': 4, '10.0.0.3': 2, 'localhost': 1, 'n2': 0}",
]


def test_nothing_that_a_class_does_ends_the_watch(lab):
    node, *_ = lab.nodes(3)
    (node.folder / "moody.py").write_text(MOODY)
    (node.folder / "steps").write_text("\n".join(STEPS))
    flags = ["--watch", "--json", "--interval", 0.01, "--timeout", 1.5]
    watch = node.start(
        "env", "--default-signal", *NETDIAG, "hosts", "--discover", "moody:Source", *flags
    )
    watch.wait_for('"removed": ["n2"]').send_signal(signal.SIGINT)
    first, last = map(json.loads, watch.finished().out.splitlines())

    assert first["added"] == ["n2", "n3"]
    assert last["hosts"] == [{"name": "n3", "slots": 4}, {"name": "n1", "slots": 1}]
    for words in (
        "failed: ModuleNotFoundError",
        "(2 times)",
        "SystemExit: 3",
        "returned None",
        "'many'",
        "-oEvil",
        "TimeoutError",
        "status 9",
        "s ago",
        "works again",
    ):
        assert words in watch.err
    assert watch.err.count("line 1, in <module>") == 2  # one traceback for each kind of raise
    until(lambda: not node.processes(), what="the child to end")


@pytest.mark.parametrize(
    ("content", "source", "expected"),
    [
        (
            "#!/bin/sh\necho n2:4; echo '[fd00::3]:2'; echo n1\n",
            "./source",
            {"n2": 4, "fd00::3": 2, "n1": 3},
        ),
        ("#!/bin/sh\necho $1\n", "./source n2", {"n2": 3}),
        ("#!/bin/sh\n", "source", {}),
        ("#!/bin/sh\necho n2; echo no quota >&2; exit 4\n", "./source", "status 4: no quota"),
        ("#!/bin/sh\nyes\n", "./source", "limit of 16 MiB"),
        ("n2 slots=2\r\n", "source", {"n2": 2}),
        ("", "source", "lists no host"),
        ("", "./absent", "FileNotFoundError"),
        ("", "pods", {"10.0.0.2": 3, "10.0.0.3": 3}),
        ("", "absent", "gives no address"),
    ],
)
@pytest.mark.full
def test_sources(lab, content, source, expected):
    (node,) = lab.nodes(1)
    node.write("hosts", [*LOCALHOST, "10.0.0.3 pods", "10.0.0.2 n2 pods", "fd00::2 pods"])
    (node.folder / "source").write_text(content)
    (node.folder / "source").chmod(0o755)
    report = node.report("hosts", "--discover", source, "--slots", 3)
    if isinstance(expected, str):
        assert (expected in report.finding("discovery-failed")["summary"], report.exit_code) == (
            True,
            1,
        )
    else:
        assert {host["name"]: host["slots"] for host in report["hosts"]} == expected


def test_the_library_keeps_the_last_good_hosts_and_survives_its_callback(lab):
    code = """
import netdiag, os, pathlib, time
from tests.lab.network import until
path, seen = pathlib.Path("hosts"), []
path.write_text("n1:2")
def on_change(hosts):
    seen.append(hosts)
    raise SystemExit
with netdiag.HostWatcher(path, interval=0.01, on_change=on_change) as watcher:
    until(lambda: seen)
    path.unlink()
    until(lambda: watcher.error and watcher.age > 0.2)
    assert watcher.hosts == {"n1": 2}
    path.write_text("10.0.0.9\\n10.0.0.1:2")
    until(lambda: len(seen) == 2)
print(seen[1])
"""
    assert lab.nodes(1)[0].python(code) == "{'n1': 2, '10.0.0.9': 1}\n"
