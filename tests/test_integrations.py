"""A framework, a launcher and a scheduler each live in one file, and nothing else names them."""

import ast
import json
import math
import re
import shutil
import sys

import pytest

from netdiag.commands.preflight.patience import timeout_for
from netdiag.core.codec import decode
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Integration, Variables
from netdiag.integrations.framework import Framework
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.rendezvous import Rendezvous
from netdiag.integrations.schedulers.catalog import all_schedulers
from tests.lab.network import LOCALHOST, NETDIAG, ROOT

FOLDERS = ("frameworks", "launchers", "schedulers")
# Words of the public interface that only happen to be spelled like an integration.
SAME_SPELLING = {
    "engine/cluster/host_files.py": {
        "openmpi",
        "horovod",
        "deepspeed",
        "julia",
        "slurm",
    },  # --format
    "engine/probes/identify.py": {"xgboost", "torch"},  # --expect
    "cli/common.py": {"torch"},  # --torch-version
    "cli/launch.py": {"srun"},  # --via
    "cli/remote_options.py": {"srun"},  # --via
    "commands/snapshots/redaction.py": {"nccl"},  # part of a file's name
    "commands/snapshots/meetings.py": {"torch"},  # a field of older files
}
ORDINARY_WORDS = {"env", "shell", "variables"}


# It serves one connection at a time, as Python's own servers do by default.
MASTER = """
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if self.rfile.readline() == b"HG ping\\n":
            self.wfile.write(b"HG pong\\n")
with socketserver.TCPServer(("", 7000), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()
"""
WORKER = """
import contextlib, socket, time
while True:
    with contextlib.suppress(OSError), socket.create_connection(("n1", 7000)) as connection:
        connection.sendall(b"HG join\\n")
        connection.recv(1)
    time.sleep(0.2)
"""


def nodes_with_the_examples(lab, tmp_path):
    for folder in ("netdiag", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / "copy" / folder)
    page = (ROOT / "docs/extending.md").read_text()
    for path, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.S):
        (tmp_path / "copy" / path).write_text(code)
    (tmp_path / "hgrun").write_text("#!/bin/sh\necho $MERCURY_HOST\n")
    (tmp_path / "hgrun").chmod(0o755)
    nodes = lab.nodes(2, env={"PYTHONPATH": str(tmp_path / "copy")})
    for node, other in zip(nodes, (2, 1), strict=True):
        node.write("hosts", [*LOCALHOST, f"127.0.1.1 {node.name}", f"10.0.0.{other} n{other}"])
        node.env["PATH"] += f":{tmp_path}"
    return nodes


@pytest.mark.full
@pytest.mark.parametrize("without_preflight", ["master", "worker"])
def test_the_example_starts_a_job_in_which_one_node_runs_no_preflight(
    lab, tmp_path, without_preflight
):
    n1, n2 = nodes_with_the_examples(lab, tmp_path)
    if without_preflight == "master":
        n1.start(sys.executable, "-c", MASTER).wait_for("listening")
    else:
        n2.start(sys.executable, "-c", WORKER)
    node = n2 if without_preflight == "master" else n1
    launch = ["hgrun", "--node=2", "--at=n1:7000", "job"]

    report = node.netdiag("preflight", "--timeout=25", "--", *launch).succeeded().err
    assert report.startswith("preflight has not checked the other nodes")


def test_the_examples_in_the_docs_work_with_no_other_edit(lab, tmp_path):
    nodes = n1, _ = nodes_with_the_examples(lab, tmp_path)
    (n1.folder / "log").write_text("no link to n2:7\n")
    pages = "from tests.docs.reference import support_page; print(support_page())"

    fix = n1.report("whoami", "--for=mercury").finding("framework-address-unusable")["fix"]
    assert fix.endswith("export MERCURY_HOST=10.0.0.1")
    assert n1.report("hosts", env={"OLYMPUS_HOSTS": "n[1-2]"})["source_kind"] == "olympus"
    assert n1.report("explain", "log")["cause"]["hosts"] == ["n2"]
    assert {"mercury", "hgrun", "olympus"} <= set(
        re.findall(r"\w+", n1.run(sys.executable, "-c", pages).out)
    )
    # The launcher is called by its path, and the script has flags of the same names.
    launch = [tmp_path / "hgrun", "--verbose", "--nodes=2", "--at", "n1:7000", "job", "--nodes=9"]
    fixed = [node.start(*NETDIAG, "preflight", "--fix", *launch) for node in nodes]
    assert [process.succeeded().out for process in fixed] == ["10.0.0.1\n", "10.0.0.2\n"]


def test_a_launcher_that_waits_for_ever_gets_a_timeout_that_the_nodes_can_exchange():
    job = JobSpec(port=7000).with_server(patience=math.inf)
    timeout = timeout_for(job, (), None, has_command=True)

    assert decode(float, json.loads(json.dumps(timeout))) > 24 * 3600


def test_the_docs_name_every_member_of_the_interfaces():
    page = (ROOT / "docs/extending.md").read_text()
    members = [name for kind in (Integration, Framework, Rendezvous) for name in vars(kind)]
    public = [name for name in (*members, *Variables._fields) if not name.startswith("_")]

    assert [name for name in public if f"`{name}`" not in page] == []


def test_no_other_code_names_an_integration():
    integrations = [
        *all_frameworks().values(),
        *all_launchers().values(),
        *all_schedulers().values(),
    ]
    names = {name for one in integrations for name in (one.name, *getattr(one, "aliases", ()))}
    named = []
    for path in (ROOT / "netdiag").rglob("*.py"):
        place = path.relative_to(ROOT / "netdiag")
        forbidden = names - ORDINARY_WORDS - SAME_SPELLING.get(str(place), set())
        for node in (
            () if place.parts[0] == "integrations" else ast.walk(ast.parse(path.read_text()))
        ):
            if isinstance(node, ast.Constant) and node.value in forbidden:
                named.append(f"{place}:{node.lineno} {node.value}")
            elif isinstance(node, ast.ImportFrom):
                parts = node.module.split(".")
                if (
                    parts[1:2] == ["integrations"]
                    and parts[2] in FOLDERS
                    and parts[3:] not in (["catalog"], ["scripts"])
                ):
                    named.append(f"{place}:{node.lineno} {node.module}")
    assert named == []
