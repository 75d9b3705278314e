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
from netdiag.integrations.base import Framework
from netdiag.integrations.frameworks.rules import resolved, source_towards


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


def with_those_they_bring(system: System, chosen: Sequence[str]) -> tuple[str, ...]:
    brought = (other for name in chosen for other in framework(name).brings(system, chosen))
    return tuple(dict.fromkeys([*chosen, *brought]))


def first_matching(matches: Callable[[Framework], bool]) -> tuple[str, ...]:
    """One name or none. Fallbacks come last, since other frameworks show their signs too."""
    candidates = sorted(all_frameworks().values(), key=lambda one: one.is_fallback)
    return next(((one.name,) for one in candidates if matches(one)), ())


def detected(system: System) -> tuple[str, ...]:
    return first_matching(lambda one: one.is_detected(system))


def predict(system: System, name: str, job: JobSpec, coordinator: str | None = None) -> Prediction:
    chosen = framework(name)
    try:
        prediction = chosen.predict(system, job)
        if coordinator and chosen.workers_go_by_route and not prediction.setting:
            addresses = sorted(resolved(system, coordinator), key=is_ipv6)  # they prefer IPv4
            source = source_towards(system, addresses[0]) if addresses else None
            return prediction._replace(worker_address=chosen.worker_address(system, source))
    except Undecided as gap:
        return Prediction(name, None, "", unknown=str(gap))
    return prediction


def in_this_job(prediction: Prediction, *, loopback_will_do: bool = False) -> Prediction:
    """The one place that decides whether the address is usable: `trouble` is None if it is."""
    if source := prediction.worker_address:  # given the endpoint, a worker does not guess
        is_trouble = is_loopback(source) and not loopback_will_do
        trouble = f"uses {source}, because the endpoint is loopback there" if is_trouble else None
        return Prediction(prediction.name, source, WORKER_RULE, trouble)
    is_harmless = prediction.is_borrowed or (loopback_will_do and prediction.address is not None)
    return prediction._replace(trouble=None) if is_harmless else prediction


def is_in_use(system: System, prediction: Prediction) -> bool:
    signs = framework(prediction.name).signs_of_use
    return bool(prediction.setting or system.setting_if_known(*signs))


def proxy_clients(system: System, names: Iterable[str], job: JobSpec) -> set[str]:
    return {client for name in names for client in framework(name).proxy_clients(system, job)}


def is_harmless_variable(name: str) -> bool:
    """Any other may be a site's own, and hold a key or a licence."""
    return any(
        name == f"{one.variable_prefix}{ending}"
        for one in all_frameworks().values()
        for ending in one.harmless_variables
    )
