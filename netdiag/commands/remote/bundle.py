"""netdiag's own code as a zip, for a host that has Python but not netdiag."""

import importlib.util
import io
import marshal
import pkgutil
import re
import sys
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from typing import Any

PACKAGES = ("netdiag", "dns")
# No agent imports these.
LEFT_OUT = re.compile(
    r"netdiag\.(api|cli|report|commands\.(launch|logs|preflight|snapshots|tracker))$|dns\.dnssec"
)


def _modules(spec: ModuleSpec | None) -> Iterator[ModuleSpec]:
    if spec and spec.loader and not LEFT_OUT.match(spec.name):
        yield spec
        folders = list(spec.submodule_search_locations or ())
        for module in pkgutil.iter_modules(folders, f"{spec.name}."):
            yield from _modules(module.module_finder.find_spec(module.name, None))


@cache
def bundle(*, compiled: bool) -> bytes:
    """Compiled code suits only this version of Python, and saves each host half a second."""
    buffer, tag = io.BytesIO(), importlib.util.MAGIC_NUMBER + bytes(12)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for package in PACKAGES:
            found = getattr(sys.modules.get(package), "__spec__", None)
            for spec in _modules(found or importlib.util.find_spec(package)):
                loader: Any = spec.loader
                path = spec.name.replace(".", "/") + "/__init__" * bool(
                    spec.submodule_search_locations
                )
                if compiled:
                    archive.writestr(f"{path}.pyc", tag + marshal.dumps(loader.get_code(spec.name)))
                else:
                    archive.writestr(f"{path}.py", loader.get_source(spec.name))
    return buffer.getvalue()
