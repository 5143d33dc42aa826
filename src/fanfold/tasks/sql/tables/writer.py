"""Writes records to a table. A batch is one transaction, and is halved until a row that is rejected stands alone."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from fanfold.errors import DataError, Failure
from fanfold.sinks.records import Records
from fanfold.tasks.sql import connection
from fanfold.tasks.sql.tables.base import TableDriver
from fanfold.tasks.sql.tables.columns import ColumnMap, columns_for
from fanfold.tasks.sql.tables.keys import Keys

_KINDS = ("duckdb", "postgres", "sqlite", "mysql")


def check_connection(on: str) -> None:
    """Raises ValueError."""
    found = connection.parse(on)
    if found.kind not in _KINDS:
        raise ValueError("results can be saved in DuckDB, PostgreSQL, SQLite or MySQL.")
    if found.is_file and not found.path:
        raise ValueError(f"the database {found} ends with each query. Name a file, as in {found}results.{found.kind}.")
    import_module(f"{__package__}.{found.kind}")  # its driver may be missing


class TableWriter:
    """Make it on the event loop. Its methods block, and one thread at a time may call them."""

    def __init__(self, table: str, on: str, keys: Sequence[str], folder: Path, run_folder: Path) -> None:
        try:
            check_connection(url := connection.resolve(on))
            found = connection.parse(url)
            self.name, self.keys = f"{table} of {found}", keys
            self.is_local = found.is_file
            found = found.located(folder, run_folder)
            driver = import_module(f"{__package__}.{found.kind}").Driver
            self._driver: TableDriver = driver(found, table)
            self.source_keys = Keys(driver(found, table), keys)
        except ValueError as error:
            raise DataError(str(error), kind="connection") from None
        self._columns: ColumnMap | None = None  # until the table is there

    def check(self) -> None:
        """Raises if no row could be written, and changes nothing."""
        with self._driver.session():
            if not (columns := self._driver.describe()):
                self._columns = None
                self._driver.check_create()
                return
            self._columns = ColumnMap(self._driver.table, columns, self.keys)
            self._driver.check_upsert(self._columns.keys)
        self.source_keys.compare_as(self._columns.keys)

    @property
    def is_new(self) -> bool:
        return self._columns is None

    def write(self, records: Records) -> dict[int, Failure]:
        """Commits the records of all items but those that it gives a failure for, by their place.

        It raises if the fault is no item's. Some may have been written then, and can be written again.
        """
        rejected: dict[int, Failure] = {}
        if not records.places:
            return rejected
        if self._columns is None:
            with self._driver.session():
                self._driver.create(*columns_for(records, self.keys))
            self.check()
        if failure := self._try(records):
            self.check()
            self._halve(records, failure, rejected)
        return rejected

    def _halve(self, records: Records, failure: Failure, rejected: dict[int, Failure]) -> None:
        if records.places[0] == records.places[-1]:
            message = f"the table {self._driver.table} rejects the row: {failure}"
            rejected[records.places[0]] = Failure(message, kind="table", status=failure.status, retryable=False)
            return
        for half in records.halves():
            if again := self._try(half):
                self._halve(half, again, rejected)

    def _try(self, records: Records) -> Failure | None:
        assert self._columns
        try:
            blocks = list(self._columns.blocks(records))
            with self._driver.session(), self._driver.transaction():
                for block in blocks:
                    if lacking := self._columns.required.difference(column.name for column in block):
                        self._driver.update(block, self._columns.keys, min(lacking))
                    else:
                        self._driver.upsert(block, self._columns.keys)
        except Failure as failure:
            if failure.retryable or failure.kind == "connection":
                raise
            return failure
        return None

    def close(self) -> None:
        self.source_keys.close()
        self._driver.close()
