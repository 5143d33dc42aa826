"""Rows that wait for one table, laid end to end, so that many go in with one statement."""

import sqlite3
from typing import Any

BLOCK_ROWS = 100  # one statement for many rows costs a third of one for each


class Inserts:
    def __init__(self, table: str, width: int) -> None:
        self.cells: list[Any] = []
        self._width = width
        row = f"({','.join('?' * width)})"
        self._one = f"INSERT OR REPLACE INTO {table} VALUES {row}"
        self._block = self._one + f",{row}" * (BLOCK_ROWS - 1)

    def write(self, db: sqlite3.Connection) -> None:
        cells, width, block = self.cells, self._width, self._width * BLOCK_ROWS
        whole = len(cells) - len(cells) % block
        for start in range(0, whole, block):
            db.execute(self._block, cells[start : start + block])
        for start in range(whole, len(cells), width):
            db.execute(self._one, cells[start : start + width])
        cells.clear()
