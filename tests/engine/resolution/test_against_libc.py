"""The trace sends the queries that the real C library sends, and ends with its addresses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.resolution.against_libc import CLOSED_SERVER, SERVERS
from tests.lab.needs import need_program

HERE = Path(__file__).parent
# For a longer hunt: NETDIAG_TEST_SCALE=20 pytest tests/engine/resolution/test_against_libc.py
SCALE = int(os.environ.get("NETDIAG_TEST_SCALE", 1))


@pytest.mark.parametrize(
    ("libc", "count", "mode"),
    [
        ("glibc", 400, []),
        pytest.param("musl", 300, [], marks=pytest.mark.full),
        pytest.param("glibc", 40, ["slow"], marks=pytest.mark.full),
        pytest.param("musl", 40, ["slow"], marks=pytest.mark.full),
    ],
)
def test_trace_equals_libc(lab, tmp_path, libc, count, mode):
    program = tmp_path / "getaddrinfo"
    compiler = need_program("musl-gcc" if libc == "musl" else "gcc")
    subprocess.run([compiler, "-o", program, HERE / "getaddrinfo.c"], check=True)
    host = lab.host("lab-only", {"eth0": ["10.9.0.1/24", "fd00:9::1/64"]})
    lab.hub.sysctl({"net.ipv4.icmp_ratemask": 0})  # or a closed port would turn silent
    dns = lab.name_servers(dict.fromkeys(SERVERS, "answers") | {CLOSED_SERVER: "closed"}, {})

    arguments = [libc, program, dns.zone, dns.log, 1, count * SCALE, *mode]
    run = host.start(sys.executable, HERE / "against_libc.py", *arguments).succeeded(300 * SCALE)
    *differences, tally = run.out.splitlines()

    assert not differences, "\n".join([f"{len(differences)} differ:", *differences[:6]])
    assert json.loads(tally)["compared"] > count * 0.7
