"""A position in the text of an expression, for the parsers of JSONPath and of Double Braces."""

import json
import re
from typing import Any

from fanfold.json_parser import parse_json_at
from fanfold.templates.access import MISSING

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "/": "/", "\\": "\\", '"': '"', "'": "'"}


class Scanner:
    def __init__(self, text: str, place: int = 0) -> None:
        self.text = text
        self.place = place

    def take(self, pattern: str) -> re.Match[str] | None:
        """What comes next, past white space, if it fits."""
        return self.take_adjacent(rf"\s*(?:{pattern})")

    def take_adjacent(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self.text, self.place):
            self.place = found.end()
        return found

    def need(self, pattern: str, what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.expected(what)

    def expected(self, what: str) -> ValueError:
        rest = self.text[self.place :].strip()
        return ValueError(f"expected {what}, but found {repr(rest[:20]) if rest else 'the end'}.")

    def literal(self) -> Any:
        """JSON, whose text may also be in single quotes; or MISSING."""
        if quoted := self.take(r"""(["'])((?:(?!\1)[^\\]|\\.)*)\1"""):
            return re.sub(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)", _unescaped, quoted[2])
        if self.take(r"\["):
            members: list[Any] = []
            while not self.take(r"\]"):
                if members:
                    self.need(",", "',' or ']'")
                if (member := self.literal()) is MISSING:
                    raise self.expected("a value")
                members.append(member)
            return members
        if not self.take(r"(?=-?\d|\{|(?:true|false|null)\b)"):
            return MISSING
        try:
            value, self.place = parse_json_at(self.text, self.place)
        except ValueError:
            raise self.expected("a JSON value") from None
        return value


def _unescaped(escape: re.Match[str]) -> str:
    # An unknown escape keeps its backslash, so that a regular expression can be written as it is.
    return _ESCAPES.get(escape[1], escape[0]) if escape[1] else str(json.loads(f'"{escape[0]}"'))
