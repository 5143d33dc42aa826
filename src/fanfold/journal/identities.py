"""Which items of a source that is read again are the ones that it gave before.

An item is known by its name and by its place among those of that name. It keeps its serial number through every
reading, and so its idempotency keys. Nothing is stored here for a source that is read once.
"""

from collections.abc import Iterable
from itertools import islice

from fanfold.journal.reader import Reader
from fanfold.journal.records import Carry, FanOut, State, item_key
from fanfold.journal.writer import Journal

Identity = tuple[bytes, bytes]  # digests of an item's name, and of its content

_SPAN = "i.item >= ?1 AND i.item < ?2"


def is_indexed(journal: Journal, lineage: int) -> bool:
    return bool(journal.query("SELECT 1 FROM identities WHERE lineage = ? LIMIT 1", lineage))


def index_items(journal: Journal, fanout: FanOut, identities: Iterable[Identity], start: int = 0) -> None:
    """`identities` are those of its items from `start` on, in order."""
    journal.execute("CREATE TEMP TABLE IF NOT EXISTS reading (place INTEGER PRIMARY KEY, name BLOB, content BLOB)")
    rows = ((place, *identity) for place, identity in enumerate(identities, start))
    while some := list(islice(rows, 500)):
        journal.execute(
            f"INSERT INTO reading VALUES {','.join(['(?,?,?)'] * len(some))}", *(c for r in some for c in r)
        )
    journal.execute(
        """INSERT INTO identities
        SELECT ?1, name, row_number() OVER (PARTITION BY name ORDER BY place) + iif(?4, (
            SELECT count(*) FROM identities AS i WHERE lineage = ?1 AND i.name = reading.name AND +item >= ?3), 0),
            ?2 + place, ?3 + place, content, NULL, NULL
        FROM reading WHERE true
        ON CONFLICT DO UPDATE SET earlier = item, same = content = excluded.content,
            item = excluded.item, content = excluded.content""",
        fanout.shape.lineage or fanout.id,
        fanout.shape.first_serial,
        item_key(fanout.id),
        start,
    )
    journal.execute("DELETE FROM reading")


def carry_over(journal: Journal, fanout: FanOut, carry: Carry, start: int = 0) -> None:
    """Give its items what they had recorded. Those that start anew keep only the identities of their inner items."""
    span = item_key(fanout.id, start), item_key(fanout.id + 1)
    if fanout.shape.cuts is None:  # those of a split batch hang on the index of its first row
        journal.execute(
            f"""INSERT INTO checkpoints SELECT i.item, path, part, state, round, step, reads, request, value
            FROM identities AS i JOIN checkpoints AS c ON c.item = i.earlier WHERE {_SPAN} ORDER BY c.rowid""",
            *span,
        )
        journal.forget(
            f"SELECT item FROM identities AS i WHERE {_SPAN} AND NOT (same AND ?3)", *span, carry != "nothing"
        )
    if carry == "rows" or (carry == "checkpoints" and fanout.shape.cuts is not None):
        journal.execute(
            f"""INSERT INTO items SELECT i.item, state, version, began, ended, NULL, NULL, result
            FROM identities AS i JOIN items ON key = i.earlier WHERE {_SPAN} AND same AND state <= {State.REUSED}""",
            *span,
        )
        for state, count in journal.query(
            "SELECT state, count(*) FROM items WHERE key >= ? AND key < ? GROUP BY 1", *span
        ):
            fanout.tally.counts[state] += count
        journal.touch(fanout)


def serial_of(journal: Reader, fanout: FanOut, index: int) -> int:
    if fanout.shape.lineage is None:
        return index
    return int(journal.query("SELECT serial FROM identities WHERE item = ?", item_key(fanout.id, index))[0][0])
