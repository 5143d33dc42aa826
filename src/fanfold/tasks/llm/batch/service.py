"""A run's batches: which request joins which, when they are submitted, and what each item gets back."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, cast

from fanfold.errors import Failure, Halt
from fanfold.tasks.base import Altered, Context
from fanfold.tasks.limits import excerpt
from fanfold.tasks.llm import budget, usage
from fanfold.tasks.llm.batch.api import Api
from fanfold.tasks.llm.batch.cancelling import try_to_cancel
from fanfold.tasks.llm.batch.job import Batch, find_receipt
from fanfold.tasks.llm.client import Call, Client, error_in, estimated
from fanfold.tasks.llm.options import ModelOptions
from fanfold.tasks.llm.usage import Usage
from fanfold.tasks.resources import Resources

QUIET_SECONDS = 0.1  # without a new request, after the run has fallen idle, before its batches are submitted
LONGEST_FILLING = 600.0  # for a run that never falls idle, such as a stream
_WAITING = "waiting"  # the token of an item that is in no batch, such as for lack of room
_QUEUE_LIMIT = re.compile(r"Limit: (\d[\d,]*)")


class Ticket(NamedTuple):
    batch: str
    line: int
    tokens: int  # of its prompt, estimated
    unit: str
    reserved: float


class _Queue:
    """The batches for one model of one account."""

    def __init__(self, api: Api, endpoint: str) -> None:
        self.api, self.endpoint = api, endpoint
        self.filling: Batch | None = None
        self.batches: list[Batch] = []
        self.most_tokens = float("inf")  # that the provider lets wait at once
        self._refused: set[Batch] = set()

    @property
    def tokens(self) -> int:
        return sum(batch.tokens for batch in self.batches)

    def shrink(self, refused: Batch, message: str) -> None:
        """The provider's queue was full. It counts tokens otherwise, and may hold other batches of the account."""
        if refused not in self._refused:
            self._refused.add(refused)
            limit = int(stated[1].replace(",", "")) if (stated := _QUEUE_LIMIT.search(message)) else self.most_tokens
            self.most_tokens = 0.8 * min(limit, max(self.tokens, refused.tokens))


class _Service:
    def __init__(self, context: Context, reservations: budget.Reservations) -> None:
        self._scratch = context.run_folder / "batches"
        self._connections = Resources()  # its own, since those of the run close before it does
        self._context = cast(
            Context, Altered(context, timeout=None, shared=self._connections.get, new_folder=self._new)
        )
        self.reservations = reservations
        self._queues: dict[object, _Queue] = {}
        self._batches: dict[str, Batch] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._room: asyncio.Future[None] | None = None  # what the items that found none wait for
        self._joined = 0
        self._discarded: set[Batch] = set()
        self._full: list[tuple[Batch, str]] = []  # with their endpoints. They wait for the unclaimed ones to be claimed
        jobs = context.remote_jobs
        receipts = {name: find_receipt(jobs, name) for name in jobs.outstanding()}
        # The labels of earlier batches that no item has come for.
        self._unclaimed = {name: each.id or name for name, each in receipts.items() if each and not each.taken}

    async def __aenter__(self) -> Self:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(parents=True)
        self._start(self._submit_when_idle())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        async with self._connections:
            for batch in self._batches.values():
                batch.close()
            if not self._context.interrupted:
                await asyncio.gather(*map(self._cancel, self._batches.values()))
        shutil.rmtree(self._scratch, ignore_errors=True)

    def queue(self, client: Client, path: str, options: ModelOptions) -> _Queue:
        if (key := (client, path, options.api_key)) not in self._queues:
            self._queues[key] = _Queue(Api(client, options.api_key, self._context), f"/v1{path}")
        return self._queues[key]

    def batch_of(self, ticket: Ticket, queue: _Queue) -> Batch:
        self._joined += 1
        if not (batch := self._batches.get(ticket.batch)):
            self._unclaimed.pop(ticket.batch, None)
            batch = self._open(queue, ticket.batch)
            if not batch.ended.done():
                self._start(batch.run(queue.endpoint))
        if batch.is_earlier and not batch.ended.done():
            self.reserve(batch, ticket)
        return batch

    def discard(self, batch: Batch) -> None:
        """Its items that have not changed ask again for what it has left unanswered."""
        if batch not in self._discarded:
            self._discarded.add(batch)
            self._start(self._cancel(batch))

    def join(self, queue: _Queue, body: dict[str, Any], step: str) -> tuple[Batch, int]:
        self._joined += 1
        while True:
            batch = queue.filling = queue.filling or self._open(queue)
            if line := batch.add(queue.endpoint, body):
                batch.steps.add(step)
                return batch, line
            self._seal(queue)
            if not self._unclaimed:
                self._submit()

    def reserve(self, batch: Batch, ticket: Ticket) -> None:
        if ticket.line not in batch.reserved:
            batch.reserved.add(ticket.line)
            batch.tokens += ticket.tokens
            self.reservations.batched[ticket.unit] += ticket.reserved

    def release(self, batch: Batch, ticket: Ticket) -> None:
        if ticket.line in batch.reserved:
            batch.reserved.remove(ticket.line)
            self.reservations.batched[ticket.unit] -= ticket.reserved

    @property
    def is_busy(self) -> bool:
        return any(queue.batches for queue in self._queues.values())

    @property
    def has_waiting(self) -> bool:
        return self._room is not None

    def room(self) -> asyncio.Future[None]:
        self._room = self._room or asyncio.get_running_loop().create_future()
        return self._room

    def _open(self, queue: _Queue, name: str | None = None) -> Batch:
        batch = Batch(queue.api, name)
        self._batches[batch.name] = batch
        queue.batches.append(batch)
        return batch

    def _seal(self, queue: _Queue) -> None:
        if queue.filling:
            queue.filling.close()
            self._full.append((queue.filling, queue.endpoint))
            queue.filling = None

    def _submit(self) -> None:
        """Not beside a batch whose step has changed past recognition, since these may be its requests again."""
        for batch, endpoint in self._full:
            if self._unclaimed:
                batch.halt = Halt(
                    f"no step asks for the answers of {', '.join(self._unclaimed.values())} any more. They are being "
                    "paid for, so no new batch was submitted. Undo the edit and resume, or give them up with "
                    "`fanfold cancel`, and then retry."
                )
                batch.ended.set_result(None)
            else:
                self._start(batch.run(endpoint))
        self._full.clear()

    async def _submit_when_idle(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_FILLING):
                    await self._context.idle()
                    joined = -1
                    while joined != self._joined:
                        joined = self._joined
                        await asyncio.sleep(QUIET_SECONDS)
            for queue in self._queues.values():
                self._seal(queue)
            self._submit()
            self._make_room()

    def _make_room(self) -> None:
        """The items of the batches that have ended have been counted by now, and those that wait may try again."""
        has_changed = False
        for queue in self._queues.values():
            going_on = [batch for batch in queue.batches if not batch.ended.done()]
            has_changed |= going_on != queue.batches
            queue.batches = going_on
        if self._room and (has_changed or not self.is_busy):
            self._room.set_result(None)
            self._room = None

    async def _cancel(self, batch: Batch) -> None:
        if problem := await try_to_cancel(batch):
            self._context.log(problem, "warning")

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _new(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


async def _service(context: Context) -> _Service:
    return await context.shared(__name__, partial(_Service, context, await budget.reservations(context)))


async def submit(client: Client, path: str, call: Call, options: ModelOptions, context: Context) -> NoReturn:
    """Put the request in the next batch, and suspend its item."""
    service, limit = await _service(context), client.limit(options, context)
    queue, unit, amount = service.queue(client, path, options), "tokens", 0.0
    has_room = queue.tokens + call.input_tokens <= queue.most_tokens
    if limit:
        unit, amount = limit.unit, limit.of(Usage(call.input_tokens, client.history.most(call.max_tokens)))
        has_room = has_room and service.reservations.fits(limit, amount, context)
    if service.has_waiting or (not has_room and service.is_busy):
        context.suspend(_WAITING, service.room())
    if limit and not has_room:
        limit.check(call.input_tokens, context, service.reservations.batched[unit])
    batch, line = service.join(queue, call.body, context.step)
    service.reserve(batch, ticket := Ticket(batch.name, line, call.input_tokens, unit, amount))
    context.suspend(list(ticket), batch.ended)


async def collect(client: Client, path: str, options: ModelOptions, context: Context) -> tuple[Any, Usage] | None:
    """The body and usage of the reply to an item that has suspended. None if its request has yet to be submitted."""
    match context.token or {"discarded": context.discarded_token}:
        case {"discarded": list(discarded)}:
            await _discard(Ticket(*discarded), client, path, options, context)
        case list(token):
            return await _answer(Ticket(*token), client, path, options, context)
    return None


async def _discard(ticket: Ticket, client: Client, path: str, options: ModelOptions, context: Context) -> NoReturn:
    """The request has changed. Its batch is cancelled, and what that has cost is counted before the new one goes."""
    service = await _service(context)
    batch = service.batch_of(ticket, service.queue(client, path, options))
    service.discard(batch)
    if not batch.ended.done():
        context.suspend({"discarded": list(ticket)}, batch.ended)
    if batch.halt:
        raise batch.halt
    service.release(batch, ticket)
    if result := batch.result(ticket.line):
        with suppress(Failure):
            _pay(batch, ticket, _body(result), client, options, context)
    context.suspend(_WAITING, batch.ended)  # so that it is counted once


async def _answer(
    ticket: Ticket, client: Client, path: str, options: ModelOptions, context: Context
) -> tuple[Any, Usage] | None:
    service = await _service(context)
    queue = service.queue(client, path, options)
    batch = service.batch_of(ticket, queue)
    if not batch.ended.done():
        context.suspend(context.token, batch.ended)
    if batch.halt:
        raise batch.halt
    service.release(batch, ticket)
    if not batch.remote:
        return None
    batch.take(ticket.line)
    result = batch.result(ticket.line)
    if not (result and result.get("response")) and batch.was_withdrawn:
        return None
    if result is None:
        _explain_missing(batch, ticket, queue)
        return None
    body = _body(result)
    counted = _pay(batch, ticket, body, client, options, context)
    if failure := error_in(body, {}):
        raise Failure(str(failure), kind="reply")
    return body, counted


def _pay(batch: Batch, ticket: Ticket, body: Any, client: Client, options: ModelOptions, context: Context) -> Usage:
    counted = client.priced(usage.reported(body) or estimated(ticket.tokens, body), body, options)
    if ticket.line not in batch.paid:  # with `cache`, items share a line
        batch.paid.add(ticket.line)
        client.spend(counted, ticket.tokens, context)
    return counted


def _explain_missing(batch: Batch, ticket: Ticket, queue: _Queue) -> None:
    """Raises, unless the provider turned the batch down for a reason that a new one can avoid."""
    remote = batch.remote
    assert remote
    problems = remote.problems if remote.status == "failed" else []
    full = next((problem for problem in problems if problem.code == "token_limit_exceeded"), None)
    if full:
        queue.shrink(batch, full.message or "")
        if ticket.tokens <= queue.most_tokens:
            return
    own = [problem for problem in problems if problem.line in (None, ticket.line)]
    if problems and not own:  # other lines were at fault
        return
    if own:
        raise Failure(f"the provider refused the batch {remote.id}: {excerpt(own[0].message)}", kind="batch")
    raise Failure(f"the batch {remote.id} is {remote.status}, with no answer to this request.", kind="batch")


def _body(result: Any) -> Any:
    match result:
        case {"response": {"status_code": 200, "body": body}}:
            return body
        case {"response": {"status_code": int(status), "body": body}} if not result.get("error"):
            message = f"HTTP {status} in a batch: {excerpt(body)}"
            raise Failure(message, kind="http", status=status, retryable=status in (408, 409, 429) or status >= 500)
    raise Failure(f"the batch has no answer to this request: {excerpt(result.get('error'))}", kind="batch")
