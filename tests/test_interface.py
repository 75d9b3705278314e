"""What users' programs may rely on. A line of interface.txt may be added, but never changed."""

import inspect
import json
import os
import re
from pathlib import Path
from typing import get_args

import typer.main

import netdiag
from netdiag.checks.catalog import all_kinds
from netdiag.cli.app import build_app
from netdiag.cli.common import EXIT_CODES
from netdiag.cli.launch import LaunchTransport
from netdiag.cli.main import EXIT_USAGE
from netdiag.commands.tracker.job import Job
from netdiag.commands.tracker.reception import Reception
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.events import Event
from netdiag.engine.cluster.host_files import FORMATS
from netdiag.engine.host.icmp import IcmpError
from netdiag.engine.probes.identify import SERVICES
from netdiag.engine.probes.raw_answers import SynAnswer
from netdiag.engine.resolution.verdicts import Verdict
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.schedulers.catalog import all_schedulers
from netdiag.report.files import event_json
from netdiag.report.probe import ANSWERS
from tests.fuzz.messages import TRACKER_TALK, as_bytes
from tests.lab.network import NETDIAG, ROOT
from tests.lab.routed import listen

PINNED = Path(__file__).with_name("interface.txt")
SNAPSHOT = ROOT / "fixtures/snapshots/version-1.json"
JSON_COMMANDS = {
    "whoami": [],
    "whoami --from": [SNAPSHOT],
    "check-endpoint": ["n1", "--for", "torchrun"],
    "resolve": ["n1"],
    "route": [],
    "probe": ["n1:9,29400"],
    "hosts": ["--hosts", "n1"],
    "hosts --announcements": ["log"],
    "preflight": ["--from", ROOT / "fixtures/meetings/version-1", "--mesh"],
    "preflight --local": [],
    "tracker": ["--workers=1", "--timeout=0.1", "--events=events"],
    "explain": ["port-in-use"],
    "explain log": [],
    "why": ["--from", ROOT / "fixtures/views/version-1.json"],
    "fleet": ["--from", ROOT / "fixtures/fleets/version-1", "--mesh"],
}
JSON_TYPES = {str: "text", bool: "true or false", int: "a number", float: "a number"}
(SHUTDOWN,) = as_bytes([[{"rank": 1, "world_size": 2, "task_id": "b"}, {"cmd": 2}]])


def parameters_of(function):
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return signature.replace(parameters=plain, return_annotation=signature.empty)


def python_api():
    for name in netdiag.__all__:
        thing = getattr(netdiag, name)
        if inspect.isclass(thing) and issubclass(thing, Exception):
            yield f"python {name}, a ValueError: {issubclass(thing, ValueError)}"
            continue
        yield f"python {name}{parameters_of(thing)}"
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                yield f"python {name}.{member}{parameters_of(value) if callable(value) else ''}"


def command_line():
    for name, command in typer.main.get_command(build_app()).commands.items():
        yield f"command {name}"
        flags = [flag for p in command.params for flag in p.opts if flag.startswith("-")]
        yield from (f"command {name} {flag}" for flag in flags)
        # Each is a key of [tool.netdiag] too.
        yield from (f"variable {p.envvar} for {p.opts[0]}" for p in command.params if p.envvar)
    yield from (f"exit {code} {status}" for status, code in EXIT_CODES.items())
    yield f"exit {EXIT_USAGE} usage"


def vocabulary():
    words = {
        "--for": [word for f in all_frameworks().values() for word in (f.name, *f.aliases)],
        "--format": FORMATS,
        "--via": [via.value for via in LaunchTransport],
        "cause.kind": [one.id for one in vars(causes).values() if isinstance(one, CauseKind)],
        "icmp field": IcmpError._fields,
        "service": SERVICES,
        "source_kind": all_schedulers(),
        "state": ANSWERS,
        "syn field": SynAnswer._fields,
        "verdict": get_args(Verdict),
    }
    return {f"word {place}: {word}" for place, known in words.items() for word in known}


def workers_variables(node):
    lines = node.netdiag("launch", "--np=1", "env").succeeded().out.splitlines()
    names = {line.split()[1].partition("=")[0] for line in lines}
    return {
        f"worker variable {name}" for name in names if re.search("RANK|WORLD|MASTER|DMLC", name)
    }


def events(node):
    reception = Reception(job := Job(2, "task", 0, 0))
    talk = as_bytes(TRACKER_TALK)
    # A worker that leaves, a stray, a job that fails, and one that finishes.
    for number, data in enumerate([talk[0], b"GET ", *talk[:4], *talk[:2], talk[4], SHUTDOWN]):
        reception.connected(number, "10.0.0.1", 0)
        reception.received(number, data, 0)
        if number == 0:
            reception.closed(number)
    found = [event_json(action) for action in job.actions if isinstance(action, Event)]
    found += map(json.loads, (node.folder / "events").read_text().splitlines())
    watch = node.start(*NETDIAG, "hosts", "--discover=n1", "--watch", "--json").wait_for("\n")
    found.append(json.loads(watch.out))
    return {f"event {event['event']} {field}" for event in found for field in fields_of(event)}


def fields_of(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            if not isinstance(inner, tuple(JSON_TYPES)):
                yield f"{path}.{key}"
            yield from fields_of(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{path}[]")
    elif value is not None:
        yield f"{path} is {JSON_TYPES[type(value)]}"


def json_fields(node):
    mixed = "julia_worker:julia_worker:9001#9002#10.0.0.1\n10.0.0.2\n"
    (node.folder / "log").write_text(f"julia_worker:9000#10.0.0.1\n{mixed}")
    listen(node, 29400)
    for command, arguments in JSON_COMMANDS.items():
        printed = node.run(*NETDIAG, *command.split(), *arguments, "--json").out
        for field in fields_of(json.loads(printed)):
            # Every command has these lists, and which of them are empty depends on the machine.
            is_common = field.startswith((".findings[]", ".not_run[]"))
            yield f"json {'any' if is_common else command} {field}"


def test_the_interface_is_as_pinned(lab):
    findings = (f"finding {id_}" for id_ in all_kinds())
    (node,) = lab.nodes(1)
    present = {*python_api(), *command_line(), *findings, *vocabulary(), *json_fields(node)}
    present |= events(node) | workers_variables(node)
    pinned = set(PINNED.read_text().splitlines())

    assert pinned - present == set(), "users rely on these"
    if os.environ.get("NETDIAG_UPDATE_DOCS"):
        PINNED.write_text("".join(f"{line}\n" for line in sorted(present)))
    else:
        assert present - pinned == set(), "NETDIAG_UPDATE_DOCS=1 makes these a promise"
