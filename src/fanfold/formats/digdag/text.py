"""The `${...}` syntax. Only what the author wrote is ever parsed, so data cannot become a `Text`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fanfold.errors import Position
from fanfold.formats.digdag.javascript import Code
from fanfold.formats.document import List, located, where
from fanfold.templates.access import MISSING
from fanfold.templates.tree import Site

FAMILY = "<family>"  # in `above`: the map whose keys are variables too, as those of `td` are in a query file


class Secret(NamedTuple):
    name: tuple["Part", ...]
    site: Site


Part = str | Code | Secret


class Text:
    """A string of the author's. `above` are the keys before it in its maps; `replaced` is the value that it hides."""

    __slots__ = ("above", "parts", "replaced")

    def __init__(self, parts: tuple[Part, ...], above: Mapping[str, Any] = {}, replaced: Any = MISSING) -> None:
        self.parts = parts
        self.above = above
        self.replaced = replaced


def parse(source: str, at: Position) -> tuple[Part, ...]:
    parts: list[Part] = []
    done = 0
    for mark in re.finditer(r"\$\$(?!\{)|\$\{", source):
        start, end = mark.start(), mark.end() if mark[0] == "$$" else _closing(source, mark.end())
        if start < done or end is None:
            continue
        parts.append(source[done:start])
        inside, done = source[start + 2 : end - 1], end
        site = Site(source[start:end], at._replace(line=at.line + source.count("\n", 0, start)))
        if mark[0] == "$$":
            parts.append("$")
        elif inside.startswith("secret:"):
            parts.append(Secret(parse(inside.removeprefix("secret:"), site.at), site))
        elif re.match("[a-z]+:", inside):
            parts += ["${", *parse(inside, site.at), "}"]
        elif inside:  # `${}` is nothing
            parts.append(Code(inside, site))
    return tuple(part for part in (*parts, source[done:]) if part != "")


def _closing(source: str, start: int) -> int | None:
    depth = 1
    for brace in re.compile("[{}]").finditer(source, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return None


def written(source: Any, at: Position, above: Mapping[str, Any] = {}) -> Any:
    """A value of the file, with a `Text` for each string in it."""
    at = where(source, at)
    if isinstance(source, str):
        return Text(parse(str(source), at), above)
    if isinstance(source, list):
        return List(written(member, at, above) for member in source)
    if not isinstance(source, dict):
        return source
    members: dict[str, Any] = {}
    for key, member in source.items():
        members[located(key, where(key, at))] = written(member, at, {**above, **members})
    return members


def vouched(value: Any) -> Any:
    """A value that was made from the author's text alone, and is not to be rendered again."""
    if isinstance(value, dict):
        return {located(key, Position("")): vouched(member) for key, member in value.items()}
    if isinstance(value, list):
        return List(map(vouched, value))
    return Text((str(value),)) if isinstance(value, str) else value


def is_fixed(value: Any) -> bool:
    """Whether it is the same whatever the variables are."""
    if isinstance(value, dict | list):
        return all(map(is_fixed, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, Text) or all(isinstance(part, str) for part in value.parts)
