"""A window whose failed batches are halved until the bad rows stand alone. Its items, and its counts, are rows."""

import asyncio
from itertools import groupby
from time import time
from typing import Any

from fanfold.engine.cursor import Cursor
from fanfold.engine.window import Queue, Window
from fanfold.journal import Cause, State, item_key

Rows = list[tuple[int, Any]]
Ending = tuple[int, int, bytes | str, Cause | None]


class SplittingWindow(Window):
    def queue(self, fresh: bool) -> Queue:
        """Each batch with those of its rows that have yet to end."""
        cuts = iter(self.journal.stored_list(self.fanout.shape.cuts or 0))
        cut = [0, 0]

        def batch_of(entry: tuple[int, Any, bool]) -> int:
            while entry[0] >= cut[1]:
                cut[:] = next(cuts)
            return cut[0]

        for start, entries in groupby(super().queue(fresh), batch_of):
            yield start, [(index, row) for index, row, _ in entries], not fresh

    async def work(self, queue: Queue, cursor: Cursor) -> None:
        for start, rows, resumed in queue:
            if self.items.stopped():
                return
            key = item_key(self.fanout.id, start)
            cursor.begin(key, start, self.journal.steps(key) if resumed else {}, began := time())
            # A batch's rows are written together, so that a replay meets the same halves.
            for index, state, result, cause in await self._run(rows, cursor):
                self.journal.end_item(self.fanout, index, state, result, cause, began, time())
            cursor.began = 0
            await asyncio.sleep(0)

    def cancel(self, cursor: Cursor) -> None:
        """Its rows stay pending."""

    def fail(self, entry: tuple[int, Any, bool], message: str) -> None:
        for index, row in entry[1]:
            super().fail((index, row, False), message)

    async def _run(self, rows: Rows, cursor: Cursor) -> list[Ending]:
        first = rows[0][0]
        cursor.save()
        cursor.begin(cursor.key, first, cursor.records, cursor.began)
        cursor.prefix = f"{len(rows)}-rows-{first}-{rows[-1][0]}."
        scope = {
            **self.scope,
            self.each.name: [row for _, row in rows],
            "index": first,
            "steps": dict(self.scope["steps"]),
        }
        if (outcome := await self.items.run(cursor, scope)) is None:
            return []
        state, packed, cause = outcome
        if cause and self.items.will_split(cause, len(rows)):
            half = len(rows) // 2
            return await self._run(rows[:half], cursor) + await self._run(rows[half:], cursor)
        codec = self.journal.codec
        result = cursor.last_effect[1] if isinstance(packed, str) else codec.unpack(packed)
        spread = state <= State.WARNED and isinstance(result, list) and len(result) == len(rows)
        results = map(codec.pack, result) if spread else [codec.pack(result)] * len(rows)
        return [(index, state, packed, cause) for (index, _), packed in zip(rows, results, strict=True)]
