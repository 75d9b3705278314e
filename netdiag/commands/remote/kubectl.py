"""Run the user's own kubectl: `exec` in a pod, and `get` to read objects. Nothing is changed."""

import json
import subprocess
from typing import Any, NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.text import shortened
from netdiag.engine.host.answers import Unknown


class Kubectl(NamedTuple):
    namespace: str | None = None
    selector: str | None = None
    container: str | None = None

    def _prefix(self) -> list[str]:
        if self.namespace:
            return ["kubectl", f"--namespace={self.namespace}"]
        return ["kubectl"]

    def exec_prefix(self, pod: str) -> list[str]:
        container = [f"--container={self.container}"] if self.container else []
        return [*self._prefix(), "exec", "--stdin", "--quiet", *container, pod, "--"]

    def get(self, resource: str, deadline: Deadline, *, selected: bool = False) -> Any:
        """The JSON of a list of objects, or Unknown with kubectl's own complaint."""
        selector = [f"--selector={self.selector}"] if selected and self.selector else []
        try:
            process = subprocess.run(
                [*self._prefix(), "get", resource, *selector, "--output=json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=deadline.left(),
            )
            if process.returncode == 0:
                return json.loads(process.stdout)
        except OSError as error:
            return Unknown(f"kubectl cannot be run ({error.strerror})")
        except subprocess.TimeoutExpired:
            return Unknown("kubectl did not answer in time")
        except (ValueError, RecursionError):
            return Unknown("kubectl did not print JSON")
        last_error_line = process.stderr.strip().split("\n")[-1]
        return Unknown(shortened(last_error_line or "kubectl failed"))
