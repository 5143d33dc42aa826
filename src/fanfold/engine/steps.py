"""One step: its condition, attempts, time-out and handlers. What its action does is registered in `RUNNERS`."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from fanfold.engine.cursor import MISSING, NO_RECORDS, Cursor
from fanfold.engine.effects import run_task, timed_out
from fanfold.engine.limits import forever
from fanfold.errors import Failure
from fanfold.plan import Action, Policy, Retry, Step, Task
from fanfold.values import Scope

# (action, its step, cursor, scope) to the action's output
Runner = Callable[[Any, Step, Cursor, Scope], Awaitable[Any]]
R = TypeVar("R", bound=Runner)

RUNNERS: dict[type, Runner] = {Task: run_task}
LONGEST_RETRY_AFTER = 300  # seconds; a server does not get to park a slot for longer


def runs(kind: type) -> Callable[[R], R]:
    def register(runner: R) -> R:
        RUNNERS[kind] = runner
        return runner

    return register


def run_action(action: Action, step: Step, cursor: Cursor, scope: Scope) -> Awaitable[Any]:
    return RUNNERS[type(action)](action, step, cursor, scope)


async def run_step(step: Step, cursor: Cursor, scope: Scope) -> Any:
    if step.policy is not None:
        output = await _under_policy(step, step.policy, cursor, scope)
    else:
        try:
            output = await RUNNERS[type(step.action)](step.action, step, cursor, scope)
        except Failure as failure:
            blame(failure, step, cursor, scope)
            raise
    if step.id:
        scope["steps"][step.id] = output
    return output


def blame(failure: Failure, step: Step, cursor: Cursor, scope: Scope) -> None:
    """The first step that a failure passes through is the one that failed."""
    if not failure.step:
        failure.step = step.id
        if step.id:
            scope["steps"][step.id] = failure.output
        if not failure.logged:
            cursor.log("failure", cursor.prefix + step.id, str(failure))
            failure.logged = True


async def handle(handler: Action, failure: Failure | None, step: Step, cursor: Cursor, scope: Scope) -> Any:
    """Run `on_error` or `finally` steps. They always follow their step, so they are never kept as stale."""
    error = failure and {
        "message": str(failure),
        "step": failure.step,
        "kind": failure.kind,
        "status": failure.status,
        "output": failure.output,
        "causes": failure.causes,
    }
    keeps_stale, cursor.keeps_stale = cursor.keeps_stale, False
    try:
        return await run_action(handler, step, cursor, {**scope, "error": error})
    except Failure as second:
        if failure is None:
            raise
        failure.args = (f"{failure} (then {second.step} failed too: {second})",)
        raise failure from None
    finally:
        cursor.keeps_stale = keeps_stale


async def pause(cursor: Cursor, until: float) -> None:
    """Wait for a time on the wall clock, which means the same after a resume."""
    if until > time.time():
        cursor.save()
        while (left := until - time.time()) > 0:
            await asyncio.sleep(max(left, 0.001))


async def _under_policy(step: Step, policy: Policy, cursor: Cursor, scope: Scope) -> Any:
    failure, output = None, None
    try:
        if (when := policy.when) and not cursor.decide(
            f"{cursor.prefix}{step.id}?", step.digest, lambda s: bool(when(s)), scope
        ):
            return None
        output = await _attempts(step, policy, cursor, scope)
    except Failure as error:
        blame(failure := error, step, cursor, scope)
        output = failure.output if failure.step == step.id else None
    except asyncio.CancelledError:
        if policy.finally_ and not cursor.run.interrupted:
            await _clean_up(policy.finally_, step, cursor, scope)
        raise
    try:
        if failure and policy.on_error:
            output = await handle(policy.on_error, failure, step, cursor, scope)
        if failure and not policy.allow_failure:
            raise failure
    except Failure:
        if policy.finally_:
            await handle(policy.finally_, failure, step, cursor, scope)
        raise
    cursor.warned |= failure is not None
    if policy.finally_:
        if step.id:
            scope["steps"][step.id] = output
        await handle(policy.finally_, None, step, cursor, scope)
    return output


async def _clean_up(handler: Action, step: Step, cursor: Cursor, scope: Scope) -> None:
    """`finally` after a cancellation. It is recorded apart, so that it runs again when the step does."""
    apart = cursor.fork()
    apart.prefix += "cancelled."
    apart.records = NO_RECORDS
    with suppress(Failure):  # already logged
        await handle(handler, None, step, apart, scope)


async def _attempts(step: Step, policy: Policy, cursor: Cursor, scope: Scope) -> Any:
    if policy.retry is None:
        return await _attempt(step, policy, 1, cursor, scope)
    marker, outer_round, floor, warned = f"{cursor.prefix}{step.id}#", cursor.round, cursor.floor, cursor.warned
    if (tried := cursor.recall_marker(marker)) is MISSING:
        tried = [1, outer_round, 0.0, time.time()]
    while True:
        attempt, cursor.round, not_before, first_start = tried
        try:
            await pause(cursor, not_before)
            return await _attempt(step, policy, attempt, cursor, scope)
        except Failure as failure:
            delay = _delay(policy.retry, attempt, failure, time.time() - first_start)
            if delay is None:
                raise
            cursor.log("retry", cursor.prefix + step.id, f"attempt {attempt} failed, next in {delay:.3g}s: {failure}")
        finally:
            cursor.round = outer_round
        cursor.floor, cursor.warned = floor, warned
        cursor.mark(marker, tried := [attempt + 1, cursor.run.new_round(), time.time() + delay, first_start])


def _delay(retry: Retry, attempt: int, failure: Failure, spent: float) -> float | None:
    """How long to wait before the next attempt, if there is to be one."""
    if attempt > retry.extra_tries or not failure.retryable:
        return None
    delay = retry.delay_seconds * retry.factor ** min(attempt - 1, 64) * (1 + random.random() * retry.jitter)
    delay = max(min(delay, retry.max_delay_seconds), min(failure.retry_after or 0, LONGEST_RETRY_AFTER))
    return None if retry.within_seconds is not None and spent + delay > retry.within_seconds else delay


async def _attempt(step: Step, policy: Policy, attempt: int, cursor: Cursor, scope: Scope) -> Any:
    if type(step.action) is Task:  # it paces and times itself, so that neither a replay nor a wait for a slot counts
        return await run_task(step.action, step, cursor, scope, attempt)
    if policy.rate:
        await cursor.keep_pace(step, policy.rate, scope)
    if policy.timeout_seconds is None:
        return await run_action(step.action, step, cursor, scope)
    path, seconds = f"{cursor.prefix}{step.id}!", policy.timeout_seconds(scope)
    cursor.recall(path, step.digest)
    try:
        async with asyncio.timeout(seconds):
            return await run_action(step.action, step, cursor, scope)
    except TimeoutError:
        if cursor.run.interrupted:
            await forever()  # it was held up by the interruption, which is no failure
        cursor.note_failure(path, step.digest, failure := timed_out(seconds))
        raise failure from None
