"""A workflow file's top level."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.formats import lowering
from fanfold.formats.credentials import input_credentials
from fanfold.formats.fields import Fields
from fanfold.formats.findings import Findings
from fanfold.formats.native import moments
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.declarations import declared_inputs, describe_inputs
from fanfold.formats.native.project import Project
from fanfold.formats.native.steps import lower_handlers, lower_steps
from fanfold.plan import Plan, Policy, Sequence, Step, Trigger, Workflow
from fanfold.templates import Compiler
from fanfold.values import to_text


def lower_project(project: Project) -> Plan:
    definition = project.definition
    fields = project.document(path := definition.path)
    project.entry_id = str(fields.get("id", path.stem))
    entry, ctx = _lower(project, path, None)
    inputs = declared_inputs(fields, path)
    triggers: tuple[Trigger, ...] = ()
    if "triggers" in fields:
        from fanfold.formats.native.triggers import lower_triggers

        triggers = lower_triggers(fields, ctx)
    definition.check_trusted(project.ids, "step")
    secret_inputs = tuple(name for name, declared in inputs.declared.items() if declared.type == "secret")
    return Plan(
        entry=entry,
        admit=inputs.admit,
        workflows=project.workflows,
        secrets=project.credentials,
        secret_inputs=secret_inputs,
        files_named=project.files_named(),
        labels={str(key): to_text(value) for key, value in fields.map("labels").source.items()},
        triggers=triggers,
        about={
            "description": to_text(fields.get("description")),
            "inputs": describe_inputs(fields.map("inputs"), inputs),
        },
    )


def lower_called(project: Project, path: Path, caller: CompileContext | None) -> Workflow:
    return _lower(project, path, caller)[0]


def top_of(project: Project, path: Path, fields: Fields, inputs: Iterable[str], vars: dict[str, Any]) -> CompileContext:
    """The top of a workflow that is about to be lowered."""
    return CompileContext(
        project=project,
        folder=path.parent,
        workflow=path,
        connections=fields.map("connections").source,
        vars=vars,
        compilers=(Compiler(variables=vars), Compiler(variables=vars, trust_data=True)),
        inputs=frozenset(inputs),
    )


def _lower(project: Project, path: Path, caller: CompileContext | None) -> tuple[Workflow, CompileContext]:
    fields = project.document(path)
    inputs = declared_inputs(fields, path)
    vars, once = moments.fix_moments(fields.map("vars").source)
    ctx = top_of(project, path, fields, inputs.declared, vars)
    project.credentials.find(path.stem, {"vars": vars, "connections": ctx.connections})
    for name, declared in inputs.declared.items():
        if declared.default and declared.type != "file":
            default, at = declared.default(), f"{path.stem}.inputs"
            project.credentials.update(input_credentials({name: default}, at))
            if declared.type == "secret":
                project.credentials.add(f"{at}.{name}", default)
    inherits: tuple[str, ...] = ()
    if caller:
        inherits = tuple(caller.variables & {caller.loops[-1].name, "index", "slot", "batch", "parent"})
        ctx = replace(ctx.seeing(*inherits), loops=caller.loops, certain=caller.certain)
        ctx = replace(ctx, item=None if inputs.declared else caller.item)
    fields.need("steps")
    with Findings() as findings:
        with findings.collecting():
            body = lower_steps(fields, "steps", ctx)
        with findings.collecting():
            outputs = fields.map("outputs")
            render = (last := ctx.noting()).record(outputs.source, outputs.at)
        handlers = lower_handlers(fields, ctx)
    if once:
        body = Sequence((moments.making(once, fields.position("vars"), ctx), *body.steps))
    policy = Policy(**handlers) if any(handlers.values()) else None
    workflow = Workflow(
        id=inputs.workflow,
        folder=path.parent,
        bind=inputs.bind,
        body=Step(
            id="",
            at=fields.at,
            action=body,
            digest=lowering.digest([outputs.source, ctx.vars_in(outputs.source)]),
            reads=last.notes.reads(),
            policy=policy,
        ),
        outputs=render,
        inherits=inherits,
    )
    return workflow, ctx
