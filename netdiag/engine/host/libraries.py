"""Find shared libraries and their versions. Loading one would run its code, so none is loaded."""

import os
import re
from contextlib import suppress

LIBRARY_FOLDERS = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/lib/{}-linux-gnu",
    "/usr/lib/{}-linux-gnu",
)
# A library's text comes before its code for GPUs, which takes hundreds of megabytes.
MOST_MEBIBYTES_SEARCHED = 32


def usual_folders() -> list[str]:
    return [folder.format(os.uname().machine) for folder in LIBRARY_FOLDERS]


def has_library(name: str, search_path: str) -> bool:
    """Where the dynamic linker would look."""
    usual = usual_folders()
    if any(
        os.path.exists(os.path.join(folder, name)) for folder in (*search_path.split(":"), *usual)
    ):
        return True
    with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
        paths = re.findall(rb"/[^\0]*/%s(?=\0)" % re.escape(os.fsencode(name)), cache.read())
        return any(map(os.path.exists, paths))
    return False


def version_on_path(name: str, search_path: str, pattern: str) -> str | None:
    """The version of the first such library in a list of folders or of files."""
    stem = name.partition(".so")[0]
    for entry in filter(None, re.split("[: ]", search_path)):
        is_the_library = os.path.basename(entry).startswith(f"{stem}.so")
        path = entry if is_the_library else os.path.join(entry, name)
        if os.path.isfile(path):
            return _version_in(path, pattern)
    return None


def loaded_version(pid: str, name: str, pattern: str) -> str | None:
    """The version of a library that the process has loaded, or None if it has no such library.

    It is empty if the version cannot be read, as after the file has been replaced.
    """
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        found = re.search(rb" (/.*/%s.*)" % re.escape(name.encode()), maps.read())
        if found:
            return _version_in(f"/proc/{pid}/root{os.fsdecode(found[1])}", pattern) or ""
    return None


def _version_in(path: str, pattern: str) -> str | None:
    with suppress(OSError), open(path, "rb") as library:
        text = b""
        for _ in range(MOST_MEBIBYTES_SEARCHED):
            # The version may stand across the border of two pieces.
            text = text[-100:] + library.read(1 << 20)
            if found := re.search(pattern.encode(), text):
                return found[1].decode()
    return None
