"""A step whose action is a task, built in or from another package."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold import tasks, units
from fanfold.errors import DataError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.named import Named, files_in_command, tables_in
from fanfold.formats.native.reuse import function_versions
from fanfold.plan import Cache, Expr, Task
from fanfold.templates import Destination
from fanfold.values import CREDENTIAL, Verbatim, loaded, to_text

_STEP_KEYS = {"id", "when", "retry", "timeout", "rate", "quota", "cache", "allow_failure"}
# Options that may have a credential inside.
_HOLDERS = ("headers", "auth", "query", "env", "on", "url", "json", "form", "body", "command", "args", "kwargs")


def task_type(name: str) -> tasks.TaskType:
    kind = tasks.find(name)
    assert kind, "it was found by this name before, or is built in"
    return kind


def option_names(name: str) -> tuple[str, ...]:
    return task_type(name).options.__struct_encode_fields__


def lower_task(name: str, step: Fields, ctx: CompileContext) -> Task:
    """Options stand in a map under the action, or beside it."""
    step.need(name)
    kind = task_type(name)
    fields = step.long_form(name, kind.short, set(option_names(name)) - _STEP_KEYS)
    for key in _STEP_KEYS.intersection(fields.source).difference(option_names(name)):
        raise fields.error(key, f"{key!r} belongs to the step. Put it beside {name!r}, not under it.")
    ctx = ctx.seeing("attempt", "idempotency_key")
    if "rate" in option_names(name) and "rate" not in fields:
        fields = Fields(fields.source | {"rate": _token_rate(step, ctx)}, fields.at, fields.what)
    options = _options(kind, fields, ctx)
    if name == "python":
        options |= _arguments(options, ctx)
        _note_code(fields.get("function"), ctx)
        _note_code(fields.get("setup"), ctx)
    elif name == "run":
        _note_command(fields, ctx)
    elif name == "sql":
        ctx.project.tables += tables_in([fields.get("query"), ctx.vars_in(fields.get("query"))], ctx.folder)
    task = lowering.task(kind, options, fields.at)
    if (age := step.parsed("cache", units.cache_age)) is None:
        return task
    version = _code_version(name, fields, ctx) if kind.local else None
    files = tuple(_files_named(fields, ctx, appended=False)) if name == "run" else ()
    cache = Cache(max_age_seconds=age, version=version, files=files, local=kind.local, on_hit=kind.on_cache_hit)
    return replace(task, cache=cache)


def _token_rate(step: Fields, ctx: CompileContext) -> Any:
    """The step's, or else that of the nearest fan-out. Only the task can keep to it."""
    loops = [loop for loop in ctx.loops if loop.token_rate]
    for loop in loops:
        loop.counts_tokens = True
    return step.get("rate") if units.is_token_rate(step.get("rate")) else loops[-1].token_rate if loops else None


def _code_version(name: str, fields: Fields, ctx: CompileContext) -> Callable[[], Any]:
    """What `reuse` compares too: a function's code, or the files that a command or a query names."""
    if name == "python":
        if (function := _loaded(fields.get("function"), ctx)) is None and "source" not in fields:
            raise fields.error("function", "with 'cache', the function cannot be a template: its code is compared.")
        functions = [each for each in (function, _loaded(fields.get("setup"), ctx)) if each]
        versions = function_versions(functions, fields, "cache", vouched="version" in fields)
        return lambda: versions
    named = Named([{name: fields.source}, ctx.vars_in(fields.source)], [ctx.folder])

    def read() -> list[Any]:
        scripts, _, data = named.read()
        return [scripts, data]

    return read


def lower_effect(kind: tasks.TaskType, fields: Fields, ctx: CompileContext) -> Task:
    """That of a source or a trigger, which is no step."""
    return lowering.task(kind, _options(kind, fields, ctx), fields.at)


def _options(kind: tasks.TaskType, fields: Fields, ctx: CompileContext) -> dict[str, Expr]:
    declared = {field.encode_name: field for field in msgspec.structs.fields(kind.options)}
    fields.only(declared)
    for field in declared.values():
        if field.required:
            fields.need(field.encode_name)
    if isinstance(on := fields.get("on"), str) and on in ctx.connections:
        fields = Fields(fields.source | {"on": ctx.connections[on]}, fields.at, fields.what)
    holders = {key: value for key, value in fields.source.items() if key in _HOLDERS or CREDENTIAL.fullmatch(key)}
    ctx.project.credentials.find(ctx.workflow.stem, [holders])
    options: dict[str, Expr] = {}
    written: dict[str, Any] = {}
    for name in map(str, filter(fields.__contains__, fields.source)):
        source, into = fields.get(name), Destination(kind.destinations.get(name, "value"))
        if callable(source):  # from the Python interface
            options[name] = lowering.constant(source)
            continue
        if into is Destination.BODY:
            into = _declared_body(fields.get("headers"))
        if into is not Destination.VALUE and isinstance(source, int | float):
            source = to_text(source)
        template = ctx.template(source, fields.position(name), into)
        options[name] = template.render
        if template.constant:
            try:
                written[name] = msgspec.convert(template.render({}), declared[name].type, strict=False)
            except msgspec.ValidationError as error:
                raise fields.error(name, f"{name}: {lowering.explain(error)}") from None
    try:
        if kind.check:
            kind.check(written, ctx.folder)
    except (ValueError, DataError) as error:
        raise WorkflowError(str(error), fields.at) from None
    return options


def _loaded(function: Any, ctx: CompileContext) -> Any:
    """It is imported by now, unless a template names it."""
    if not function or (isinstance(function, str) and type(function) is not Verbatim and "{{" in function):
        return None
    from fanfold.tasks.python.loading import load

    return function if callable(function) else load(function, ctx.folder)


def _note_code(written: Any, ctx: CompileContext) -> None:
    """For a retry and for `reuse`."""
    if (function := _loaded(written, ctx)) is None:
        return
    from fanfold.tasks.python.source import source_digest

    ctx.notes.code.append(source_digest(function))
    for functions in (ctx.project.functions[ctx.workflow], *(loop.functions for loop in ctx.loops)):
        functions.append(function)


def _files_named(command: Fields, ctx: CompileContext, *, appended: bool = True) -> list[str]:
    written = [command.get("command"), command.get("input_files")]
    return files_in_command(written, command.get("cwd"), ctx.vars_in(written), ctx.folder, appended=appended)


def _note_command(fields: Fields, ctx: CompileContext) -> None:
    paths = _files_named(fields, ctx)
    for named in (ctx.project.command_files[ctx.workflow], *(loop.command_files for loop in ctx.loops)):
        named += paths


def _arguments(options: dict[str, Expr], ctx: CompileContext) -> dict[str, Expr]:
    """A function gets the item unless the step says otherwise, and always a copy that it may change."""
    given = {name: options[name] for name in ("args", "kwargs") if name in options}
    if not given and (item := ctx.item):
        given["args"] = lambda scope: [scope[item]]
    return {name: lambda scope, render=render: loaded(render(scope)) for name, render in given.items()}  # type: ignore[misc]


def _declared_body(headers: Any) -> Destination:
    """A Content-Type that is written out says how data has to be escaped."""
    for name, value in headers.items() if isinstance(headers, Mapping) else ():
        if str(name).lower() == "content-type":
            media_type = str(value).partition(";")[0].strip().lower()
            if media_type == "application/x-www-form-urlencoded":
                return Destination.FORM
            if media_type.endswith(("/xml", "+xml")):
                return Destination.XML
    return Destination.BODY
