"""One step, from the outside in: its variables, its condition, its handlers, its lock, and then its attempts."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold.engine.attempts import run_attempts
from fanfold.engine.dispatch import RUNNERS, run_action
from fanfold.engine.locks import holding
from fanfold.engine.replay import NO_CHECKPOINTS, ReplayState
from fanfold.engine.unwinding import Unwind
from fanfold.errors import Failure
from fanfold.journal import Part
from fanfold.plan import Action, Expr, Policy, Step, Value
from fanfold.values import Scope

_SKIPPED = object()


async def run_steps(steps: Iterable[Step], replay: ReplayState, scope: Scope) -> Any:
    """One after another. Gives the last one's output."""
    output = None
    for step in steps:
        try:
            if step.policy is None and step.enter is None and step.publish is None:
                if type(action := step.action) is not Value:
                    output = await RUNNERS[type(action)](action, step, replay, scope)
                elif replay.recording:  # a value is the commonest, and a coroutine would cost more than its work
                    output = replay.decide(replay.prefix + step.id, Part.OUTPUT, step, action.compute, scope)
                else:
                    output = action.compute(scope)
            elif step.policy and step.policy.detached:
                replay.detached.append(asyncio.create_task(_run_detached(step, replay.fork(), dict(scope))))
                output = None
            else:
                output = await _run_published(step, replay, scope)
        except Failure as failure:
            blame(failure, step, replay, scope)
            raise
        if step.name:
            scope["steps"][step.name] = output
    return output


def blame(failure: Failure, step: Step, replay: ReplayState, scope: Scope) -> None:
    """The first step that a failure passes through is the one that failed."""
    if not failure.step:
        failure.step = step.name
        if step.name:
            scope["steps"][step.name] = failure.output
        if not failure.logged:
            replay.log("failure", replay.prefix + step.id, str(failure))
            failure.logged = True


async def handle(handler: Action, failure: Failure | None, step: Step, replay: ReplayState, scope: Scope) -> Any:
    """Run `on_error` or `finally` steps."""
    horizon = replay.horizon
    replay.begin_handler()
    try:
        return await run_action(handler, step, replay, {**scope, "error": failure and failure.describe()})
    except Failure as second:
        if failure is None:
            raise
        failure.args = (f"{failure} (then {second.step} failed too: {second})",)
        failure.details["handler"] = second.describe()
        raise failure from None
    finally:
        replay.horizon = horizon


async def await_detached(replay: ReplayState) -> None:
    while replay.detached:
        await replay.detached[0]
        del replay.detached[0]


async def end_detached(replay: ReplayState) -> None:
    for child in replay.detached:
        child.cancel()
    await asyncio.gather(*replay.detached, return_exceptions=True)
    replay.detached.clear()


async def _run_detached(step: Step, replay: ReplayState, scope: Scope) -> None:
    scope["steps"] = dict(scope["steps"])
    try:
        await _run_published(step, replay, scope)
    except Failure as failure:
        blame(failure, step, replay, scope)
        replay.log("warning", replay.prefix + step.id, f"nothing waited for it, and it failed: {failure}")
    except Unwind as unwind:
        replay.log("warning", replay.prefix + step.id, f"nothing waited for it, and it stopped: {unwind}")


async def _run_published(step: Step, replay: ReplayState, outer: Scope) -> Any:
    scope = step.enter(outer, replay.address(replay.prefix + step.id)) if step.enter else outer
    warned, replay.warned = replay.warned, False
    try:
        if step.policy:
            output = await _run_handled(step, step.policy, replay, scope)
            replay.warned &= not step.policy.allow_warning
        else:
            output = await run_action(step.action, step, replay, scope)
        state = "skipped" if output is _SKIPPED else "warning" if replay.warned else "success"
    except Failure as failure:
        blame(failure, step, replay, scope)
        if step.publish:
            step.publish(outer, scope, "failed", failure.output if failure.step == step.name else None)
        raise
    finally:
        replay.warned |= warned
    output = None if output is _SKIPPED else output
    if step.publish:
        step.publish(outer, scope, state, output)
    return output


async def _run_handled(step: Step, policy: Policy, replay: ReplayState, scope: Scope) -> Any:
    failure, output, path = None, None, replay.prefix + step.id
    horizon, before = replay.horizon, replay.latest
    was_allowed = bool(policy.allow_failure and replay.checkpoints) and replay.recall_allowed(path)
    failures_from = replay.horizon.failures_from
    if policy.on_error or policy.finally_:
        replay.latest = 0  # they follow this step's outcome, whatever came before it
    try:
        try:
            if policy.when and not replay.decide(path, Part.CONDITION, step, partial(_holds, policy.when), scope):
                return _SKIPPED
            if policy.lock and not replay.cancelling:
                async with holding(policy.lock, step, replay, scope):
                    output = await run_attempts(step, policy, replay, scope)
            else:
                output = await run_attempts(step, policy, replay, scope)
        except Failure as error:
            blame(failure := error, step, replay, scope)
            output = failure.output if failure.step == step.name else None
        except asyncio.CancelledError:
            if policy.finally_ and not replay.run.interrupted:
                await _clean_up(policy.finally_, step, replay, scope)
            raise
        finally:
            replay.horizon = horizon
        if failure is None and not was_allowed and not policy.finally_:
            return output
        allowed = False
        try:
            if failure:
                output, allowed = await _recover(failure, output, step, policy, replay, scope), True
        except Failure:
            await _finish(failure, step, policy, replay, scope)
            raise
        finally:
            if allowed != was_allowed and not policy.provisional:
                replay.settle_failure(path, failures_from if allowed else None)
        if step.name:
            scope["steps"][step.name] = output
        await _finish(None, step, policy, replay, scope)
        return output
    finally:
        replay.latest = max(replay.latest, before)


def _holds(condition: Expr, scope: Scope) -> bool:
    return bool(condition(scope))


async def _recover(failure: Failure, output: Any, step: Step, policy: Policy, replay: ReplayState, scope: Scope) -> Any:
    if policy.on_error:
        output = await handle(policy.on_error, failure, step, replay, scope)
    allowed = policy.allow_failure
    if not (allowed({**scope, "error": failure.describe()}) if callable(allowed) else allowed):
        raise failure
    replay.warned = True
    return output


async def _finish(failure: Failure | None, step: Step, policy: Policy, replay: ReplayState, scope: Scope) -> None:
    """`finally`, which also runs while a killed run is being cancelled."""
    if policy.finally_:
        cancelling, replay.cancelling = replay.cancelling, False
        try:
            await handle(policy.finally_, failure, step, replay, scope)
        finally:
            replay.cancelling = cancelling


async def _clean_up(handler: Action, step: Step, replay: ReplayState, scope: Scope) -> None:
    """`finally` after a cancellation. It is recorded apart, so that it runs again when the step does."""
    apart = replay.fork()
    apart.prefix += "cancelled."
    apart.checkpoints, apart.cancelling = NO_CHECKPOINTS, False
    apart.pinned += 1
    with suppress(Failure):  # already logged
        await handle(handler, None, step, apart, scope)
