"""A step whose action is a task, built in or from another package."""

from typing import Any

import msgspec

from fanfold import tasks
from fanfold.errors import DataError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.credentials import CREDENTIAL
from fanfold.formats.fields import Fields
from fanfold.formats.native.function_digest import function_digest
from fanfold.formats.native.place import Place
from fanfold.plan import Expr, Task
from fanfold.templates import Destination
from fanfold.values import Verbatim, loaded, to_text

_STEP_KEYS = {"id", "when", "retry", "timeout", "rate", "allow_failure"}
# Options that may have a credential inside.
_HOLDERS = ("headers", "auth", "query", "env", "on", "url", "json", "form", "body", "command")


def task_type(name: str) -> tasks.TaskType:
    kind = tasks.find(name)
    assert kind, "it was found by this name before, or is built in"
    return kind


def option_names(name: str) -> tuple[str, ...]:
    return task_type(name).options.__struct_encode_fields__


def lower_task(name: str, step: Fields, place: Place) -> Task:
    """Options stand in a map under the action, or beside it."""
    step.need(name)
    kind = task_type(name)
    fields = step.long_form(name, kind.short, set(option_names(name)) - _STEP_KEYS)
    for key in _STEP_KEYS.intersection(fields.source).difference(option_names(name)):
        raise fields.error(key, f"{key!r} belongs to the step. Put it beside {name!r}, not under it.")
    place = place.seeing("attempt", "idempotency_key")
    options = _options(kind, fields, place)
    if name == "python":
        options |= _arguments(options, place)
        _note_code(fields.get("function"), place)
        _note_code(fields.get("setup"), place)
    return lowering.task(kind, options, fields.at)


def lower_effect(kind: tasks.TaskType, fields: Fields, place: Place) -> Task:
    """That of a source or a trigger, which is no step."""
    return lowering.task(kind, _options(kind, fields, place), fields.at)


def _options(kind: tasks.TaskType, fields: Fields, place: Place) -> dict[str, Expr]:
    declared = {field.encode_name: field for field in msgspec.structs.fields(kind.options)}
    fields.only(declared)
    for field in declared.values():
        if field.required:
            fields.need(field.encode_name)
    if isinstance(on := fields.get("on"), str) and on in place.connections:
        fields = Fields(fields.source | {"on": place.connections[on]}, fields.at, fields.what)
    holders = {key: value for key, value in fields.source.items() if key in _HOLDERS or CREDENTIAL.fullmatch(key)}
    place.project.credentials.find(place.workflow.stem, [holders])
    options: dict[str, Expr] = {}
    written: dict[str, Any] = {}
    for name in map(str, filter(fields.__contains__, fields.source)):
        source, into = fields.get(name), Destination(kind.destinations.get(name, "value"))
        if callable(source):  # from the Python interface
            options[name] = lowering.constant(source)
            continue
        if into is not Destination.VALUE and isinstance(source, int | float):
            source = to_text(source)
        template = place.template(source, fields.position(name), into)
        options[name] = template.render
        if template.constant:
            try:
                written[name] = msgspec.convert(template.render({}), declared[name].type, strict=False)
            except msgspec.ValidationError as error:
                raise fields.error(name, f"{name}: {lowering.explain(error)}") from None
    try:
        if kind.check:
            kind.check(written, place.folder)
    except (ValueError, DataError) as error:
        raise WorkflowError(str(error), fields.at) from None
    return options


def _note_code(function: Any, place: Place) -> None:
    """For a retry and for `reuse`. The function is imported by now, unless a template names it."""
    if not function or (isinstance(function, str) and type(function) is not Verbatim and "{{" in function):
        return
    from fanfold.tasks.python.loading import load
    from fanfold.tasks.python.source import source_digest

    function = function if callable(function) else load(function, place.folder)
    place.notes.code.append(source_digest(function))
    if place.project.reuses:
        digest = function_digest(function)
        for code in (place.project.code[place.workflow], *(loop.code for loop in place.loops)):
            code.append(digest)


def _arguments(options: dict[str, Expr], place: Place) -> dict[str, Expr]:
    """A function gets the item unless the step says otherwise, and always a copy that it may change."""
    given = {name: options[name] for name in ("args", "kwargs") if name in options}
    if not given and (item := place.item):
        given["args"] = lambda scope: [scope[item]]
    return {name: lambda scope, render=render: loaded(render(scope)) for name, render in given.items()}  # type: ignore[misc]
