"""netdiag's own code as a zip, for a host that has Python but not netdiag."""

import importlib.util
import io
import marshal
import pkgutil
import re
import sys
import threading
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from typing import Any

PACKAGES = ("netdiag", "dns")
# No agent imports these.
LEFT_OUT = re.compile(
    r"netdiag\.(api|cli|report|checks\.manifests)$"
    r"|netdiag\.commands\.(launch|logs|manifests|preflight|scheduled|snapshots|tracker)$"
    r"|dns\.dnssec"
)
# A thread may begin to pack the code before a host asks for it.
_PACKING = threading.Lock()


def _modules(spec: ModuleSpec | None) -> Iterator[ModuleSpec]:
    if spec and spec.loader and not LEFT_OUT.match(spec.name):
        yield spec
        folders = list(spec.submodule_search_locations or ())
        for module in pkgutil.iter_modules(folders, f"{spec.name}."):
            yield from _modules(module.module_finder.find_spec(module.name, None))


def _files(*, compiled: bool) -> Iterator[tuple[str, str | bytes]]:
    header = importlib.util.MAGIC_NUMBER + bytes(12)  # The rest of a .pyc's header may be zero.
    for package in PACKAGES:
        loaded = getattr(sys.modules.get(package), "__spec__", None)
        for spec in _modules(loaded or importlib.util.find_spec(package)):
            loader: Any = spec.loader
            path = spec.name.replace(".", "/")
            if spec.submodule_search_locations:
                path += "/__init__"
            if compiled:
                yield f"{path}.pyc", header + marshal.dumps(loader.get_code(spec.name))
            else:
                yield f"{path}.py", loader.get_source(spec.name)


def bundle(*, compiled: bool) -> bytes:
    """The zip. Compiled code saves each host half a second, but suits only this Python version."""
    with _PACKING:
        return _packed(compiled=compiled)


@cache
def _packed(*, compiled: bool) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, content in _files(compiled=compiled):
            archive.writestr(path, content)
    return buffer.getvalue()
