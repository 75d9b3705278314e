"""Load a pickle of plain data. Any other pickle could run code, so it is refused."""

import io
from typing import Any, NoReturn

from netdiag.core.errors import BadInput


def load_plain_data(content: bytes, path: str) -> Any:
    """Raises BadInput."""
    import pickle
    import pickletools

    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> NoReturn:
            raise BadInput(f"{path} names a Python class, which could run code, so it is not read.")

    try:
        # The unpickler sets memory aside by the numbers in the file, so those are checked first.
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise ValueError
        return PlainUnpickler(io.BytesIO(content)).load()
    except BadInput:
        raise
    except Exception:  # The pickle module promises no particular error for a damaged file.
        raise BadInput(f"{path} is damaged or cut short.") from None
