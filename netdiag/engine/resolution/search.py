"""Search expansion: the absolute names that the resolver may try for a name, in order."""

from typing import NamedTuple

from netdiag.engine.host.resolv_conf import ResolvConf
from netdiag.engine.resolution.endpoints import MAX_LABEL, MAX_NAME


class Expansion(NamedTuple):
    name: str  # absolute, without the final dot
    suffix: str | None = None  # None for the name as it stands; "" for the root on the list

    @property
    def fits_dns(self) -> bool:
        labels = self.name.encode(errors="surrogateescape").split(b".")
        return len(b".".join(labels)) <= MAX_NAME and all(0 < len(x) <= MAX_LABEL for x in labels)


def expansions(name: str, settings: ResolvConf, *, musl: bool = False) -> list[Expansion]:
    bare = Expansion(name.removesuffix("."))
    if name.endswith("."):
        return [bare]
    has_enough_dots = name.count(".") >= settings.ndots
    if musl:
        suffixed = [_joined(name, suffix) for suffix in settings.search_list]
        return [bare] if has_enough_dots else [*suffixed, bare]
    suffixed = [_joined(name, suffix.removeprefix(".")) for suffix in settings.search_list]
    if has_enough_dots:
        return [bare, *suffixed]
    if suffixed and "." not in name and "no-tld-query" in settings.flags:
        return suffixed
    return [*suffixed, bare]


def _joined(name: str, suffix: str) -> Expansion:
    return Expansion(f"{name}.{suffix}".removesuffix("."), suffix.removesuffix("."))
