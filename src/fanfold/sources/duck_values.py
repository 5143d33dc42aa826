"""DuckDB's values that Python's types do not hold come as their text, which DuckDB takes back.

Its client would turn `infinity` into the year 9999 and a month into 30 days, and drop nanoseconds.
"""

import re
from collections.abc import Iterable
from typing import Any

_MENTIONED = re.compile("DATE|TIMESTAMP|INTERVAL")
_FITS = {
    **dict.fromkeys(("date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp with time zone"), "isfinite({0})"),
    "timestamp_ns": "CASE WHEN isfinite({0}) THEN epoch_ns({0}) % 1000 = 0 END",
    "interval": "year({0}) = 0 AND month({0}) = 0",
}


def are_plain(types: Iterable[str]) -> bool:
    return not any(map(_MENTIONED.search, types))


def exact_query(connection: Any, query: str, columns: list[tuple[str, str]]) -> str | None:
    """A query with the same rows, given each column's name and type. None if the query will do as it is."""
    if are_plain(type for _, type in columns):
        return None
    selected = []
    for number, (name, type) in enumerate(columns, 1):
        value = _exact(f"#{number}", connection.sqltype(type)) if _MENTIONED.search(type) else f"#{number}"
        selected.append(f"{value} AS {_quoted(name)}")
    return f"SELECT {', '.join(selected)} FROM (\n{query}\n)"


def _exact(value: str, type: Any) -> str:
    if not _MENTIONED.search(str(type)):
        return value
    if fits := _FITS.get(type.id):
        either = f"UNION(value {type}, text VARCHAR)"
        return f"CASE WHEN {fits.format(value)} THEN ({value})::{either} ELSE ({value})::VARCHAR::{either} END"
    if type.id in ("list", "array"):
        return f"list_transform({value}, lambda member: {_exact('member', type.children[0][1])})"
    if type.id == "map":
        entry = f"{{'key': entry.key, 'value': {_exact('entry.value', type.children[1][1])}}}"
        return f"map_from_entries(list_transform(map_entries({value}), lambda entry: {entry}))"
    if type.id in ("struct", "tuple"):
        fields = [
            (name, _exact(f"struct_extract_at({value}, {n})", of)) for n, (name, of) in enumerate(type.children, 1)
        ]
        if type.id == "struct" and all(name for name, _ in fields):
            built = f"struct_pack({', '.join(f'{_quoted(name)} := {field}' for name, field in fields)})"
        else:
            built = f"row({', '.join(field for _, field in fields)})"
        return f"CASE WHEN {value} IS NOT NULL THEN {built} END"
    return value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
