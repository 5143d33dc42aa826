"""Steps without effects, and control flow. Replay walks through these again and meets the recorded decisions."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from typing import Any

from fanfold.engine.attempts import pause
from fanfold.engine.cursor import MISSING, Cursor
from fanfold.engine.dispatch import run_action, runs
from fanfold.engine.host import Host
from fanfold.engine.limits import together
from fanfold.engine.steps import run_steps
from fanfold.errors import DataError, Failure
from fanfold.plan import Branch, Call, Expand, Expr, Log, Parallel, Repeat, Sequence, Sleep, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope

DEEPEST_CALL = 32
CALLS_PER_STACK = 4  # then a task of its own, or calls with many steps between them would overrun Python's stack
PASSES_PER_TURN = 256  # a loop that never waits still lets others run


@runs(Value)
async def run_value(value: Value, step: Step, cursor: Cursor, scope: Scope) -> Any:
    return cursor.decide(cursor.prefix + step.id, step.digest, value.compute, scope)


@runs(Log)
async def run_log(log: Log, step: Step, cursor: Cursor, scope: Scope) -> None:
    path = cursor.prefix + step.id
    if not cursor.records or cursor.recall(path, step.digest) is MISSING:
        cursor.log(log.level, path, log.message(scope))
        cursor.note(path, step.digest, None)


@runs(Sleep)
async def run_sleep(sleep: Sleep, step: Step, cursor: Cursor, scope: Scope) -> None:
    await _sleep(cursor.prefix + step.id, sleep.seconds, step, cursor, scope)


async def _sleep(path: str, seconds: Expr, step: Step, cursor: Cursor, scope: Scope) -> None:
    await pause(cursor, cursor.decide(path, step.digest, lambda scope: time.time() + seconds(scope), scope))


@runs(Sequence)
def run_sequence(sequence: Sequence, _: Step, cursor: Cursor, scope: Scope) -> Awaitable[Any]:
    return run_steps(sequence.steps, cursor, scope)


@runs(Branch)
async def run_branch(branch: Branch, step: Step, cursor: Cursor, scope: Scope) -> Any:
    arm = branch.arms.get(cursor.decide(cursor.prefix + step.id, step.digest, branch.choose, scope))
    return await run_action(arm, step, cursor, scope) if arm else None


@runs(Expand)
async def run_expand(expand: Expand, step: Step, cursor: Cursor, scope: Scope) -> Any:
    action = expand.build(scope)
    if cursor.depth >= DEEPEST_CALL:
        raise DataError(f"steps are generated over {DEEPEST_CALL} deep. Does this one generate itself?", step.at)
    return await _descend(run_action(action, step, cursor, scope), step, cursor)


@runs(Parallel)
async def run_parallel(parallel: Parallel, _: Step, cursor: Cursor, scope: Scope) -> dict[str, Any]:
    """After a failure nothing new starts, and nothing that has started is ended."""
    slots = asyncio.Semaphore(parallel.limit or len(parallel.steps))
    branches = {step.id: cursor.fork() for step in parallel.steps}
    ended = {step.id: asyncio.Event() for step in parallel.steps}
    outputs: dict[str, Any] = dict.fromkeys(branches)
    failures: dict[str, Failure] = {}
    first = [id for id in branches if not parallel.needs.get(id)][: parallel.limit]  # these start as one
    scopes = {id: dict(scope) for id in branches}
    succeeded: set[str] = set()

    async def run_child(step: Step) -> None:
        branch, needs = branches[step.id], parallel.needs.get(step.id, ())
        for need in needs:
            await ended[need].wait()
            branch.join(branches[need])
        if needs and parallel.join:
            parallel.join(scopes[step.id], [scopes[id] for id in scopes if id in needs])
        async with slots:
            if succeeded.issuperset(needs) and (parallel.keep_going or step.id in first or not failures):
                try:
                    outputs[step.id] = await run_steps([step], branch, scopes[step.id])
                    succeeded.add(step.id)
                except Failure as failure:
                    failures[step.id] = failure
                branch.save()
        ended[step.id].set()

    await together(map(run_child, parallel.steps))
    for branch in branches.values():
        cursor.join(branch)
    if parallel.join:
        parallel.join(scope, list(scopes.values()))
    if failures:
        raise next(failures[id] for id in branches if id in failures)
    return outputs


@runs(Repeat)
async def run_repeat(repeat: Repeat, step: Step, cursor: Cursor, scope: Scope) -> Any:
    outer, path = cursor.prefix, cursor.prefix + step.id
    times = repeat.times and cursor.decide(path, step.digest, repeat.times, scope)
    scope, output, iteration = dict(scope), None, 0
    try:
        while True:
            scope["iteration"], here = iteration, f"{path}[{iteration}]"
            if repeat.while_ and not cursor.decide(f"{here}?", step.digest, repeat.while_, scope):
                return output
            if iteration == times:
                if repeat.until or repeat.while_:
                    raise Failure(f"the loop had not ended after {times} passes", step.at, kind="repeat")
                return output
            if iteration and repeat.pause_seconds:
                await _sleep(here, lambda _: repeat.pause_seconds, step, cursor, scope)
            cursor.prefix = f"{here}."
            output = await run_action(repeat.body, step, cursor, scope)
            if repeat.until and cursor.decide(f"{here}!", step.digest, repeat.until, scope):
                return output
            if (iteration := iteration + 1) % PASSES_PER_TURN == 0:
                cursor.save()
                await asyncio.sleep(0)
    finally:
        cursor.prefix = outer


@runs(Call)
async def run_call(call: Call, step: Step, cursor: Cursor, scope: Scope) -> Any:
    workflow = cursor.run.plan.workflows[call.workflow(scope)]
    inputs = cursor.decide(cursor.prefix + step.id, step.digest, call.inputs, scope)
    if cursor.depth >= DEEPEST_CALL:
        raise DataError(
            f"calls are nested over {DEEPEST_CALL} deep. Does {workflow.id!r} call itself without end?", step.at
        )
    inherited = {name: scope[name] for name in workflow.inherits}
    return await _descend(run_workflow(workflow, workflow.bind(inputs), cursor, inherited), step, cursor)


async def _descend(work: Awaitable[Any], step: Step, cursor: Cursor) -> Any:
    """Await steps whose addresses lie under this one's."""
    outer = cursor.prefix
    cursor.prefix = f"{outer}{step.id}."
    cursor.depth += 1
    try:
        if cursor.depth % CALLS_PER_STACK == 0:
            cursor.save()
            work = asyncio.ensure_future(work)
        return await work
    finally:
        cursor.prefix = outer
        cursor.depth -= 1


async def run_workflow(workflow: Workflow, inputs: Mapping[str, Any], cursor: Cursor, inherited: Scope) -> Any:
    scope = {"trigger": {}, **inherited, HOST: Host(cursor.run, workflow.folder), "inputs": inputs, "steps": {}}
    try:
        await run_steps([workflow.body], cursor, scope)
        return cursor.decide(f"{cursor.prefix}>", workflow.body.digest, workflow.outputs, scope)
    except Failure as failure:
        if workflow.failure_outputs:
            failure.details["outputs"] = workflow.failure_outputs({**scope, "error": failure.describe()})
        raise
