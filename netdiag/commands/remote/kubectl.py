"""Run the user's own kubectl: `exec` in a pod, and `get` and `logs`. Nothing is changed."""

import json
from typing import Any, NamedTuple

from netdiag.core import fixes
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults
from netdiag.engine.cluster.programs import Output, run_program
from netdiag.engine.host.answers import Unknown


class Kubectl(NamedTuple):
    namespace: str | None = None
    context: str | None = None
    # This may go on with flags, such as --kubeconfig.
    program: tuple[str, ...] = ("kubectl",)

    def _prefix(self) -> list[str]:
        words = list(self.program)
        if self.context:
            words.append(f"--context={self.context}")
        if self.namespace:
            words.append(f"--namespace={self.namespace}")
        return words

    def exec_prefix(self, pod: str, container: str | None) -> list[str]:
        flags = [f"--container={container}"] if container else []
        return [*self._prefix(), "exec", "--stdin", "--quiet", *flags, pod, "--"]

    def run(self, deadline: Deadline, *words: str) -> Output:
        return run_program([*self._prefix(), *words], deadline)

    def get(self, resource: str, deadline: Deadline, *flags: str) -> Any:
        """The JSON of a list of objects, or Unknown with kubectl's own complaint.

        Of several kinds, the list has those that the user may read.
        """
        # Without chunks, the list takes one request however long it is.
        output = self.run(deadline, "get", resource, *flags, "--chunk-size=0", "--output=json")
        try:
            document = json.loads(output.text)
        except (ValueError, RecursionError):
            return Unknown(output.error or "kubectl did not print JSON")
        if output.error and not (isinstance(document, dict) and document.get("items")):
            return Unknown(output.error)
        return document


def in_context(results: CheckResults, context: str | None) -> CheckResults:
    """Add --context to the fixes, which would otherwise change whichever cluster is current."""
    if not context:
        return results
    command = fixes.command("kubectl", f"--context={context}", "-n")
    findings = (f._replace(fix=f.fix.replace("kubectl -n", command)) for f in results.findings)
    return results._replace(findings=tuple(findings))
