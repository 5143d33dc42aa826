"""What every task has: an id, a type, defaults, and the keys that become a step's policy."""

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import Position
from fanfold.formats.document import Map
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.implementations import lacking
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.context import LEDGER, STATE, entering
from fanfold.formats.kestra.loading import Around, FlowState
from fanfold.formats.kestra.spec import HOLDS_TASKS, Spec
from fanfold.plan import Action, Log, Policy, Reads, Retry, Sequence, Sleep, Step, Task, Value
from fanfold.values import Scope

_COMMON = (
    *("id", "type", "description", "disabled", "runIf", "timeout", "retry", "allowFailure", "allowWarning"),
    *("logLevel", "logToFile", "workerGroup", "workerSelector", "version", "assets", "taskCache"),
)
_NO_EFFECT = {"assets": "no lineage is kept", "taskCache": "the task runs in every execution"}
_ABOUT_THE_TASK = {"task", "taskrun", "parent", "parents"}
_MAY_CHANGE = {"outputs", "inputs", "trigger", "labels", "tasks", "parent", "parents", "item"}  # between retries
_RETRY_KEYS = {
    "constant": ("interval",),
    "exponential": ("interval", "maxInterval", "delayFactor"),
    "random": ("minInterval", "maxInterval"),
}


def lower_task(source: Any, at: Position, flow: FlowState, around: Around) -> Step | None:
    """None for a task that is disabled, or whose fault is now among the flow's problems."""
    with flow.project.findings.collecting(str(source.get("id")) if isinstance(source, dict) else None):
        spec = specify(source, at, "task", flow, around)
        if spec.flag("disabled"):
            return None
        if spec.id in flow.ids:
            raise spec.error("id", f"the id {spec.id!r} is taken by the task at line {flow.ids[spec.id].line}.")
        flow.ids[spec.id] = spec.at
        return _lower(spec)
    for inner in _tasks_inside(source):  # so that one report has every fault
        if id(inner) not in flow.seen:
            lower_task(inner, at, flow, around)
    return None


def specify(source: Any, at: Position, what: str, flow: FlowState, around: Around) -> Spec:
    """A task or trigger with the flow's defaults for its type."""
    flow.seen.add(id(source))
    fields = Fields(source, at, f"a {what}")
    name = fields.required("id", properties.identifier)
    fields.need("type")
    merged = Map(flow.with_defaults(source))
    merged.at = fields.at
    trusted = around.trusted or name in flow.project.definition.trust_data
    return Spec(merged, at, f"{what} {name!r}", flow, replace(around, trusted=trusted, reads=set()), name)


def _tasks_inside(source: Any) -> Iterator[Any]:
    for key in (*HOLDS_TASKS, "task") if isinstance(source, dict) else ():
        held = source.get(key)
        for members in held.values() if key == "cases" and isinstance(held, dict) else [held]:
            for member in members if isinstance(members, list) else [members]:
                yield from [member] if isinstance(member, dict) and "type" in member else _tasks_inside(member)


def _lowering(spec: Spec) -> Callable[[Spec], Action]:
    name = types.canonical(written := str(spec.get("type")))
    if name not in types.FLOWABLE:
        definition = spec.flow.project.definition
        if found := definition.implementation(written, types.PLUGIN + name, built_in=name in types.RUNNABLE):
            return partial(types.function("tasks.implemented.implemented"), found)
    if name not in types.TASKS:
        raise lacking(f"{spec.what}: {types.unknown(written, types.TASKS)}", written, spec.position("type"))
    return types.function(types.TASKS[name])


def _lower(spec: Spec) -> Step:
    lower, name = _lowering(spec), types.canonical(written := str(spec.get("type")))
    runnable, is_subflow = name not in types.FLOWABLE, name == "core.flow.Subflow"
    if spec.around.shares_directory and not runnable:
        raise spec.error("type", "a WorkingDirectory holds only runnable tasks. Move this one out of it.")
    spec.ignores(_NO_EFFECT)
    has_handlers = not (runnable or is_subflow)
    spec.common = (*_COMMON, "errors", "finally") if has_handlers else _COMMON
    spec.around = replace(spec.around, retry=lower_retry(spec, spec.id) if "retry" in spec else spec.around.retry)
    spec.around.notes.update((spec.id, spec.id + STATE))
    retry = None if has_handlers else spec.around.retry
    action = lower(spec)
    policy = Policy(
        when=spec.setting("runIf", properties.truthy) if "runIf" in spec else None,
        retry=retry and replace(retry, afresh=is_subflow),
        timeout_seconds=spec.setting("timeout", units.duration) if "timeout" in spec else None,
        allow_failure=spec.flag("allowFailure") or name == "core.flow.AllowFailure",
        allow_warning=spec.flag("allowWarning"),
        **(handlers(spec) if has_handlers else {}),
    )
    id, reads = spec.id, spec.flow.project.reads

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if runnable and output is not None:  # the others note theirs from steps inside
            outer[LEDGER].note(id, output)
        elif ("outputs", id) in reads and id not in outer[LEDGER].own and state in ("success", "warning"):
            outer[LEDGER].note(id, {})  # as in Kestra, for a task that gives none
        if ("tasks", id) in reads or ("tasks",) in reads:
            outer[LEDGER].note(id + STATE, {"state": state.upper()})

    is_log = isinstance(action, Log)
    sees_itself = not (is_log and _ABOUT_THE_TASK.isdisjoint(path[0] for path in spec.around.reads))
    return spec.step(
        id,
        action,
        policy=None if policy == Policy() else policy,
        reads=_reads(spec.around.reads) if isinstance(action, Task | Value | Log | Sleep) else None,
        enter=entering(id, written) if sees_itself or policy != Policy() else None,
        publish=publish,
    )


def _reads(paths: set[tuple[str, ...]]) -> Reads:
    """The engine knows a task's output under `steps`, and so learns which effects another one reads."""
    changing = [path for path in paths if path[0] in _MAY_CHANGE]
    as_steps = [("steps", *path[1:]) for path in changing if path[0] == "outputs" and path[1:]]
    return Reads(tuple(sorted((*changing, *as_steps))))


def without_needless_notes(step: Step, reads: set[tuple[str, ...]]) -> Step:
    """Once all the templates are known. A Log that none asks about then costs no more than its message."""
    asked = {("outputs", step.id), ("tasks", step.id), ("tasks",)}
    return replace(step, publish=None) if isinstance(step.action, Log) and asked.isdisjoint(reads) else step


def handlers(spec: Spec) -> dict[str, Any]:
    """`errors` and `finally`, as arguments of a policy."""
    found = {"on_error": spec.tasks("errors"), "finally_": spec.tasks("finally")}
    return {name: Sequence(steps) for name, steps in found.items() if steps}


def lower_retry(owner: Spec, task: str | None) -> Retry | None:
    """None if it is the flow that runs again, when this task (or any) has failed."""
    spec = owner.part("retry")
    kind = spec.required("type", one_of(*_RETRY_KEYS))
    spec.takes("type", "maxAttempt", "maxAttempts", "maxDuration", "warningOnRetry", "behavior", *_RETRY_KEYS[kind])
    delay = spec.required(_RETRY_KEYS[kind][0], units.duration) or 0.001
    longest = spec.parsed("maxInterval", units.duration)
    attempts = spec.parsed("maxAttempts", units.count) or spec.parsed("maxAttempt", units.count) or sys.maxsize
    retry = Retry(
        extra_tries=attempts - 1,
        delay_seconds=delay,
        factor=(spec.parsed("delayFactor", lambda value: float(str(value))) or 2) if kind == "exponential" else 1,
        max_delay_seconds=longest or math.inf,
        jitter=max(0, (longest or delay) / delay - 1) if kind == "random" else 0,
        within_seconds=spec.parsed("maxDuration", units.duration),
        applies=lambda scope: True,  # Kestra tries again whatever went wrong
        warns=spec.flag("warningOnRetry"),
    )
    if spec.parsed("behavior", one_of("RETRY_FAILED_TASK", "CREATE_NEW_EXECUTION")) != "CREATE_NEW_EXECUTION":
        return retry
    own = {task, *(str(inner.get("id")) for inner in _all_inside(owner.source))}

    def applies(scope: Scope) -> bool:
        return task is None or any(each["step"] in own for each in (scope["error"], *scope["error"]["causes"]))

    owner.flow.reruns.append(replace(retry, applies=applies, afresh=True))
    return None


def _all_inside(source: Any) -> Iterator[Any]:
    for inner in _tasks_inside(source):
        yield inner
        yield from _all_inside(inner)
