"""eccenca's Start Workflow per Entity: a fan-out that calls a workflow with each entity as its one input."""

import mimetypes
import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import SourceError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.inputs import as_int
from fanfold.formats.native import sources
from fanfold.formats.native.compile_context import CompileContext
from fanfold.plan import Action, Call, Each, FailurePolicy, ItemSource, Scheduling, stored_items
from fanfold.tasks import Context
from fanfold.values import File, LazyList, Scope, to_text, type_name

ACTION = "start_workflow_per_entity"
_KEYS = ("entities", "workflow", "parallel_execution", "forward_entities", "input_mime_type")
_PATHS = "<paths>"
_NO_INPUT = "Need a connected input task to get data from. Give 'entities' a list, a file or another source."
_TWO_INPUTS = "Can process a single input only. Give 'entities' one source, and each other one a step of its own."


def lower_per_entity(fields: Fields, ctx: CompileContext) -> Action:
    options = fields.map(ACTION).only(_KEYS)
    concurrency = ctx.setting(options, "parallel_execution", _at_least_one)
    read = _source(options, ctx)
    path, name, kind = _child(options, ctx)
    mime_type, forwards = options.parsed("input_mime_type", _mime_type), options.flag("forward_entities")
    if kind == "file" and not mime_type:
        message = f"the input {name!r} of {shown(path)} is a file. Set input_mime_type, or give it the type json."
        raise options.error("workflow", message)
    key = ctx.project.include(path, ctx.workflow, None, options.position("workflow"))
    _refuse_cycle(path, options, ctx)

    async def source(scope: Scope, context: Context) -> Any:
        if mime_type and kind == "json":
            context.log("input_mime_type has no effect on entities that are not files.", "warning")
        return await read(scope, context)

    def inputs(scope: Scope) -> dict[str, Any]:
        entity = scope["item"]
        if kind == "file":
            entity = copy(entity)
            entity.mime_type = mime_type
            return {name: entity}
        return {name: _flat(entity, scope[_PATHS])}

    def output(usual: Mapping[str, Any]) -> dict[str, Any]:
        counts = {count: usual[count] for count in ("total", "success", "failed")}
        return counts | {"entities": stored_items(usual) if forwards else []}

    return Each(
        source=ItemSource(
            read=source,
            check_item=_checker(kind, bool(mime_type), f"the input {name!r} of {shown(path)}", options),
            columns_as=_PATHS,
        ),
        body=Call(lowering.constant(key), inputs, always=key),
        scheduling=Scheduling(concurrency=concurrency or lowering.constant(1)),
        failures=FailurePolicy(stop_after=units.share(1)),
        output=output,
    )


def _at_least_one(value: Any) -> int:
    if as_int(value) < 1:
        raise ValueError(f"parallel_execution must be >= 1, not {value}.")
    return units.count(value)


def _mime_type(value: Any) -> str:
    if (text := to_text(value).strip()) and not re.fullmatch(r"[\w.+-]+/[\w.+-]+( *;.*)?", text):
        raise ValueError(f"{text!r} is no MIME type. Write it as type/subtype, such as text/csv.")
    return text


def _source(options: Fields, ctx: CompileContext) -> sources.Source:
    written, at = options.get("entities"), options.position("entities")
    if written is None:
        raise WorkflowError(_NO_INPUT, at)
    if _several_lists(written) or (isinstance(written, dict) and len(written.keys() & sources.KINDS) > 1):
        raise WorkflowError(_TWO_INPUTS, at)
    read = sources.lower_source(options, "entities", ctx)
    render = ctx.value(options, "entities") if isinstance(written, str) else None

    async def source(scope: Scope, context: Context) -> Any:
        if render and render(scope) is None:
            raise SourceError(_NO_INPUT, at)
        if _several_lists(entities := await read(scope, context)):
            raise SourceError(_TWO_INPUTS, at)
        return entities

    return source


def _several_lists(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(isinstance(each, (list, LazyList)) for each in value)


def _child(options: Fields, ctx: CompileContext) -> tuple[Path, str, str]:
    """Its file, and the name and type of its one input."""
    id, at = to_text(options.need("workflow")), options.position("workflow")
    refusal = (
        f"Workflow '{id}' does not exist in project '{ctx.folder.name}' "
        "or is missing a single replaceable input dataset."
    )
    try:
        path = ctx.project.find(id, ctx.folder, at)
    except WorkflowError as error:
        raise WorkflowError(f"{refusal} ({str(error).removeprefix(f'{at}: ')})", at) from None
    if path.parent != ctx.folder:
        raise WorkflowError(f"{refusal} Move {shown(path)} beside this file.", at)
    declared = ctx.project.inputs_of(path).declared
    if [input.type for input in declared.values()] not in (["json"], ["file"]):
        has = ", ".join(f"{name} ({input.type})" for name, input in declared.items()) or "none"
        raise WorkflowError(f"{refusal} It needs exactly one input, of type json or file, and has {has}.", at)
    ((name, input),) = declared.items()
    return path, name, input.type


def _refuse_cycle(child: Path, options: Fields, ctx: CompileContext) -> None:
    """Every file that is still being lowered has a recorded way to this one, so no cycle can close later."""
    ways, seen = [[child]], {child}
    for way in ways:
        if way[-1] == ctx.workflow:
            names = (ctx.project.inputs_of(path).workflow for path in (way[-1], *way))
            raise options.error("workflow", f"Circular workflow call: {' -> '.join(names)}. Remove one of the calls.")
        further = sorted(set(ctx.project.calls.get(way[-1], ())) - seen)
        seen.update(further)
        ways += [[*way, path] for path in further]


def _checker(kind: str, sends_files: bool, input: str, options: Fields) -> Callable[[Any, int], Mapping[str, str]]:
    at = options.position("entities")

    def check(entity: Any, index: int) -> Mapping[str, str]:
        try:
            if isinstance(entity, File):
                if sends_files and kind == "json":
                    raise ValueError(f"input_mime_type sends the file itself. Remove it, or give {input} the type file")
                return {}
            if kind == "file":
                raise ValueError(f"it is {type_name(entity)}, not a file. Use a glob, or give {input} the type json")
            return _flat(entity, ())
        except ValueError as error:
            raise SourceError(f"entity {index}: {error}.", at) from None

    return check


def _flat(entity: Any, paths: Iterable[str]) -> dict[str, str]:
    if isinstance(entity, File):
        mime_type = mimetypes.guess_type(entity.path)[0] or ""
        return {"filePath": entity.path, "fileType": "Local", "mimeType": mime_type, "entryPath": ""}
    flat = dict.fromkeys(paths, "")
    for path, value in entity.items() if isinstance(entity, dict) else (("value", entity),):
        flat[path] = value if type(value) is str else _one_value(value, path)
    return flat


def _one_value(value: Any, path: str) -> str:
    while isinstance(value, (list, LazyList)) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, (list, LazyList, dict)):
        raise ValueError(f"Multiple values for entity path {path}. Entities are flat: give a path one value at most")
    return to_text(value)
