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
from netdiag.integrations.observer import Recorder
from netdiag.integrations.rendezvous import ElasticRendezvous, Rendezvous


@cache
def all_frameworks() -> dict[str, Framework]:
    return integrations_in(__package__, Framework)


def framework(name: str) -> Framework:
    """The framework with this name, or a stand-in that predicts nothing.

    A node with a newer netdiag may report a framework that this version does not know.
    """
    if name in all_frameworks():
        return all_frameworks()[name]
    stand_in = Framework()
    stand_in.name = name
    stand_in.title = name
    return stand_in


def frameworks_named(texts: Iterable[str]) -> tuple[str, ...]:
    """Turn lists of names and aliases, as --for takes them, into the frameworks' own names."""
    names = {word: f.name for f in all_frameworks().values() for word in (f.name, *f.aliases)}
    words: list[str] = []
    for text in texts:
        if words_of_text := text.replace(",", " ").split():
            words += [word.lower() for word in words_of_text]
        else:
            # A text with no word in it counts as an empty name, which is refused below.
            words.append("")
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
    declared = (framework(name).rendezvous for name in names)
    return [rendezvous for rendezvous in declared if rendezvous]


def elastic_rendezvous_of(names: Iterable[str]) -> list[ElasticRendezvous]:
    return [r for r in rendezvous_of(names) if isinstance(r, ElasticRendezvous)]


def recorders_of(names: Iterable[str]) -> list[Recorder]:
    declared = (framework(name).recorder for name in names)
    return list(dict.fromkeys(recorder for recorder in declared if recorder))


def announces_name(name: str) -> bool:
    """Whether the framework predicts a name that only rank 0 hands out, and not an address."""
    return isinstance(framework(name).rendezvous, ElasticRendezvous)


def first_matching(matches: Callable[[Framework], bool]) -> tuple[str, ...]:
    """A tuple with the name of the first framework that matches, or an empty one."""
    # Fallbacks come last, since the jobs of other frameworks show their signs too.
    for candidate in sorted(all_frameworks().values(), key=lambda f: f.detection.is_fallback):
        if matches(candidate):
            return (candidate.name,)
    return ()


def detected(system: System) -> tuple[str, ...]:
    """The name of the framework that the environment variables show, if they show one."""
    return first_matching(lambda f: f.detection.is_in_variables(system, f.variables))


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
    """The prediction as it applies to this job, with `trouble` None if the address is usable.

    No other place decides whether the address is usable.
    """
    # A worker that is given the endpoint takes its address from the route to it.
    if source := prediction.worker_address:
        trouble = None
        if is_loopback(source) and not loopback_will_do:
            trouble = f"uses {source}, because the endpoint is loopback there"
        return Prediction(prediction.name, source, WORKER_RULE, trouble)
    any_address_will_do = loopback_will_do and prediction.address is not None
    if prediction.is_borrowed or any_address_will_do:
        return prediction._replace(trouble=None)
    return prediction


def is_in_use(system: System, prediction: Prediction) -> bool:
    hints = framework(prediction.name).variables.hints
    return bool(prediction.setting or system.setting_if_known(*hints))


def proxy_clients(system: System, names: Iterable[str], job: JobSpec) -> set[str]:
    return {
        client
        for rendezvous in rendezvous_of(names)
        for client in rendezvous.proxy_clients(system, job)
    }


def is_harmless_variable(name: str) -> bool:
    """Whether a framework lists the variable as safe to show.

    Any other variable may be a site's own, and hold a key.
    """
    return any(
        name == f"{f.variables.prefix}{ending}"
        for f in all_frameworks().values()
        for ending in f.variables.safe_to_show
    )
