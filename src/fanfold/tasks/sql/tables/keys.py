"""Which records of a source would be one row of a table, as its unique index compares keys."""

from collections.abc import Sequence
from typing import Any

from fanfold.errors import Failure, Halt
from fanfold.plan import SinkKey
from fanfold.tasks.sql.tables.base import Collation, Column, TableDriver
from fanfold.tasks.sql.tables.exactness import key_text
from fanfold.values import to_text

_TEXTS_PER_QUERY = 1000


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

    def of(self, records: Sequence[Any]) -> list[SinkKey]:
        found = {place: texts for place, record in enumerate(records) if (texts := self._texts(record))}
        compared = list(found.values())
        if found and any(self._collations):
            columns = map(list, zip(*compared, strict=True))
            compared = list(map(list, zip(*map(self._collated, columns, self._collations), strict=True)))
        return list(map(SinkKey, found, map(_joined, found.values()), map(_joined, compared)))

    def _texts(self, record: Any) -> list[str]:
        """None at all if the source lacks the key."""
        fields, texts = record if isinstance(record, dict) else {"item": record}, []
        for key, column in zip(self._names, self._columns, strict=True):
            name = key if key in fields else next((each for each in fields if str(each).lower() == key.lower()), key)
            if (value := fields.get(name)) is None:
                return []
            texts.append(key_text(value, column))
        return texts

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


def _joined(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else to_text(texts)
