"""A set of digests that moves to a temporary file once it is large, so that memory stays flat."""

import sqlite3
from collections.abc import Collection

from fanfold.journal import schema

IN_MEMORY = 200_000
_PER_QUERY = 500


class DigestSet:
    def __init__(self) -> None:
        self._newest: set[bytes] = set()
        self._db: sqlite3.Connection | None = None

    def among(self, digests: Collection[bytes]) -> set[bytes]:
        """Those of them that it has."""
        known = self._newest.intersection(digests)
        if self._db and (rest := [bytearray(digest) for digest in digests if digest not in known]):
            with schema.guarded(schema.TEMPORARY):
                for at in range(0, len(rest), _PER_QUERY):
                    some = rest[at : at + _PER_QUERY]
                    sql = f"SELECT digest FROM digests WHERE digest IN ({','.join('?' * len(some))})"
                    known.update(digest for (digest,) in self._db.execute(sql, some))
        return known

    def update(self, digests: Collection[bytes]) -> None:
        self._newest.update(digests)
        if len(self._newest) < IN_MEMORY:
            return
        with schema.guarded(schema.TEMPORARY):
            self._db = self._db or schema.temporary("digests (digest BLOB PRIMARY KEY) WITHOUT ROWID")
            rows = zip(map(bytearray, sorted(self._newest)))
            self._db.executemany("INSERT OR IGNORE INTO digests VALUES (?)", rows)
        self._newest.clear()

    def close(self) -> None:
        if self._db:
            self._db.close()
