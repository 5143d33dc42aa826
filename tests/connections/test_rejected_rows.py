"""A row that the table rejects is a failure in time to hold other items back."""

import sqlite3
from contextlib import closing

import pytest

import fanfold

TABLE = fanfold.Table("rows", on="sqlite:out.db", upsert="id")
ROWS = [{"id": n, "customer": "ab"[n % 2]} for n in range(12)]


@pytest.fixture
def seen(home):
    with closing(sqlite3.connect("out.db")) as db:
        db.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, n INTEGER CHECK (n != 2))")
    return []


def test_the_later_items_of_its_value_stay_pending(seen):
    def book(row):
        seen.append(row["id"])
        return {"n": row["id"]}

    run = fanfold.each(ROWS, book, per="item.customer", per_concurrency=1, save=TABLE)
    assert sorted(seen) == [0, 1, 2, 3, 5, 7, 9, 11]
    assert (run.counts.success, run.counts.failed, run.counts.pending) == (7, 1, 4)


@pytest.mark.parametrize(
    ("options", "started"),
    [({}, 3), ({"stop_now": True}, 3), ({"batch": 2, "split_failed": True}, 4)],
    ids=str,
)
def test_stop_after_counts_it_before_the_next_item_starts(seen, options, started):
    def book(item):
        seen.extend(rows := item if "batch" in options else [item])
        results = [{"n": row["id"]} for row in rows]
        return results if "batch" in options else results[0]

    run = fanfold.each(ROWS, book, concurrency=1, stop_after=1, save=TABLE, **options)
    assert (seen, run.counts.failed, run.counts.pending) == (ROWS[:started], 1, 12 - started)
