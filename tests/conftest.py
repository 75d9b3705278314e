import os
import signal
import subprocess

import pytest

from tests import findings_seen
from tests.lab.needs import PATH, need_namespaces
from tests.lab.network import NETDIAG, ROOT, Lab
from tests.lab.worlds import build, world


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the programs that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def rows_left_to_ci():
    for line in (ROOT / "tests/left_to_ci.txt").read_text().splitlines():
        if line.startswith("tests/"):
            test = line
        elif line.startswith(" "):
            yield f"{test}[{line.strip()}]"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    left_to_ci = set(rows_left_to_ci())
    for item in items:
        if item.nodeid in left_to_ci:
            item.add_marker(pytest.mark.full)


@pytest.fixture
def lab(tmp_path):
    need_namespaces()
    with Lab(tmp_path) as made:
        yield made


@pytest.fixture
def visit(lab):
    """Build a world of fixtures/worlds, with changes, and return its host."""
    return lambda name, **changes: build(lab, world(name, **changes))


@pytest.fixture
def netdiag(tmp_path):
    """Run the command on this machine: only for what sends nothing beyond loopback."""

    def run(*arguments, env=None, **options):
        done = subprocess.run(
            [*NETDIAG, *map(str, arguments)],
            env={"PATH": PATH, "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8", **(env or {})},
            **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 60, **options},
        )
        with open(tmp_path / "netdiag.out", "a", errors="replace") as log:
            print(done.stdout, done.stderr, sep="\n", file=log)
        return done

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything, so there a skip means that something went untested."""
    report = yield
    if report.skipped and os.environ.get("NETDIAG_TESTS_MAY_NOT_SKIP"):
        report.outcome, report.longrepr = "failed", f"may not skip: {report.longrepr[2]}"
    tmp_path = getattr(item, "funcargs", None) and item.funcargs.get("tmp_path")
    if report.when == "call" and report.passed and tmp_path and findings_seen.folder():
        findings_seen.note_findings(item.path, findings_seen.outputs_under(tmp_path))
    return report
