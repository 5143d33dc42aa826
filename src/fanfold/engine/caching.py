"""`cache` on a step: equal requests are made once, whether one after another or at the same time."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

from fanfold.cache import StepCache, request_key
from fanfold.cache.keys import file_state
from fanfold.cache.named_files import content_of
from fanfold.engine.context import Attempt
from fanfold.engine.execution import Execution
from fanfold.engine.replay import CALL_MARK, MISSING
from fanfold.engine.unwinding import Suspended
from fanfold.errors import DataError, JournalError
from fanfold.journal.paths import Roots
from fanfold.plan import Step, Task
from fanfold.values import File, files_in, loaded

Perform = Callable[[Task, Any, Attempt], Awaitable[Any]]
RETURN_SECONDS = 5  # for a function that has woken to reach its call again, which it may never do


class _SuspendedCall:
    """A function that was left at a call within it. Only its own item has that call's token, so equal ones wait."""

    def __init__(self, owner: str, wake: asyncio.Future[Any]) -> None:
        self.owner, loop = owner, wake.get_loop()
        self.over: asyncio.Future[None] = loop.create_future()
        wake.add_done_callback(lambda _: loop.call_later(RETURN_SECONDS, self.release))

    def release(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class Caching:
    def __init__(self, run: Execution) -> None:
        self._run, self._home = run, run.folder.home
        self._store = StepCache(self._home)
        # An output outlives its run, but moves with its project.
        self._codec = run.journal.codec_with(Roots(self._home, None, run.journal.roots.project), run.journal.vault)
        self._in_flight: dict[bytes, asyncio.Event] = {}
        self._suspended: dict[bytes, tuple[asyncio.Future[Any], Any]] = {}
        self._version = cache(_version_now)
        self._suspended_calls: dict[bytes, _SuspendedCall] = {}
        self._hits = run.journal.metadata.cache_hits

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._store.close()

    def key(self, task: Task, step: Step, request: Any, context: Attempt) -> bytes:
        assert task.cache
        folder = os.path.relpath(context.folder, self._home) if task.cache.local else None
        essence = task.essence(request) if task.essence else request
        parts = [
            type(request).__module__,
            step.version,
            self._version(task.cache.version, task.cache.files),
            folder,
            essence,
        ]
        return request_key(parts, context.files() if task.cache.local else (), self._run.journal.vault)

    async def find(self, key: bytes, made_after: float, context: Attempt) -> Any:
        """The output, once no equal request is in flight; or MISSING, and then the caller must `claim` it at once."""
        while key in self._in_flight:
            await self._in_flight[key].wait()
        if (packed := self._store.find(key, made_after)) is None:
            return MISSING
        try:
            output, found = self._codec.unpack_with_found(packed)
            files = list(files_in([output, found]))
            if not all(map(_is_unchanged, files)):
                return MISSING
            for file in files:
                self._adopt(file, context)
        except (JournalError, OSError):  # it holds a secret that this run does not have, or a file has just gone
            return MISSING
        context.found += found
        self._run.journal.metadata.cache_hits = self._hits = self._hits + 1
        return output

    @contextmanager
    def claim(self, key: bytes) -> Iterator[None]:
        self._in_flight[key] = asyncio.Event()
        try:
            yield
        finally:
            self._in_flight.pop(key).set()

    async def perform(self, key: bytes, perform: Perform, task: Task, request: Any, context: Attempt) -> Any:
        """Equal requests share a suspension too: whichever wakes first goes on with its token."""
        if suspension := self._suspended.get(key):
            if not suspension[0].done():
                raise Suspended(*suspension)
            context.token = self._suspended.pop(key)[1]
        if call := self._suspended_calls.get(key):
            if call.owner != context.idempotency_key and not call.over.done():
                if CALL_MARK in context.path:  # a step leaves its function, as the equal one has
                    context.replay.pinned = 0
                raise Suspended(call.over)
            self._suspended_calls.pop(key).release()  # the others then wait for the claim
        try:
            output = await perform(task, request, context)
        except Suspended as suspended:
            if suspended.token is None:
                self._suspended_calls[key] = _SuspendedCall(context.idempotency_key, suspended.wake)
            else:
                self._suspended[key] = suspended.wake, suspended.token
            raise
        if context.warned:
            return output
        try:
            self._store.keep(key, self._codec.pack_with_found(loaded(output), context.found))
        except DataError as error:
            context.log(f"The output is not cached: {error}", "warning")
        return output

    def _adopt(self, file: File, context: Attempt) -> None:
        """A file of another run would go when that run is pruned."""
        path, runs = Path(file.path), self._run.folder.path.parent
        if path.is_relative_to(runs) and not path.is_relative_to(self._run.folder.path):
            own = context.new_folder() / path.name
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, own)
            file.path, file.root = str(own), None


def _version_now(read: Callable[[], Any] | None, files: tuple[str, ...]) -> list[Any]:
    return [read and read(), *filter(None, map(content_of, files))]


def _is_unchanged(file: File) -> bool:
    return file.exists() and file_state(file) == (file.size, file.modified.timestamp())
