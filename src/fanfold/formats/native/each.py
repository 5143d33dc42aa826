"""The `each` step."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import UsageError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.call import lower_call
from fanfold.formats.native.place import Loop, Place
from fanfold.formats.native.reuse import lower_reuse
from fanfold.formats.native.sources import lower_path, lower_source
from fanfold.plan import Action, Batching, Each, Expr, Save

EACH_KEYS = (
    *("steps", "call", "inputs", "as", "batch", "concurrency", "skip", "succeeds_when", "on_item_error"),
    *("stop_after", "tolerate", "result", "save", "exact", "key", "reuse", "split_failed", "waves"),
)
_RESERVED = ("inputs", "steps", "vars", "index", "batch", "parent", "error", "result", "attempt", "iteration")
_BATCH_BY: dict[Any, Callable[[Any], int]] = {"rows": units.count, "bytes": units.size, "partitions": units.count}


def lower_each(fields: Fields, place: Place, lower_steps: Callable[[Fields, str, Place], Action]) -> Each:
    if ("steps" in fields) == ("call" in fields):
        raise fields.error("each", "an 'each' needs a body: either 'steps' or 'call'.")
    if "inputs" in fields and "call" not in fields:
        raise fields.error("inputs", "'inputs' goes with 'call'.")
    loop = Loop(fields.parsed("as", _name) or "item")
    batch = fields.long_form("batch", "rows").only((*_BATCH_BY, "separator"))
    source = lower_source(fields, "each", place, batch.get("separator"))
    inside = replace(
        place, loops=(*place.loops, loop), earlier=set(place.earlier), taken=set(), certain=True, item=loop.name
    )
    inside = inside.seeing(
        loop.name, "index", *(["batch"] if "batch" in fields else []), *(["parent"] if place.loops else [])
    )
    if fields.flag("split_failed") and ("batch" not in fields or fields.get("reuse") or "key" in fields):
        raise fields.error("split_failed", "'split_failed' needs 'batch', and does not go with 'key' or 'reuse'.")
    key = inside.expression(fields, "key")
    skip = inside.condition(fields, "skip")
    loop.reads.clear()  # neither is part of the body
    inside = inside.perhaps() if skip else inside
    whole = replace(inside, whole_body=not isinstance(steps := fields.get("steps"), list) or len(steps) == 1)
    body = lower_steps(fields, "steps", whole) if "steps" in fields else lower_call(fields, whole)
    inside = replace(inside, whole_body=False)
    result = inside.seeing("result").value(fields, "result") if "result" in fields.source else None
    succeeds_when = inside.seeing("result").condition(fields, "succeeds_when")
    handler = (
        lower_steps(fields, "on_item_error", inside.perhaps().seeing("error")) if "on_item_error" in fields else None
    )
    if "batch" in fields and loop.columns:
        field, at = next(iter(loop.columns.items()))
        if not field.lstrip("-").isdigit():
            message = (
                f"with 'batch', {loop.name} is a list of rows and has no field {field!r}. Try {loop.name}[0].{field}."
            )
            raise WorkflowError(message, at)
    return Each(
        source=source,
        body=body,
        name=loop.name,
        parent=_parent(place),
        columns={} if "batch" in fields else loop.columns,
        batching=_batching(batch, loop, place, fields.flag("split_failed")) if "batch" in fields else None,
        concurrency=place.setting(fields, "concurrency", units.count) or lowering.constant(None),
        key=key,
        reuse=lower_reuse(fields, loop, place),
        waves=lowering.constant(True) if fields.flag("waves") else None,
        rate=place.setting(fields, "rate", units.rate),
        skip=skip,
        result=result,
        succeeds_when=succeeds_when,
        on_item_error=handler,
        stop_after=fields.parsed("stop_after", units.share),
        tolerate=fields.parsed("tolerate", units.share),
        save=_save(fields, place),
    )


def _name(value: Any) -> str:
    if not str(value).isidentifier() or value in _RESERVED:
        raise ValueError(f"{value!r} cannot name the item. Use a word other than {', '.join(_RESERVED)}.")
    return str(value)


def _parent(place: Place) -> Expr | None:
    if not place.loops:
        return None
    outer = place.loops[-1].name
    names = {"item": outer} | {name: name for name in (outer, "index", "batch", "parent") if name in place.variables}
    return lambda scope: {seen_as: scope[name] for seen_as, name in names.items()}


def _batching(batch: Fields, loop: Loop, place: Place, split_failed: bool) -> Batching:
    ways: list[Any] = [way for way in _BATCH_BY if way in batch]
    if len(ways) > 1:
        raise batch.error(ways[1], f"a batch is cut by one of rows, bytes and partitions, not by {' and '.join(ways)}.")
    by: Any = ways[0] if ways else "rows"
    amount = place.setting(batch, by, _BATCH_BY[by]) or lowering.constant(1)
    return Batching(by=by, amount=amount, as_file=loop.reads_batch_file, split_failed=split_failed)


def _save(step: Fields, place: Place) -> Save | None:
    if "save" not in step:
        return None
    fields = step.long_form("save", "file")
    path = fields.only(("file", "exact")).need("file")
    if isinstance(path, str) and "{" not in path:
        from fanfold.sinks import check_target

        try:
            check_target(place.folder / path)
        except UsageError as error:
            raise WorkflowError(str(error), fields.at) from None
    return Save(
        path=lower_path(fields, "file", place),
        digest=lowering.digest([path, place.vars_in(path)]),
        exact=fields.flag("exact", step.flag("exact")),
    )
