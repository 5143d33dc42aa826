"""On a worker: the processes, code and scratch files that the chunks of one owner of a run share."""

import asyncio
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from fanfold.executors.dask.messages import Code
from fanfold.executors.processes import Pool
from fanfold.executors.threads import ThreadExecutor
from fanfold.executors.wire import Definition
from fanfold.tasks.process.launcher import Launcher
from fanfold.tasks.resources import Resources

IDLE_SECONDS = 60  # after which the processes and files of an owner that has vanished are removed

SESSIONS: dict[str, "Session"] = {}
STOPPING: set[str] = set()  # the sessions that may start no more calls


def run_of(session: str) -> str:
    return session.partition("-")[0]


class Session:
    def __init__(self, id: str, parent: str) -> None:
        SESSIONS[id] = self
        self.resources = Resources()
        self.executor = ThreadExecutor()  # for the tasks that run here, which must move no further
        # The path goes into commands that are quoted already.
        plain = re.fullmatch(r"[\w./-]+", os.path.realpath(parent))
        self.folder = Path(tempfile.mkdtemp(dir=parent if plain else None, prefix="fanfold-")).resolve()
        self._chunks: set[asyncio.Task[Any]] = set()
        self._definitions: dict[str, Definition] = {}
        self._fetching = asyncio.Lock()
        self._idle_pools: list[Pool] = []
        self._last_used = time.monotonic()
        self._dismissed = asyncio.Event()
        self._life = asyncio.create_task(self._live(id))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Closing the session cancels the task that is inside."""
        task = asyncio.current_task()
        assert task
        self._chunks.add(task)
        try:
            yield
        finally:
            self._chunks.discard(task)
            self._last_used = time.monotonic()

    async def definition(self, id: str, fetch: Callable[[], Awaitable[Code]]) -> Definition:
        async with self._fetching:
            if id not in self._definitions:
                code, folder = await fetch(), self.folder / id
                folder.mkdir(exist_ok=True)
                for name, source in code.modules.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(source)
                self._definitions[id] = Definition(id, code.function, code.max_items_per_worker, folder, self.folder)
        return self._definitions[id]

    @asynccontextmanager
    async def process(self) -> AsyncIterator[Pool]:
        """A pool of one process, for one chunk at a time. Dask's threads bound how many there are."""
        if self._idle_pools:
            pool = self._idle_pools.pop()
        else:
            launcher = await self.resources.get(Launcher, lambda: Launcher(self.folder))
            relay = lambda context, request: context.ask(request)  # noqa: E731
            pool = await self.resources.enter_async_context(Pool(launcher, 1, answer=relay))
        try:
            yield pool
        finally:
            self._idle_pools.append(pool)

    async def close(self) -> None:
        self._dismissed.set()
        await asyncio.shield(self._life)

    async def _live(self, id: str) -> None:
        dismissed = asyncio.create_task(self._dismissed.wait())
        while not dismissed.done() and (self._chunks or time.monotonic() - self._last_used < IDLE_SECONDS):
            await asyncio.wait([dismissed], timeout=1)
        dismissed.cancel()
        del SESSIONS[id]
        for chunk in self._chunks:
            if not chunk.cancelling():  # a second time would cut its process's grace short
                chunk.cancel()
        await asyncio.gather(*self._chunks, return_exceptions=True)
        await self.resources.aclose()
        shutil.rmtree(self.folder, ignore_errors=True)
