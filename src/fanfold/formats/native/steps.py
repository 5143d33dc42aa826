"""A step, with its id and its one action, and the actions that hold further steps."""

import re
import zlib
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from fanfold import tasks, units
from fanfold.errors import WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.environment import lasting_value, variables_named
from fanfold.formats.fields import Fields
from fanfold.formats.findings import Findings
from fanfold.formats.implementations import Implementation, lacking
from fanfold.formats.native import basics
from fanfold.formats.native.call import lower_call
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.each import EACH_KEYS, lower_each
from fanfold.formats.native.pages import paginated, take_paging
from fanfold.formats.native.pause import PAUSE_KEYS, lower_pause
from fanfold.formats.native.policy import lower_policy
from fanfold.formats.native.result_type import TASK_OUTPUTS
from fanfold.formats.native.task import lower_task, option_names, task_type
from fanfold.plan import Action, Branch, Parallel, Policy, Repeat, Sequence, Step, Task, Value
from fanfold.values import to_text

COMMON_KEYS = (
    *("id", "description", "when", "retry", "timeout", "rate", "on_error", "finally"),
    *("allow_failure", "wait", "lock", "needs", "cache", "quota"),
)
# Changing how a step is guarded or what it holds does not change what the step itself did.
_NOT_ITS_OWN = {*COMMON_KEYS, *EACH_KEYS, "then", "else", "parallel"} - {"when", "batch", "split_failed"}


def lower_steps(fields: Fields, key: str, ctx: CompileContext) -> Sequence:
    """The list of steps under a key. Each can read those before it."""
    steps = []
    with Findings() as findings:
        for step in _step_list(fields, key):
            steps += _collecting(findings, step, ctx)
    return Sequence(tuple(steps))


def _collecting(findings: Findings, fields: Fields, ctx: CompileContext, *, parallel: bool = False) -> list[Step]:
    """The step, or none after an obstacle. Later steps may then read its ids, so that they are judged on their own."""
    with findings.collecting():
        return [lower_step(fields, ctx, parallel=parallel)]
    ctx.earlier.update(ctx.taken, _ids_in(fields.source))
    return []


def _ids_in(source: Any) -> Iterator[str]:
    if isinstance(source, dict) and "id" in source:
        yield str(source["id"])
    for member in source.values() if isinstance(source, dict) else source if isinstance(source, list) else ():
        yield from _ids_in(member)


def lower_handlers(fields: Fields, ctx: CompileContext) -> dict[str, Any]:
    if fields.get("on_error") in ("continue", "ignore", "skip"):
        raise fields.error("on_error", "on_error takes a list of steps. To go on after a failure: allow_failure: true.")
    ctx = replace(ctx.perhaps().seeing("error"), whole_body=False)
    return {
        name: lower_steps(fields, key, ctx) if key in fields else None
        for name, key in (("on_error", "on_error"), ("finally_", "finally"))
    }


def _step_list(fields: Fields, key: str) -> list[Fields]:
    sources = [fields.get(key)] if isinstance(fields.get(key), dict) else fields.list(key)
    return [Fields(source, fields.position(key), "a step") for source in sources]


def lower_step(fields: Fields, ctx: CompileContext, *, parallel: bool = False) -> Step:
    name, function = _action(fields, ctx)
    id = _claim_id(fields, name, ctx)
    fields.what = f"step {id!r}"
    with (findings := Findings()).collecting(id):
        step = _lower_step(name, function, id, fields, ctx, findings, parallel)
    findings.refuse_if_blocked()
    return step


def _lower_step(
    name: str,
    function: Implementation | None,
    id: str,
    fields: Fields,
    ctx: CompileContext,
    findings: Findings,
    parallel: bool,
) -> Step:
    lower, own_keys = _lowering(name, function)
    fields, paging = take_paging(fields) if name == "http" and not function else (fields, None)
    if "needs" in fields and not parallel:
        raise fields.error("needs", "'needs' orders the steps of a 'parallel'. Elsewhere steps run in written order.")
    with findings.collecting():
        fields.only((name, *own_keys, *COMMON_KEYS))
    trusted = ctx.trusted or id in ctx.project.definition.trust_data
    ctx = replace(ctx.noting(), trusted=trusted, whole_body=ctx.whole_body and name == "call")
    if "cache" in fields and name in ACTIONS:
        raise fields.error("cache", f"'cache' goes on a step with an effect of its own, such as http, not on {name!r}.")
    takes_rate = name == "each" or ("rate" in own_keys and units.is_token_rate(fields.get("rate")))
    policy = lower_policy(fields, ctx, takes_rate=takes_rate)
    inside = replace(ctx, earlier=set(ctx.earlier)) if policy.detached else ctx
    action = lower(fields, inside.perhaps() if policy.when or policy.allow_failure else inside)
    if not policy.detached:
        ctx.earlier.add(id)
    policy = replace(policy, **lower_handlers(fields, ctx))
    own = _own_text(name, () if name in ACTIONS or function else task_type(name).tuning, fields, ctx)
    step = Step(
        id=id,
        numbered="id" not in fields,
        at=fields.at,
        action=action,
        digest=lowering.digest(own),
        version=_version(own, action, ctx),
        reads=ctx.notes.reads(),
        uses_key="idempotency_key" in repr(own).lower(),  # also as a command's FANFOLD_IDEMPOTENCY_KEY
        output_type=TASK_OUTPUTS.get(name, "value"),
        policy=None if policy == Policy() else policy,
    )
    return paginated(step, paging, ctx) if paging else step


def _lowering(
    name: str, function: Implementation | None
) -> tuple[Callable[[Fields, CompileContext], Action], tuple[str, ...]]:
    """How to lower the action, and the keys that may stand beside it."""
    if not function:
        return ACTIONS.get(name) or (lambda fields, ctx: lower_task(name, fields, ctx), option_names(name))
    kind = tasks.find(name)

    def lower(step: Fields, ctx: CompileContext) -> Action:
        beside = set(option_names(name)).difference(COMMON_KEYS) if kind else ()
        properties = step.long_form(name, kind.short if kind else "value", beside)
        return function.task(ctx.seeing("attempt", "idempotency_key").template(properties.source, step.at).render)

    return lower, option_names(name) if kind else ()


def _action(fields: Fields, ctx: CompileContext) -> tuple[str, Implementation | None]:
    """Its name, and the user's function if one stands in for it."""
    keys, find = [str(key) for key in fields.source if key not in COMMON_KEYS], ctx.project.definition.implementation
    names = [key for key in keys if key in ACTIONS or key in tasks.BUILT_IN]
    if keys[:1] != names[:1]:  # the search for another package's task is slow
        names = [key for key in keys if key in names or tasks.find(key)]
    is_known, names = bool(names), names or list(filter(find, keys))
    if is_known and len(names) > 1:  # an option may be called like an action, as the `files` of `run` is
        held = {key for name in names for key in _lowering(name, None)[1] if key != name}
        names = [name for name in names if name not in held] or names
    if len(names) > 1:
        raise fields.error(
            names[1], f"a step has one action, and this has {names[0]!r} and {names[1]!r}. Start a new step with '- '."
        )
    if names == ["steps"] and (unknown := [key for key in keys if key != "steps"]):
        keys, names = unknown, []
    if not names:
        known = [*ACTIONS, *tasks.names()]
        if not keys:
            raise WorkflowError(f"the step has no action. Give it one of: {', '.join(known)}.", fields.at)
        message = f"unknown action {keys[0]!r}. {suggest(keys[0], known, 'actions')}"
        raise lacking(message, keys[0], fields.position(keys[0]))
    return names[0], None if names[0] in ACTIONS else find(names[0], built_in=is_known)


def _claim_id(fields: Fields, action: str, ctx: CompileContext) -> str:
    numbered = (action if number == 1 else f"{action}_{number}" for number in count(1))
    id = to_text(fields.get("id")) or next(id for id in numbered if id not in ctx.taken)
    if not re.fullmatch(r"\w[\w-]*", id):
        raise fields.error("id", f"the id {id!r} may hold only letters, digits, _ and -.")
    if id in ctx.taken:
        raise fields.error("id", f"another step has the id {id!r}. Give each its own.")
    ctx.taken.add(id := str(id))
    ctx.project.ids.add(id)
    return id


def _own_text(action: str, tuning: Collection[str], fields: Fields, ctx: CompileContext) -> list[Any]:
    not_its_own = _NOT_ITS_OWN if action in ACTIONS else {*COMMON_KEYS, *tuning} - {"when"}
    own = {key: value for key, value in fields.source.items() if key not in not_its_own}
    if action == "call":
        own |= {"call": fields.get("call"), "inputs": fields.get("inputs")}
    if isinstance(own.get(action), dict):
        own[action] = {key: value for key, value in own[action].items() if key not in tuning}
    return [dict(sorted(own.items())), ctx.vars_in(own)]


def _version(own: list[Any], action: Action, ctx: CompileContext) -> int:
    """A step that only computes a value is made anew for a new credential too."""
    text = repr(own)
    names = variables_named([text]).union(action.variables if isinstance(action, Task) else ())
    parts = [*map(lasting_value, sorted(names)), *ctx.notes.code, *([text] if isinstance(action, Value) else [])]
    return zlib.crc32(repr(parts).encode(errors="replace")) if parts else 0


def _if(fields: Fields, ctx: CompileContext) -> Action:
    fields.need("if")
    fields.need("then")
    holds = ctx.condition(fields, "if")
    # Only one arm runs, so both may use an id, for later steps to read whichever ran.
    arms = {key: replace(ctx.perhaps(), earlier=set(ctx.earlier), taken=set(ctx.taken)) for key in ("then", "else")}
    lowered = {}
    with Findings() as findings:
        for key, arm in arms.items():
            with findings.collecting():
                lowered[key == "then"] = lower_steps(fields, key, arm)
    for arm in arms.values():
        ctx.earlier.update(arm.earlier)
        ctx.taken.update(arm.taken)
    return Branch(lambda scope: bool(holds and holds(scope)), lowered)


def _parallel(step: Fields, ctx: CompileContext) -> Action:
    fields = step.options("parallel", "steps", "concurrency")
    sees: dict[str, set[str]] = {}
    steps, needs = [], {}
    with Findings() as findings:
        for source in _step_list(fields, "steps"):
            wanted = tuple(map(str, source.listed("needs")))
            for need in set(wanted) - sees.keys():
                raise source.error("needs", f"no step {need!r} stands above it here. {suggest(need, sees, 'steps')}")
            branch = replace(ctx, earlier=ctx.earlier.union(*(sees[need] for need in wanted)))
            steps += (lowered := _collecting(findings, source, branch, parallel=True))
            id = lowered[0].id if lowered else to_text(source.get("id"))
            sees[id], needs[id] = branch.earlier, wanted
    ctx.earlier.update(*sees.values())
    return Parallel(tuple(steps), needs, limit=fields.parsed("concurrency", units.count))


def _repeat(step: Fields, ctx: CompileContext) -> Action:
    fields = step.options("repeat", "times", *_REPEAT_KEYS)
    fields.need("steps")
    if not any(key in fields for key in ("times", "until", "while")):
        raise step.error("repeat", "a repeat needs a number of times, 'until' or 'while', or it would never end.")
    times = ctx.setting(fields, "times", units.whole)
    inside = ctx.perhaps().seeing("iteration")
    # A pass can read what the pass before it gave.
    ctx.earlier.update(str(each.get("id")) for each in _step_list(fields, "steps") if "id" in each)
    return Repeat(
        body=lower_steps(fields, "steps", inside),
        times=times,
        while_=inside.condition(fields, "while"),
        until=inside.condition(fields, "until"),
        pause_seconds=fields.parsed("every", units.duration) or 0,
    )


def _per_entity(fields: Fields, ctx: CompileContext) -> Action:
    from fanfold.formats.native.per_entity import lower_per_entity

    return lower_per_entity(fields, ctx)


_REPEAT_KEYS = ("steps", "until", "while", "every")
ACTIONS: dict[str, tuple[Callable[[Fields, CompileContext], Action], tuple[str, ...]]] = {
    "set": (basics.lower_set, ()),
    "log": (basics.lower_log, ("level",)),
    "assert": (basics.lower_assert, ("message",)),
    "sleep": (basics.lower_sleep, ()),
    "pause": (lower_pause, PAUSE_KEYS),
    "if": (_if, ("then", "else")),
    "parallel": (_parallel, ("concurrency",)),
    "repeat": (_repeat, _REPEAT_KEYS),
    "steps": (lambda fields, ctx: lower_steps(fields, "steps", ctx), ()),
    "start_workflow_per_entity": (_per_entity, ()),
    "call": (lower_call, ("inputs",)),
    "each": (lambda fields, ctx: lower_each(fields, ctx, lower_steps), EACH_KEYS),
}
