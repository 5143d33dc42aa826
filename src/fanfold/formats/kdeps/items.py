"""A resource with `items`: one fan-out, whose output is a list of the items' results."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.kdeps import replies, rules
from fanfold.formats.kdeps.actions import CompileContext
from fanfold.formats.kdeps.body import as_output, checking, group, lower_response, lower_work, value_step
from fanfold.formats.kdeps.entries import entries_of
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.language.operators import LIST, to_text
from fanfold.formats.kdeps.language.parser import Uses
from fanfold.formats.kdeps.language.variables import ALL, output, output_of, state_key
from fanfold.formats.kdeps.order import Lowered, arrange
from fanfold.formats.kdeps.recovery import INNER, Recovery, failed_entry
from fanfold.formats.kdeps.resources import Resource
from fanfold.formats.kdeps.validations import Validations
from fanfold.plan import Each, Expr, FailurePolicy, ItemSource, Policy, Scheduling, Sequence, Step
from fanfold.values import Scope, type_name

DEFAULT_WINDOW = 8


def lower_items(
    resource: Resource,
    context: CompileContext,
    validations: Validations,
    recovery: Recovery,
    inner: list[Lowered],
    uses: list[Uses],
) -> list[Step]:
    fields, language = resource.fields, context.language
    items = _items(resource, language)
    work = [*lower_work(resource, context, recovery), *lower_response(resource, context)]
    result: Expr | None = output_of(resource.id)
    if resource.action and len(work) == 1 and not inner:  # the usual item, in which nothing looks the output up
        work, result = [replace(work[0], publish=None)], None
    if recovery.retry:
        work = [group(resource, "tries", work, Policy(retry=recovery.retry))]
    body = [*checking(resource, validations.check_item), *work]
    if inner:
        body.append(Step(id=f"{resource.id}:resources", at=fields.at, action=arrange(inner, side_by_side=True)))
        body.append(value_step(resource, "result", partial(_gather, resource), publish=as_output(resource)))
    # The list is recorded as one value, which limits its size, only if the items look at each other.
    is_kept = any(each.other_items for each in uses)
    listing = value_step(resource, "items", lambda scope: list(items(scope)), fields.get("items"))
    window = 1 if any(each.remembers for each in uses) else DEFAULT_WINDOW
    each = Each(
        source=ItemSource(read=lowering.source((lambda scope: scope[ALL]) if is_kept else items)),
        body=Sequence(tuple(body)),
        scheduling=Scheduling(concurrency=language.setting(fields, "concurrency", units.count, window)),
        failures=FailurePolicy(
            on_item_error=recovery.handler(of_item=True),
            failure_result=_failure_result,
            stop_when=recovery.ends_request,
            tolerate=units.ALL,
        ),
        parent=lambda scope: {key: scope[key] for key in ("item", "index", "parent") if key in scope} or None,
        skip=validations.skip_item,
        result=result,
    )
    publish = as_output(resource)
    fan_out = Step(
        id=resource.id,
        at=fields.at,
        action=each,
        digest=listing.digest,
        enter=(lambda scope, _: {**scope, ALL: scope["steps"][listing.id]}) if is_kept else None,
        publish=lambda outer, scope, state, ended: publish(
            outer, scope, state, state != "failed" and entries_of(ended)
        ),
    )
    return [listing, fan_out] if is_kept else [fan_out]


def _items(resource: Resource, language: Language) -> Expr:
    fields = resource.fields
    render, is_list = language.loose(fields, "items"), isinstance(fields.get("items"), list)
    names = [to_text(each).strip("{} ").removeprefix("input.") for each in fields.listed("items")]

    def items(scope: Scope) -> Any:
        entries = render(scope) if is_list else [render(scope)]
        for name, entry in zip(names, entries, strict=True):
            if entry is None:
                raise replies.invalid([rules.missing(name)])
            if not (is_list or isinstance(entry, LIST)):
                raise replies.invalid(
                    [rules.problem(name, "array", f"field '{name}' must be a list, not {type_name(entry)}")]
                )
        if len(entries) == 1 and isinstance(entries[0], LIST):
            return entries[0]  # it may be a list on disk, which then streams
        return [item for entry in entries for item in (entry if isinstance(entry, LIST) else [entry])]

    return items


def _gather(resource: Resource, scope: Scope) -> dict[str, Any]:
    own = output(scope, resource.id)
    result = dict(own) if isinstance(own, dict) else {} if own is None else {"data": own}
    result |= {each.id: output(scope, each.id) for each in resource.inner}
    if failed := [each.id for each in resource.inner if scope["steps"][state_key(each.id)] == "warning"]:
        raise Failure(f"something failed in {' and '.join(failed)}", kind=INNER, output=result)
    return {"success": True, **result}


def _failure_result(scope: Scope) -> Any:
    entry = scope["result"]  # null if `onError` itself has failed
    return failed_entry(None, scope["error"], item=scope["item"]) if entry is None else entry
