"""Every Python that a script behind preflight starts runs this, since it is on PYTHONPATH.

So this folder keeps to the standard library, and to syntax that even Python 2.7 reads.
"""

import os
import sys

# Python 2 empties a module as soon as nothing refers to it.
this_module = sys.modules.pop("sitecustomize")
folder = os.path.dirname(__file__)

try:
    __import__("_netdiag_hook").step_in(folder)
except Exception:  # Whatever went wrong, the program must run.
    pass
sys.modules.pop("_netdiag_hook", None)
sys.path[:] = [entry for entry in sys.path if entry != folder]

# Run the sitecustomize that this one hides. Where there is none, `site` expects the ImportError.
__import__("sitecustomize")
