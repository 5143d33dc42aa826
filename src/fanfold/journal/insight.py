"""The questions that pages ask. Each is a bounded number of seeks, however many items there are."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fanfold.journal.reader import Reader
from fanfold.journal.records import FanOut, LogLine, Standing, State, item_key

SHOWN_BYTES = 1 << 20  # a larger value is only offered for download
MOST_STEPS = 5000  # of one item
COUNTED = 16  # unsuccessful items of one stretch; beyond that their number is estimated

_UNSUCCESSFUL = "items INDEXED BY unsuccessful_items WHERE state >= 4"
_STRETCHES = f"""
WITH stretch AS (SELECT ?1 + key * ?2 AS low, min(?1 + key * ?2 + ?2, ?3) AS high FROM json_each(?4))
SELECT
    (SELECT state FROM items WHERE key = high - 1),
    (SELECT state FROM items WHERE key >= low AND key < high LIMIT 1),
    (SELECT state FROM {_UNSUCCESSFUL} AND key >= low AND key < high LIMIT 1),
    ifnull(
        (SELECT {COUNTED} * (high - low) / (key - low + 1)
         FROM {_UNSUCCESSFUL} AND key >= low AND key < high LIMIT 1 OFFSET {COUNTED - 1}),
        (SELECT count(*) FROM {_UNSUCCESSFUL} AND key >= low AND key < high))
FROM stretch"""
_LOGS = "SELECT rowid, time, level, address, item, substr(text, 1, 20000) FROM logs"
_ENDING = """
SELECT state, began, ended, version, cause, error, CASE typeof(result)
    WHEN 'text' THEN (SELECT value FROM checkpoints WHERE item = key AND path = result AND part = 0) ELSE result END
FROM items WHERE key = ?"""


class Stretch(NamedTuple):
    """Neighbouring items. The states are of its last item, its first that has ended, and its first unsuccessful."""

    last: int | None
    first: int | None
    worst: int | None
    unsuccessful: int


class Timing(NamedTuple):
    began: float
    ended: float
    state: int


class Ending(NamedTuple):
    state: int
    began: float
    ended: float
    version: int
    cause: int | None
    error: str | None
    result: bytes | None


class Trace(NamedTuple):
    """A step's record. Its value is None if that is too large to show."""

    state: int
    round: int
    size: int
    value: bytes | None


class InsightReader(Reader):
    """Sees one moment of the run, so that a page's counts and rows agree."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.codec.masks_short_secrets = True
        self.query("BEGIN")

    def find(self, id: int) -> FanOut | None:
        return next(iter(self._fanouts("id = ?", id)), None)

    def reach(self, fanout: FanOut) -> int:
        """One past the last item that has ended."""
        base, sql = item_key(fanout.id), "SELECT key FROM items WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT 1"
        return next((key - base + 1 for (key,) in self.query(sql, base, base + fanout.total)), 0)

    def stretches(self, fanout: FanOut, size: int) -> list[Stretch]:
        base, total = item_key(fanout.id), fanout.total
        places = json.dumps([0] * -(-total // size))
        return list(map(Stretch._make, self.query(_STRETCHES, base, size, base + total, places)))

    def timings(self, fanout: FanOut, indexes: Sequence[int]) -> list[Timing]:
        """Of those that ran and have ended."""
        sql = "SELECT began, ended, state FROM json_each(?) AS wanted CROSS JOIN items ON items.key = ? + wanted.value"
        return list(
            map(
                Timing._make,
                self.query(
                    f"{sql} WHERE began AND state NOT IN ({State.REUSED}, {State.SKIPPED})",
                    json.dumps(indexes),
                    item_key(fanout.id),
                ),
            )
        )

    def ending(self, fanout: FanOut, index: int) -> Ending | None:
        return next(map(Ending._make, self.query(_ENDING, item_key(fanout.id, index))), None)

    def in_state(self, fanout: FanOut, span: range, state: str, cause: int | None, limit: int = -1) -> list[int]:
        """The items of the span that have ended so, in the span's own direction."""
        base = item_key(fanout.id)
        states = (
            [State.WARNED] if state == "warning" else [code for code, name in enumerate(State.NAMES) if name == state]
        )
        rows = _UNSUCCESSFUL if states[0] >= State.FAILED else "items WHERE 1"
        sql = f"""SELECT key FROM {rows} AND key BETWEEN ?1 AND ?2 AND state BETWEEN ?3 AND ?4
            AND (?5 IS NULL OR cause = ?5) ORDER BY key {"DESC" * (span.step < 0)} LIMIT ?6"""
        low, high = sorted((span[0], span[-1]))
        return [key - base for (key,) in self.query(sql, base + low, base + high, states[0], states[-1], cause, limit)]

    def without_ending(self, fanout: FanOut, span: range) -> list[int]:
        base, (low, high) = item_key(fanout.id), sorted((span[0], span[-1]))
        if self._ended(fanout, low, high + 1) == len(span):
            return []
        ended = self.query("SELECT key - ?1 FROM items WHERE key BETWEEN ?1 + ?2 AND ?1 + ?3", base, low, high)
        taken = {index for (index,) in ended}
        return [index for index in span if index not in taken]

    def all_ended_before(self, fanout: FanOut) -> int:
        """An index before which no item is pending. Gaps are nearly always close behind the last that has ended."""
        reach, ended = self.reach(fanout), fanout.total - fanout.pending
        for back in (0, 1000, 30_000):
            if (low := max(0, reach - back)) + self._ended(fanout, low, reach) == ended:
                return low
        return 0

    def traces(self, item: int) -> dict[tuple[str, int], Trace]:
        """By path and part, in the order in which they were written."""
        sql = f"""SELECT path, part, state, round, length(value),
                iif(length(value) <= {SHOWN_BYTES}, value, NULL), rowid
            FROM checkpoints WHERE item = ? AND state != {Standing.VOID} ORDER BY length(path) LIMIT {MOST_STEPS}"""
        return {row[:2]: Trace(*row[2:-1]) for row in sorted(self.query(sql, item), key=lambda row: row[-1])}

    def output(self, item: int, path: str) -> bytes | None:
        rows = self.query("SELECT value FROM checkpoints WHERE item = ? AND path = ? AND part = 0", item, path)
        return rows[0][0] if rows else None

    def batch_of(self, fanout: FanOut, index: int) -> int:
        """Where batches are split, the key under which the steps of a row's batch are recorded."""
        sql = "SELECT item FROM checkpoints WHERE item BETWEEN ? AND ? ORDER BY item DESC LIMIT 1"
        key = item_key(fanout.id, index)
        return next((int(item) for (item,) in self.query(sql, item_key(fanout.id), key)), key)

    def last_logs(self, limit: int, *, item: int | None = None, under: str = "") -> list[LogLine]:
        """The oldest first. `under` is how their addresses begin."""
        sql = f"""{_LOGS} WHERE substr(address, 1, length(?1)) = ?1 {"" if item is None else f"AND item = {item:d}"}
            ORDER BY rowid DESC LIMIT ?2"""
        return list(map(LogLine._make, reversed(self.query(sql, under, limit))))

    def matching_logs(self, ids: range, text: str, levels: Sequence[str], limit: int) -> list[LogLine]:
        """The newest first. `text` may be in any case, and in the line or its address."""
        self._db.create_function("casefold", 1, str.casefold, deterministic=True)
        fold = "lower" if text.isascii() else "casefold"  # SQLite's own is quicker, and knows only ASCII
        sql = f"""{_LOGS} WHERE rowid >= ?1 AND rowid < ?2 AND (?3 = '[]' OR level IN (SELECT value FROM json_each(?3)))
            AND (?4 = '' OR instr({fold}(address || ' ' || text), ?4)) ORDER BY rowid DESC LIMIT ?5"""
        return list(
            map(LogLine._make, self.query(sql, ids.start, ids.stop, json.dumps(levels), text.casefold(), limit))
        )

    def _ended(self, fanout: FanOut, start: int, stop: int) -> int:
        base = item_key(fanout.id)
        return int(self.query("SELECT count(*) FROM items WHERE key >= ? AND key < ?", base + start, base + stop)[0][0])
