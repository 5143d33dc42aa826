"""Finding equal keys among more than memory holds."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import msgspec

from fanfold.journal import schema

IN_MEMORY = 1 << 17  # keys, which take some 10 MB


def repeats(keys: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The place of each key that occurs more than once, and how often it came before. Many are sorted on disk."""
    first = list(islice(rest := iter(keys), IN_MEMORY))
    if len(first) < IN_MEMORY and len(set(first)) == len(first):
        return
    rest = chain(first, rest)
    with schema.guarded(Path("the temporary folder")), closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE keys (key)")
        while some := list(islice(rest, 5000)):
            db.execute("INSERT INTO keys SELECT value FROM json_each(?)", (msgspec.json.encode(some).decode(),))
        yield from db.execute(
            "SELECT rowid - 1, row_number() OVER (PARTITION BY key ORDER BY rowid) - 1 FROM keys "
            "WHERE key IN (SELECT key FROM keys GROUP BY key HAVING count(*) > 1)"
        )
