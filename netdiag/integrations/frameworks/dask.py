"""Dask, which takes its address from the routing table (distributed's `get_ip`)."""

from netdiag.core import causes
from netdiag.engine.host.addresses import is_ipv6
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.routes import PUBLIC_TARGET
from netdiag.facts.prediction import Prediction
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.base import Variables
from netdiag.integrations.framework import Framework, Sockets
from netdiag.integrations.frameworks.rules import by_route_or_hostname, fix_by_flag
from netdiag.integrations.rendezvous import Rendezvous
from netdiag.integrations.signature import (
    ENDPOINT,
    OUT_OF_MEMORY,
    Fatality,
    Signature,
    Weight,
)

SIGNATURES = (
    Signature(
        "scheduler broken",
        r"Connection to scheduler broken",
        causes.PEER_DIED,
        Weight.ECHO,
        "distributed.worker - INFO - Connection to scheduler broken.  Reconnecting...",
        "distributed.core - INFO - Starting established connection",
    ),
    Signature(
        "Timed out",
        r"Timed out (trying to connect to|during handshake while connecting to|"
        rf"connecting Nanny .* to scheduler) '?\w+://{ENDPOINT}",
        causes.UNREACHABLE,
        Weight.NO_CONNECTION,
        "OSError: Timed out trying to connect to tcp://10.0.0.1:8786 after 30 s",
        "distributed.worker - INFO - Registered to: tcp://10.0.0.1:8786",
        fatality=Fatality.BY_LEVEL,
    ),
    Signature(
        "Waiting to connect",
        rf"Waiting to connect to: +\w+://{ENDPOINT}",
        causes.UNREACHABLE,
        Weight.NO_CONNECTION,
        "distributed.worker - INFO - Waiting to connect to: tcp://10.0.0.1:8786",
        "distributed.worker - INFO - Start worker at: tcp://10.0.0.2:35519",
        fatality=Fatality.WARNING,
    ),
    Signature(
        "KilledWorker",
        r"KilledWorker: ",
        causes.PEER_DIED,
        Weight.ECHO,
        "distributed.scheduler.KilledWorker: Attempted to run task on 4 workers, but all died",
        "except KilledWorker:",
    ),
    Signature(
        "memory budget",
        r"exceeded \d+% memory budget\. Restarting",
        causes.NOT_NETWORK,
        Weight.KILLED,
        "distributed.nanny.memory - WARNING - Worker exceeded 95% memory budget. Restarting",
        "Worker is at 80% memory usage. Pausing worker.",
        claim=OUT_OF_MEMORY,
    ),
    Signature(
        "CommClosedError",
        r"CommClosedError: ",
        causes.PEER_DIED,
        Weight.ECHO,
        "distributed.comm.core.CommClosedError: in <TCP (closed)>: Stream is closed",
        "except CommClosedError:",
        fatality=Fatality.BY_LEVEL,
    ),
)


class DaskScheduler(Rendezvous):
    server = ServerKind.STANDING


class Dask(Framework):
    """Predicts the source address towards 8.8.8.8, or else the hostname's."""

    name = "dask"
    title = "Dask"
    order = 50
    tested_with = "distributed 2026.11"
    signatures = SIGNATURES
    variables = Variables(hints=("DASK_SCHEDULER_ADDRESS",))
    packages = ("distributed",)
    sockets = Sockets(
        mixes_ip_versions=True,
        workers_go_by_route=True,
        route_advice={PUBLIC_TARGET: "dask scheduler --host {address}"},
    )
    rendezvous = DaskScheduler()

    def predict(self, system: System, job: JobSpec) -> Prediction:
        return by_route_or_hostname(system, self.name, [PUBLIC_TARGET])

    def fix(self, prediction: Prediction, reachable: Announcement) -> str:
        host = f"[{reachable.address}]" if is_ipv6(reachable.address) else reachable.address
        return fix_by_flag(self.title, "--host", host)
