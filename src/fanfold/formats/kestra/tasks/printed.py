"""The output of a script, in which lines such as `::{"outputs": {...}}::` speak to Kestra."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from fanfold.formats.kestra.pebble import to_text
from fanfold.json_parser import parse_json


class Printed:
    """Obeys those lines, and logs the others."""

    def __init__(self, log: Callable[[str, str], None], levels: dict[str, str]) -> None:
        self._log, self._levels = log, levels
        self.vars: dict[str, Any] = {}

    def log(self, text: str, stream: str) -> None:
        for place, piece in enumerate(re.split(r"(?m)^::(\{.*\})::\r?$\n?", text)):
            if place % 2 and self._obeys(piece):
                continue
            if piece := f"::{piece}::" if place % 2 else piece.removesuffix("\n"):
                self._write("INFO" if stream == "stdout" else "ERROR", piece)

    def take(self, outputs: dict[str, Any]) -> None:
        self.vars |= outputs

    def outputs(self) -> dict[str, Any]:
        return {"vars": self.vars}

    def _obeys(self, line: str) -> bool:
        with suppress(ValueError):
            said = msgspec.convert(parse_json(line), _Said)
            self.take(said.outputs or {})
            for entry in said.logs or ():
                self._write(str(entry.get("level", "INFO")).upper(), to_text(entry.get("message")))
            return True
        return False

    def _write(self, level: str, text: str) -> None:
        if level in self._levels:
            self._log(text, self._levels[level])


class _Said(msgspec.Struct):
    outputs: dict[str, Any] | None = None
    logs: list[dict[str, Any]] | None = None
