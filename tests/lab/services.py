"""Real servers on lab hosts."""

import subprocess

from tests.lab.needs import need_program, need_root
from tests.lab.network import NETDIAG, until


def wait_for_port(host, endpoint):
    host.run(*NETDIAG, "probe", "--wait", 90, endpoint, seconds=120).succeeded()


def start_sshd(host, *more_settings, variables=""):
    """Returns the ssh command that logs in to any of the lab's sshd hosts."""
    need_root()
    key = host.lab.folder / "key"
    if not key.exists():
        subprocess.run(
            [need_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True
        )
    settings = [
        "MaxStartups=100",  # Of this setting, sshd takes the last value.
        *more_settings,
        f"SetEnv=HOME={host.folder} {variables}",  # or each login would run this machine's .bashrc
        f"AuthorizedKeysFile={key}.pub",
        "StrictModes=no",
        "PidFile=none",
        "PermitRootLogin=yes",
    ]
    host.sh("mkdir -p /run/sshd")
    options = [f"-o{setting}" for setting in settings]
    host.start(need_program("sshd"), "-De", "-f", "/dev/null", "-h", key, *options).wait_for(
        "listening"
    )
    trusting = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"]
    return ["ssh", "-F", "/dev/null", "-i", str(key), *(f"-o{setting}" for setting in trusting)]


def start_slurm(nodes, login=None, seen_at=None, **more_settings):
    """slurmd on each node, and a controller on `login` or the first. `srun` then works on all.

    `seen_at` is where the hosts have mounted the lab's folder, if they have.
    """
    need_root()
    login = login or nodes[0]
    folder = nodes[0].lab.folder / "slurm"
    seen = (seen_at or nodes[0].lab.folder) / "slurm"
    (folder / "state").mkdir(parents=True)
    settings = {
        "ClusterName": "lab",
        "SlurmctldHost": login.name,
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "ProctrackType": "proctrack/linuxproc",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": seen / "spool-%n",
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "SelectType": "select/cons_tres",
        "SchedulerParameters": "bf_interval=1,batch_sched_delay=0",  # or jobs wait up to 30 s
        "GresTypes": "gpu",
        "NodeName": f"{','.join(node.name for node in nodes)} CPUs=2 Gres=gpu:2",
        "PartitionName": "p Nodes=ALL Default=YES",
        "SlurmdParameters": "config_overrides",
        **more_settings,
    }
    (folder / "slurm.conf").write_text(
        "".join(f"{key}={value}\n" for key, value in settings.items())
    )
    # The lab hides the cgroup mounts, and any two devices can pose as GPUs.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
    for node in (login, *nodes):
        node.env["SLURM_CONF"] = str(seen / "slurm.conf")
    login.start(need_program("slurmctld"), "-D")
    for node in nodes:
        node.start(need_program("slurmd"), "-D")
    until(lambda: nodes[0].run("sinfo", "-ho", "%t %D").out == f"idle {len(nodes)}\n", 60, "Slurm")
