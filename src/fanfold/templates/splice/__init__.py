"""Puts data into text so that it stays data. Each destination's module lays out the author's text."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from fanfold.templates.splice.layout import HOLE, Layout, Refusal, fill, slotted
from fanfold.templates.tree import Site
from fanfold.values import File, LazyList


class Destination(StrEnum):
    VALUE = "value"
    TEXT = "text"
    SHELL = "shell"
    COMMAND = "command"
    SQL = "sql"
    SQL_TEXT = "sql_text"
    MYSQL_TEXT = "mysql_text"
    BIGQUERY_TEXT = "bigquery_text"
    PYTHON = "python"
    CODE = "code"  # in any other language
    JSON = "json"
    BODY = "body"  # JSON if the author wrote JSON, and otherwise a value
    URL = "url"
    HEADER = "header"
    PROMPT = "prompt"
    HTML = "html"
    XML = "xml"
    FORM = "form"


# Beside its own name, what a filter's `encodes` may say for its result to be fit for a destination.
SAME_ENCODING = {Destination.XML: "html", Destination.FORM: "url"}


_HAVE_STRICT_RULES = (Destination.URL, Destination.SHELL, Destination.COMMAND)
_PROGRAMS = (Destination.SHELL, Destination.COMMAND, Destination.PYTHON)


@lru_cache(maxsize=256)
def lay_out(into: Destination, text: str, strict: bool = False) -> Layout:
    if into is Destination.TEXT:
        return Layout(slotted(text))
    module = import_module(f"{__name__}.{into}")  # a run loads only those that it needs
    layout: Layout = module.lay_out(text, strict=strict) if into in _HAVE_STRICT_RULES else module.lay_out(text)
    return layout


def printer(into: Destination, to_text: Callable[[Any], str]) -> Callable[[Any], str]:
    """To a program, a remote file is its local copy. Anywhere else it is its URI."""
    if into not in _PROGRAMS:
        return to_text
    return lambda value: value.local_path if isinstance(value, File) else to_text(value)


def splice(
    into: Destination, to_text: Callable[[Any], str], text: str, data: Sequence[tuple[Any, Site]], strict: bool = False
) -> Any:
    """Splice into text that was only known in the render."""
    try:
        layout = lay_out(into, text, strict)
    except Refusal as refusal:
        refusal.site = None if refusal.hole is None else data[refusal.hole][1]
        raise
    return fill(layout, printer(into, to_text), data)


def splice_map(into: Destination, to_text: Callable[[Any], str], value: Mapping[Any, Any]) -> dict[str, str]:
    """A map that is data as a whole: each name and member fills a hole of its own."""
    one = partial(fill, lay_out(into, HOLE), to_text)
    return {one([(key, None)]): one([(member, None)]) for key, member in value.items()}


def whole_command(value: Any, to_text: Callable[[Any], str]) -> str | list[str]:
    """A command that is trusted as a whole, and so may be a list."""
    return [to_text(word) for word in value] if isinstance(value, (list, LazyList)) else to_text(value)
