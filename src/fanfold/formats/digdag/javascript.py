"""The inside of a `${...}`, on QuickJS. It cannot call back under a time limit, so it is handed all it needs."""

import datetime as dt
import json
import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from fanfold.errors import DataError, WorkflowError, require
from fanfold.templates.faults import quoting
from fanfold.templates.tree import Site
from fanfold.values import to_json

LIMIT_SECONDS = 3  # of the whole process's CPU, so far more than an expression needs
LIMIT_BYTES = 512 << 20

_NAME = r"(?!\d)[\w$]+"
_PATH = rf"{_NAME}(?:\s*\.\s*{_NAME})*"
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_REGEX = r"(?<=[(,=:?&|!])\s*/(?:\\.|\[(?:\\.|[^\]\\])*\]|[^/\\\[])+/\w*"
_READS = re.compile(rf"{_STRING}|{_REGEX}|(?:(?<![\w$.])|(?<=\.\.\.))(?P<path>{_PATH})(?P<call>\s*\()?", re.DOTALL)
_ARMS = re.compile(rf"[?:]\s*({_STRING})(?=\s*(?:[:)]|$))")
_JOIN = re.compile(rf"(?P<list>.+)\.\s*join\(\s*(?P<separator>{_STRING})\s*\)", re.DOTALL)

_engines = threading.local()  # a QuickJS context belongs to the thread that made it


class Json(str):
    """The text of a value that is not a string. It is empty for null."""


class Joined(str):
    """What `join` gave, with the members and the author's separator."""

    members: list[str]
    separator: str


class Code:
    __slots__ = ("_joins", "arms", "path", "reads", "site", "source", "uses_time", "volatile")

    def __init__(self, source: str, site: Site) -> None:
        self.source, self.site = source.strip(), site
        self.path = _names(self.source) if re.fullmatch(_PATH, self.source) else None
        paths = (
            _names(found["path"])[: -1 if found["call"] and "." in found["path"] else None]
            for found in _READS.finditer(source)
            if found["path"]
        )
        self.reads = sorted(set(paths), key=len, reverse=True)  # a whole map is read last, and so replaces its parts
        # The literals that `a ? "x" : "y"` chooses from. They are the author's, whatever made the choice.
        self.arms = {re.sub(r"\\(['\"\\])", r"\1", literal[1:-1]) for literal in _ARMS.findall(self.source)}
        self.uses_time = re.search(r"\b(moment|Date)\b", source) is not None
        self.volatile = self.uses_time or "random" in source
        self._joins = _unjoined(self.source)
        if self.path is None:
            try:
                _engine(None).function(self.source)
            except DataError as error:
                raise WorkflowError(quoting(error, site), site.at) from None

    def evaluate(self, variables: dict[str, Any], zone: dt.tzinfo) -> str:
        engine = _engine(zone if self.uses_time else None)
        reply = engine.call(engine.function(self._joins or self.source), to_json(variables).decode())
        if self._joins:
            separator, *given = json.loads(reply[1:])
            members = [text if is_text else Json(text) for text, is_text in given]
            joined = Joined(separator.join(members))
            joined.members, joined.separator = members, separator
            return joined
        return Json(reply[1:]) if reply[0] == "j" else str(json.loads(reply[1:]))


def _unjoined(source: str) -> str | None:
    """For `list.join("x")`, an expression that gives the separator, then each member's text and whether it is text."""
    if not (found := _JOIN.fullmatch(source)):
        return None
    outside, changed = re.sub(f"{_STRING}|{_REGEX}", "", found["list"]), 1
    while changed:
        outside, changed = re.subn(r"\([^()]*\)|\[[^\[\]]*\]", "", outside)
    if not re.fullmatch(r"[\w$]*(\s*\.[\w$]+)*\s*", outside):  # the `join` is not the last thing that is done
        return None
    member = "(each) => [[each].join().toWellFormed(), typeof each !== 'number' && typeof each !== 'boolean']"
    members = f"{found['list']}.map((each) => each)"  # fails for what is no list, as `join` does
    return f"[{found['separator']}, ...Array.from({members}, {member})]"


def _names(path: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in path.split("."))


class _Engine:
    def __init__(self, zone: dt.tzinfo | None) -> None:
        quickjs = require("quickjs", "digdag")
        self._fault = quickjs.JSException
        self._context = context = quickjs.Context()
        self._functions: dict[str, Any] = {}
        self._compile = context.eval(_script("expression.js"))
        if zone:
            clock = context.eval(_script("date.js"))(context.parse_json(_offsets(zone)))
            context.eval(_script("moment.js"))(clock)
        context.set_memory_limit(LIMIT_BYTES)
        context.set_time_limit(LIMIT_SECONDS)

    def function(self, source: str) -> Any:
        if source not in self._functions:
            self._functions[source] = self.call(self._compile, source)
        return self._functions[source]

    def call(self, function: Any, argument: str) -> Any:
        try:
            return function(argument)
        except self._fault as error:
            reason = str(error).partition("\n")[0]
            if reason == "InternalError: interrupted":
                reason = f"the JavaScript had not ended after {LIMIT_SECONDS} seconds. Look for an endless loop"
            raise DataError(f"{reason}.", kind="javascript") from None


def _engine(zone: dt.tzinfo | None) -> _Engine:
    engines: dict[Any, _Engine] = vars(_engines).setdefault("by_zone", {})
    if zone not in engines:
        engines[zone] = _Engine(zone)
    return engines[zone]


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def _offsets(zone: dt.tzinfo) -> str:
    """From 1900 to 2100, as JSON: [from when, the zone's offset], both in milliseconds."""

    def offset(second: int) -> int:
        return int((dt.datetime.fromtimestamp(second, zone).utcoffset() or dt.timedelta()).total_seconds())

    def changes() -> Iterator[int]:
        weeks = range(-2_208_988_800, 4_102_444_800, 7 * 86400)
        yield weeks[0]
        known = offset(weeks[0])
        for start in weeks:
            if (later := offset(start + weeks.step)) != known:
                yield start + bisect_left(range(start, start + weeks.step), True, key=lambda at: offset(at) == later)
                known = later

    return json.dumps([[second * 1000, offset(second) * 1000] for second in changes()])
