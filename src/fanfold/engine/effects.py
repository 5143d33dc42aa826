"""One attempt at an effect. Its outcome is on disk before its item moves on and before its slot is reused."""

import asyncio
import tempfile
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from fanfold.engine.cursor import MISSING, Cursor
from fanfold.engine.dispatch import runs
from fanfold.engine.limits import forever
from fanfold.engine.throttle import REFUSALS_PER_ATTEMPT, Throttle
from fanfold.errors import DataError, Failure, Halt, JournalError, timed_out
from fanfold.journal import sync_tree
from fanfold.plan import Step, Task
from fanfold.templates import HOST
from fanfold.units import Budget
from fanfold.values import MAX_VALUE_BYTES, File, Scope, files_in

T = TypeVar("T")


class OverBudget(Halt):
    """Raised before anything is spent."""


class SampleEnded(Exception):
    """An effect outside the fan-outs must not act on a sample as if it were the whole."""


class Attempt:
    """The `tasks.Context` of one attempt."""

    def __init__(self, cursor: Cursor, path: str, scope: Scope, attempt: int = 1, timeout: float | None = None) -> None:
        self._run = run = cursor.run
        self._address = cursor.address(path)
        self._item = cursor.outermost_index
        self.idempotency_key = blake2b(f"{run.folder.id}/{self._address}".encode(), digest_size=16).hexdigest()
        self.attempt = attempt
        self.timeout = timeout
        self.folder: Path = scope[HOST].folder
        self.run_folder = run.folder.path
        self.isolated = cursor.isolated
        self.workers, self.cluster = run.settings.workers, run.settings.cluster
        self.limit: asyncio.Timeout | None = None
        self._scope = scope
        self.made: list[Path] = []

    def new_folder(self) -> Path:
        self._run.folder.files.mkdir(exist_ok=True)
        self.made.append(folder := Path(tempfile.mkdtemp(dir=self._run.folder.files, prefix="")))
        return folder

    def log(self, text: str, level: str = "info") -> None:
        if threading.get_ident() == self._run.thread:
            self._run.journal.log(level, self._address, self._item, text)
        elif not self._run.loop.is_closed():
            self._run.loop.call_soon_threadsafe(self.log, text, level)

    def clock(self, *, running: bool) -> None:
        if self.limit and self.timeout is not None:
            self.limit.reschedule(self._run.loop.time() + self.timeout if running else None)

    def files(self) -> list[File]:
        return list(files_in(self._scope))

    def hide(self, credential: str) -> None:
        self._run.journal.vault.hide(credential)

    def afford(self, budget: Budget | None) -> None:
        if own := self._run.settings.budget:
            budget = Budget(own[0], own[1] or (budget.unit if budget else None))
        if budget:
            usage, unit = self._run.usage, budget.unit or "tokens"
            if (spent := usage.get(unit, 0)) >= budget.amount:
                raise OverBudget(f"{spent:,.6g} of a budget of {budget.amount:,.6g} ({unit}) is spent")

    def spend(self, *, input_tokens: int = 0, output_tokens: int = 0, cost: float = 0) -> None:
        usage, tokens = self._run.usage, input_tokens + output_tokens
        for name, amount in {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "tokens": tokens,
            "cost": cost,
        }.items():
            usage[name] = usage.get(name, 0) + amount
        self._run.journal.set_fact("usage", usage)

    def shared(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> Awaitable[T]:
        return self._run.resources.get(key, create)


@runs(Task)
async def run_task(task: Task, step: Step, cursor: Cursor, scope: Scope, attempt: int = 1) -> Any:
    path, run, policy = cursor.prefix + step.id, cursor.run, step.policy
    run.has_effects = True
    if cursor.records and (output := cursor.recall(path, step.digest, effect=True)) is not MISSING:
        return output
    if run.sampled and not cursor.fanout:
        raise SampleEnded(path)
    cursor.save()
    throttle = run.throttles.get(id(step)) or run.throttles.setdefault(id(step), Throttle())
    for refusals in count():
        if policy and policy.rate:
            await cursor.keep_pace(step, policy.rate, scope)
        if throttle.holds_back:
            await throttle.wait()
        await run.gate.enter()
        try:
            if run.journal.owed:
                await run.journal.committed()
            sent = time.monotonic()
            try:
                timeout = policy.timeout_seconds(scope) if policy and policy.timeout_seconds else None
                output = await _perform(task, Attempt(cursor, path, scope, attempt, timeout), scope)
                output = cursor.record(path, step.digest, output)
            except Failure as failure:
                patient = failure.throttled and refusals < REFUSALS_PER_ATTEMPT
                if patient and (seconds := throttle.refused(failure.retry_after, sent)) is not None:
                    if seconds:
                        cursor.log("retry", path, f"all items pause for {seconds:.3g}s: {failure}")
                    continue
                _record_failure(failure, path, step, cursor)
                await run.journal.committed()
                raise
            throttle.succeeded()
            await run.journal.committed()
            return output
        except Halt as halt:
            run.halt = run.halt or halt
            run.gate.closed = True
            break
        finally:
            run.gate.leave()
    return await forever()


async def _perform(task: Task, context: Attempt, scope: Scope) -> Any:
    scope["attempt"], scope["idempotency_key"] = context.attempt, context.idempotency_key
    request = task.request(scope)
    try:
        if context.timeout is None:
            output = await task.perform(request, context)
        else:
            output = await _within(context.timeout, context, task.perform(request, context))
    except (Failure, JournalError, Halt):
        raise
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
            raise
        # Tasks come from other packages too, and a fault in one must fail its item alone.
        context.log(traceback.format_exc().rstrip(), "debug")
        raise Failure(f"{type(error).__name__}: {error}", kind=type(error).__name__) from None
    for folder in context.made:
        await asyncio.to_thread(sync_tree, folder)
    return output


async def _within(seconds: float, context: Attempt, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds) as limit:
            context.limit = limit
            return await work
    except TimeoutError:
        if limit.expired():
            raise timed_out(seconds) from None
        raise


def _record_failure(failure: Failure, path: str, step: Step, cursor: Cursor) -> None:
    journal = cursor.run.journal
    failure.args = (journal.clean(str(failure)),)
    try:
        failure.output = journal.codec.unpack(journal.codec.pack(failure.output, MAX_VALUE_BYTES // 2))
    except DataError:
        failure.output = None
    cursor.note_failure(path, step.digest, failure)
    cursor.save()
