"""The actions that have no effects and hold no steps."""

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.native.compile_context import CompileContext
from fanfold.plan import Action, Log, Sleep, Value
from fanfold.values import Scope, to_text


def lower_set(fields: Fields, ctx: CompileContext) -> Action:
    if not isinstance(value := fields.source["set"], list):  # that would be items
        ctx.project.credentials.find(ctx.workflow.stem, [{str(fields.get("id", "set")): value}])
    return Value(ctx.record(fields.source["set"], fields.position("set")))


def lower_log(step: Fields, ctx: CompileContext) -> Action:
    fields = step.options("log", "message", "level")
    fields.need("message")
    render = ctx.value(fields, "message")
    level = fields.parsed("level", one_of("debug", "info", "warning", "error")) or "info"
    return Log(lambda scope: to_text(render(scope)), level)


def lower_assert(step: Fields, ctx: CompileContext) -> Action:
    fields = step.options("assert", "that", "message")
    written = to_text(fields.need("that"))
    holds = ctx.condition(fields, "that")
    default = lowering.constant(f"{fields.at.file and f'{fields.at}: '}assertion failed: {written}")
    message = ctx.perhaps().value(fields, "message") if "message" in fields else default

    def check(scope: Scope) -> None:
        if holds and not holds(scope):
            raise Failure(to_text(message(scope)), kind="assert")

    return Value(check)


def lower_sleep(fields: Fields, ctx: CompileContext) -> Action:
    fields.need("sleep")
    return Sleep(ctx.setting(fields, "sleep", units.duration))  # type: ignore[arg-type]
