"""What writing to a table asks of a database."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

from fanfold.errors import DataError, Failure
from fanfold.tasks.sql.connection import Connection
from fanfold.values import to_json, to_text

_KINDS = {
    **dict.fromkeys(("real", "float"), "single"),
    "double": "double",
    "numeric": "decimal",
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns", "datetime"), "datetime"),
}


class Column(NamedTuple):
    name: str
    type: str
    is_required: bool  # it takes no null, and has no default
    scale: int | None  # the digits that it keeps after the point, if it would round to them
    kind: str  # as `kind_of` gives it

    @property
    def holds_numbers(self) -> bool:
        return self.scale is not None or self.kind not in ("datetime", "other")


Collation = Callable[[list[str]], Iterable[str]]  # gives equal texts for those that are one key
Block = dict[Column, list[Any]]  # some rows, as the values of each of their columns


class TableDriver(ABC):
    types: ClassVar[Mapping[str, str]]  # for a new table, by the kinds of `columns_for`
    quote: ClassVar = '"'

    def __init__(self, on: Connection, table: str) -> None:
        self.on, self.table = on, table
        self.parts = table.split(".")
        if len(self.parts) > 2 or not all(self.parts):
            raise ValueError(f"{table!r} is not the name of a table. Write TABLE or SCHEMA.TABLE, without quotes.")
        self.quoted_table = ".".join(map(self.quoted, self.parts))
        self.connection: Any = None

    @abstractmethod
    def connect(self) -> Any:
        """In autocommit mode."""

    @abstractmethod
    def explain(self, error: Exception) -> Failure | None: ...

    @abstractmethod
    def describe(self) -> list[Column]:
        """The columns that can be written; none if there is no such table."""

    @abstractmethod
    def upsert(self, block: Block, keys: Sequence[Column]) -> None:
        """Each row has a key of its own."""

    @abstractmethod
    def update_one(self, row: Block, keys: Sequence[Column]) -> bool:
        """Whether a row has that key."""

    def kind_of(self, type: str) -> str:
        """Of the types that change what they are given."""
        first_word = type.lower().replace("(", " ").partition(" ")[0]
        is_other = type.endswith("]") or "with time zone" in type.lower()
        return "other" if is_other else _KINDS.get(first_word, "other")

    def execute(self, text: str, *values: Any) -> Any:
        return self.connection.execute(text, values)

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            self.connection = self.connection or self.connect()
            yield
        except Exception as error:
            if (failure := error if isinstance(error, Failure) else self.explain(error)) is None:
                raise
            if failure.retryable:
                self.close()
            failure.args = (self.on.hide(str(failure)),)
            raise failure from None

    @contextmanager
    def transaction(self, end: str = "COMMIT") -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
            self.execute(end)
        except BaseException:
            with suppress(Exception):  # it has ended already, or the server is gone
                self.execute("ROLLBACK")
            raise

    def check_create(self) -> None:
        with self.transaction("ROLLBACK"):
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.quoted_table} (n INTEGER)")

    def check_upsert(self, keys: Sequence[Column]) -> None:
        """An upsert of no rows needs all the rights of a real one."""
        if not any(set(unique) == {key.name for key in keys} for unique in self.unique_keys()):
            names = self.listed(keys)
            raise DataError(
                f"an upsert needs a primary key or a unique index on exactly ({names}). Add one: CREATE UNIQUE INDEX "
                f"{self.quoted(self.parts[-1] + '_upsert')} ON {self.quoted_table} ({names})",
                kind="table",
            )
        with self.transaction("ROLLBACK"):
            self.upsert_nothing(keys)

    def upsert_nothing(self, keys: Sequence[Column]) -> None:
        self.upsert({key: [] for key in keys}, keys)

    @abstractmethod
    def unique_keys(self) -> list[list[str]]: ...

    def collation(self, key: Column, keys: Sequence[Column]) -> Collation | None:
        """How the unique index on `keys` compares that column, unless it takes only equal texts for one."""
        return None

    def create(self, kinds: Mapping[str, str], keys: Sequence[str]) -> None:
        columns = [f"{self.quoted(name)} {self.type_for(kind, name in keys)}" for name, kind in kinds.items()]
        primary = ", ".join(map(self.quoted, keys))
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.quoted_table} ({', '.join(columns)}, PRIMARY KEY ({primary}))")

    def type_for(self, kind: str, is_key: bool) -> str:
        return self.types[kind]

    def update(self, block: Block, keys: Sequence[Column], lacking: str) -> None:
        """For rows that lack a required column: a database refuses their upsert even if it would only update."""
        for number in range(len(block[keys[0]])):
            if not self.update_one({column: [values[number]] for column, values in block.items()}, keys):
                raise DataError(f"it is new, and has no value for the column {lacking!r}.", kind="table")

    def on_conflict(self, columns: Iterable[Column], keys: Sequence[Column]) -> str:
        names = [self.quoted(column.name) for column in columns if column not in keys]
        action = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in names) if names else "NOTHING"
        return f"ON CONFLICT ({self.listed(keys)}) DO {action}"

    def quoted(self, name: str) -> str:
        if "\0" in name:
            raise DataError(f"the name {name!r} holds a NUL character.", kind="table")
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote

    def listed(self, columns: Iterable[Column], form: str = "{0}", separator: str = ", ") -> str:
        return separator.join(form.format(self.quoted(column.name)) for column in columns)

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()


def changed_by_update(columns: Iterable[Column], keys: Sequence[Column]) -> Sequence[Column]:
    return [column for column in columns if column not in keys] or keys


def holds_only(values: list[Any], *types: type) -> bool:
    """Most columns are plain, and so need no call for each value."""
    return set(map(type, values)).issubset((*types, type(None)))


def as_json(block: Block, binary: Callable[[bytes], str]) -> str:
    """A list of maps. What JSON would lose, or a parser round, goes as text."""

    def exact(value: Any) -> Any:
        if isinstance(value, bytes):
            return binary(value)
        if isinstance(value, float) and not math.isfinite(value):
            return str(Decimal(value))
        return to_text(value) if isinstance(value, Decimal) else value

    columns = (values if holds_only(values, str, int, bool) else map(exact, values) for values in block.values())
    names = [column.name for column in block]
    return to_json(list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))).decode()
