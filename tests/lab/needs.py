"""Skip a test, with the reason, where this machine lacks what it needs."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# An ordinary user's PATH lacks `ip`.
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin", "/sbin"])
OLD_PYTHONS = ["2.7", "3.6", "3.8", "3.9"]  # .ci/install-tools provides them.


def need_program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"needs the program {name}")


def need_module(name):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"needs the Python package {name}")


def need_root():
    if os.geteuid():
        pytest.skip("needs root")


@functools.cache
def _why_no_namespaces():
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = "mount -t tmpfs none /run && ip link add type veth && ip link add type bridge"
    done = subprocess.run(
        ["unshare", *as_root, "--net", "--mount", "--uts", "sh", "-c", script],
        env={"PATH": PATH},
        capture_output=True,
        text=True,
    )
    return (done.stderr.strip() or "unshare failed") if done.returncode else None


def need_namespaces():
    for program in ("unshare", "nsenter", "setpriv", "mount", "ip"):
        need_program(program)
    if reason := _why_no_namespaces():
        pytest.skip(f"needs network, mount and UTS namespaces: {reason}")


def need_tool(path):
    """A program that .ci/install-tools puts in an environment of its own."""
    tools = Path(os.environ.get("NETDIAG_TEST_TOOLS", Path(__file__).parents[2] / ".tools"))
    return str(tools / path) if (tools / path).exists() else pytest.skip(f"needs {tools / path}")
