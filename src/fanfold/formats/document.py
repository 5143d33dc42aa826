"""YAML or JSON as plain values that know their line."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fanfold.errors import Located, Position, WorkflowError
from fanfold.formats.files import MAX_FILE_BYTES
from fanfold.sources import syntax_hints
from fanfold.values import type_name

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,99})")
_FLOAT = re.compile(r"-?((0|[1-9]\d*)\.\d+([eE][-+]?\d+)?|[1-9]\d*[eE][-+]\d+)")

# Each is looked for in the line where the parser stopped and the one above, followed by NUL and what it said.
_HINTS = (
    (r"^ *```.*\0", syntax_hints.FENCE_ADVICE),
    (syntax_hints.ODD_SPACE, syntax_hints.ODD_SPACE_ADVICE),
    (r"[:,\[{-] *" + syntax_hints.CURLY_QUOTE, syntax_hints.CURLY_QUOTE_ADVICE),
    (r"\0.*(escape|hexdecimal)", "In double quotes a backslash starts an escape. Use single quotes."),
    (r"[:-] +\{\{|: +[^\"'|>\s].*: ", "Put quotes around a value that starts with {{ or holds ': '."),
    (r"^ +- .*\0.*expected key", "Check its indentation. A list inside a map needs a key above it."),
    (r"\t", "Indent with spaces, not tabs."),
    (r"[:-] +[@`%].*\0", "Put quotes around a value that starts with @, ` or %."),
)
_KEY_BEFORE_ODD_SPACE = rf"^[\w>+.-]+:{syntax_hints.ODD_SPACE}"  # a key and its value, read as one text
# To YAML these are letters like any other, so it would read something else than was meant, and say nothing.
_MISREAD = (
    (
        rf"^-?{syntax_hints.ODD_SPACE}|{syntax_hints.ODD_SPACE}$|{_KEY_BEFORE_ODD_SPACE}",
        syntax_hints.ODD_SPACE_ADVICE,
    ),
    (f"^{syntax_hints.CURLY_QUOTE}[^\u201c\u201d]*{syntax_hints.CURLY_QUOTE}$", syntax_hints.CURLY_QUOTE_ADVICE),
)


class Map(dict[str, Any]):
    """Its keys are `Located`."""

    at: Position


class List(list[Any]):
    at: Position


def plain_scalar(text: str) -> Any:
    """Only what is surely a number, a boolean or null is one: `no`, `on`, `007`, `12:30` and dates stay text."""
    if (word := text.lower()) in _WORDS and text in (word, word.upper(), word.title()):
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


KeyTags = Mapping[str, Callable[[Map, Any, Position], None]]
Notice = Callable[[Position, str], None]


def parse(
    text: str,
    file: str,
    *,
    scalar: Callable[[str], Any] = plain_scalar,
    key_tags: KeyTags | None = None,
    notice: Notice | None = None,
) -> Any:
    """`scalar` reads what is not quoted. A key with one of `key_tags` hands it the map so far and the key's value.

    With `notice`, a value that YAML may read otherwise than was meant is reported to it, and is not refused.
    """
    import yaml

    try:
        events = yaml.parse(text, yaml.CSafeLoader)
        builder = _Builder(events, file, scalar, key_tags or {}, notice)
        documents = [builder.value(next(events)) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        near = "\n".join(text.split("\n")[max(0, line - 2) : line])
        hint = next((hint for sign, hint in _HINTS if re.search(sign, f"{near}\0{error.problem}", re.MULTILINE)), "")
        raise WorkflowError(f"bad YAML: {error.problem}. {hint}".strip(), Position(file, line)) from None
    except yaml.reader.ReaderError as error:
        at = Position(file, text.encode().count(b"\n", 0, error.position) + 1)
        raise WorkflowError(f"bad YAML: {str(error).splitlines()[0]}. Remove it.", at) from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise WorkflowError("a second document starts here. Keep one in a file.", where(documents[1], Position(file)))
    return documents[0] if documents else None


class _Builder:
    def __init__(
        self, events: Iterator[Any], file: str, scalar: Callable[[str], Any], key_tags: KeyTags, notice: Notice | None
    ) -> None:
        self._notice = notice
        self._events, self._file, self._plain, self._key_tags = events, file, scalar, key_tags
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0  # with aliases expanded

    def value(self, event: Any) -> Any:
        at, kind, before = Position(self._file, event.start_mark.line + 1), type(event).__name__, self._size
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise WorkflowError(f"there is no anchor &{event.anchor} above. Quote text that starts with *.", at)
            value, size = self._anchors[event.anchor]
            self._size += size
            if self._size > MAX_FILE_BYTES:
                raise WorkflowError("with its aliases expanded, the file is over the limit of 4 MiB.", at)
            return value
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise WorkflowError(f"the YAML tag {event.tag} is not supported. Quote text that starts with !.", at)
        self._size += 1
        value = (
            self._scalar(event, at) if kind == "ScalarEvent" else self._map(at) if kind[0] == "M" else self._list(at)
        )
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _scalar(self, event: Any, at: Position) -> Any:
        _check_reading(event, at, self._notice)
        self._size += len(event.value)
        value = event.value if event.style or event.tag else self._plain(event.value)
        if not isinstance(value, str):
            return value
        return located(value, at._replace(line=at.line + 1) if event.style in ("|", ">") else at)

    def _members(self) -> Iterator[Any]:
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            yield event

    def _list(self, at: Position) -> List:
        members = List([self.value(event) for event in self._members()])
        members.at = at
        return members

    def _map(self, at: Position) -> Map:
        members, merged = Map(), []
        members.at = at
        written: set[str] = set()
        for event in self._members():
            key_at = Position(self._file, event.start_mark.line + 1)
            if type(event).__name__ != "ScalarEvent":
                raise WorkflowError('a value that starts with {{ needs quotes: "{{ ... }}".', key_at)
            _check_reading(event, key_at, None)
            if event.tag in self._key_tags:
                self._key_tags[event.tag](members, self.value(next(self._events)), key_at)
                continue
            if event.value in written:
                raise WorkflowError(f"the key {event.value!r} is given twice. Remove one.", key_at)
            self._size += len(event.value)
            value = self.value(next(self._events))
            if event.value == "<<" and not event.style:
                merged += [as_map(each, key_at, "<<") for each in (value if isinstance(value, list) else [value])]
            else:
                members[located(event.value, key_at)] = value
                written.add(event.value)
        for other in merged:
            members.update({key: value for key, value in other.items() if key not in members})
        return members


def _check_reading(event: Any, at: Position, notice: Notice | None) -> None:
    for sign, advice in () if event.style or event.value.isascii() else _MISREAD:
        if re.search(sign, event.value):
            if not notice or re.match(_KEY_BEFORE_ODD_SPACE, event.value):
                raise WorkflowError(f"{event.value[:40]!r}: {advice} If it is meant so, put it in straight quotes.", at)
            notice(at, f"{event.value[:40]!r} is taken as it stands. {advice}")


def located(text: str, at: Position) -> Located:
    result = Located(text)
    result.at = at
    return result


def where(value: object, otherwise: Position) -> Position:
    return value.at if isinstance(value, Located | Map | List) else otherwise


def as_map(value: object, at: Position, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise WorkflowError(f"{what} must be a map of keys to values, not {type_name(value)}.", where(value, at))
    return value
