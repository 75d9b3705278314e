"""A real one-node Kubernetes, confined by kubernetes.sh, whose pods run netdiag and torch."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from tests.lab.network import NETDIAG, ROOT, Process, Report, until

# The cluster's root is an unprivileged user, who must be able to reach this folder.
HOME = Path("/var/tmp/netdiag-kubernetes")
SHARED = {"src": ROOT, "site": Path(sysconfig.get_path("purelib"))}
PROGRAMS = {"netdiag": "netdiag", "torchrun": "torch.distributed.run"}


@contextmanager
def cluster():
    for name in (*SHARED, "bin"):
        (HOME / "opt" / name).mkdir(parents=True, exist_ok=True)
    for name, module in PROGRAMS.items():
        (program := HOME / "opt/bin" / name).write_text(
            f'#!/bin/sh\nexec python3 -m {module} "$@"\n'
        )
        program.chmod(0o755)
    mounts = "".join(
        f"mount -o bind,ro {path} {HOME}/opt/{name}; " for name, path in SHARED.items()
    )
    script = Path(__file__).with_name("kubernetes.sh")
    try:
        subprocess.run(
            ["unshare", "--mount", "sh", "-ec", f"{mounts} exec {script} {HOME}"], check=True
        )
        yield
    finally:
        if (HOME / "down").exists():
            subprocess.run([HOME / "down"], check=False)


def with_entries(own, further):
    names = {entry["name"] for entry in own}
    return [*own, *(entry for entry in further if entry["name"] not in names)]


def with_lab_image(spec):
    """Make a pod's spec run on the lab's one image, with this machine's Python and packages."""
    paths = {"usr": ("/usr", "/usr"), "opt": (f"{HOME}/opt", "/opt")}
    variables = {"PYTHONPATH": "/opt/src:/opt/site", "PATH": "/opt/bin:/usr/bin:/bin"}
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        container.setdefault("image", "local/base:1")
        container["workingDir"] = "/opt/src/tests/jobs"
        mounts = [{"name": name, "mountPath": to} for name, (_, to) in paths.items()]
        container["volumeMounts"] = with_entries(container.get("volumeMounts", ()), mounts)
        entries = [{"name": name, "value": value} for name, value in variables.items()]
        container["env"] = with_entries(container.get("env", ()), entries)
    volumes = [{"name": name, "hostPath": {"path": path}} for name, (path, _) in paths.items()]
    spec["volumes"] = with_entries(spec.get("volumes", ()), volumes)
    spec["terminationGracePeriodSeconds"] = 0
    return spec


class Namespace:
    """A terminal outside the cluster, whose only way in is kubectl."""

    def __init__(self, name, folder):
        self.name, self._folder, self._processes = name, folder, []
        (folder / "kubectl").symlink_to(HOME / "kubectl")
        self._env = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        self.kubectl("create", "namespace", name)
        until(lambda: "default" in self.kubectl("get", "serviceaccounts"))

    def start(self, *argv, env=None, **options):
        log = self._folder / f"process{len(self._processes)}"
        self._processes.append(
            Process(list(map(str, argv)), log, env=self._env | (env or {}), **options)
        )
        return self._processes[-1]

    def kubectl(self, *words, text=None):
        process = self.start("kubectl", "-n", self.name, *words, stdin=subprocess.PIPE)
        process.communicate(text and text.encode())
        return process.succeeded().out

    def apply(self, *documents):
        self.kubectl("apply", "-f", "-", text="\n".join(map(json.dumps, documents)))

    def pods(self, count=2):
        def running():
            items = json.loads(self.kubectl("get", "pods", "-o", "json"))["items"]
            names = [p["metadata"]["name"] for p in items if p["status"]["phase"] == "Running"]
            return len(names) == len(items) == count and names

        return until(running, 120, "the pods")

    def start_in(self, pod, *argv):
        return self.start("kubectl", "-n", self.name, "exec", pod, "--", *argv)

    def report_in(self, pod, command, *arguments):
        return Report(self.start_in(pod, "netdiag", command, "--json", *arguments).finished(120))

    def report(self, command, *flags, **options):
        argv = [*NETDIAG, command, "--json", "-n", self.name, "-l", "job-name=bert", *flags]
        return Report(self.start(*argv, **options).finished(120))

    def plugin(self, *words, **options):
        """Run `kubectl netdiag`. The lab's kubectl cannot see this machine's plugins."""
        program = shutil.which("kubectl-netdiag", path=Path(sys.executable).parent)
        return self.start(program, *words, "-n", self.name, **options).finished(120)

    def why(self, name="bert", *flags, **options):
        return Report(self.plugin("why", "--json", name, *flags, **options))

    def as_user(self, *resources):
        """The variables of a user who may read these resources, and do nothing else."""
        self.kubectl(
            "create", "role", "read", "--verb=get,list", f"--resource={','.join(resources)}"
        )
        self.kubectl("create", "rolebinding", "read", "--role=read", "--user=reader")
        return self.with_kubectl('--as=reader "$@"')

    def with_kubectl(self, arguments, before=":"):
        folder = self._folder / f"kubectl{len(self._processes)}"
        folder.mkdir()
        (folder / "kubectl").write_text(f"#!/bin/sh\n{before}\nexec {HOME}/kubectl {arguments}\n")
        (folder / "kubectl").chmod(0o755)
        return {"PATH": f"{folder}:/usr/bin:/bin"}

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self.kubectl("delete", "jobs,statefulsets", "--all", "--cascade=foreground")
        self.kubectl("delete", "pods", "--all", "--wait=false")
