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
    """The name of the framework that this code starts, if it starts one."""
    # An import alone proves little, so each framework looks for a sign of distributed use.
    return first_matching(lambda framework: framework.detection.is_in_script(system, code))


def frameworks_surely_in(system: System, scripts: Sequence[str]) -> tuple[str, ...]:
    """The framework that the first readable script starts, whatever its arguments are."""
    for path in scripts:
        text = _text_of(system, path)
        if not text:
            continue
        try:
            # The job's own Python will print any warnings about the script.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                module = ast.parse(as_plain_text(text))
            code = "\n".join(_always_run(module.body, {}))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ()
        return frameworks_used_by(system, code)
    return ()


def _text_of(system: System, path: str) -> str:
    """The file's text, which is empty if the file cannot be read."""
    file = system.file(path)
    return file.text if isinstance(file, FileText) else ""


def _always_run(body: list[ast.stmt], functions: dict[str, ast.FunctionDef]) -> Iterator[str]:
    """The imports and calls that always run, in the body and in the functions that it calls.

    `functions` has those that are defined so far and not yet followed. Each is followed only once.
    """
    for statement in body:
        if isinstance(statement, ast.FunctionDef):
            functions[statement.name] = statement
        elif isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test):
            yield from _always_run(statement.body, functions)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            # An import must not count as distributed use, so drop the parts that look like it.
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
            # This statement may leave early, so the ones after it may never run.
            return


def code_of(system: System, scripts: Sequence[str]) -> str:
    """The code of the scripts and of the local modules that they import, less comment lines."""
    paths = list(dict.fromkeys(scripts))
    script_folders = {".", *map(os.path.dirname, paths)}
    texts: list[str] = []
    # The loop adds the imported modules to `paths`, and so reads them too.
    for path in paths:
        if len(texts) >= MAX_FILES:
            break
        text = _text_of(system, path)
        if not text:
            continue
        code = re.sub(r"(?m)^[ \t]*#.*", "", as_plain_text(text))
        texts.append(code)
        folders = {*script_folders, os.path.dirname(path)}
        for package, name, module in IMPORT.findall(code):
            # In `from package import name`, the name may be a module too.
            modules = [module] if module else [package, f"{package}.{name}"]
            paths += sorted(_possible_paths(modules, folders) - set(paths))
    return "\n".join(texts)


def _possible_paths(modules: list[str], folders: set[str]) -> set[str]:
    return {
        os.path.normpath(os.path.join(folder, *module.split(".")) + ".py")
        for module in modules
        for folder in folders
    }
