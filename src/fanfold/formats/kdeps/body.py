"""What a resource does, once or for each item: `before`, its action, `after` and `apiResponse`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold.errors import WorkflowError
from fanfold.formats.document import where
from fanfold.formats.fields import Fields
from fanfold.formats.kdeps.actions import KINDS, CompileContext, http, lower_action
from fanfold.formats.kdeps.language.variables import ITEM_VALUES, keep_for_item, output_key
from fanfold.formats.kdeps.recovery import Recovery
from fanfold.formats.kdeps.resources import OTHER_ACTIONS, RESPONSE, Resource, checked
from fanfold.formats.lowering import digest
from fanfold.plan import Expr, Policy, Publish, Sequence, Step, Value
from fanfold.values import Scope


def value_step(
    resource: Resource, part: str, compute: Expr, source: Any = None, publish: Publish | None = None
) -> Step:
    at = where(source, resource.fields.at)
    return Step(id=f"{resource.id}:{part}", at=at, action=Value(compute), digest=digest(source), publish=publish)


def checking(resource: Resource, check: Expr | None) -> list[Step]:
    return [value_step(resource, "validations", check, resource.fields.get("validations"))] if check else []


def group(resource: Resource, part: str, steps: list[Step], policy: Policy, **more: Any) -> Step:
    return Step(id=f"{resource.id}:{part}", at=resource.fields.at, action=Sequence(tuple(steps)), policy=policy, **more)


def as_output(resource: Resource) -> Publish:
    key = output_key(resource.id)

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if state != "failed":
            outer["steps"][key] = output

    return publish


def lower_work(resource: Resource, context: CompileContext, recovery: Recovery) -> list[Step]:
    fields = resource.fields
    steps = list(_around(resource, "before", context))
    if name := resource.action:
        action = lower_action(name, fields.get(name), f"{resource.id}:{name}", fields.position(name), context)
        steps.append(replace(action, publish=as_output(resource)))
    steps += _around(resource, "after", context)
    if context.has_items or recovery.given:
        return steps
    return [_tolerant(step, recovery) if step.id.endswith(":httpClient") else step for step in steps]


def lower_response(resource: Resource, context: CompileContext) -> list[Step]:
    if RESPONSE not in resource.fields:
        return []
    fields = resource.fields.map(RESPONSE)
    success = context.language.condition(fields.get("success", True), fields.position("success"))
    data = context.language.loose(fields, "response")

    def respond(scope: Scope) -> dict[str, Any]:
        return {"success": success(scope), "data": data(scope)}

    return [value_step(resource, RESPONSE, respond, fields.source, as_output(resource))]


def _tolerant(step: Step, recovery: Recovery) -> Step:
    """A bad status, or no answer, is just the request's output."""
    outcome = Step(id=f"{step.id}.outcome", at=step.at, action=Value(recovery.own_output))
    policy = replace(
        step.policy or Policy(),
        on_error=Sequence((outcome,)),
        allow_failure=lambda scope: http.is_outcome(scope["error"]),
    )
    return replace(step, policy=policy)


def _around(resource: Resource, key: str, context: CompileContext) -> Iterator[Step]:
    for number, source in enumerate(resource.fields.listed(key), 1):
        at = resource.fields.position(key)
        if isinstance(source, dict):
            yield _inline(Fields(source, at, f"an entry of {key!r}"), f"{resource.id}:{key}{number}", context)
        else:
            run = partial(_evaluate, context.language.statement(source, at))
            yield value_step(resource, f"{key}{number}", run, source, _restore_values)


def _inline(entry: Fields, id: str, context: CompileContext) -> Step:
    if len(checked(entry, (*KINDS, *OTHER_ACTIONS)).source) != 1:
        raise WorkflowError(f"{entry.what} is an expression, or a map with one action.", entry.at)
    (name,) = map(str, entry.source)
    return lower_action(name, entry.get(name), f"{id}:{name}", entry.at, context)


def _evaluate(statement: Expr, scope: Scope) -> Any:
    """What it sets for the item is its output, since a replay does not evaluate it again."""
    statement(scope)
    return scope["steps"].get(ITEM_VALUES)


def _restore_values(outer: Scope, scope: Scope, state: str, values: Any) -> None:
    if values:
        keep_for_item(outer, values)
