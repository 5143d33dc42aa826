"""The top of a YAML or JSON document: enough to tell its format and its id, also if it has a fault further down."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_DEPTH = 3  # the document, its list of tasks, and one of them
_TOO_DEEP = 200


def outline(text: str) -> dict[str, Any]:
    """Its keys and their values, as far as they parse. What lies deeper than three levels may be left out."""
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # YAML lacks a little of JSON, such as its surrogate pairs
            return dict(json.loads(text, parse_int=str, parse_float=str))
    import yaml

    documents: list[Any] = []
    with suppress(yaml.YAMLError, RecursionError):
        events = yaml.parse(text, yaml.CSafeLoader)
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                _add(documents, next(events), events, 1)
    return next((_plain(each) for each in documents if isinstance(each, _Pairs)), {})


class _Pairs(list[Any]):
    """A map's keys and values in turn."""


def _add(parent: list[Any], event: Any, events: Iterator[Any], depth: int) -> None:
    """A collection joins its parent before it is filled, so that a fault inside it does not lose it."""
    kind = type(event).__name__
    if not kind.endswith("StartEvent"):
        parent.append(getattr(event, "value", None))
        return
    if depth > _TOO_DEEP:
        raise RecursionError
    members = _Pairs() if kind == "MappingStartEvent" else []
    parent.append(members if depth <= _DEPTH else None)
    while not type(event := next(events)).__name__.endswith("EndEvent"):
        _add(members, event, events, depth + 1)


def _plain(value: Any) -> Any:
    if isinstance(value, _Pairs):
        pairs = zip(value[::2], [*value[1::2], None], strict=False)
        return {key: _plain(member) for key, member in pairs if isinstance(key, str)}
    return list(map(_plain, value)) if isinstance(value, list) else value
