"""Cut a stream of output into whole lines, in bounded memory."""

from netdiag.core.limits import MAX_LINE_BYTES

TAIL_BYTES = 1500


class LineBuffer:
    def __init__(self) -> None:
        self._rest = b""

    def whole_lines(self, data: bytes) -> bytes:
        """The lines that `data` completes. One that never ends is broken at the limit."""
        data = self._rest + data
        cut = data.rfind(b"\n") + 1
        if len(data) - cut >= MAX_LINE_BYTES:
            self._rest = b""
            return data + b"\n"
        self._rest = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        """Take out the unfinished line, with a newline added. It is empty if there is none."""
        return self.whole_lines(b"\n") if self._rest else b""
