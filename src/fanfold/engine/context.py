"""The run's side of `tasks.Context`."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from fanfold.engine.replay import CALL_MARK, ReplayState
from fanfold.engine.unwinding import Suspended
from fanfold.errors import Halt
from fanfold.journal.digests import digest_bytes
from fanfold.journal.remote_jobs import RemoteJobs
from fanfold.templates import HOST
from fanfold.units import Budget
from fanfold.values import MAX_VALUE_BYTES, File, Scope, files_in, loaded

T = TypeVar("T")


class Withdrawn(Halt):
    """Its turn came only after the run was interrupted, so it does not start."""


def idempotency_key(run: str, identity: str) -> str:
    return digest_bytes(f"{run}/{identity}".encode()).hex()


class Attempt:
    depth = 0  # how many functions wait for it
    ended = False
    made_calls: Any = None
    warned = False  # a fan-out that its function has started had failed items

    def __init__(
        self,
        replay: ReplayState,
        path: str,
        scope: Scope,
        attempt: int = 1,
        timeout: float | None = None,
        token: Any = None,
    ) -> None:
        self._run = run = replay.run
        self._address = replay.address(path)
        self._item = replay.outermost_index
        self.idempotency_key = idempotency_key(run.folder.id, replay.identity(path))
        self.attempt = attempt
        self.timeout = timeout
        self.token = token
        self.folder: Path = scope[HOST].folder
        self.run_folder = run.folder.path
        self.journal = run.journal
        self.isolated = replay.isolated
        self.executor = run.executor
        self.limit: asyncio.Timeout | None = None
        self.replay, self.path, self.scope = replay, path, scope
        self.made: list[Path] = []
        self.found: list[Any] = []

    def share(self, kind: str, key: Any, value: Any, expires: float | None = None) -> None:
        if (journal := self.journal).replica:
            digest = digest_bytes(journal.codec.pack(key))
            journal.share(kind, digest, journal.codec.pack(value, 2 * MAX_VALUE_BYTES), expires)

    def needs_file(self, name: str) -> None:
        metadata = self.journal.metadata
        if self.journal.replica and name not in metadata.needed_files:
            metadata.needed_files = [*metadata.needed_files, name]
            self.log(f"The state store does not get {name}, so no other machine can go on with this run.", "warning")

    def new_folder(self) -> Path:
        import tempfile

        self._run.folder.files.mkdir(exist_ok=True)
        self.made.append(folder := Path(tempfile.mkdtemp(dir=self._run.folder.files, prefix="")))
        return folder

    def log(self, text: str, level: str = "info") -> None:
        if threading.get_ident() == self._run.thread:
            self._run.journal.log(level, self._address, self._item, text)
        elif not self._run.loop.is_closed():
            self._run.loop.call_soon_threadsafe(self.log, text, level)

    def add(self, item: Any) -> None:
        self.found.append(loaded(item))  # a copy, since the function may go on changing it

    @property
    def owner(self) -> object:
        """The same for all attempts until the run is resumed."""
        return self._run.owner

    @property
    def calls(self) -> Any:
        """The `engine.calls.Calls` of a function's steps."""
        self.made_calls = self.made_calls or self._run.new_calls(self)
        return self.made_calls

    def tell_calls(self, method: str, *args: Any) -> None:
        """From any thread."""
        if threading.get_ident() == self._run.thread:
            getattr(self.calls, method)(*args)
        else:
            self._run.loop.call_soon_threadsafe(self.tell_calls, method, *args)

    def clock(self, *, running: bool) -> None:
        if running and self._run.gate.closed:
            raise Withdrawn("the run is stopping")
        if self.limit and self.timeout is not None:
            self.limit.reschedule(self._run.loop.time() + self.timeout if running else None)

    def files(self) -> list[File]:
        return list(files_in(self.scope))

    def hide(self, credential: str, made: bool = True) -> None:
        self._run.journal.vault.hide(credential, made=made)

    @property
    def usage(self) -> Mapping[str, float]:
        return self._run.usage

    @property
    def budget(self) -> Budget | None:
        return self._run.settings.budget and Budget(*self._run.settings.budget)

    @property
    def cancelled(self) -> bool:
        return self._run.cancelled

    @property
    def interrupted(self) -> bool:
        return self._run.interrupted

    @property
    def step(self) -> str:
        return re.sub(rf"\[\d+\]|{CALL_MARK}[^.]*", "", self._address)

    @property
    def remote_jobs(self) -> RemoteJobs:
        return RemoteJobs(self.journal.metadata)

    def spend(self, **amounts: float) -> None:
        usage = self._run.usage
        if "tokens" not in amounts and (tokens := amounts.get("input_tokens", 0) + amounts.get("output_tokens", 0)):
            amounts["tokens"] = tokens
        for name, amount in amounts.items():
            usage[name] = usage.get(name, 0) + amount
        self._run.journal.metadata.usage = usage

    @property
    def discarded_token(self) -> Any:
        return self.replay.last_token(self.path) if self.token is None else None

    def suspend(self, token: Any, wake: asyncio.Future[Any]) -> NoReturn:
        assert token is not None
        raise Suspended(wake, token)

    async def committed(self) -> None:
        await self._run.journal.committed()

    async def idle(self) -> None:
        await self._run.idle.wait()
        self._run.idle.clear()

    def shared(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> Awaitable[T]:
        return self._run.resources.get(key, create)
