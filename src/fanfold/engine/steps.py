"""One step, from the outside in: its variables, its condition, its handlers, its lock, and then its attempts."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fanfold.engine.attempts import run_attempts
from fanfold.engine.cursor import NO_RECORDS, Cursor
from fanfold.engine.dispatch import RUNNERS, run_action
from fanfold.engine.locks import holding
from fanfold.errors import Failure
from fanfold.plan import Action, Policy, Step, Value
from fanfold.values import Scope

_SKIPPED = object()


async def run_steps(steps: Iterable[Step], cursor: Cursor, scope: Scope) -> Any:
    """One after another. Gives the last one's output."""
    output = None
    for step in steps:
        try:
            if step.policy is None and step.enter is None and step.publish is None:
                if type(action := step.action) is Value:  # the commonest, and a coroutine would cost more than its work
                    output = cursor.decide(cursor.prefix + step.id, step.digest, action.compute, scope)
                else:
                    output = await RUNNERS[type(action)](action, step, cursor, scope)
            elif step.policy and step.policy.detached:
                cursor.detached.append(asyncio.create_task(_run_detached(step, cursor.fork(), dict(scope))))
                output = None
            else:
                output = await _run_published(step, cursor, scope)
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
    keeps_stale, cursor.keeps_stale = cursor.keeps_stale, False
    try:
        return await run_action(handler, step, cursor, {**scope, "error": failure and failure.describe()})
    except Failure as second:
        if failure is None:
            raise
        failure.args = (f"{failure} (then {second.step} failed too: {second})",)
        failure.details["handler"] = second.describe()
        raise failure from None
    finally:
        cursor.keeps_stale = keeps_stale


async def _run_detached(step: Step, cursor: Cursor, scope: Scope) -> None:
    scope["steps"] = dict(scope["steps"])
    try:
        await _run_published(step, cursor, scope)
    except Failure as failure:
        blame(failure, step, cursor, scope)
        cursor.log("warning", cursor.prefix + step.id, f"nothing waited for it, and it failed: {failure}")
    cursor.save()


async def _run_published(step: Step, cursor: Cursor, outer: Scope) -> Any:
    scope = step.enter(outer, cursor.address(cursor.prefix + step.id)) if step.enter else outer
    warned, cursor.warned = cursor.warned, False
    try:
        if step.policy:
            output = await _run_handled(step, step.policy, cursor, scope)
            cursor.warned &= not step.policy.allow_warning
        else:
            output = await run_action(step.action, step, cursor, scope)
        state = "skipped" if output is _SKIPPED else "warning" if cursor.warned else "success"
    except Failure as failure:
        blame(failure, step, cursor, scope)
        if step.publish:
            step.publish(outer, scope, "failed", failure.output if failure.step == step.id else None)
        raise
    finally:
        cursor.warned |= warned
    output = None if output is _SKIPPED else output
    if step.publish:
        step.publish(outer, scope, state, output)
    return output


async def _run_handled(step: Step, policy: Policy, cursor: Cursor, scope: Scope) -> Any:
    failure, output = None, None
    try:
        if (when := policy.when) and not cursor.decide(
            f"{cursor.prefix}{step.id}?", step.digest, lambda s: bool(when(s)), scope
        ):
            return _SKIPPED
        if policy.lock:
            async with holding(policy.lock, step, cursor, scope):
                output = await run_attempts(step, policy, cursor, scope)
        else:
            output = await run_attempts(step, policy, cursor, scope)
    except Failure as error:
        blame(failure := error, step, cursor, scope)
        output = failure.output if failure.step == step.id else None
    except asyncio.CancelledError:
        if policy.finally_ and not cursor.run.interrupted:
            await _clean_up(policy.finally_, step, cursor, scope)
        raise
    try:
        if failure:
            output = await _recover(failure, output, step, policy, cursor, scope)
    except Failure:
        if policy.finally_:
            await handle(policy.finally_, failure, step, cursor, scope)
        raise
    if policy.finally_:
        if step.id:
            scope["steps"][step.id] = output
        await handle(policy.finally_, None, step, cursor, scope)
    return output


async def _recover(failure: Failure, output: Any, step: Step, policy: Policy, cursor: Cursor, scope: Scope) -> Any:
    if policy.on_error:
        output = await handle(policy.on_error, failure, step, cursor, scope)
    allowed = policy.allow_failure
    if not (allowed({**scope, "error": failure.describe()}) if callable(allowed) else allowed):
        raise failure
    cursor.warned = True
    return output


async def _clean_up(handler: Action, step: Step, cursor: Cursor, scope: Scope) -> None:
    """`finally` after a cancellation. It is recorded apart, so that it runs again when the step does."""
    apart = cursor.fork()
    apart.prefix += "cancelled."
    apart.records = NO_RECORDS
    with suppress(Failure):  # already logged
        await handle(handler, None, step, apart, scope)
