"""Learn a job's framework from the text of its Python script, without running it."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence

from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host.answers import FileText
from netdiag.engine.host.system import System
from netdiag.integrations.frameworks.catalog import first_matching

MAX_FILES = 64
IMPORT = re.compile(r"^[ \t]*(?:from +\.?([\w.]+) +import +(\w+)?|import +([\w.]+))", re.M)


def frameworks_in(system: System, scripts: Sequence[str]) -> tuple[str, ...]:
    return frameworks_used_by(system, code_of(system, scripts))


def frameworks_used_by(system: System, code: str) -> tuple[str, ...]:
    """An import alone proves little, so each framework looks for a sign of distributed use."""
    return first_matching(lambda one: one.detection.is_in_script(system, code))


def frameworks_surely_in(system: System, scripts: Sequence[str]) -> tuple[str, ...]:
    """Those that a script starts whatever its arguments are."""
    for path in scripts:
        if isinstance(file := system.file(path), FileText) and file.text:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # The job's own Python will give them.
                    module = ast.parse(as_plain_text(file.text))
                code = "\n".join(_always_run(module.body, {}))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return ()
            return frameworks_used_by(system, code)
    return ()


def _always_run(body: list[ast.stmt], functions: dict[str, ast.FunctionDef]) -> Iterator[str]:
    """The plain statements of the body and of the functions that these call."""
    for statement in body:
        if isinstance(statement, ast.FunctionDef):
            functions[statement.name] = statement
        elif isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test):
            yield from _always_run(statement.body, functions)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            yield re.sub(r"\.distributed\b| import .*", "", ast.unparse(statement))
        elif isinstance(statement, ast.Expr | ast.Assign):
            text = ast.unparse(statement)
            if isinstance(statement.value, ast.Call):
                yield text
                for name in re.findall(r"(?<![\w.])(\w+)\(", text):
                    if name in functions:
                        yield from _always_run(functions.pop(name).body, functions)
        elif isinstance(statement, ast.ClassDef):
            continue
        elif re.search(r"\breturn\b|\bexit\(", ast.unparse(statement)):
            return


def code_of(system: System, scripts: Sequence[str]) -> str:
    """Of the scripts, and of the modules beside them that they import, without comments."""
    paths, texts = list(dict.fromkeys(scripts)), list[str]()
    roots = {".", *map(os.path.dirname, paths)}
    for path in paths:
        if len(texts) < MAX_FILES and isinstance(file := system.file(path), FileText) and file.text:
            plain = as_plain_text(file.text)
            texts.append(re.sub(r"(?m)^[ \t]*#.*", "", plain))
            for package, name, module in IMPORT.findall(texts[-1]):
                modules = [module] if module else [package, f"{package}.{name}"]
                near = {*roots, os.path.dirname(path)}
                found = (
                    os.path.join(root, *one.split(".")) + ".py" for one in modules for root in near
                )
                paths += sorted(set(map(os.path.normpath, found)) - set(paths))
    return "\n".join(texts)
