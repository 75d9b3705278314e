"""A `System` that is made up, for pure logic that needs no kernel."""

import os
import re

from netdiag.engine.host.answers import FileText, Libc, Unknown
from netdiag.engine.host.system import System


class PretendSystem(System):
    def __init__(self, env=None, files=None, hostname="n2"):
        super().__init__()
        self.env, self.files, self.name = env or {}, files or {}, hostname

    def afresh(self, deadline, variables=None, retry_seconds=None):
        return PretendSystem({**self.env, **(variables or {})}, self.files, self.name)

    def _find_out(self, question, patience):
        match question:
            case ("hostname",):
                return self.name
            case ("libc",):
                return Libc("glibc", "2.36")
            case ("variable", name):
                return self.env.get(name)
            case ("variable_names", pattern):
                return tuple(sorted(name for name in self.env if re.fullmatch(pattern, name)))
            case ("file", path):
                return (
                    FileText(self.files[path])
                    if path in self.files
                    else FileText("", "No such file", True)
                )
            case ("directory", path):
                return tuple(
                    os.path.basename(name) for name in self.files if os.path.dirname(name) == path
                )
        return Unknown("it was not made up")
