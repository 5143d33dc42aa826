"""On the coordinator: one chunk, from its submission to its end.

A worker cannot call the coordinator. A chunk that has something to say before it ends sends a signal through the
scheduler, and the coordinator then fetches its messages and brings the answers.
"""

import asyncio
import os
import pickle
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from fanfold.errors import Halt
from fanfold.executors import requests
from fanfold.executors.dask import file_transfer, messages, worker
from fanfold.executors.dask.client import AsyncClient
from fanfold.executors.dask.messages import Call, Code, Report, Work
from fanfold.tasks.base import Context

RETRY_SECONDS = 0.5


class Pending:
    """A call without an outcome."""

    __slots__ = ("_arrivals", "_parent", "alone", "call", "context", "link", "outcome", "requests", "work")

    def __init__(self, work: Work, call: Call, context: Context, arrivals: Path) -> None:
        self.work, self.call, self.context = work, call, context
        self.outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.alone = False  # it was in a chunk whose worker was lost, so it may be the cause
        self.link: Link | None = None
        self.requests: requests.Requests | None = None
        self._parent, self._arrivals = arrivals, ""

    def fail(self, error: BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)

    def transfers(self) -> list[file_transfer.Transfer]:
        return [file_transfer.Transfer(path, path) for path in self.call.inputs.files] if self.call.inputs else []

    def arrivals(self) -> str:
        """The folder for its files on their way back."""
        self._arrivals = self._arrivals or f"{self._parent}/{os.urandom(8).hex()}"
        return self._arrivals

    def remove_arrivals(self) -> None:
        if self._arrivals:
            shutil.rmtree(self._arrivals, ignore_errors=True)


class Owner(Protocol):
    """What a link needs of its dispatcher."""

    client: AsyncClient
    session: str
    codes: dict[str, Code]
    transfers: asyncio.Semaphore

    def enqueue(self, pending: Pending) -> None: ...


class Link:
    def __init__(self, dispatcher: Owner, calls: list[Pending]) -> None:
        self.key = f"fanfold-{os.urandom(16).hex()}"
        self.calls = {pending.call.id: pending for pending in calls}  # those that are still its own
        self.future: Any = None  # Dask's
        self._dispatcher = dispatcher
        self._must_not_repeat = len(calls) > 1  # once some of its calls have left it
        self._execution = self._address = ""
        self._received = 0
        self._answers: dict[int, Any] = {}
        self._reading: dict[int, Iterator[list[file_transfer.Piece]]] = {}
        self._moves_files = self._has_nested_calls = False
        self._news = asyncio.Event()
        self._talk: asyncio.Task[None] | None = None
        for pending in calls:
            pending.link = self

    def signalled(self, execution: str, address: str, moves_files: bool) -> None:
        self._follow(execution)
        self._address, self._moves_files = address, moves_files
        self._talk = self._talk or asyncio.create_task(self._keep_talking())
        self._news.set()

    def finish(self, report: Report | None) -> None:
        """Calls that it has not accounted for are sent again, each alone."""
        if report:
            self._follow(report.execution)
            self._accept(report)
        self.close()
        while self.calls:
            pending = self.calls.pop(next(iter(self.calls)))
            pending.alone = True
            self._dispatcher.enqueue(pending)

    def fail(self, error: Exception) -> None:
        for pending in self.calls.values():
            pending.fail(error)

    def close(self) -> None:
        self._follow("")

    async def forbid_repeat(self) -> None:
        """If Dask starts the chunk after this, it runs nothing."""
        if self._must_not_repeat:
            await self._dispatcher.client.note(worker.note_of(self._dispatcher.session, self.key), True)
            self._must_not_repeat = False

    def _follow(self, execution: str) -> None:
        """What was under way for another execution, on a worker that is lost, is dropped."""
        if execution != self._execution:
            if self._talk:
                self._talk.cancel()
            for pending in self.calls.values():
                if pending.requests:
                    pending.requests.cancel()
            self._execution, self._talk, self._received = execution, None, 0
            self._answers, self._reading, self._has_nested_calls = {}, {}, False

    async def _keep_talking(self) -> None:
        try:
            await self.forbid_repeat()
            while await self._news.wait():
                # Only a few at once hold a batch of a large file.
                async with self._dispatcher.transfers if self._moves_files else nullcontext():
                    while self._news.is_set():
                        await self._exchange()
        except Exception as error:  # or its calls would wait for ever
            self.fail(Halt(f"a message to or from a worker cannot be handled: {error}"))

    async def _exchange(self) -> None:
        self._news.clear()
        answers = dict(self._answers)
        sent = self._execution, self._received, pickle.dumps(answers), self._has_nested_calls
        replies = await self._dispatcher.client.on_workers(worker.exchange, *sent, only=self._address)
        if not replies:  # if the worker is lost, Dask will say so
            await asyncio.sleep(RETRY_SECONDS)
            self._news.set()
            return
        for number in answers:
            del self._answers[number]
        for pending, number, wanted, batch in self._accept(replies[0]) if replies[0] else ():
            try:
                self._reply(number, await asyncio.to_thread(self._move_files, pending, wanted, batch))
            except OSError as error:
                pending.fail(error)

    def _accept(self, report: Report) -> list[tuple[Pending, int, str, Any]]:
        """Gives the requests for files."""
        moves: list[Any] = []
        for message in report.messages[self._received - report.first :]:
            self._received += 1
            kind, id, *fields = pickle.loads(message)
            if kind == messages.REQUEST and fields[1] == "code":
                self._reply(fields[0], self._dispatcher.codes[fields[2]])
            elif (pending := self.calls.get(id)) is None or pending.outcome.done():
                continue
            elif kind == messages.NOTICE:
                requests.notify(pending.context, fields[0], fields[1], fields[2], on_error=pending.fail)
            elif kind != messages.REQUEST:
                self._settle(pending, kind, fields)
            elif fields[1] == "ask":
                self._start_handler(pending, fields[0], fields[2])
            else:
                moves.append((pending, *fields))
        return moves

    def _settle(self, pending: Pending, kind: int, fields: list[Any]) -> None:
        del self.calls[pending.call.id]
        pending.link = None
        if kind == messages.OUTCOME:
            pending.outcome.set_result(fields)
        elif kind == messages.HALT:
            pending.fail(fields[0])
        else:
            self._dispatcher.enqueue(pending)

    def _start_handler(self, pending: Pending, number: int, request: bytes) -> None:
        def reply(execution: str, task: asyncio.Task[bytes]) -> None:
            if execution == self._execution:
                self._reply(number, b"" if task.cancelled() else task.result())

        pending.requests = pending.requests or requests.Requests(pending.work.depth)
        pending.requests.on_nested_call = self._free_thread
        task = pending.requests.start(requests.answer(pending.context, request))
        task.add_done_callback(partial(reply, self._execution))

    def _free_thread(self) -> None:
        if not self._has_nested_calls:
            self._has_nested_calls = True
            self._news.set()

    def _move_files(self, pending: Pending, wanted: str, batch: Any) -> Any:
        if wanted == "write":
            return file_transfer.write(batch, pending.arrivals())
        return next(self._reading.setdefault(pending.call.id, file_transfer.read_batches(pending.transfers())), [])

    def _reply(self, number: int, answer: Any) -> None:
        self._answers[number] = answer
        self._news.set()
