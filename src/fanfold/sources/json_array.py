"""The members of a JSON array, read a buffer at a time so that the document is never whole in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fanfold.errors import SourceError, suggest
from fanfold.json_parser import parse_json, parse_json_at
from fanfold.sources import syntax_hints
from fanfold.sources.opened import Opened, count_lines
from fanfold.sources.source import Layout, Reading, chunked
from fanfold.values import type_name

_TOKEN = re.compile(r"[^ \t\r\n]")
_CUT_MARGIN = 16  # a number, word or escape that is cut by the buffer's end misreads within this distance of it


def read(file: Opened) -> Reading:
    yield Layout("json")
    cursor = _Cursor(file)
    path = (file.options.path or "").removeprefix("$").strip(".")
    if not cursor.peek():
        return
    bare = not path and cursor.peek() != "["
    for records in cursor.sequence() if bare else cursor.descend(path.split(".") if path else []):
        yield from chunked(records)
    if cursor.peek():
        advice = (
            syntax_hints.in_json(cursor.text, cursor.at)
            or f"If each line is a record, set {file.option('format')} to jsonl."
        )
        raise cursor.error(f"more follows the JSON value. {advice}")


def _array_paths(value: Any, prefix: str = "") -> Iterator[str]:
    for key, member in value.items() if isinstance(value, dict) else ():
        yield from [prefix + key] if isinstance(member, list) else _array_paths(member, f"{prefix}{key}.")


class _Cursor:
    def __init__(self, file: Opened) -> None:
        self.file = file
        self.text = ""
        self.at = 0

    def line(self) -> int:
        return self.file.line - count_lines(self.text[self.at :])

    def error(self, message: str) -> SourceError:
        return self.file.error(message, self.line())

    def malformed(self, cause: str) -> SourceError:
        if not self.peek():
            return self.error("the JSON ends too early. The file may have been cut short; fetch it again.")
        advice = syntax_hints.in_json(self.text, self.at) or "Repair it."
        return self.error(f"not valid JSON ({cause}) at {self.text[self.at : self.at + 20]!r}. {advice}")

    def refill(self) -> bool:
        held = len(self.text) - self.at
        self.file.check_size(
            held, self.line(), f"If it holds the items, set {self.file.option('path')} to their array."
        )
        if more := self.file.text(held):
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is no white space; empty at the end."""
        while not (found := _TOKEN.search(self.text, self.at)):
            self.at = len(self.text)
            if not self.refill():
                return ""
        self.at = found.start()
        return found[0]

    def take(self, expected: str) -> str:
        if not (token := self.peek()) or token not in expected:
            raise self.malformed("expected " + " or ".join(map(repr, expected)))
        self.at += 1
        return token

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = parse_json_at(self.text, self.at)
            except json.JSONDecodeError as error:
                unclosed = error.msg.startswith("Unterminated")
                if (unclosed or error.pos > len(self.text) - _CUT_MARGIN) and self.refill():
                    continue
                self.at = len(self.text) if unclosed else error.pos
                raise self.malformed(error.msg.removesuffix(" at").lower()) from None
            except ValueError:
                raise self.error("a number has too many digits. Put it in quotes.") from None
            if end <= len(self.text) - _CUT_MARGIN or not self.refill():
                self.at = end
                return value

    def entries(self, brackets: str) -> Iterator[str]:
        """Stop before each member of an object or array, with its key or position. The caller reads the member."""
        self.take(brackets[0])
        if self.peek() == brackets[1]:
            self.at += 1
            return
        position = 0
        while True:
            key = str(position)
            if brackets == "{}":
                if self.peek() != '"':
                    raise self.malformed("expected a name in double quotes")
                key = self.value()
                self.take(":")
            yield key
            if self.take("," + brackets[1]) != ",":
                return
            position += 1

    def members(self) -> Iterator[list[Any]]:
        """The array's members, about a buffer's worth at a time."""
        records: list[Any] = []
        buffer = None
        for _ in self.entries("[]"):
            if buffer is not self.text:
                yield records
                records, buffer = self.many(), self.text
                if records:
                    continue
            records.append(self.value())
        yield records

    def many(self) -> list[Any]:
        """Most of the buffer in one call. Text up to a comma parses as an array only if a member ends there."""
        end = len(self.text)
        comma = "}," if self.text[self.at : self.at + 80].lstrip().startswith("{") else ","
        for _ in range(4):
            if (end := self.text.rfind(comma, self.at, end)) < 0:
                break
            try:
                records: list[Any] = parse_json(f"[{self.text[self.at : end + len(comma) - 1]}]")
            except ValueError:
                continue
            if records:
                self.at = end + len(comma) - 1
            return records
        return []

    def descend(self, path: list[str]) -> Iterator[list[Any]]:
        """The members of the array at `path`. What stands around it is read too, so that damage is noticed."""
        token = self.peek()
        if token == "[" and not path:
            yield from self.members()
            return
        wanted = f"{self.file.option('path')} {self.file.options.path!r}"
        if not path or token not in ("{", "["):
            line, value = self.line(), self.value()
            inside = ", ".join(_array_paths(value))
            advice = f"Arrays inside it: {inside}." if inside else "Correct it."
            raise self.file.error(f"{wanted} leads to {type_name(value)}, not to an array. {advice}", line)
        keys: set[str] = set()
        for key in self.entries("{}" if token == "{" else "[]"):
            if key == path[0]:
                yield from self.descend(path[1:])
            else:
                self.value()
            if key == path[0] or len(keys) < 1000:
                keys.add(key)
        if path[0] not in keys:
            raise self.file.error(f"{wanted}: there is no {path[0]!r}. {suggest(path[0], keys, 'keys')}")

    def sequence(self) -> Iterator[list[Any]]:
        """Values one after another, as in JSON Lines or the output of jq. A single one is ambiguous."""
        records, buffer = [self.value()], self.text
        if not self.peek():
            arrays = ", ".join(_array_paths(records[0]))
            advice = (
                f"Set {self.file.option('path')} to the array of items ({arrays})"
                if arrays
                else "Put it between [ and ]"
            )
            raise self.file.error(
                f"this holds {type_name(records[0])}, not an array. {advice}, or set {self.file.option('format')} to "
                "jsonl if the line is the one item."
            )
        while self.peek():
            if buffer is not self.text:
                yield records
                records, buffer = [], self.text
            records.append(self.value())
        yield records
