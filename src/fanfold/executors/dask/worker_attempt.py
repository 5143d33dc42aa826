"""On a worker: one call, with its files and its context."""

import asyncio
import os
import pickle
import shutil
import tempfile
import traceback
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from fanfold.errors import Failure, Halt, JournalError, timed_out
from fanfold.executors.dask import file_transfer, messages
from fanfold.executors.dask.messages import Call, Chunk, Inputs, Outputs, changed, is_local, leaves
from fanfold.executors.dask.mirror import Mirror, answer_unmirrored
from fanfold.executors.dask.session import STOPPING, Session
from fanfold.storage.remote_file import RemoteFile, keeping_copies
from fanfold.tasks.current import NOTICES
from fanfold.tasks.python.exceptions import describe
from fanfold.values import File

Operation = Callable[[Any, Any], Awaitable[Any]]  # a call's options and its context, to its output


class NotStarted(Halt):
    """The call goes back to the coordinator."""


class Channel(Protocol):
    """To the coordinator."""

    def send(self, *message: Any) -> None: ...

    async def request(self, call: int | None, wanted: str, payload: Any = None) -> Any: ...


class WorkerAttempt:
    """A `tasks.Context` that passes on what only the coordinator can do."""

    isolated = False

    def __init__(self, call: Call, chunk: Chunk, session: Session, channel: Channel) -> None:
        self.idempotency_key, self.attempt, self.timeout = call.idempotency_key, call.attempt, call.timeout
        self._call, self._chunk, self._session, self._channel = call, chunk, session, channel
        self._scratch = ""
        self._limit: asyncio.Timeout | None = None

    async def run(self, operation: Operation) -> tuple[Any, dict[str, Any] | None, Outputs | None]:
        """Gives its output, its failure's fields, and what it did to files."""
        options, inputs, cleanup = self._call.options, self._call.inputs, ExitStack()
        try:
            if RemoteFile.ever_made:
                cleanup.enter_context(keeping_copies(f"{self._scratch_folder()}/copies"))
            if inputs:
                self._raise_if_stopping()
                await self._fetch_files(inputs)
                options = changed(options, self._mirror.inward)
            self._raise_if_stopping()
            outcome = await self._perform(operation, options)
            named = [leaf for leaf in leaves(outcome) if is_local(leaf)]
            if not (inputs or named):
                return outcome[0], outcome[1], None
            outputs = await self._send_files(named)
            output, failure = changed(outcome, self._mirror.outward)
            return output, failure, outputs if outputs != Outputs() else None
        except OSError as error:
            return None, Failure(f"on the worker: {error}", kind="worker").fields(), None
        finally:
            cleanup.close()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    async def _perform(self, operation: Operation, options: Any) -> list[Any]:
        try:
            if self.timeout is None:
                return [await operation(options, self), None]
            async with asyncio.timeout(self.timeout) as self._limit:
                return [await operation(options, self), None]
        except Failure as failure:
            return [None, failure.fields()]
        except (Halt, JournalError):
            raise
        except Exception as error:
            if self._limit and self._limit.expired():
                return [None, timed_out(self.timeout or 0).fields()]
            self.log(traceback.format_exc().rstrip(), "debug")
            return [None, Failure(describe(error), kind=type(error).__name__).fields()]

    async def _fetch_files(self, inputs: Inputs) -> None:
        if inputs.pieces:
            await asyncio.to_thread(file_transfer.write, inputs.pieces, self._mirror.root)
        while inputs.pieces is None and (batch := await self.request("read")):
            await asyncio.to_thread(file_transfer.write, batch, self._mirror.root)
        await asyncio.to_thread(self._mirror.settle)

    async def _send_files(self, named: list[File]) -> Outputs:
        outputs, transfers = await asyncio.to_thread(self._mirror.collect, named)
        if transfers:
            outputs.pieces = await asyncio.to_thread(file_transfer.read_inline, transfers)
            batches = file_transfer.read_batches(transfers)
            while outputs.pieces is None and (batch := await asyncio.to_thread(lambda: next(batches, None))):
                await self.request("write", batch)
        return outputs

    @cached_property
    def _mirror(self) -> Mirror:
        return Mirror(f"{self._scratch_folder()}/mirror", self._call.inputs or Inputs(), self._chunk.work.folder)

    def _scratch_folder(self) -> str:
        self._scratch = self._scratch or f"{self._session.folder}/{os.urandom(8).hex()}"
        return self._scratch

    def _raise_if_stopping(self) -> None:
        if self._chunk.session in STOPPING:
            raise NotStarted("the run is stopping")

    def request(self, wanted: str, payload: Any = None) -> Awaitable[Any]:
        return self._channel.request(self._call.id, wanted, payload)

    async def ask(self, request: bytes) -> Any:
        """What a function asks of the coordinator, and the answer, both pickled."""
        if not self._call.inputs:
            return await self.request("ask", request)
        answer = await self.request("ask", pickle.dumps((answer_unmirrored, (self._mirror.root, request))))
        with suppress(Exception):  # it holds a class that only the function's process has
            return pickle.dumps(changed(pickle.loads(answer), self._mirror.inward))
        return answer

    def __getattr__(self, name: str) -> Any:
        if name in NOTICES:
            return partial(self._notify, name)
        raise Halt(f"a task on a worker has no `context.{name}`. Give its TaskType `stays=True`.")

    def _notify(self, name: str, *args: Any, **kwargs: Any) -> None:
        args = tuple(changed(list(args), self._mirror.outward)) if self._call.inputs else args
        self._channel.send(messages.NOTICE, self._call.id, name, args, kwargs)

    @property
    def folder(self) -> Path:
        return self._mirror.path(self._chunk.work.folder)

    @property
    def run_folder(self) -> Path:
        return self._session.folder

    @property
    def executor(self) -> Any:
        return self._session.executor

    def shared(self, key: object, create: Any) -> Awaitable[Any]:
        return self._session.resources.get(key, create)

    def new_folder(self) -> Path:
        os.makedirs(self._scratch_folder(), exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def clock(self, *, running: bool) -> None:
        if running:
            self._raise_if_stopping()
        if self._limit and self.timeout is not None:
            self._limit.reschedule(asyncio.get_running_loop().time() + self.timeout if running else None)

    def files(self) -> list[File]:
        return []
