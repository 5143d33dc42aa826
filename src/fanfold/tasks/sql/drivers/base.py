"""A driver as DB-API (PEP 249) has it."""

import datetime as dt
import ipaddress
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import urlsplit
from uuid import UUID

from fanfold.errors import DataError, install_command
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers.quoting import UNKNOWN, Quoting
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement, Text
from fanfold.values import File, LazyList, to_text

Results = Generator[Rows, None, None]

_MARKS = {
    "qmark": "?",
    "format": "%s",
    "numeric": ":{}",
    "numeric_dollar": "${}",
    "named": ":p{}",
    "pyformat": "%(p{})s",
}
_CANCELS = ("cancel_safe", "cancel", "cancel_operation", "adbc_cancel", "interrupt")  # DB-API has none
_AS_TEXT = (UUID, ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)
_PLAIN = {str, int, float, bool, bytes, type(None), dt.date, dt.datetime}


class Driver(ABC):
    """Making one checks the URL, and connects to nothing."""

    needs: ClassVar[tuple[str, str] | None] = None  # the module to import, and what pip installs it by
    quoting: tuple[Quoting, ...] = UNKNOWN
    paramstyle = "qmark"
    has_transactions: ClassVar = True
    takes_scripts = False  # a text goes whole, since its statements share variables
    has_further_results = False  # which `nextset` gives, with the errors of their statements
    streams_only_in_transaction: ClassVar = False

    def __init__(self, on: Connection) -> None:
        self.on, address = on, urlsplit(f"//{on.host}")
        self.host, self.port = address.hostname, address.port
        self.module = self.load()

    @classmethod
    def load(cls) -> Any:
        try:
            return cls.needs and import_module(cls.needs[0])
        except ImportError as error:
            assert cls.needs
            raise missing(str(error), cls.needs[1]) from None

    @abstractmethod
    def connect(self) -> Any: ...

    def autocommit(self, connection: Any, on: bool) -> bool:
        """Whether that could be set. Some statements are refused in a transaction."""
        return False

    def commit(self, connection: Any) -> None:
        if self.has_transactions:
            connection.commit()

    def statements_of(self, text: Text) -> list[Statement]:
        return [text.whole] if self.takes_scripts or text.is_block else text.parts

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        """Gives at least one result. Each must be read before the next is asked for."""
        cursor = connection.cursor()
        try:
            with execution.stopped_by(partial(self.cancel, connection, cursor)):
                self.start(cursor, *self.bound(statement))
                yield self.rows(cursor)
                while self.has_further_results and cursor.nextset():
                    yield self.rows(cursor)
        finally:
            with suppress(Exception):  # which would hide the query's own error
                cursor.close()

    def start(self, cursor: Any, text: str, values: Any) -> None:
        cursor.execute(text, values) if values else cursor.execute(text)

    def rows(self, cursor: Any) -> Rows:
        if not cursor.description:
            return Rows(changed=cursor.rowcount or 0)
        rows = Rows.of(cursor)
        rows.rows = plain_rows(rows.rows)
        return rows

    def bound(self, statement: Statement) -> tuple[str, Any]:
        statement = statement.with_lists_spread()
        values = list(map(self.adapted, statement.values))
        if values and self.paramstyle in ("format", "pyformat"):
            statement = statement._replace(pieces=tuple(piece.replace("%", "%%") for piece in statement.pieces))
        text = statement.text(lambda number, value: f" {self.mark(number, value)} ")
        if self.paramstyle in ("named", "pyformat"):
            return text, {f"p{number}": value for number, value in enumerate(values, 1)}
        return text, tuple(values)

    def mark(self, number: int, value: Any) -> str:
        return _MARKS[self.paramstyle].format(number)

    def adapted(self, value: Any) -> Any:
        if isinstance(value, dt.datetime) and value.tzinfo:  # many drivers drop the zone
            return value.astimezone(dt.UTC)
        return to_text(value) if isinstance(value, (dict, list, LazyList, File)) else value

    def cancel(self, connection: Any, cursor: Any) -> None:
        for stop in (getattr(owner, name, None) for name in _CANCELS for owner in (connection, cursor)):
            if stop:
                stop()
                return

    def message(self, error: Exception) -> str:
        return str(error).strip() or type(error).__name__

    def may_pass(self, error: Exception) -> bool:
        return any(kind.__name__ in ("OperationalError", "InterfaceError", "OSError") for kind in type(error).__mro__)


def plain_rows(rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    return (tuple(row) if _PLAIN.issuperset(map(type, row)) else list(map(_plain, row)) for row in rows)


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(key): _plain(member) for key, member in value.items()}
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, _AS_TEXT):
        return str(value)
    return value.read() if hasattr(value, "read") else value  # a large object


def missing(reason: str, package: str | None) -> DataError:
    """A package is named only where it is known: a guessed name could be anyone's."""
    command = install_command(package or "PACKAGE")
    return DataError(f"{reason}. Install {'it' if package else 'its package'} with: {command}", kind="install")


def flag(settings: dict[str, str], name: str, default: bool) -> bool:
    if (given := settings.get(name, str(default)).lower()) not in ("true", "false"):
        raise ValueError(f"the setting {name!r} is true or false.")
    return given == "true"


def given(**arguments: Any) -> dict[str, Any]:
    """Without those that the URL leaves to the driver."""
    return {name: value for name, value in arguments.items() if value is not None and value != ""}
