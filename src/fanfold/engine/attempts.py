"""A step's attempts: how often, how long each may take, and the waits between them."""

import asyncio
import random
import time
from typing import Any

from fanfold.engine.cursor import MISSING, Cursor
from fanfold.engine.dispatch import run_action
from fanfold.engine.effects import run_task
from fanfold.engine.limits import forever
from fanfold.errors import Failure, timed_out
from fanfold.plan import Policy, Retry, Step, Task
from fanfold.values import Scope

LONGEST_RETRY_AFTER = 300  # seconds; a server does not get to park a slot for longer


async def pause(cursor: Cursor, until: float) -> None:
    """Wait for a time on the wall clock, which means the same after a resume."""
    if until > time.time():
        cursor.save()
        while (left := until - time.time()) > 0:
            await asyncio.sleep(max(left, 0.001))


async def run_attempts(step: Step, policy: Policy, cursor: Cursor, scope: Scope) -> Any:
    retry = policy.retry(scope) if callable(policy.retry) else policy.retry
    if retry is None:
        return await _attempt(step, policy, 1, cursor, scope)
    marker, outer = f"{cursor.prefix}{step.id}#", (cursor.round, cursor.keeps_stale)
    floor, warned, before = cursor.floor, cursor.warned, dict(scope)
    if (tried := cursor.recall_marker(marker)) is MISSING:
        tried = [1, cursor.round, 0.0, time.time()]
    while True:
        attempt, cursor.round, not_before, first_start = tried
        if retry.afresh and attempt > 1:
            cursor.floor, cursor.keeps_stale = cursor.round, False
        try:
            await pause(cursor, not_before)
            output = await _attempt(step, policy, attempt, cursor, scope)
        except Failure as failure:
            applies = retry.applies({**scope, "error": failure.describe()}) if retry.applies else failure.retryable
            delay = _delay(retry, attempt, failure, time.time() - first_start) if applies else None
            if delay is None:
                raise
            cursor.log("retry", cursor.prefix + step.id, f"attempt {attempt} failed, next in {delay:.3g}s: {failure}")
        else:
            cursor.warned |= retry.warns and attempt > 1
            return output
        finally:
            cursor.round, cursor.keeps_stale = outer
        cursor.floor, cursor.warned = floor, warned
        scope.update(before)
        cursor.mark(marker, tried := [attempt + 1, cursor.run.journal.new_round(), time.time() + delay, first_start])
        cursor.save()
        await asyncio.sleep(0)  # a step that fails without waiting must not hold the loop


def _delay(retry: Retry, attempt: int, failure: Failure, spent: float) -> float | None:
    """How long to wait before the next attempt, if there is to be one."""
    if attempt > retry.extra_tries:
        return None
    delay = retry.delay_seconds * retry.factor ** min(attempt - 1, 64) + retry.step_seconds * (attempt - 1)
    delay = min(delay * (1 + random.random() * retry.jitter), retry.max_delay_seconds)
    delay = max(delay, min(failure.retry_after or 0, LONGEST_RETRY_AFTER))
    return None if retry.within_seconds is not None and spent + delay > retry.within_seconds else delay


async def _attempt(step: Step, policy: Policy, attempt: int, cursor: Cursor, scope: Scope) -> Any:
    if type(step.action) is Task:  # it paces and times itself, so that neither a replay nor a wait for a slot counts
        return await run_task(step.action, step, cursor, scope, attempt)
    if policy.rate:
        await cursor.keep_pace(step, policy.rate, scope)
    if policy.retry:
        scope["attempt"] = attempt
    if policy.timeout_seconds is None:
        return await run_action(step.action, step, cursor, scope)
    path, seconds = f"{cursor.prefix}{step.id}!", policy.timeout_seconds(scope)
    cursor.recall(path, step.digest)
    try:
        async with asyncio.timeout(seconds):
            return await run_action(step.action, step, cursor, scope)
    except TimeoutError:
        if cursor.run.gate.closed:
            await forever()  # it was held up by the interruption, which is no failure
        cursor.note_failure(path, step.digest, failure := timed_out(seconds))
        raise failure from None
