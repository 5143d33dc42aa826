"""A step's attempts: how often, how long each may take, and the waits between them."""

import asyncio
import time
from typing import Any

from fanfold.engine.dispatch import run_action
from fanfold.engine.effects import run_task, wait_for_rate
from fanfold.engine.limits import forever
from fanfold.engine.replay import MISSING, ReplayState
from fanfold.errors import Failure, timed_out
from fanfold.journal import Part
from fanfold.plan import Policy, Retry, Step, Task
from fanfold.values import Scope


async def pause(replay: ReplayState, until: float) -> None:
    """Wait for a time on the wall clock, which means the same after a resume."""
    while (left := until - time.time()) > 0:
        if replay.cancelling:
            raise asyncio.CancelledError
        await asyncio.sleep(max(left, 0.001))


async def run_attempts(step: Step, policy: Policy, replay: ReplayState, scope: Scope) -> Any:
    retry = policy.retry(scope) if callable(policy.retry) else policy.retry
    if retry is None:
        return await _attempt(step, policy, 1, replay, scope)
    path, horizon = replay.prefix + step.id, replay.horizon
    trail, warned, before = replay.trail(), replay.warned, dict(scope)
    if (tried := replay.recall_marker(path, Part.ATTEMPT)) is MISSING:
        tried = [1, 0, 0.0, time.time()]
    while True:
        attempt, round, not_before, first_start = tried
        try:
            if attempt > 1:
                replay.begin_attempt(round, afresh=retry.afresh)
                await pause(replay, not_before)
            output = await _attempt(step, policy, attempt, replay, scope)
        except Failure as failure:
            if failure.replayed and horizon.failures_from < horizon.round:
                raise  # it was allowed, and so is settled, whatever `retry` says by now
            applies = retry.applies({**scope, "error": failure.describe()}) if retry.applies else failure.retryable
            delay = _delay(retry, attempt, failure, time.time() - first_start) if applies else None
            if delay is None:
                raise
            replay.log("retry", path, f"attempt {attempt} failed, next in {delay:.3g}s: {failure}")
        else:
            replay.warned |= retry.warns and attempt > 1
            return output
        finally:
            replay.horizon = horizon
        replay.rewind(trail)
        replay.warned = warned
        scope.update(before)
        tried = [attempt + 1, replay.run.journal.new_round(), time.time() + delay, first_start]
        replay.mark(path, Part.ATTEMPT, tried)
        if type(step.action) is not Task:  # the next attempt replays what this one has done
            replay.reload()
        await asyncio.sleep(0)  # a step that fails without waiting must not hold the loop


def _delay(retry: Retry, attempt: int, failure: Failure, spent: float) -> float | None:
    """How long to wait before the next attempt, if there is to be one."""
    if attempt > retry.extra_tries:
        return None
    import random

    delay = retry.delay_seconds * retry.factor ** min(attempt - 1, 64) + retry.step_seconds * (attempt - 1)
    delay = min(delay * (1 + random.random() * retry.jitter), retry.max_delay_seconds)
    delay = max(delay, failure.retry_after or 0)
    return None if retry.within_seconds is not None and spent + delay > retry.within_seconds else delay


async def _attempt(step: Step, policy: Policy, attempt: int, replay: ReplayState, scope: Scope) -> Any:
    if type(step.action) is Task:  # it paces and times itself, so that neither a replay nor a wait for a slot counts
        return await run_task(step.action, step, replay, scope, attempt)
    if policy.rate:
        await wait_for_rate(step, policy, replay, scope)
    if policy.retry:
        scope["attempt"] = attempt
    if policy.timeout_seconds is None:
        return await run_action(step.action, step, replay, scope)
    path, seconds = replay.prefix + step.id, policy.timeout_seconds(scope)
    replay.recall(path, Part.TIMEOUT, step, scope)
    replay.pinned += 1
    try:
        async with asyncio.timeout(seconds):
            return await run_action(step.action, step, replay, scope)
    except TimeoutError:
        if replay.run.gate.closed:
            await forever()  # it was held up by the interruption, which is no failure
        replay.note_failure(path, Part.TIMEOUT, step, scope, failure := timed_out(seconds))
        raise failure from None
    finally:
        replay.pinned -= 1
