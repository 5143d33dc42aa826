"""The `each` step."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import DataError, Position, UsageError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields, boolean
from fanfold.formats.native.call import lower_call
from fanfold.formats.native.compile_context import CompileContext, Loop
from fanfold.formats.native.named import Named
from fanfold.formats.native.result_type import result_type
from fanfold.formats.native.reuse import files_of_commands, lower_reuse
from fanfold.formats.native.sources import Source, lower_path, lower_source
from fanfold.formats.native.task import lower_effect
from fanfold.plan import Action, Batching, Each, Expr, FailurePolicy, Save, has_effects
from fanfold.plan.builder import fan_out
from fanfold.plan.options import EachOptions, Limits, declared
from fanfold.storage.files import resolve
from fanfold.values import Scope, Verbatim, loaded

_OPTIONS = declared(Limits, EachOptions)
EACH_KEYS = (
    "steps",
    "call",
    "inputs",
    "as",
    "on_item_error",
    *(name for name in _OPTIONS if name not in ("rate", "quota")),
)
_RESERVED = ("inputs", "steps", "vars", "index", "batch", "parent", "error", "result", "attempt", "iteration")
_BATCH_BY: dict[Any, Callable[[Any], int]] = {"rows": units.count, "bytes": units.size, "partitions": units.count}
_STRUCTURED = ("batch", "split_failed", "reuse", "version", "depends_on", "save", "exact")  # these become parts

LowerSteps = Callable[[Fields, str, CompileContext], Action]


def lower_each(fields: Fields, ctx: CompileContext, lower_steps: LowerSteps) -> Each:
    if ("steps" in fields) == ("call" in fields):
        raise fields.error("each", "an 'each' needs a body: either 'steps' or 'call'.")
    if "inputs" in fields and "call" not in fields:
        raise fields.error("inputs", "'inputs' goes with 'call'.")

    def body(inside: CompileContext) -> Action:
        return lower_steps(fields, "steps", inside) if "steps" in fields else lower_call(fields, inside)

    def handler(inside: CompileContext) -> Action | None:
        return lower_steps(fields, "on_item_error", inside) if "on_item_error" in fields else None

    read = partial(lower_source, fields, "each", ctx)
    return lower_fan_out(fields, ctx, read, body, fields.listed("steps"), handler)


def lower_fan_out(
    fields: Fields,
    ctx: CompileContext,
    lower_read: Callable[[Any], Source],
    lower_body: Callable[[CompileContext], Action],
    steps: list[Any],
    lower_handler: Callable[[CompileContext], Action | None] = lambda ctx: None,
) -> Each:
    """`fields` has its options, and `steps` is its body as it is written. `lower_read` is given a batch's separator."""
    loop = Loop(fields.parsed("as", _name) or "item")
    if units.is_token_rate(fields.get("rate")):
        loop.token_rate = fields.get("rate")
        fields = Fields({key: value for key, value in fields.source.items() if key != "rate"}, fields.at, fields.what)
    batch = fields.long_form("batch", "rows").only((*_BATCH_BY, "separator"))
    _check_combinations(fields)
    _check_growth(fields, batch)
    read = lower_read(batch.get("separator"))
    inside = _inside(loop, ctx, batched="batch" in fields)
    options = _lower_options(fields, "run", ctx) | _lower_options(fields, "item", inside)
    loop.reads.clear()  # none of those is part of the body
    inside = inside.perhaps() if "skip" in options else inside
    body = lower_body(replace(inside, whole_body=len(steps) <= 1))
    if loop.token_rate and not loop.counts_tokens:
        raise WorkflowError("a rate of tokens needs an 'llm' or 'embed' step to count them.", fields.at)
    options |= _lower_options(fields, "result", inside.seeing("result"))
    options |= {
        "name": loop.name,
        "result_type": result_type(body, fields.get("result")) if "result" in options else result_type(body),
        "parent": _parent(ctx),
        "on_item_error": lower_handler(inside.perhaps().seeing("error")),
        "columns": _columns(loop, batched="batch" in fields),
        "batching": _batching(batch, loop, ctx, fields.flag("split_failed")) if "batch" in fields else None,
        "reuse": lower_reuse(fields, steps, loop, ctx),
        **_destination(fields, loop, steps, ctx.noting()),
    }
    each = fan_out(read, body, options)
    if not has_effects(each):  # then it is worked out again, whole, if anything that it reads has changed
        ctx.notes.paths.update(dict.fromkeys(path for path in loop.reads if path[0] in ("steps", "inputs")))
    return each


def _check_combinations(fields: Fields) -> None:
    if fields.flag("split_failed") and ("batch" not in fields or fields.get("reuse") or "key" in fields):
        raise fields.error("split_failed", "'split_failed' needs 'batch', and does not go with 'key' or 'reuse'.")
    if fields.flag("split_repeats") and not fields.flag("split_failed"):
        raise fields.error("split_repeats", "'split_repeats' needs 'split_failed'.")
    if fields.flag("stop_now") and "stop_after" not in fields:
        raise fields.error("stop_now", "'stop_now' needs 'stop_after', which says after how many failures.")
    limits = [name for name in ("per_concurrency", "per_rate") if name in fields]
    if "per" in fields and not limits:
        raise fields.error("per", "'per' needs a limit for each of its values: 'per_concurrency', 'per_rate' or both.")
    if limits and "per" not in fields:
        raise fields.error(limits[0], f"{limits[0]!r} needs 'per', which says for what, as in item.customer.")
    if limits and (fields.flag("split_failed") or fields.get("waves")):
        raise fields.error("per", "'per' does not go with 'split_failed' or 'waves', which start items in groups.")


def _check_growth(fields: Fields, batch: Fields) -> None:
    """What cannot be done while the total grows."""
    if "more" in fields and "batch" in fields:
        raise fields.error("more", "'more' adds single items, so it does not go with 'batch'.")
    grows = "stream" if fields.flag("stream") else "more" if "more" in fields else None
    if grows and (share := fields.parsed("stop_after", units.share)) and share.percent:
        raise fields.error("stop_after", f"with {grows!r} the total is not known, so give 'stop_after' a number.")
    if grows != "stream":
        return
    if "partitions" in batch:
        raise fields.error("stream", "with 'stream' the total is not known, so cut batches by rows or by bytes.")
    if "batch" in fields and ("key" in fields or fields.get("reuse")):
        raise fields.error("stream", "a stream's batches depend on timing, so they do not go with 'key' or 'reuse'.")
    if fields.get("reuse") and "key" not in fields:
        raise fields.error("reuse", "with 'stream', 'reuse' needs a 'key', as in item.id, to tell equal items apart.")


def _inside(loop: Loop, ctx: CompileContext, *, batched: bool) -> CompileContext:
    inside = replace(
        ctx.noting(),
        loops=(*ctx.loops, loop),
        earlier=set(ctx.earlier),
        taken=set(),
        certain=True,
        item=loop.name,
    )
    return inside.seeing(loop.name, "index", "slot", *["batch"] * batched, *["parent"] * bool(ctx.loops))


def _lower_options(fields: Fields, sees: str, outer: CompileContext) -> dict[str, Any]:
    """Those that are given and see this much, each as it is declared."""
    lowered: dict[str, Any] = {}
    for name, option in _OPTIONS.items():
        is_null_result = option.form == "template" and name in fields.source
        if option.sees != sees or name in _STRUCTURED or not (name in fields or is_null_result):
            continue
        ctx, parse = outer.noting(), option.parse or boolean
        match option.form:
            case "value":
                lowered[name] = fields.required(name, parse)
            case "setting":
                lowered[name] = ctx.setting(fields, name, parse)
            case "template":
                lowered[name] = ctx.record(fields.source[name], fields.position(name))
            case "expression" | "condition" if ctx.project.definition.job and type(fields.get(name)) is dict:
                lowered[name] = _of_item(name, fields.get(name)["function"], ctx)
            case "expression":
                lowered[name] = ctx.expression(fields, name)
            case "condition":
                lowered[name] = ctx.condition(fields, name)
        if f"{name}_reads" in (*Each.__struct_fields__, *FailurePolicy.__struct_fields__):
            lowered[f"{name}_reads"] = ctx.notes.reads()
    return lowered


def _of_item(option: str, given: Any, ctx: CompileContext) -> Expr:
    """A program's function in place of an expression."""
    from fanfold.tasks.python import annotations, exceptions, loading

    try:
        function = given if callable(given) else loading.load(given, ctx.folder)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
    types, item = annotations.types_of(function), ctx.item or ""

    def call(scope: Scope) -> Any:
        try:
            return function(*types.arguments([loaded(scope[item])], {})[0])
        except Exception as error:
            raise DataError(f"{option}: {exceptions.describe(error)}") from None

    return call


def _columns(loop: Loop, *, batched: bool) -> dict[str, Position]:
    if not batched:
        return loop.columns
    for field, at in list(loop.columns.items())[:1]:
        if not field.lstrip("-").isdigit():
            hint = f"Try {loop.name}[0].{field}."
            raise WorkflowError(f"with 'batch', {loop.name} is a list of rows and has no field {field!r}. {hint}", at)
    return {}


def _name(value: Any) -> str:
    if not str(value).isidentifier() or value in _RESERVED:
        raise ValueError(f"{value!r} cannot name the item. Use a word other than {', '.join(_RESERVED)}.")
    return str(value)


def _parent(ctx: CompileContext) -> Expr | None:
    if not ctx.loops:
        return None
    outer = ctx.loops[-1].name
    names = {"item": outer} | {name: name for name in (outer, "index", "batch", "parent") if name in ctx.variables}
    return lambda scope: {seen_as: scope[name] for seen_as, name in names.items()}


def _batching(batch: Fields, loop: Loop, ctx: CompileContext, split_failed: bool) -> Batching:
    ways: list[Any] = [way for way in _BATCH_BY if way in batch]
    if len(ways) > 1:
        raise batch.error(ways[1], f"a batch is cut by one of rows, bytes and partitions, not by {' and '.join(ways)}.")
    by: Any = ways[0] if ways else "rows"
    amount = ctx.setting(batch, by, _BATCH_BY[by]) or lowering.constant(1)
    return Batching(by=by, amount=amount, as_file=loop.reads_batch_file, split_failed=split_failed)


def _destination(step: Fields, loop: Loop, steps: list[Any], ctx: CompileContext) -> dict[str, Any]:
    if "save" not in step:
        return {}
    fields = step.long_form("save", "file")
    if "file" in fields or not fields.source.keys() & {"table", "on", "upsert"}:
        return {"save": _save(fields, step, _files_read(loop, [steps, step.source], ctx), ctx)}
    from fanfold.tasks.sql import tables

    request = lower_effect(tables.TASK, fields, ctx).request
    return {"sink": lambda scope, context: tables.open_sink(request(scope), context)}


def _save(fields: Fields, step: Fields, spares: list[str], ctx: CompileContext) -> Save:
    path = fields.only(("file", "exact")).need("file")
    if isinstance(path, str) and (type(path) is Verbatim or "{" not in path):
        from fanfold.sinks import check_target

        try:
            check_target(resolve(path, ctx.folder), reach=False)
        except UsageError as error:
            raise WorkflowError(str(error), fields.at) from None
    _check_saved_once(fields, ctx)
    return Save(
        spares=tuple(spares),
        path=lower_path(fields, "file", ctx),
        digest=lowering.digest([path, ctx.vars_in(path)]),
        reads=ctx.notes.reads(),
        exact=fields.flag("exact", step.flag("exact")),
    )


def _files_read(loop: Loop, written: Any, ctx: CompileContext) -> list[str]:
    project = ctx.project
    called = [project.definition.texts[str(path)] for path in project.reachable(loop.calls)]
    named = Named([written, ctx.vars_in(written), called], [ctx.folder])
    return [*project.tables, *named.data_files(), *files_of_commands(loop, ctx)]


def _check_saved_once(fields: Fields, ctx: CompileContext) -> None:
    """Where that is sure from the text. The engine sees to the other cases."""
    written, at, saves = fields.get("file"), fields.position("file"), ctx.project.saves
    template = ctx.template(written, at)
    if ctx.certain and ctx.loops and template.constant:
        hint = "Put the outer item in its name, as in 'out/{{ item.id }}.csv', or save in the outer fan-out."
        raise WorkflowError(f"every item of the outer fan-out would save {written}, over the others. {hint}", at)
    is_fixed = "(" not in str(written) and all(read.path[0] == "inputs" for read in template.reads)
    if ctx.certain and is_fixed and not ctx.loops and ctx.workflow == ctx.project.definition.path:
        name = os.path.realpath(resolve(str(template.render({}) if template.constant else written), ctx.folder))
        if name in saves:
            raise WorkflowError(f"{saves[name]} saves {written} too. Give each fan-out its own name.", at)
        saves[name] = at
