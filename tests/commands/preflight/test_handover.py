"""The job starts as it would have without the prefix, whatever is wrong around netdiag."""

import shlex
import sys

import pytest

from tests.lab.network import NETDIAG, ROOT

PREFLIGHT = shlex.join([*NETDIAG, "preflight", "--"])
WITHOUT_TYPER = f"{sys.executable} {ROOT}/tests/lab/without.py typer preflight --"


@pytest.mark.parametrize(
    ("before", "prefix", "after"),
    [
        ("", PREFLIGHT, ""),
        ("", PREFLIGHT, ">&- 2>&-"),
        ("", PREFLIGHT, "2>&-"),
        pytest.param("", PREFLIGHT, "<&- 2>/dev/full", marks=pytest.mark.full),
        ("", WITHOUT_TYPER, ""),
        ("NETDIAG_PORT=tcp://10.96.0.5:80", PREFLIGHT, ""),
    ],
    ids=["plain", "no streams", "no stderr", "a full stderr", "no typer", "a service's port"],
)
def test_a_script_without_a_first_line_runs_as_under_env(lab, before, prefix, after):
    (node,) = lab.nodes(1)
    script = """
    open=; for n in 0 1 2 3 4; do [ -e /proc/$$/fd/$n ] && open=$open$n; done
    echo "$open $1 $NETDIAG_PORT" > result; echo out; exit 7
    """
    (node.folder / "job").write_text(script)
    (node.folder / "job").chmod(0o755)

    def run(start):
        (node.folder / "result").unlink(missing_ok=True)
        done = node.run("sh", "-c", f"{before} {start} ./job 'a b' {after}")
        return done.returncode, done.out, (node.folder / "result").read_text()

    assert run(prefix) == run("env")
