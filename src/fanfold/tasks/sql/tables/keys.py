"""Which records of a source would be one row of a table, as its unique index compares keys."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any

from msgspec import Struct

from fanfold.errors import Failure, Halt
from fanfold.tasks.sql.tables.base import Collation, Column, TableDriver
from fanfold.tasks.sql.tables.exactness import key_texts
from fanfold.values import to_text

_TEXTS_PER_QUERY = 1000


class Key(Struct, frozen=True, gc=False):
    """With the fields of the plan's `SinkKey`."""

    place: int
    text: str
    compared: str


class Keys:
    """Only a database knows its collations. It is asked on a connection apart from the one that writes."""

    def __init__(self, driver: TableDriver, names: Sequence[str]) -> None:
        self._driver, self._names = driver, names
        self._columns: Sequence[Column | None] = [None] * len(names)
        self._collations: list[Collation | None] = []

    def compare_as(self, columns: Sequence[Column]) -> None:
        if columns == self._columns:  # `of` may be using the connection by now
            return
        with self._driver.session():
            self._collations = [self._driver.collation(column, columns) for column in columns]
        self._columns = columns
        self.close()

    def of(self, records: Sequence[Any], start: int = 0) -> list[Key]:
        maps = [record if isinstance(record, dict) else {"item": record} for record in records]
        columns = [[each[key] if key in each else _in_any_case(each, key) for each in maps] for key in self._names]
        places: Iterable[int] = count(start)
        if any(None in values for values in columns):  # the source lacks the key
            whole = [None not in values for values in zip(*columns, strict=True)]
            places, columns = compress(places, whole), [list(compress(values, whole)) for values in columns]
        texts = list(map(key_texts, columns, self._columns))
        written = compared = _joined(texts)
        if written and any(self._collations):
            compared = _joined(list(map(self._collated, texts, self._collations)))
        return list(map(Key, places, written, compared))

    def _collated(self, texts: list[str], collation: Collation | None, tries: int = 2) -> list[str]:
        if collation is None:
            return texts
        try:
            with self._driver.session():
                parts = (texts[at : at + _TEXTS_PER_QUERY] for at in range(0, len(texts), _TEXTS_PER_QUERY))
                return [text for part in parts for text in collation(part)]
        except Failure as failure:
            if failure.retryable and tries > 1:  # the server may have dropped an idle connection
                return self._collated(texts, collation, tries - 1)
            raise Halt(f"the table {self._driver.table} cannot be asked which keys are equal: {failure}") from None

    def close(self) -> None:
        self._driver.close()


def _in_any_case(fields: dict[Any, Any], key: str) -> Any:
    return next((value for name, value in fields.items() if str(name).lower() == key.lower()), None)


def _joined(columns: list[list[str]]) -> list[str]:
    return columns[0] if len(columns) == 1 else [to_text(list(texts)) for texts in zip(*columns, strict=True)]
