"""The part of a report that says where each pod runs, and which container was taken."""

from collections.abc import Collection, Iterator, Sequence

from netdiag.core.text import counted
from netdiag.facts.scheduled_job import PodPlace
from netdiag.report.output import Row, table

MAX_PODS_SHOWN = 8


def pods_json(pods: Sequence[PodPlace]) -> list[dict[str, object]]:
    return [{**pod._asdict(), "node": pod.node or None} for pod in pods]


def pod_rows(pods: Sequence[PodPlace], troubled: Collection[str], verbose: bool) -> Iterator[Row]:
    """The pods that the report blames come first, and then the others that are not running."""
    shown = sorted(pods, key=lambda pod: (pod.name not in troubled, pod.state == "running"))
    if not verbose:
        shown = shown[:MAX_PODS_SHOWN]
    yield from table((pod.name, _words(pod)) for pod in shown)
    if len(shown) < len(pods):
        yield Row(f"and {counted(len(pods) - len(shown), 'more pod')}, which -v lists", "  ")


def _words(pod: PodPlace) -> str:
    where = f" on {pod.node}" if pod.node else ""
    return f"{pod.state}{where}, container {pod.container}"
