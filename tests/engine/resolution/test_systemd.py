"""systemd answers some names itself, which says nothing about what peers get from DNS."""

from pathlib import Path

import pytest

from tests.lab.needs import need_root, need_tool
from tests.lab.network import LOCALHOST, NETDIAG, until

pytestmark = pytest.mark.full


def libraries():
    root = Path(need_tool("systemd"))
    found = (*root.rglob("libsystemd-shared*"), *root.rglob("libnss_myhostname*"))
    return {"LD_LIBRARY_PATH": ":".join(str(path.parent) for path in found)}


def start_resolved(host):
    need_root()
    host.write("systemd", None)
    (host.etc / "systemd").mkdir()
    host.write("systemd/resolved.conf", ["[Resolve]", "DNS=10.0.0.53", "LLMNR=no", "Cache=no"])
    host.write("resolv.conf", ["nameserver 127.0.0.53"])
    program = next(Path(need_tool("systemd")).rglob("lib/systemd/systemd-resolved"))
    # As its own user it could not read the lab's folders, so it is given that user's place.
    host.write("passwd", ["systemd-resolve:x:0:0::/:/bin/sh"])
    host.sh("mkdir /run/systemd")
    process = host.start(program, env=libraries())
    until(lambda: process.poll() is not None or "127.0.0.53" in host.sh("ss -lun"), what="resolved")
    assert process.poll() is None, process.err


def test_a_stale_hosts_line_is_found_behind_the_stub(lab):
    (host,) = lab.nodes(1)
    lab.name_servers({"10.0.0.53": "answers"}, {"n2.corp.example": ["10.0.0.2"]})
    host.write("hosts", [*LOCALHOST, "10.0.0.1 n1", "10.0.0.9 n2.corp.example"])
    start_resolved(host)

    assert host.sh("getent -s dns ahostsv4 n2.corp.example").startswith("10.0.0.9")
    assert host.report("check-endpoint", "n2.corp.example").alarms == {
        "hosts-shadows-dns": "warning"
    }


@pytest.mark.parametrize("answerer", ["myhostname", "the stub"])
def test_waiting_for_a_name_with_a_final_dot_waits_for_dns(lab, answerer):
    name = "n1.corp.example"
    files = {"resolv.conf": ["nameserver 10.0.0.53"], "hosts": [*LOCALHOST, f"10.0.0.1 {name}"]}
    host = lab.host(name, {"eth0": ["10.0.0.1/24"]}, files=files, env=libraries())
    host.sysctl({"net.ipv6.conf.all.disable_ipv6": 1})  # or it adds the link-local address
    dns = lab.name_servers({"10.0.0.53": "answers"}, {})
    if answerer == "myhostname":
        host.write("nsswitch.conf", ["hosts: files myhostname dns"])
    else:
        start_resolved(host)

    assert host.sh(f"getent ahostsv4 {name}.").startswith("10.0.0.1")
    assert host.report("check-endpoint", f"{name}.").alarms == {"own-name-not-in-dns": "warning"}
    waiting = host.start(*NETDIAG, "check-endpoint", "--wait=60", f"{name}.").wait_for("waiting")
    dns.publish({name: ["10.0.0.1"]})
    assert "warning" not in waiting.succeeded().out
