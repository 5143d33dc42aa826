"""Rows that wait for one table, laid end to end, so that many go in with one statement."""

import sqlite3
from functools import cache
from typing import Any

BLOCK_ROWS = 64  # one statement for many rows costs a third of one for each


class Inserts:
    def __init__(self, table: str, width: int) -> None:
        self.cells: list[Any] = []
        self._table, self._width = table, width

    def write(self, db: sqlite3.Connection) -> None:
        """In blocks whose sizes are powers of two, so that SQLite keeps all their statements prepared."""
        cells, width, start = self.cells, self._width, 0
        while left := (len(cells) - start) // width:
            rows = min(BLOCK_ROWS, 1 << left.bit_length() - 1)
            db.execute(_statement(self._table, width, rows), cells[start : (start := start + rows * width)])
        cells.clear()


@cache
def _statement(table: str, width: int, rows: int) -> str:
    return f"INSERT OR REPLACE INTO {table} VALUES " + ",".join([f"({','.join('?' * width)})"] * rows)
