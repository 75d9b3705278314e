"""The `netdiag demo` command."""

from importlib import resources

from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.snapshots.snapshot import parse_snapshot
from netdiag.engine.host.replay import ReplayedSystem
from netdiag.engine.resolution.endpoints import parse_endpoints
from netdiag.report.endpoints import endpoints_text
from netdiag.report.output import Row, print_rows
from netdiag.report.results import results_rows

SNAPSHOT = "demo-pod.json"


def demo() -> None:
    """Watch netdiag find a fault, with no cluster.

    It diagnoses a snapshot of a pod whose job has just hung, and touches no network.

    Example: netdiag demo
    """
    text = resources.files("netdiag.commands.snapshots").joinpath(SNAPSHOT).read_text()
    snapshot = parse_snapshot(text, SNAPSHOT)
    system = ReplayedSystem(snapshot.answers)
    diagnosis = diagnose_endpoints(system, parse_endpoints(snapshot.endpoints))
    results = diagnosis.results.ranked()
    names = ",".join(snapshot.endpoints)
    introduction = (
        "This is a recording of the first pod of a torchrun job, which hangs at start with an "
        f"empty log. In that pod, `netdiag check-endpoint {names}` says:"
    )
    report = [*endpoints_text(diagnosis, results, verbose=False), *results_rows(results)]
    next_step = "Beside a hung job of your own, run `netdiag why`."
    print_rows([Row(introduction), Row(), *report, Row(), Row(next_step)])
