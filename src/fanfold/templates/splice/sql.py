"""Data in a query as bound parameters. Where SQL has no parameters, such as in a name, it is escaped in place."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fanfold.storage.remote_file import RemoteFile
from fanfold.templates.splice.layout import HOLE, Layout, Part, Refusal, Slot, slotted
from fanfold.values import File, LazyList

# After these words the grammar wants a literal, and a parameter is a syntax error.
_LITERAL_AFTER = frozenset(
    "DATE TIME TIMESTAMP TIMESTAMPTZ ZONE INTERVAL UUID JSON JSONB DECIMAL BLOB "  # noqa: SIM905
    "FROM JOIN TO ATTACH DATABASE DESCRIBE SUMMARIZE EXISTS IS X B N &".split()
)


class Query(NamedTuple):
    text: str  # with $1, $2, ...
    params: list[Any]


def lay_out(text: str) -> Layout:
    from fanfold.templates.splice.sql_text import in_place, is_joined, tokens  # every start imports Query

    parts: list[Part] = []
    params: list[Slot | list[Part]] = []
    for token in tokens(text):
        if token.kind == "hole" and token.keyword in ("", ";"):
            raise Refusal("data cannot be the query itself.", token.hole)
        if token.kind == "hole" and not is_joined(token):
            params.append(Slot(token.hole, _bindable, typed=True))
        elif token.kind == "literal" and _binds(token.text) and token.keyword not in _LITERAL_AFTER:
            params.append(slotted(token.text[1:-1].replace("''", "'"), first=token.hole))
        else:
            parts += in_place(token)
            continue
        mark = f"${len(params)}"
        if token.keyword == "INTERVAL":
            mark = f"({mark})"
        parts.append(f" {mark} " if is_joined(token) else mark)
    return Layout(parts, _query, params)


def _binds(literal: str) -> bool:
    return HOLE in literal and literal.count("'") % 2 == 0  # one left open is for the database to report


def _query(text: str, *params: Any) -> Query:
    return Query(text, list(params))


def _bindable(value: Any) -> Any:
    if isinstance(value, (str, int, float, RemoteFile)):  # only the database can tell whether it needs the content
        return value
    if isinstance(value, (list, LazyList)):
        return [_bindable(member) for member in value]
    if isinstance(value, Mapping):
        return {key: _bindable(member) for key, member in value.items()}
    return value.path if isinstance(value, File) else value
