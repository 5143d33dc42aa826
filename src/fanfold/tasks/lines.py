"""Turns a stream that arrives in arbitrary pieces into log records of whole lines."""

from collections.abc import Callable

_LONGEST_LINE = 1 << 20  # a stream without line ends is logged in parts


class Lines:
    __slots__ = ("_level", "_log", "_rest")

    def __init__(self, log: Callable[[str, str], None], level: str) -> None:
        self._log = log
        self._level = level
        self._rest = bytearray()

    def write(self, data: bytes) -> None:
        whole, end, rest = data.rpartition(b"\n")
        if end:
            whole, self._rest = b"".join((self._rest, whole)), bytearray()
            self._log(whole.decode(errors="replace"), self._level)
        self._rest += rest
        if len(self._rest) > _LONGEST_LINE:
            self.finish()

    def finish(self) -> None:
        """Log a last line that has no line end."""
        if self._rest:
            self.write(b"\n")
