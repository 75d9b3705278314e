"""Find what the modules of a package declare, so that no list of them is kept by hand."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any


def declared_in(package: str) -> Iterator[Any]:
    """Every top-level value of every module in the package and below it."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        yield from vars(importlib.import_module(module.name)).values()


def integrations_in(package: str, base: type) -> dict[str, Any]:
    """An instance of each named subclass of `base`, keyed by its name and sorted by `order`."""
    classes = {
        value
        for value in declared_in(package)
        if isinstance(value, type) and issubclass(value, base) and vars(value).get("name")
    }
    integrations: list[Any] = [subclass() for subclass in classes]
    integrations.sort(key=lambda integration: (integration.order, integration.name))
    return {integration.name: integration for integration in integrations}
