"""A call of another workflow, as a step or as the body of a fan-out."""

from functools import partial
from typing import Any

from fanfold.errors import suggest
from fanfold.formats import lowering
from fanfold.formats.credentials import input_credentials
from fanfold.formats.fields import Fields
from fanfold.formats.inputs import Inputs
from fanfold.formats.native.compile_context import CompileContext
from fanfold.plan import Call, Expr
from fanfold.templates import find_field
from fanfold.values import File, Scope, to_text


def lower_call(fields: Fields, ctx: CompileContext) -> Call:
    """As all of a fan-out's body, the workflow sees the item, and inputs that are not given are taken from it."""
    as_body = ctx.whole_body
    if isinstance(fields.get("call"), dict):
        fields = fields.map("call").only(("workflow", "inputs"))
    key = "call" if "call" in fields.source else "workflow"
    at, project = fields.position(key), ctx.project
    written = ctx.template(fields.need(key), at)
    if not written.constant:
        raise fields.error(key, "the workflow to call must be written out. To choose between two, use 'if'.")
    path = project.find(str(written.render({})), ctx.folder, at)
    callee = project.inputs_of(path)
    for loop in ctx.loops:
        loop.calls.append(path)
    given = fields.map("inputs")
    inputs = {}
    for name in given.source:
        inputs[str(name)] = lower_input(name, given, callee, own := ctx.noting())
        ctx.notes.paths.update(own.notes.paths)
        ctx.notes.by_field[str(name)] = tuple(own.notes.paths)
    from_item = as_body and ctx.loops[-1].name
    for name, declared in callee.declared.items():
        if declared.required and name not in inputs and not from_item:
            raise fields.error(key, f"workflow {callee.workflow!r} needs the input {name!r}. Give it under 'inputs'.")
    if from_item and any(declared.type == "file" and name not in inputs for name, declared in callee.declared.items()):
        ctx.loops[-1].reads_batch_file = True

    workflow = project.include(path, ctx.workflow, ctx if as_body else None, at)
    reads_item = as_body and any(read[0] in (from_item, "batch") for read in ctx.loops[-1].reads)

    def render(scope: Scope) -> dict[str, Any]:
        values = {name: render(scope) for name, render in inputs.items()}
        return _from_item(callee, values, from_item, reads_item, scope) if from_item else values

    return Call(lowering.constant(workflow), render, always=workflow)


def lower_input(name: str, given: Fields, callee: Inputs, ctx: CompileContext) -> Expr:
    if name not in callee.declared:
        hint = suggest(name, callee.declared, "inputs")
        raise given.error(name, f"workflow {callee.workflow!r} has no input {name!r}. {hint}")
    template = ctx.template(given.source[name], given.position(name))
    if not template.constant or template.render({}) is None:
        return template.render
    credentials, at = ctx.project.credentials, f"{ctx.workflow.stem}.{callee.workflow}"
    for where, credential in input_credentials({name: given.source[name]}, at).items():
        credentials.add(where, credential)
    if callee.declared[name].type == "secret":
        credentials.add(f"{at}.{name}", to_text(template.render({})).strip())
    if callee.declared[name].type == "file":  # the author's own text may be a path
        return partial(_file, ctx.folder / str(template.render({})))
    return lowering.constant(given.parsed(name, lambda _: callee.declared[name].convert(template.render({}))))


def _file(path: Any, scope: Scope) -> File | str:
    return File.at(path) if path.exists() else str(path)


def _from_item(callee: Inputs, given: dict[str, Any], name: str, reads_item: bool, scope: Scope) -> dict[str, Any]:
    """Inputs that are not given take the item, its index, or its field of the same name."""
    item, found = scope[name], {}
    open = [input for input in callee.declared if input not in given]
    for input in open:
        if isinstance(item, dict) and input != name and (field := find_field(item, input)) is not None:
            found[input] = item[field]
        elif input == "index":
            found[input] = scope["index"]
    needed = [input for input in open if input not in found and callee.declared[input].required]
    if not reads_item and len(callee.declared.keys() - {"index"}) == 1:
        needed = [input for input in open if input not in found]  # on its default, every item would do the same
    # A lone input of any other name takes the whole item.
    whole = name if name in open else needed[0] if len(needed) == 1 and found.keys() <= {"index"} else None
    if whole:
        found[whole] = scope.get("batch", {}).get("file", item) if callee.declared[whole].type == "file" else item
    return found | given
