"""One attempt at an effect. Its outcome is on disk before its item moves on and before its slot is reused."""

import asyncio
import time
import traceback
from collections.abc import Awaitable
from itertools import count
from typing import Any, TypeVar

from fanfold.engine.context import Attempt, Withdrawn
from fanfold.engine.cursor import MISSING, Cursor
from fanfold.engine.dispatch import runs
from fanfold.engine.limits import forever
from fanfold.engine.throttle import REFUSALS_PER_ATTEMPT, Throttle
from fanfold.errors import DataError, Failure, Halt, JournalError, timed_out
from fanfold.journal import sync_tree
from fanfold.plan import Step, Task
from fanfold.values import MAX_VALUE_BYTES, Scope

T = TypeVar("T")


class SampleEnded(Exception):
    """An effect outside the fan-outs must not act on a sample as if it were the whole."""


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
                patient = failure.trouble == "throttled" and refusals < REFUSALS_PER_ATTEMPT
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
        except Withdrawn:
            break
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
