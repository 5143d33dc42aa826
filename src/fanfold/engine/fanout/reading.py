"""A source while it is read: its records arrive in chunks, and waiting for one never blocks the loop."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sized
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any, TypeVar, cast

from fanfold import sources
from fanfold.engine.execution import Settings
from fanfold.errors import SourceError, suggest
from fanfold.journal.records import Certainty
from fanfold.plan import Feed, Fetch, ItemSource
from fanfold.sources.source import CHUNK_RECORDS
from fanfold.tasks.threads import Threads, outlast
from fanfold.templates import find_field

T = TypeVar("T")
COUNTING_SECONDS = 0.2  # that a sample reads on, in the hope of the end
COUNTED_RECORDS = 20_000


class Reading:
    layout = sources.Layout()
    chunk_records = 8  # the most that it holds, if it gets them one by one

    async def open(self) -> None:
        """Settles the layout."""

    async def take(self) -> list[Any] | None:
        """The next records, or None at the end. Those before a fault come first, and then SourceError."""
        raise NotImplementedError

    async def count(self, taken: int) -> tuple[int, Certainty]:
        """How many records there are in all. The ones that this reads are lost."""
        deadline, self.chunk_records = time.monotonic() + COUNTING_SECONDS, CHUNK_RECORDS
        with suppress(TimeoutError, SourceError):
            while taken < COUNTED_RECORDS and (seconds := deadline - time.monotonic()) > 0:
                if (chunk := await asyncio.wait_for(self.take(), seconds)) is None:
                    return taken, "exact"
                taken += len(chunk)
        return taken, "minimum"

    async def close(self) -> None:
        """Frees the source, unless it is stuck in a read."""


async def open_reading(feed: Feed, source: ItemSource, settings: Settings, fetch: Fetch, *, stream: bool) -> Reading:
    """With `stream`, a pipe's records are given as they arrive."""
    reading: Reading
    if feed.pages:
        reading = _Pages(feed.pages(fetch))
    elif feed.open:
        reading = _Blocking((stream and feed.open_stream) or feed.open)
    elif isinstance(settings.items, Sized) and not isinstance(settings.items, AsyncIterable):
        reading = _Blocking(partial(sources.read_iterable, cast(Any, settings.items)))
    else:
        reading = _Generated(settings.items, settings.items_loop)
    try:
        await reading.open()
        _check_columns(source, reading.layout.columns)
    except BaseException:
        await reading.close()
        raise
    return reading


def _check_columns(source: ItemSource, columns: list[str] | None) -> None:
    for name, at in source.columns.items():
        if columns and name not in columns and find_field(columns, name) is None:
            raise SourceError(f"the source has no column {name!r}. {suggest(name, columns, 'columns')}", at)


class _Blocking(Reading):
    def __init__(self, open: Callable[[], sources.Source]) -> None:
        self._open = open
        self._thread = Threads(most=1)  # some readers must stay on the one that they began on
        self._source: sources.Source | None = None
        self._is_idle = True

    async def open(self) -> None:
        self._source = await self._call(self._open)
        self.layout = self._source.layout

    async def take(self) -> list[Any] | None:
        assert self._source
        chunk: list[Any] | None = await self._call(next, self._source.chunks, None)
        if chunk is None:
            self._source = None
        return chunk

    async def count(self, taken: int) -> tuple[int, Certainty]:
        assert self._source
        if self._source.extent.total is None and not self._source.extent.size:
            return await super().count(taken)
        total, is_exact = await self._call(sources.estimate_total, self._source, taken)
        return total, "exact" if is_exact else "estimate"

    async def close(self) -> None:
        source, self._source = self._source, None
        closed = self._thread.submit(source.close) if source else None
        self._thread.close()
        if closed:
            closed.add_done_callback(lambda done: done.exception())
            if self._is_idle:
                await outlast(closed, 1)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        self._is_idle = False
        result = await self._thread.submit(function, *args)
        self._is_idle = True
        return result


class _Pages(Reading):
    def __init__(self, pages: AsyncIterator[list[Any]]) -> None:
        self._pages = pages

    async def take(self) -> list[Any] | None:
        return await anext(self._pages, None)

    async def count(self, taken: int) -> tuple[int, Certainty]:
        return taken, "minimum"  # each further page would be a request


class _Generated(Reading):
    """A generator may take any time over its next item, so each is handed over as it comes.

    A plain one runs on a thread, and an async one on the loop of whoever gave it.
    """

    def __init__(self, items: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        self._items, self._loop = items, asyncio.get_running_loop()
        self._their_loop = loop or self._loop
        self._buffer: deque[Any] = deque()
        self._arrived = asyncio.Event()
        self._emptied: Future[None] = Future()
        self._is_awaited = self._has_ended = self._is_closed = False
        self._error: BaseException | None = None
        self._task: Future[None] | None = None

    async def open(self) -> None:
        if isinstance(self._items, AsyncIterable):
            self._task = asyncio.run_coroutine_threadsafe(self._pull_async(self._items), self._their_loop)
        else:
            Thread(target=self._pull, args=[self._items], name="fanfold-source", daemon=True).start()

    async def take(self) -> list[Any] | None:
        while not (self._buffer or self._has_ended):
            self._arrived.clear()
            self._is_awaited = True
            if not (self._buffer or self._has_ended):
                await self._arrived.wait()
        if chunk := [self._buffer.popleft() for _ in range(len(self._buffer))]:
            self._make_room()
            return chunk
        if self._error:
            raise SourceError(f"the source raised {type(self._error).__name__}: {self._error}") from self._error
        return None

    async def close(self) -> None:
        self._is_closed = True
        self._make_room()
        if self._task:
            with suppress(RuntimeError):  # its loop has closed
                self._task.cancel()

    def _pull(self, items: Iterable[Any]) -> None:
        try:
            for item in items:
                if emptied := self._put(item):
                    emptied.result()
                if self._is_closed:
                    return
        except BaseException as error:
            self._error = error
        self._has_ended = True
        self._wake()

    async def _pull_async(self, items: AsyncIterable[Any]) -> None:
        try:
            async for item in items:
                if emptied := self._put(item):
                    await asyncio.shield(asyncio.wrap_future(emptied))
                if self._is_closed:
                    return
        except (Exception, asyncio.CancelledError) as error:
            self._error = error
        self._has_ended = True
        self._wake()

    def _put(self, item: Any) -> Future[None] | None:
        """Gives what to wait for, if the buffer is full."""
        emptied = self._emptied  # first, so that it is the one that the next `take` ends
        self._buffer.append(item)
        if self._is_awaited:
            self._wake()
        return emptied if len(self._buffer) >= self.chunk_records and not self._is_closed else None

    def _wake(self) -> None:
        self._is_awaited = False
        with suppress(RuntimeError):  # the run has ended
            self._loop.call_soon_threadsafe(self._arrived.set)

    def _make_room(self) -> None:
        emptied, self._emptied = self._emptied, Future()
        emptied.set_result(None)
