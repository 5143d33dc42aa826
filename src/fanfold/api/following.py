"""The rows of a run's fan-out, as its items end."""

from fanfold.api.view import RunView
from fanfold.journal import FanOut, Reader
from fanfold.values import Row

ROWS_AT_ONCE = 1000
_NO_END = 2**32 - 1


class Follower:
    def __init__(self, run: RunView, *, ordered: bool) -> None:
        self._run, self._ordered = run, ordered
        self._gaps = [(0, _NO_END)]  # the stretches of indexes whose rows are yet to be given
        self._given = 0

    def take(self, *, is_over: bool) -> list[Row]:
        """The next that have ended. Once the run is over, those that have not ended follow."""
        with self._run.reader(eager=True) as reader:
            for fanout in reader.outermost_fanouts()[-1:]:
                ended = self._ended(reader, fanout) if fanout.total - fanout.pending > self._given else {}
                if not ended and is_over:
                    start, stop = self._gaps[0]
                    ended = dict.fromkeys(range(start, min(stop, start + ROWS_AT_ONCE, fanout.total)), 0.0)
                rows = [
                    row for span in self._remove(sorted(ended)) for page in reader.rows(fanout, *span) for row in page
                ]
                self._given += sum(row.state != "pending" for row in rows)
                self._run.note_masks(reader.codec.has_masked)
                return rows if self._ordered else sorted(rows, key=lambda row: ended[row.index])
        return []

    def _ended(self, reader: Reader, fanout: FanOut) -> dict[int, float]:
        if self._ordered:
            start = self._gaps[0][0]
            found = reader.end_times(fanout, start, start + ROWS_AT_ONCE, ROWS_AT_ONCE)
            return {index: time for place, (index, time) in enumerate(found, start) if index == place}
        ended: dict[int, float] = {}
        for start, stop in self._gaps:
            if len(ended) < ROWS_AT_ONCE:
                ended.update(reader.end_times(fanout, start, stop, ROWS_AT_ONCE))
        return ended

    def _remove(self, indexes: list[int]) -> list[tuple[int, int]]:
        """Takes these out of the gaps, and gives them as stretches."""
        spans: list[tuple[int, int]] = []
        for index in indexes:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == index else index, index + 1))
        gaps, waiting = [], spans[::-1]
        for start, stop in self._gaps:
            while waiting and waiting[-1][0] < stop:
                first, after = waiting.pop()
                gaps.append((start, first))
                start = after
            gaps.append((start, stop))
        self._gaps = [(start, stop) for start, stop in gaps if start < stop]
        return spans
