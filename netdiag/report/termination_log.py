"""Leave the answer where Kubernetes looks for a container's last words."""

import os
from collections.abc import Iterable
from contextlib import suppress

from netdiag.core.findings import Finding
from netdiag.core.text import shown
from netdiag.report.results import finding_text

PATH = "/dev/termination-log"
# The kubelet keeps only the end of a longer message, and the answer stands at its beginning.
MAX_BYTES = 4096


def write_termination_log(answer: str, findings: Iterable[Finding]) -> None:
    """The kubelet mounts the file, so this does nothing outside a pod."""
    if not os.path.isfile(PATH) or not _is_part_of_the_containers_command():
        return
    troubles = (finding_text(finding) for finding in findings if finding.severity != "info")
    text = "\n\n".join([shown(answer), *troubles]) + "\n"
    with suppress(OSError), open(PATH, "w", encoding="utf-8") as file:
        file.write(text.encode(errors="replace")[:MAX_BYTES].decode(errors="ignore"))


def _is_part_of_the_containers_command() -> bool:
    """What `kubectl exec` starts is no child of process 1, and its failure ends no container."""
    import psutil

    with suppress(psutil.Error):
        own = psutil.Process()
        oldest = [own, *own.parents()][-1]
        # In a pod that shares its processes, process 1 is the pod's, and no container's.
        return bool(oldest.pid == 1 or psutil.Process(1).name() == "pause")
    return False
