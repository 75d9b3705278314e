"""A script does the same alone and behind each prefix, in bash and in dash."""

import re
import shutil
import signal
import sys
import venv

import psutil
import pytest

from tests.jobs import JOBS
from tests.lab.needs import need_module, need_program, need_tool
from tests.lab.network import NETDIAG, until

PREFIXES = [["preflight", "--"], ["watch", "--"], ["preflight", "--watch", "--"]]
OWN_LINE = re.compile(r"^(preflight |not run: |$).*\n", re.M)
RUN = "torchrun --standalone t.py"
STARTED = "until [ -e pid ]; do sleep 0.05; done"
VENV = ". venv/bin/activate"

# By name: how often the hook must have a launcher checked, and the script.
SCRIPTS = {
    "plain": (1, RUN),
    "exec": (1, f"exec {RUN}"),
    "by its path": (1, f"./venv/bin/{RUN}"),
    "as a module": (1, "python -u -m torch.distributed.run --standalone t.py"),
    "from python": (1, f"python -c 'import os; os.system(\"{RUN}\")'"),
    "twice": (2, f"{RUN} one; {RUN} two"),
    "in a variable": (1, f'START="{RUN}"; $START'),
    "in a function": (1, f'run() {{ {RUN} "$@"; }}; run "a b" ""'),
    "in a pipe": (1, f"echo typed | {RUN} read | sort"),
    "in a substitution": (1, f'out=$({RUN}); echo "$out"'),
    "its exit code": (1, f"{RUN} fail; echo $?; exit 9"),
    "set -e": (1, f"set -eu; {RUN} fail; echo never"),
    "killed": (1, f"exec {RUN} crash"),
    "closed streams": (0, f"{RUN} <&- 2>&-"),
    "another descriptor": (1, f"exec 7</dev/null; {RUN}"),
    "ignored signals": (1, f"trap '' INT HUP CHLD; {RUN}"),
    "limits": (1, f"ulimit -n; ulimit -n 200; umask 077; cd /; {RUN}"),
    "the C locale": (1, f"unset LANG; {RUN}"),
    "its process id": (1, f"{VENV}; {RUN} wait & {STARTED}; [ $! = $(cat pid) ] && kill $!; wait"),
    "a forwarded SIGTERM": (
        1,
        f"{VENV}; {RUN} wait & trap 'kill $!' TERM; : > trap; wait; wait $!",
    ),
    "SIGTERM after exec": (1, f": > trap; exec {RUN} wait"),
    "left running": (1, f"{RUN} wait & {STARTED}"),
    "a venv": (1, f"{VENV}; {RUN}; deactivate; echo $PATH"),
    "beside python": (1, f"{VENV}; $(dirname $(which python))/{RUN}; command -v python"),
    "a missing launcher": (0, "command -v tune || echo none; type vllm; vllm serve m"),
    "no LD_LIBRARY_PATH": (1, f"unset LD_LIBRARY_PATH; {RUN}"),
    "another PATH": (1, f"PATH=$PWD/venv/bin; {RUN}"),
    "PYTHONPATH grows in front": (1, f"export PYTHONPATH=lib:$PYTHONPATH; {RUN}"),
    "PYTHONPATH grows behind": (1, f"PYTHONPATH=$PYTHONPATH:lib {RUN}"),
    "PYTHONPATH grows if set": (1, f"export PYTHONPATH=lib${{PYTHONPATH:+:$PYTHONPATH}}; {RUN}"),
    "PYTHONPATH has a default": (0, f"export PYTHONPATH=${{PYTHONPATH:-lib}}; {RUN}"),
    "PYTHONPATH is replaced": (0, f"export PYTHONPATH=lib; {RUN}"),
    "another Python program": (
        1,
        f"export PYTHONPATH=$PYTHONPATH:lib; python -c 'import sys; print(sys.path)'; {RUN}",
    ),
    "a hidden sitecustomize": (1, f"export PYTHONPATH=$PYTHONPATH:site; python -V; {RUN}"),
    "a broken sitecustomize": (1, f"export PYTHONPATH=$PYTHONPATH:broken; {RUN}"),
    "NETDIAG_SKIP": (0, f"NETDIAG_SKIP=1 {RUN}"),
    "no launcher": (0, "env | grep -v ^_= | sort; ls /proc/$$/fd"),
    "micromamba": (
        1,
        f'eval "$(micromamba shell hook -s posix)"; micromamba activate "$CONDA"; python -V\n'
        f"python venv/bin/{RUN}",
    ),
}
ONLY_BASH = {
    "trap ERR": (1, f"source venv/bin/activate; trap 'echo trapped $?' ERR; {RUN} fail"),
    "an exported function": (1, f"module() {{ echo $1; }}; export -f module; {RUN}; module ok"),
    "hash and type": (1, f"source venv/bin/activate; type -t torchrun; {RUN}; hash -t torchrun"),
}
QUICK = [("bash", "a forwarded SIGTERM")]
CASES = [
    pytest.param(shell, name, marks=[] if (shell, name) in QUICK else [pytest.mark.full])
    for shell, names in (("bash", SCRIPTS | ONLY_BASH), ("dash", SCRIPTS))
    for name in names
]


def furnish(node):
    venv.create(node.folder / "venv", symlinks=True)
    launcher = (JOBS / "pretend_launcher.py").read_text()
    files = {
        "bin/torchrun": f"#!{sys.executable}\n{launcher}",
        "venv/bin/torchrun": f"#!{node.folder}/venv/bin/python\n{launcher}",
        "torch/__init__.py": "",
        "torch/distributed/run.py": launcher,
        "site/sitecustomize.py": "print('the site has its say')",
        "broken/sitecustomize.py": "import a_missing_module",
    }
    for name, text in files.items():
        (node.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (node.folder / name).write_text(text)
        (node.folder / name).chmod(0o755)
    node.env["PATH"] = f"{node.folder}/bin:{node.env['PATH']}"
    node.env["LD_LIBRARY_PATH"] = "/opt/none"
    del node.env["PYTHONPATH"]


def left_over(node):
    """Apart from netdiag's watcher, which ends a moment after the job."""
    until(lambda: not any(map(is_netdiag, running_on(node))))
    names = sorted(process.info["name"] for process in running_on(node))
    node.kill_all()
    until(lambda: not running_on(node))
    return names


def is_netdiag(process):
    """A process that is ending has no command line, and counts until it has gone."""
    try:
        words = process.cmdline()
    except psutil.NoSuchProcess:
        return True
    return not words or "netdiag" in words


def running_on(node):
    return [process for process in node.processes() if process.is_running()]


def outcome(node, command, script):
    for name in ("pid", "trap"):
        (node.folder / name).unlink(missing_ok=True)
    job = node.start(*command)
    if "> trap" in script:
        until(lambda: (node.folder / "pid").exists() and (node.folder / "trap").exists(), 120)
        job.send_signal(signal.SIGTERM)
    job.finished(120)
    seen = job.returncode, job.out, OWN_LINE.sub("", job.err), left_over(node)
    return seen, job.err.count("preflight passed")


@pytest.mark.parametrize(("shell", "name"), CASES)
def test_a_script_cannot_tell(lab, shell, name):
    checks, script = (SCRIPTS | ONLY_BASH)[name]
    (node,) = lab.nodes(1)
    furnish(node)
    if name == "micromamba":
        need_program("micromamba")
        node.env["CONDA"] = need_tool("python-3.8")
    (node.folder / "job.sh").write_text(f"{script}\n")
    command = [need_program(shell), "job.sh"]

    alone, _ = outcome(node, command, script)
    assert alone[1], alone
    for prefix in PREFIXES:
        seen, passes = outcome(node, [*NETDIAG, *prefix, *command], script)
        assert seen == alone, prefix
        assert passes == (checks if prefix[0] == "preflight" else 0)


@pytest.mark.full
def test_real_torchrun_saves_its_checkpoint_and_gives_its_workers_the_same_variables(lab):
    need_module("torch")
    (node,) = lab.nodes(1)
    del node.env["PYTHONPATH"]
    shutil.copy(JOBS / "pretend_launcher.py", node.folder / "t.py")
    script = (
        f"source {sys.prefix}/bin/activate\ntorchrun --nnodes=1 --master-port=29500 t.py wait &\n"
        "trap 'kill $!' TERM; : > trap; wait; wait $!"
    )
    (node.folder / "job.sh").write_text(script)

    def run(*prefix):
        (code, out, _, left), passes = outcome(node, [*prefix, "bash", "job.sh"], script)
        return code, re.sub(r"/tmp/torchelastic_\w+/\w+", "", out), left, passes

    code, out, left, _ = run()
    assert (out.endswith("checkpoint saved\n"), left) == (True, [])
    assert run(*NETDIAG, "preflight", "--watch", "--") == (code, out, [], 1)
