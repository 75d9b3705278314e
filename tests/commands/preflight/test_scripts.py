"""Preflight in front of a shell string or a script checks the launcher that this really runs."""

import os
import shutil
import signal
import sys
import sysconfig

import pytest

from netdiag.commands.one_host.job import JobFlags, read_job
from netdiag.commands.preflight.hook._netdiag_hook import program_in
from netdiag.commands.preflight.interception import interception_for
from netdiag.core.deadline import Deadline
from tests.jobs.kinds import under_slurm
from tests.lab.needs import OLD_PYTHONS, need_program, need_tool
from tests.lab.network import LOCALHOST, NETDIAG, ROOT, until
from tests.lab.pretend import PretendSystem

PREFLIGHT = [*NETDIAG, "preflight"]
SCRIPTS = ["conda", "arrays", "command-in-a-variable", "module", "nested"]
TWO_NODES = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=$HEAD train.py"


def with_stand_ins(lab, shows="print('started')"):
    """Two nodes whose launchers only show that they were started."""
    nodes, programs = lab.nodes(2), lab.folder / "bin"
    programs.mkdir()
    for name in ("torchrun", "accelerate", "ray"):
        (programs / name).write_text(f"#!{sys.executable}\nimport os, sys\n{shows}\n")
        (programs / name).chmod(0o755)
    for rank, node in enumerate(nodes):
        node.env |= under_slurm(2, rank) | {"HEAD": "n1", "PATH": f"{programs}:{node.env['PATH']}"}
        shutil.copytree(ROOT / "fixtures/scripts", node.folder, dirs_exist_ok=True)
        (node.folder / "activate").write_text(f"export PATH={programs}:$PATH\n")
        (node.folder / "torch/distributed").mkdir(parents=True)
        for path in ("__init__.py", "distributed/__init__.py", "distributed/launch.py"):
            (node.folder / "torch" / path).write_text("print('started')" * ("launch" in path))
    return nodes


def outputs(nodes, *arguments):
    processes = [node.start(*PREFLIGHT, *arguments) for node in nodes]
    return [process.finished().out + process.err for process in processes]


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_in_well_known_shapes(lab, name):
    nodes = with_stand_ins(lab)
    command = ["--", "sh" if name == "module" else "bash", f"{name}.sh"]
    for text in outputs(nodes, *command):
        assert ("preflight passed: 2 nodes met" in text, "started" in text) == (True, True), text
        assert "not run" not in text
    nodes[1].env["GLOO_SOCKET_IFNAME"] = "ib0"
    for text in outputs(nodes, *command):
        assert ("[interface-setting-wrong]" in text, "started\n" in text) == (True, False), text


FRONT_END = f"""#!{sys.executable}
import os, subprocess, sys
command = "torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1 train.py".split()
sys.exit(subprocess.run(command, env=dict(os.environ)).returncode)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "first_line"),
    [
        ("axolotl train t.yaml --launcher torchrun -- --nnodes=2", "starts its launcher."),
        ("llamafactory-cli train t.yaml", "starts its launcher."),
        ("python front_end.py", "starts torchrun."),
        ("unheard-of t.yaml", "preflight passed"),
    ],
)
def test_a_front_ends_launcher_is_checked(lab, command, first_line):
    nodes = with_stand_ins(lab)
    paths = [lab.folder / "bin" / name for name in ("axolotl", "llamafactory-cli", "unheard-of")]
    for path in (*paths, *(node.folder / "front_end.py" for node in nodes)):
        path.write_text(FRONT_END)
        path.chmod(0o755)
    nodes[1].env["GLOO_SOCKET_IFNAME"] = "ib0"

    for text in outputs(nodes, "--", *command.split()):
        assert first_line in text.split("\n")[0], text
        assert ("[interface-setting-wrong]" in text, "started\n" in text) == (True, False), text


@pytest.mark.full
@pytest.mark.parametrize("call", ["torchrun", "python -um torch.distributed.launch"])
def test_fix_changes_the_launchers_flags_and_keeps_its_process(lab, call):
    shows = "print(os.getpid(), open('/proc/self/comm').read().strip(), *sys.argv[1:])"
    nodes = with_stand_ins(lab, shows)
    for node in nodes:
        (node.folder / "torch/distributed/launch.py").write_text(f"import os, sys\n{shows}")
    # torchrun does not take a second address of its host for its own.
    nodes[0].ip("address add 10.0.0.11/24 dev eth0")
    flags = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=10.0.0.11 --rdzv-conf=read_timeout=9"
    line = f"{call} {flags} train.py & wait $! && echo $!"

    started, pid = outputs(nodes, "--fix", "--", "sh", "-c", line)[0].split("\n")[:2]
    assert started.startswith(f"{pid} {call.split()[0]} ")
    assert started.endswith("is_host=1 train.py")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.full
def test_a_signal_ends_a_launcher_that_waits_for_its_check(lab, number):
    node = with_stand_ins(lab)[0]
    job = node.start(*PREFLIGHT, "--", "sh", "-c", f"exec torchrun {TWO_NODES}")
    job.wait_for("waiting for")
    assert node.report("why", prefix=()).alarms == {}

    job.send_signal(number)
    assert (job.finished().returncode, job.out) == (-number, "")
    assert "Traceback" not in job.err
    until(lambda: not node.processes(), what="preflight to end with the launcher")


def test_the_launcher_runs_if_netdiag_has_gone(lab):
    node = with_stand_ins(lab)[0]
    (python := lab.folder / "python").symlink_to(sys.executable)
    node.env["PYTHONPATH"] = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    line = f"rm {python}; torchrun {TWO_NODES}"

    done = node.run(python, "-m", "netdiag", "preflight", "--", "sh", "-c", line)
    assert done.succeeded().out == "started\n"
    assert done.err.endswith("netdiag gave no answer. The job starts anyway.\n")


@pytest.mark.full
def test_netdiags_python_keeps_the_libraries_that_the_script_unloads(lab):
    node = with_stand_ins(lab, "print(os.environ.get('LD_LIBRARY_PATH'))")[0]
    # As a Python from `module load` does, this one starts only with the module's variable.
    (lab.folder / "lib").mkdir()
    (node.folder / "python.c").write_text(
        "#include <unistd.h>\nint needed(void);\n"
        f'int main(int c, char **v) {{ needed(); return execv("{sys.executable}", v); }}'
    )
    (node.folder / "needed.c").write_text("int needed(void) { return 0; }")
    gcc, python = need_program("gcc"), lab.folder / "python"
    node.sh(f"{gcc} -shared -o ../lib/libneeded.so needed.c")
    node.sh(f"{gcc} -o {python} python.c -L../lib -lneeded")
    node.env["PYTHONPATH"] = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    assert node.run(python, "-V").returncode == 127

    command = [python, "-m", "netdiag", "preflight", "--", "sh", "-c"]
    line = "unset LD_LIBRARY_PATH; torchrun --standalone train.py"
    done = node.run(*command, line, env={"LD_LIBRARY_PATH": str(lab.folder / "lib")})
    assert (done.succeeded().out, "preflight passed" in done.err) == ("None\n", True)


@pytest.mark.full
@pytest.mark.parametrize("version", OLD_PYTHONS)
def test_the_hook_runs_on_an_old_python(lab, version):
    node = with_stand_ins(lab)[0]
    python = need_tool(f"python-{version}/bin/python")
    (node.folder / "torchrun").write_text("import os, sys\nprint(os.environ['PYTHONPATH'])")
    (node.folder / "other.py").write_text("import sys\nprint(sys.path)")
    line = f"{python} other.py; {python} torchrun --standalone train.py"

    done, alone = node.run(*PREFLIGHT, "--", "sh", "-c", line), node.run("sh", "-c", line)
    if version == "2.7":  # No launcher runs on it, so it only has to go undisturbed.
        assert (done.out.split("\n")[0], done.err.count("\n")) == (alone.out.split("\n")[0], 1)
    else:
        assert (done.out, "preflight passed" in done.err) == (alone.out, True)


@pytest.mark.full
def test_netdiags_own_flags_reach_the_launcher_after_a_change_of_folder(lab):
    nodes = with_stand_ins(lab, "print(os.environ.get('GLOO_SOCKET_IFNAME', ''))")
    for node, other in zip(nodes, (2, 1), strict=True):
        node.write("hosts", [*LOCALHOST, f"127.0.1.1 {node.name}", f"10.0.0.{other} n{other}"])
    line = f"cd / && ray stop && torchrun {TWO_NODES}; : ray start"
    texts = outputs(nodes, "--fix", "--junit=out.xml", "--", "sh", "-c", line)

    assert [text.split("\n")[:2] for text in texts] == [["", "eth0"]] * 2
    assert [text.count("preflight passed") for text in texts] == [1, 1]
    assert (nodes[0].folder / "out.xml").exists()


@pytest.mark.full
def test_a_script_on_standard_input_or_in_a_pipe_is_left_for_the_shell(lab):
    (node,) = lab.nodes(1)
    prefix = f"{sys.executable} -m netdiag preflight --"
    script = f"{prefix} bash <(echo echo one); echo echo two | {prefix} bash /dev/stdin"
    assert node.run("bash", "-c", script).out == "one\ntwo\n"


def test_a_launcher_that_is_out_of_reach_is_pointed_out(lab):
    (node,) = lab.nodes(1)
    (node.folder / "job.sh").write_text("echo started; exit\n\ndocker run i torchrun \\\n t.py\n")
    done = node.netdiag("preflight", "--", "bash", "job.sh")
    assert (done.out, done.err.split("\n")[0]) == (
        "started\n",
        "preflight has not checked the other nodes: line 3 of job.sh runs torchrun through docker, "
        "so put `netdiag preflight --` in front of the launcher. The job starts anyway.",
    )


def interception_of(command, files, env=None):
    system = PretendSystem(env, files)
    return interception_for(system, command, read_job(system, command, JobFlags(), Deadline(0)))


@pytest.mark.parametrize(
    ("text", "launcher", "doubt"),
    [
        ("conda activate x\nexec torchrun t.py &", "torchrun", None),
        ("srun --export=ALL torchrun t.py\r\n", "torchrun", None),
        ("python3 -u -m sglang.launch_server", "sglang.launch_server", None),
        ("if true; then vllm serve m; fi", "vllm serve", None),
        ("uv run torchrun t.py", "torchrun", None),
        ("$ENV/bin/python -m torch.distributed.run t.py", "torch.distributed.run", None),
        ("/home/docker/bin/torchrun t.py", "torchrun", None),
        ("command -v torchrun || setup\ntorchrun t.py", "torchrun", None),
        ("FORCE_TORCHRUN=1 llamafactory-cli train t.yaml", "llamafactory-cli train", None),
        ("PYTHONPATH=lib python prepare.py\ntorchrun t.py", "torchrun", None),
        ('export PYTHONPATH="$(pwd):${PYTHONPATH:-}"\ntorchrun t.py', "torchrun", None),
        ("torchrun t.py\nexport PYTHONPATH=lib", "torchrun", None),
        ("export A=1 PYTHONPATH=lib\ntorchrun t.py", "torchrun", "line 1 of job.sh replaces"),
        ("export PYTHONPATH=$(pwd -P); torchrun t.py", "torchrun", "replaces PYTHONPATH"),
        ("source settings\ntorchrun t.py", "torchrun", "line 1 of settings replaces"),
        ("unset PYTHONHOME PYTHONPATH\ntorchrun t.py", "torchrun", "replaces PYTHONPATH"),
        ("PYTHONPATH=. torchrun t.py", "torchrun", "with its own PYTHONPATH"),
        ("PYTHONPATH=$(pwd) torchrun t.py", "torchrun", "with its own PYTHONPATH"),
        ("python -I -m torch.distributed.run t.py", "torch.distributed.run", "option -I"),
        ("apptainer exec i.sif torchrun t.py", "torchrun", "through apptainer"),
        ('docker run -v $(pwd):/w i sh -c "cd w && torchrun t.py"', "torchrun", "through docker"),
        ("srun --container-image=i torchrun t.py", "torchrun", "through --container-image"),
        ("srun --export=NONE torchrun t.py", "torchrun", "through --export=NONE"),
        ("\r\n\tssh\tn2\ttorchrun\tt.py\r\n", "torchrun", "through ssh"),
        ("env -i torchrun t.py", "torchrun", "through env -i"),
        ("export PYTHONPATH=${PYTHONPATH:-lib}\ntorchrun t.py", "torchrun", "being unset"),
        ('[ -z "$PYTHONPATH" ] && setup\ntorchrun t.py', "torchrun", "being unset"),
        ("PYTHONPATH=lib:$PYTHONPATH\ntorchrun t.py", "torchrun", "being unset"),
        ("export PYTHONPATH+=$PWD/lib\ntorchrun t.py", "torchrun", "being unset"),
        ("export PYTHONPATH+=:$PWD/lib\ntorchrun t.py", "torchrun", None),
        ("export PYTHONPATH=$(dirname $(pwd)):$PYTHONPATH\ntorchrun t.py", "torchrun", None),
        ('source "$(dirname "$0")/settings"\ntorchrun t.py', "torchrun", "of settings replaces"),
        ('source "$D/other.sh"\ntorchrun t.py', "torchrun", "that netdiag cannot find"),
        ('. $(conda info --base)/etc/profile.d/conda.sh\n"$E/bin/torchrun" t.py', "torchrun", None),
        ("DATA=/data/docker torchrun t.py", "torchrun", None),
        ("srun -J deepspeed timeout 9 torchrun t.py", "torchrun", None),
        ('A="torchrun -m t"\nB="$A --x"\nsrun bash -c "$B"', "torchrun", None),
        ('A="torchrun t.py"\napptainer exec i bash -c "$A"', "torchrun", "through apptainer"),
        ('A="torchrun t.py"\nssh n2 "$A"', "torchrun", "through ssh"),
        ('A="torchrun t.py"; export PYTHONPATH=$PWD; $A', "torchrun", "replaces PYTHONPATH"),
        ("A=torchrun\nPYTHONPATH=. $A t.py", "torchrun", "with its own PYTHONPATH"),
        ("run() { torchrun t; }; export PYTHONPATH=.; run", "torchrun", "replaces PYTHONPATH"),
        ('docker run i sh -c "\ncd /w\ntorchrun t.py\n"', "torchrun", "through docker"),
        ("cat <<EOF\ndon't\ntorchrun t.py\nEOF\npython worker.py", None, None),
        ("cat <<EOF\ndon't\nEOF\ntorchrun t.py", "torchrun", None),
        ("python worker.py --out out/deepspeed --strategy=deepspeed", None, None),
        ("conda activate deepspeed\nsrun -J deepspeed python worker.py", None, None),
        ("my-wrapper torchrun t.py", "", None),
        ("$STARTER t.py", "", None),
        ("python -m trainer", "", None),
        ("# torchrun t.py\necho torchrun", None, None),
        ("python worker.py --deepspeed a.json --strategy deepspeed > torchrun.log", None, None),
        ("conda activate x\npython worker.py", None, None),
        ("export PYTHONPATH=lib\n$STARTER t.py", None, None),
    ],
)
def test_where_the_hook_arrives(text, launcher, doubt):
    files = {"job.sh": text, "settings": "export PYTHONPATH=/lib"}
    files["worker.py"] = "import torch\ntorch.distributed.init_process_group()"
    found = interception_of(["bash", "job.sh"], files)

    assert (found and found.launcher) == launcher
    if found:
        assert doubt in (found.doubt or "") if doubt else found.doubt is None
        assert found.is_possible == (doubt is None)


def test_a_container_in_front_of_the_script_is_pointed_out():
    found = interception_of(["apptainer", "exec", "i", "bash", "job.sh"], {"job.sh": "torchrun t"})
    assert (found.is_possible, found.doubt) == (False, "the command goes through apptainer")


@pytest.mark.parametrize(
    ("options", "program"),
    [
        ("/bin/torchrun -m t", "/bin/torchrun -m t"),
        ("-u -X dev -Wignore -m a.b c", "a.b c"),
        ("-uma.b c", "a.b c"),
        ("--check-hash-based-pycs always -B -- torchrun", "torchrun"),
        ("-uc torchrun", ""),
        ("", ""),
    ],
)
def test_the_hook_reads_pythons_options(options, program):
    assert program_in(["python", *options.split()]) == program.split()


def test_a_script_with_its_own_preflight_gives_its_job_no_hook(lab):
    (node,) = lab.nodes(1)
    show = "printenv PYTHONPATH"
    script = f"{show}\n{sys.executable} -m netdiag preflight -- {show}\nexit\ntorchrun t.py\n"
    (node.folder / "job.sh").write_text(script)
    of_script, of_job = node.netdiag("preflight", "--", "sh", "job.sh").succeeded().out.split()

    assert of_script.endswith(f"/hook:{of_job}")
    assert of_job == node.env["PYTHONPATH"]
