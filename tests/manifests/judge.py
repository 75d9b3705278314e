"""Let a real cluster say whether the job of a manifest runs."""

import json
import subprocess
import time

import yaml

from tests.lab import kubernetes
from tests.manifests.operators import made_of


def for_the_lab(documents, namespace):
    objects = made_of(documents, namespace)
    for one in objects:
        if one["kind"] == "Pod":
            kubernetes.with_lab_image(one["spec"])
        elif "template" in one.get("spec", ()):
            kubernetes.with_lab_image(one["spec"]["template"]["spec"])
    return objects


def runs(ns, text, pods, seconds):
    """Whether all the pods come to one result within that time."""
    objects = for_the_lab(list(yaml.safe_load_all(text)), ns.name)
    apply = ns.start("kubectl", "-n", ns.name, "apply", "-f", "-", stdin=subprocess.PIPE)
    apply.communicate("\n".join(map(json.dumps, objects)).encode())
    if apply.returncode:
        return False
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(2)
        items = json.loads(ns.kubectl("get", "pods", "-o", "json"))["items"]
        phases = {item["metadata"]["name"]: item["status"]["phase"] for item in items}
        if "Failed" in phases.values():
            return False
        if len(phases) == pods and "Pending" not in phases.values():
            logs = (
                ns.start("kubectl", "-n", ns.name, "logs", pod).finished().out for pod in phases
            )
            if all(f"result {pods}" in log for log in logs):
                return True
            if set(phases.values()) == {"Succeeded"}:
                return False
    return False
