"""Embedded DuckDB: a connection that stays offline and quiet, and its rows as maps."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(database: str | None, folder: Path) -> "DuckDBPyConnection":
    """Open `database` (in memory if None). It, and the files that queries read, are relative to `folder`."""
    import duckdb

    target = str(folder / database) if database and not database.startswith(":memory:") else database or ":memory:"
    connection = duckdb.connect(target, config={"autoinstall_known_extensions": False})
    # In a notebook without ipywidgets the bar is off already, and DuckDB refuses to set it at all.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchone() == (True,):
        connection.execute("SET enable_progress_bar = false")
    connection.execute("SET file_search_path = ?", [str(folder)])
    return connection


def column_names(cursor: Any) -> list[str]:
    """A name that a join repeats is numbered (`id`, `id_1`), or a map would keep only one of the two values."""
    given = [column[0] for column in cursor.description or ()]
    names: list[str] = []
    for name in given:
        unique, number = name, 0
        while unique in names or (number and unique in given):
            number += 1
            unique = f"{name}_{number}"
        names.append(unique)
    return names


def records(cursor: Any) -> Iterator[list[dict[str, Any]]]:
    """The rows of an executed DB-API cursor, in non-empty chunks."""
    names = column_names(cursor)
    while names and (rows := cursor.fetchmany(1000)):
        yield list(map(dict, map(zip, repeat(names), rows)))
