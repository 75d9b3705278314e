"""All the frameworks by name, and the questions that are put to each of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from netdiag.core.declarations import integrations_in
from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_ipv6, is_loopback
from netdiag.engine.host.system import System, Undecided
from netdiag.facts.prediction import WORKER_RULE, Prediction
from netdiag.facts.spec import JobSpec
from netdiag.integrations.framework import Framework
from netdiag.integrations.frameworks.rules import resolved, source_towards
from netdiag.integrations.rendezvous import ElasticRendezvous, Rendezvous


@cache
def all_frameworks() -> dict[str, Framework]:
    return integrations_in(__package__, Framework)


def framework(name: str) -> Framework:
    """A node with a newer netdiag may report one that this version does not know."""
    if (found := all_frameworks().get(name)) is None:
        found = Framework()
        found.name = found.title = name
    return found


def frameworks_named(texts: Iterable[str]) -> tuple[str, ...]:
    names = {word: f.name for f in all_frameworks().values() for word in (f.name, *f.aliases)}
    words = [word.lower() for text in texts for word in text.replace(",", " ").split() or [""]]
    for word in words:
        if word not in names:
            choices = ", ".join(all_frameworks())
            raise BadInput(f"Unknown framework '{shortened(word, 40)}'; choose from {choices}.")
    return tuple(dict.fromkeys(names[word] for word in words))


def with_backends(system: System, chosen: Sequence[str]) -> tuple[str, ...]:
    backends = (other for name in chosen for other in framework(name).backends(system, chosen))
    return tuple(dict.fromkeys([*chosen, *backends]))


def rendezvous_of(names: Iterable[str]) -> list[Rendezvous]:
    """The rendezvous of each of these frameworks that has one."""
    return [found for name in names if (found := framework(name).rendezvous)]


def elastic_rendezvous_of(names: Iterable[str]) -> list[ElasticRendezvous]:
    return [one for one in rendezvous_of(names) if isinstance(one, ElasticRendezvous)]


def announces_name(name: str) -> bool:
    """Whether the framework predicts a name that only rank 0 hands out, and not an address."""
    return isinstance(framework(name).rendezvous, ElasticRendezvous)


def first_matching(matches: Callable[[Framework], bool]) -> tuple[str, ...]:
    """One name or none. Fallbacks come last, since other frameworks show their signs too."""
    for one in sorted(all_frameworks().values(), key=lambda one: one.detection.is_fallback):
        if matches(one):
            return (one.name,)
    return ()


def detected(system: System) -> tuple[str, ...]:
    return first_matching(lambda one: one.detection.is_in_variables(system, one.variables))


def predict(system: System, name: str, job: JobSpec, coordinator: str | None = None) -> Prediction:
    chosen = framework(name)
    try:
        prediction = chosen.predict(system, job)
        if coordinator and chosen.sockets.workers_go_by_route and not prediction.setting:
            return prediction._replace(worker_address=_worker_address(system, chosen, coordinator))
    except Undecided as gap:
        return Prediction(name, None, "", unknown=str(gap))
    return prediction


def _worker_address(system: System, chosen: Framework, coordinator: str) -> str | None:
    addresses = sorted(resolved(system, coordinator), key=is_ipv6)  # Workers prefer IPv4.
    if not addresses:
        return None
    source = source_towards(system, addresses[0])
    if source and is_loopback(source) and chosen.sockets.replaces_loopback:
        return chosen.predict(system, JobSpec()).address
    return source


def in_this_job(prediction: Prediction, *, loopback_will_do: bool = False) -> Prediction:
    """The one place that decides whether the address is usable: `trouble` is None if it is."""
    if source := prediction.worker_address:  # A worker that is given the endpoint does not guess.
        is_trouble = is_loopback(source) and not loopback_will_do
        trouble = f"uses {source}, because the endpoint is loopback there" if is_trouble else None
        return Prediction(prediction.name, source, WORKER_RULE, trouble)
    is_harmless = prediction.is_borrowed or (loopback_will_do and prediction.address is not None)
    return prediction._replace(trouble=None) if is_harmless else prediction


def is_in_use(system: System, prediction: Prediction) -> bool:
    hints = framework(prediction.name).variables.hints
    return bool(prediction.setting or system.setting_if_known(*hints))


def proxy_clients(system: System, names: Iterable[str], job: JobSpec) -> set[str]:
    return {client for one in rendezvous_of(names) for client in one.proxy_clients(system, job)}


def is_harmless_variable(name: str) -> bool:
    """A variable that no framework lists as safe may be a site's own, and hold a key."""
    return any(
        name == f"{one.variables.prefix}{ending}"
        for one in all_frameworks().values()
        for ending in one.variables.safe_to_show
    )
