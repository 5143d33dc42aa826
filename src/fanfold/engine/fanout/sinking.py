"""Hands a fan-out's results to its sink in batches, while its items run.

An item gets its row in the journal only once the sink has committed it. After a crash, those in between are replayed
from their checkpoints and written again, which a sink takes without harm.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice
from operator import attrgetter
from typing import Any

from fanfold.engine.context import Attempt
from fanfold.engine.fanout.intake import first_repeat
from fanfold.engine.replay import ReplayState
from fanfold.errors import Failure, Halt, SourceError
from fanfold.journal import Cause, FanOut, Journal, State, item_key
from fanfold.journal.codec import Codec
from fanfold.plan import Each, Sink, SinkKey
from fanfold.values import Scope, loaded

LINGER_SECONDS = 0.5  # for a batch to fill
BATCH_ROWS, BATCH_BYTES = 2000, 4 << 20
_KEYS_AT_ONCE = 250
PATIENCE_SECONDS = 60  # with a sink that is down
LAST_WRITE_SECONDS = 5  # when the run is stopping


# What `Journal.end_item` takes (index, state, result, cause, start and end), then the item and its packed result.
Ending = tuple[int, int, bytes | str, Cause | None, float, float, Any, bytes]


async def open_sink(
    each: Each, fanout: FanOut, path: str, replay: ReplayState, scope: Scope, *, fresh: bool
) -> Sink | None:
    """Before any item starts. It gives the sink the results that it lacks, if it is new to this fan-out."""
    if not each.sink or (not fanout.has_work and replay.cancelling):
        return None
    sink = await each.sink(scope, Attempt(replay, path, scope))
    moves = replay.run.journal.metadata.moves if sink.is_local and replay.run.journal.replica else 0
    known_as = f"{sink.name} on disk {moves}" if moves else sink.name
    if not fanout.has_work and fanout.shape.sink == known_as:
        return None
    try:
        await sink.check()
        _check_fields(sink, each, fanout, replay.run.journal)
    except Failure as failure:
        message = f"the results cannot be saved to {sink.name}: {failure}"
        if not fresh:
            await replay.run.stop(Halt(message))
        raise SourceError(message) from None
    if fresh and not each.skip:
        _check_keys(sink, fanout, replay.run.journal)
    if replay.run.settings.sample:
        return None
    if fanout.shape.sink != known_as:
        await _write_earlier(sink, fanout, replay)
        replay.run.journal.reshape(fanout, sink=known_as)
    if not replay.fanout:
        metadata = replay.run.journal.metadata
        metadata.sinks = list(dict.fromkeys([*metadata.sinks, sink.name]))
    return sink


def _check_fields(sink: Sink, each: Each, fanout: FanOut, journal: Journal) -> None:
    if columns := fanout.shape.layout.get("columns"):
        are_all = each.result_type == "command"  # any other result may bring the key
        sink.check_fields([*columns, "stdout", "result.stdout"] if are_all else columns, are_all=are_all)
    elif sink.is_new:
        first = islice(_records(fanout, journal), BATCH_ROWS)
        fields = (field for record in first for field in (record if isinstance(record, dict) else ["item"]))
        sink.check_fields(list(map(str, dict.fromkeys(fields))), are_all=False)


def _records(fanout: FanOut, journal: Journal) -> Iterator[Any]:
    items = journal.items(fanout, 0, fanout.total)
    return items if fanout.shape.records is None else chain.from_iterable(items)


def sink_keys(sink: Sink, records: Iterable[Any]) -> Iterator[SinkKey]:
    remaining, start = iter(records), 0
    while part := list(islice(remaining, _KEYS_AT_ONCE)):
        yield from sink.keys_of(part, start)
        start += len(part)


def _check_keys(sink: Sink, fanout: FanOut, journal: Journal) -> None:
    def keys() -> Iterator[SinkKey]:
        return sink_keys(sink, _records(fanout, journal))

    if not (repeat := first_repeat(lambda: map(attrgetter("place", "compared"), keys()))):
        return
    first, second = islice((key for key in keys() if key.place in repeat[:2]), 2)
    which = "items" if fanout.shape.records is None else "records"
    alike = "" if first.text == second.text else f" (to the table, {second.text!r} is equal to that)"
    raise SourceError(
        f"{which} {first.place} and {second.place} have the same key to upsert by, {first.text!r}{alike}, so one "
        "result would replace the other. Remove one, or upsert by more columns."
    )


async def _write_earlier(sink: Sink, fanout: FanOut, replay: ReplayState) -> None:
    journal = replay.run.journal
    masked = journal.codec_with(journal.roots, None)
    if not (fanout.success or fanout.tally.counts[State.REUSED]):
        return
    for page in journal.rows(fanout):
        start, stop = item_key(fanout.id, page[0].index), item_key(fanout.id, page[-1].index + 1)
        rows = [page[key - start] for key in journal.keys_with_results(start, stop)]
        results = masked.unpack_all([journal.codec.pack(row.result) for row in rows])
        items = _without_secrets([loaded(row.item) for row in rows], fanout, journal, masked)
        for place, failure in (await _write(sink, items, loaded(results), fanout, replay)).items():
            raise SourceError(f"the earlier result of item {rows[place].index} cannot be saved: {failure}")


def _without_secrets(items: list[Any], fanout: FanOut, journal: Journal, masked: Codec) -> list[Any]:
    """As a saved file has them."""
    if not (journal.vault.needles and (fanout.shape.sealed or fanout.tally.found)):
        return items
    return masked.unpack(journal.codec.pack(items, 1 << 40))  # type: ignore[no-any-return]


async def _write(
    sink: Sink, items: list[Any], results: list[Any], fanout: FanOut, replay: ReplayState
) -> dict[int, Failure]:
    """Trouble that is the sink's own interrupts the run, and fails no item."""
    if not items:
        return {}
    batched, result_type = fanout.shape.records is not None, replay.run.journal.result_type(fanout)
    deadline, delay = time.monotonic() + PATIENCE_SECONDS, 0.25
    while True:
        try:
            return await sink.write(items, results, batched=batched, result_type=result_type)
        except Failure as failure:
            if not failure.retryable or time.monotonic() > deadline:
                await replay.run.stop(Halt(f"the results cannot be saved to {sink.name}: {failure}"))
        await asyncio.sleep(delay)
        delay = min(2 * delay, 5)


class SinkWriter:
    def __init__(self, sink: Sink, fanout: FanOut, parent: ReplayState) -> None:
        self._sink, self._fanout, self._parent = sink, fanout, parent
        self._journal = journal = parent.run.journal
        self._masked = journal.codec_with(journal.roots, None)  # without a vault, so secrets are masked
        self._waiting: list[Ending] = []
        self._bytes = 0
        self.is_full = False
        self._is_unproven = sink.is_new  # until a result has shown that the key is there
        self._writing = asyncio.Lock()
        self._full = asyncio.Event()
        self._writer: asyncio.Task[None] | None = None
        self._verdicts: dict[int, asyncio.Future[Cause | None]] = {}  # by index, of the items that are waited for

    def add(self, ending: Ending) -> None:
        """Those that are added without a wait between them end together."""
        self._waiting.append(ending)
        self._bytes += len(ending[-1]) + self._fanout.shape.item_bytes
        self.is_full = len(self._waiting) >= BATCH_ROWS or self._bytes >= BATCH_BYTES or self._is_unproven

    async def verdict(self, indexes: list[int]) -> Cause | None:
        """Has these items, which were just added, written now. Gives why the sink has rejected one, if it has."""
        assert self._writer
        verdicts = {index: self._parent.run.loop.create_future() for index in indexes}
        self._verdicts |= verdicts
        if self._is_unproven:
            await self._check_first_result()
        self._full.set()
        await asyncio.wait([verdicts[indexes[-1]], self._writer], return_when=asyncio.FIRST_COMPLETED)
        if self._writer.done():
            self._writer.result()
        return next(filter(None, (verdict.result() for verdict in verdicts.values())), None)

    async def make_room(self) -> None:
        """One batch fills while another is written."""
        if self._writer and self._writer.done():
            self._writer.result()
        if self._is_unproven:
            await self._check_first_result()
        async with self._writing:
            if self.is_full:
                self._full.set()
        await asyncio.sleep(0)

    async def _check_first_result(self) -> None:
        """Before another item starts."""
        for *_, item, packed in islice((ending for ending in self._waiting if ending[1] <= State.REUSED), 1):
            [result] = loaded(self._journal.codec_with(self._journal.roots, None).unpack_all([packed]))
            batched, result_type = self._fanout.shape.records is not None, self._journal.result_type(self._fanout)
            try:
                self._sink.check_result(loaded(item), result, batched=batched, result_type=result_type)
            except Failure as failure:
                await self._parent.run.stop(Halt(f"the results cannot be saved to {self._sink.name}: {failure}"))
            self._is_unproven = self.is_full = False

    async def flush(self) -> None:
        async with self._writing:
            endings, self._waiting, self._bytes, self.is_full = self._waiting, [], 0, False
            good = [ending for ending in endings if ending[1] <= State.REUSED]
            had_masked = self._masked.has_masked
            results = self._masked.unpack_all([ending[-1] for ending in good])
            items = [ending[-2] for ending in good]
            if self._fanout.shape.records is not None:  # lazy lists can be read only on this thread
                items = loaded(items)
            items = _without_secrets(items, self._fanout, self._journal, self._masked)
            if self._masked.has_masked and not had_masked:
                self._parent.log("warning", "", f"{self._sink.name} has *** where a value held the text of a secret.")
            if self._masked.has_followed:
                results = loaded(results)
            rejected = await _write(self._sink, items, results, self._fanout, self._parent)
            self._end(endings, {good[place][0]: failure for place, failure in rejected.items()})

    def _end(self, endings: list[Ending], rejected: dict[int, Failure]) -> None:
        journal, fanout = self._journal, self._fanout
        for index, state, result, cause, began, ended, _, _ in endings:
            if rejected and (failure := rejected.get(index)):
                state, cause = State.FAILED, Cause("save", failure.kind, failure.status, str(failure), index)
                item = self._parent.outermost_index if self._parent.fanout else index
                journal.log("failure", f"{fanout.shape.address}[{index}].save", item, str(failure))
            journal.end_item(fanout, index, state, result, cause, began, ended)
            if self._verdicts and (verdict := self._verdicts.pop(index, None)):
                verdict.set_result(cause)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Whatever has been added is written by the end of the block, unless the run stops and the sink is slow."""
        closing = False

        async def write_in_turn() -> None:
            while not closing or self._waiting:
                with suppress(TimeoutError):
                    async with asyncio.timeout(0 if closing else LINGER_SECONDS):
                        await self._full.wait()
                self._full.clear()
                await self.flush()

        self._writer, patience = asyncio.create_task(write_in_turn()), None
        try:
            yield
        except asyncio.CancelledError:
            patience = 0 if self._parent.run.halt and self._writing.locked() else LAST_WRITE_SECONDS
            raise
        finally:
            closing = True
            self._full.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._writer, patience)
