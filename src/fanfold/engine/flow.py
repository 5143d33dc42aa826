"""Steps without effects, and control flow. Replay walks through these again and meets the recorded decisions."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from typing import Any

from fanfold.engine.attempts import pause
from fanfold.engine.dispatch import run_action, runs
from fanfold.engine.host import Host
from fanfold.engine.limits import task_group
from fanfold.engine.replay import ReplayState
from fanfold.engine.steps import run_steps
from fanfold.engine.unwinding import Suspended, Unwind, any_of
from fanfold.errors import DataError, Failure
from fanfold.journal import Part
from fanfold.plan import Branch, Call, Expand, Expr, Log, Parallel, Repeat, Sequence, Sleep, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope

DEEPEST_CALL = 32
CALLS_PER_STACK = 4  # then a task of its own, or calls with many steps between them would overrun Python's stack
PASSES_PER_TURN = 256  # a loop that never waits still lets others run


@runs(Value)
async def run_value(value: Value, step: Step, replay: ReplayState, scope: Scope) -> Any:
    return replay.decide(replay.prefix + step.id, Part.OUTPUT, step, value.compute, scope)


@runs(Log)
async def run_log(log: Log, step: Step, replay: ReplayState, scope: Scope) -> None:
    path = replay.prefix + step.id
    replay.decide(path, Part.OUTPUT, step, lambda scope: replay.log(log.level, path, log.message(scope)), scope)


@runs(Sleep)
async def run_sleep(sleep: Sleep, step: Step, replay: ReplayState, scope: Scope) -> None:
    await _sleep(replay.prefix + step.id, sleep.seconds, step, replay, scope)


async def _sleep(path: str, seconds: Expr, step: Step, replay: ReplayState, scope: Scope) -> None:
    await pause(replay, replay.decide(path, Part.OUTPUT, step, lambda scope: time.time() + seconds(scope), scope))


@runs(Sequence)
def run_sequence(sequence: Sequence, _: Step, replay: ReplayState, scope: Scope) -> Awaitable[Any]:
    return run_steps(sequence.steps, replay, scope)


@runs(Branch)
async def run_branch(branch: Branch, step: Step, replay: ReplayState, scope: Scope) -> Any:
    arm = branch.arms.get(replay.decide(replay.prefix + step.id, Part.OUTPUT, step, branch.choose, scope))
    return await run_action(arm, step, replay, scope) if arm else None


@runs(Expand)
async def run_expand(expand: Expand, step: Step, replay: ReplayState, scope: Scope) -> Any:
    action = expand.build(scope)
    if replay.depth >= DEEPEST_CALL:
        raise DataError(f"steps are generated over {DEEPEST_CALL} deep. Does this one generate itself?", step.at)
    return await _descend(run_action(action, step, replay, scope), step, replay)


@runs(Parallel)
async def run_parallel(parallel: Parallel, _: Step, replay: ReplayState, scope: Scope) -> dict[str, Any]:
    """After a failure nothing new starts, and nothing that has started is ended."""
    slots = asyncio.Semaphore(parallel.limit or len(parallel.steps))
    branches = {step.name: replay.fork() for step in parallel.steps}
    ended = {step.name: asyncio.Event() for step in parallel.steps}
    outputs: dict[str, Any] = dict.fromkeys(branches)
    failures: dict[str, Failure] = {}
    first = [id for id in branches if not parallel.needs.get(id)][: parallel.limit]  # these start as one
    scopes = {id: dict(scope) for id in branches}
    succeeded: set[str] = set()
    left: list[BaseException] = []  # why steps were left without an outcome

    async def run_child(step: Step) -> None:
        branch, needs = branches[step.name], parallel.needs.get(step.name, ())
        for need in needs:
            await ended[need].wait()
            branch.join(branches[need])
        if needs and parallel.join:
            parallel.join(scopes[step.name], [scopes[id] for id in scopes if id in needs])
        async with slots:
            if succeeded.issuperset(needs) and (parallel.keep_going or step.name in first or not failures):
                try:
                    outputs[step.name] = await run_steps([step], branch, scopes[step.name])
                    succeeded.add(step.name)
                except Failure as failure:
                    failures[step.name] = failure
                except Unwind as unwind:
                    left.append(unwind)
                except asyncio.CancelledError as cancelled:
                    if not replay.cancelling:
                        raise
                    left.append(cancelled)
        ended[step.name].set()

    async with task_group() as group:
        for step in parallel.steps:
            group.create_task(run_child(step))
    for branch in branches.values():
        replay.join(branch)
    if left:
        others = [each for each in left if not isinstance(each, Suspended)]
        raise others[0] if others else Suspended(any_of([each.wake for each in left if isinstance(each, Suspended)]))
    if parallel.join:
        parallel.join(scope, list(scopes.values()))
    if failures:
        raise next(failures[id] for id in branches if id in failures)
    return outputs


@runs(Repeat)
async def run_repeat(repeat: Repeat, step: Step, replay: ReplayState, scope: Scope) -> Any:
    outer, path = replay.prefix, replay.prefix + step.id
    times = repeat.times and replay.decide(path, Part.OUTPUT, step, repeat.times, scope)
    scope, output, iteration = dict(scope), None, 0
    try:
        while True:
            scope["iteration"], here = iteration, f"{path}[{iteration}]"
            if repeat.while_ and not replay.decide(here, Part.CONDITION, step, repeat.while_, scope):
                return output
            if iteration == times:
                if repeat.until or repeat.while_:
                    raise Failure(f"the loop had not ended after {times} passes", step.at, kind="repeat")
                return output
            if iteration and repeat.pause_seconds:
                await _sleep(here, lambda _: repeat.pause_seconds, step, replay, scope)
            replay.prefix = f"{here}."
            output = await run_action(repeat.body, step, replay, scope)
            if repeat.until and replay.decide(here, Part.UNTIL, step, repeat.until, scope):
                return output
            if (iteration := iteration + 1) % PASSES_PER_TURN == 0:
                await asyncio.sleep(0)
    finally:
        replay.prefix = outer


@runs(Call)
async def run_call(call: Call, step: Step, replay: ReplayState, scope: Scope) -> Any:
    workflow = replay.run.plan.workflows[call.workflow(scope)]
    inputs = replay.decide(replay.prefix + step.id, Part.OUTPUT, step, call.inputs, scope)
    if replay.depth >= DEEPEST_CALL:
        raise DataError(
            f"calls are nested over {DEEPEST_CALL} deep. Does {workflow.id!r} call itself without end?", step.at
        )
    inherited = {name: scope[name] for name in workflow.inherits}
    return await _descend(run_workflow(workflow, workflow.bind(inputs), replay, inherited), step, replay)


async def _descend(work: Awaitable[Any], step: Step, replay: ReplayState) -> Any:
    """Await steps whose addresses lie under this one's."""
    outer = replay.prefix
    replay.prefix = f"{outer}{step.id}."
    replay.depth += 1
    try:
        if replay.depth % CALLS_PER_STACK == 0:
            work = asyncio.ensure_future(work)
        return await work
    finally:
        replay.prefix = outer
        replay.depth -= 1


async def run_workflow(workflow: Workflow, inputs: Mapping[str, Any], replay: ReplayState, inherited: Scope) -> Any:
    scope = {"trigger": {}, **inherited, HOST: Host(replay.run, workflow.folder), "inputs": inputs, "steps": {}}
    try:
        await run_steps([workflow.body], replay, scope)
        return replay.decide(replay.prefix, Part.OUTPUTS, workflow.body, workflow.outputs, scope)
    except Failure as failure:
        if workflow.failure_outputs:
            failure.details["outputs"] = workflow.failure_outputs({**scope, "error": failure.describe()})
        raise
