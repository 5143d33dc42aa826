"""A job without a workflow file: one fan-out of one step, from the arguments of `fanfold each` or `fanfold.each`."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position
from fanfold.formats.definition import EachJob
from fanfold.formats.fields import Fields
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.each import lower_fan_out
from fanfold.formats.native.project import Project
from fanfold.formats.native.sources import KINDS, lower_given, lower_source, lower_unread
from fanfold.formats.native.steps import lower_step
from fanfold.formats.native.workflow import top_of
from fanfold.plan import Plan, Reads, Sequence, Step
from fanfold.plan.builder import ONLY_STEP, plan_of
from fanfold.values import Verbatim

_NOWHERE = Position("")


def lower_job(job: EachJob, project: Project) -> Plan:
    """The step's options and the fan-out's expressions are templates. Paths, queries and names are only text."""
    folder = Path(project.definition.folder)
    project.entry_id = job.name or ONLY_STEP
    ctx = top_of(project, folder / ONLY_STEP, Fields({}, _NOWHERE, "a job"), (), {})
    ctx = replace(ctx, trusted=ONLY_STEP in project.definition.trust_data)
    options = Fields({**job.options, "save": _verbatim(job.options.get("save"))}, _NOWHERE, "the job")
    step = {key: _verbatim(value) if key in ("python", "call") else value for key, value in job.step.items()}
    source = Fields({"each": _verbatim(job.source)}, _NOWHERE, "the source")

    def read(separator: Any) -> Any:
        if job.source.keys() & KINDS:
            return lower_source(source, "each", ctx, separator)
        if "unread" in job.source:
            return lower_unread(source.map("each"), ctx)
        return lower_given(lambda scope: scope["inputs"]["items"], source.map("each"), ctx)

    def body(inside: CompileContext) -> Sequence:
        return Sequence((lower_step(Fields(step, _NOWHERE, "a step"), inside),))

    each = lower_fan_out(options, ctx, read, body, [step])
    project.definition.check_trusted({ONLY_STEP, *project.ids}, "step")
    plan = plan_of(
        Step(id=ONLY_STEP, at=_NOWHERE, action=each, reads=Reads()),
        id=project.entry_id,
        folder=folder,
        workflows=project.workflows,
        secrets=project.credentials,
    )
    return replace(plan, files_named=project.files_named())


def _verbatim(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _verbatim(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_verbatim, value))
    return Verbatim(value) if isinstance(value, str) else value
