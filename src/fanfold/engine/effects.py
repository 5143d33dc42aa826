"""One attempt at an effect. Its outcome is on disk before its item moves on and before its slot is reused."""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold.engine.context import Attempt, Withdrawn
from fanfold.engine.dispatch import runs
from fanfold.engine.limits import RateLimiter, forever
from fanfold.engine.replay import MISSING, ReplayState, unused_calls
from fanfold.engine.traffic import Held, Traffic
from fanfold.engine.unwinding import SampleEnded, Suspended
from fanfold.errors import DataError, Failure, Halt, JournalError, timed_out
from fanfold.executors.requests import nesting_depth
from fanfold.journal import Journal
from fanfold.plan import Policy, Step, Task
from fanfold.values import MAX_VALUE_BYTES, Scope

if TYPE_CHECKING:
    from fanfold.engine.caching import Perform
    from fanfold.engine.quotas import Quota

T = TypeVar("T")


@runs(Task)
def run_task(task: Task, step: Step, replay: ReplayState, scope: Scope, attempt: int = 1) -> Awaitable[Any]:
    """Not a coroutine itself, since every effect would pass through it each time that it wakes."""
    path, run, token = replay.prefix + step.id, replay.run, None
    run.has_effects = True
    if replay.checkpoints:
        output = replay.recall_effect(path, step, scope, partial(_request_today, task, path, replay, scope, attempt))
        if output is not MISSING:
            return _recorded(output)
        token = replay.recall_token(path, step, scope)
    if replay.cancelling and token is None:
        raise asyncio.CancelledError
    if run.sampled and not replay.fanout:
        raise SampleEnded(path)
    return (_run_cached if task.cache else _run_effect)(task, step, replay, scope, attempt, token)


async def _recorded(output: Any) -> Any:
    return output


async def _run_cached(task: Task, step: Step, replay: ReplayState, scope: Scope, attempt: int, token: Any) -> Any:
    """An output from the cache waits for no rate and no slot."""
    from fanfold.engine.caching import Caching

    assert task.cache
    path, run = replay.prefix + step.id, replay.run
    caching = await run.resources.get(Caching, partial(Caching, run))
    try:
        request = _render(task, context := Attempt(replay, path, scope, attempt), scope)
    except Failure:
        return await _run_effect(task, step, replay, scope, attempt, token)  # which records it
    key, asked = caching.key(task, step, request, context), _asked(task, step, request, run.journal)
    made_after = max(time.time() - task.cache.max_age_seconds, replay.restarted_at)
    if replay.repeats_request(path, step, asked):
        made_after = math.inf
    if (output := await caching.find(key, made_after, context)) is MISSING:
        with caching.claim(key):
            return await _run_effect(task, step, replay, scope, attempt, token, partial(caching.perform, key, _perform))
    for folder in context.made:
        await asyncio.to_thread(run.journal.keep_files, folder)
    reads = replay.reads_digest(step, scope)
    output = task.cache.on_hit(output) if task.cache.on_hit else output
    output = replay.record_effect(path, step, reads, asked, output, context.found)
    if token is not None:
        replay.record_token(path, step, reads, None)
    await run.journal.committed()
    return output


async def _run_effect(
    task: Task,
    step: Step,
    replay: ReplayState,
    scope: Scope,
    attempt: int,
    token: Any,
    perform: "Perform | None" = None,
) -> Any:
    path, run, policy = replay.prefix + step.id, replay.run, step.policy
    journal, reads, traffic = run.journal, replay.reads_digest(step, scope), Traffic(task, step, replay)
    while True:
        if policy and policy.rate and token is None and not traffic.is_paced:
            traffic.quota = await wait_for_rate(step, policy, replay, scope) or traffic.quota
        if not run.gate.try_enter(depth := nesting_depth()):
            await run.gate.enter(depth)
        try:
            if journal.awaits_commit:
                await journal.committed()
            asked = 0
            try:
                timeout = policy.timeout_seconds(scope) if policy and policy.timeout_seconds else None
                context = Attempt(replay, path, scope, attempt, timeout, token)
                context.depth = depth
                request = _render(task, context, scope)
                traffic.admit(request)
                asked = _asked(task, step, request, journal)
                output = await (perform or _perform)(task, request, context)
                output = replay.record_effect(path, step, reads, asked, output, context.found, warned=context.warned)
            except Failure as failure:
                if traffic.sends_again(failure):
                    continue
                replay.record_failure(path, step, reads, asked, _storable(failure, journal))
                if token is not None:
                    replay.record_token(path, step, reads, None)
                await journal.committed()
                raise
            if token is not None:
                replay.record_token(path, step, reads, None)
            traffic.succeeded()
            await journal.committed()
            return output
        except Held as held:
            pause: Awaitable[Any] = wait_or_unwind(held.until, replay) if held.until else traffic.wait()
        except Suspended as suspended:
            if suspended.token != token:
                replay.record_token(path, step, reads, token := suspended.token)
                await journal.committed()
            pause = wait_or_unwind(suspended.wake, replay)
        except Withdrawn:
            pause = forever()
        except Halt as halt:
            pause = run.stop(halt)
        finally:
            run.gate.leave(depth)
        await pause


async def wait_or_unwind(wake: asyncio.Future[Any], replay: ReplayState) -> None:
    """An item that can be left and walked again waits on disk, and anything else where it is."""
    if replay.cancelling:
        raise asyncio.CancelledError
    if replay.fanout and not (replay.pinned or replay.detached):
        raise Suspended(wake)
    replay.run.idle.set()
    await asyncio.wait([wake])


async def wait_for_rate(step: Step, policy: Policy, replay: ReplayState, scope: Scope) -> "Quota | None":
    assert policy.rate
    limiters, per_second = replay.run.rate_limiters, policy.rate(scope)
    if policy.quota:
        await (quota := replay.run.quota(policy.quota, per_second)).wait()
        return quota
    if id(step) not in limiters:
        limiters[id(step)] = RateLimiter(per_second, replay.run.last_active)
    elif (first := limiters[id(step)].per_second) != per_second:  # as through an input of a called workflow
        message = f"one 'rate' holds for all items, but this one has {per_second:g}/s and another {first:g}/s."
        raise DataError(message, step.at)
    await limiters[id(step)].wait()
    return None


def _render(task: Task, context: Attempt, scope: Scope) -> Any:
    scope["attempt"], scope["idempotency_key"] = context.attempt, context.idempotency_key
    return task.request(scope)


def _asked(task: Task, step: Step, request: Any, journal: Journal) -> int:
    """0 if nothing that the step reads can change."""
    return _digest(task, request, journal) if step.reads is None or step.reads.paths else 0


def _digest(task: Task, request: Any, journal: Journal) -> int:
    return journal.digest(task.essence(request) if task.essence else request)


def _request_today(task: Task, path: str, replay: ReplayState, scope: Scope, attempt: int) -> tuple[int, bool]:
    observations = replay.run.observations
    try:
        digest = _digest(task, _render(task, Attempt(replay, path, scope, attempt), scope), replay.run.journal)
    except Failure:
        digest = -1
    return digest, replay.run.observations > observations


async def _perform(task: Task, request: Any, context: Attempt) -> Any:
    try:
        try:
            if context.timeout is None:
                output = await task.perform(request, context)
            else:
                output = await _within(context.timeout, context, task.perform(request, context))
        except BaseException as error:
            context.ended = True
            if context.made_calls:
                await context.calls.close(error)
            raise
        context.ended = True
        if context.made_calls:
            await context.calls.close(None)
        elif task.chunked and (replay := context.replay).checkpoints:
            replay.run.unused_calls += unused_calls(replay.checkpoints, f"{context.path}.", lambda path: False)
    except (Failure, JournalError, Halt):
        raise
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
            raise
        # Tasks come from other packages too, and a fault in one must fail its item alone.
        context.log(traceback.format_exc().rstrip(), "debug")
        raise Failure(f"{type(error).__name__}: {error}", kind=type(error).__name__) from None
    for folder in context.made:
        await asyncio.to_thread(context.journal.keep_files, folder)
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


def _storable(failure: Failure, journal: Journal) -> Failure:
    """As a replay would give it."""
    failure.args = (journal.clean(str(failure)),)
    try:
        failure.output = journal.codec.unpack(journal.codec.pack(failure.output, MAX_VALUE_BYTES // 2))
    except DataError:
        failure.output = None
    return failure
