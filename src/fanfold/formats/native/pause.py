"""The `pause` action."""

from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.declarations import declared_inputs, describe_inputs
from fanfold.plan import Action, Task
from fanfold.tasks import Context
from fanfold.values import Scope, to_text, unlocated

PAUSE_KEYS = ("message", "inputs", "continue_after")


def lower_pause(step: Fields, ctx: CompileContext) -> Action:
    from fanfold.formats.pausing import REFUSED_TYPE, binder
    from fanfold.tasks import pause

    fields = step.options("pause", *PAUSE_KEYS)
    inputs = replace(declared_inputs(fields, ctx.folder / "pause"), workflow=str(step.get("id", "pause")))
    if any(each.type in ("file", "secret") for each in inputs.declared.values()):
        raise fields.error("inputs", REFUSED_TYPE)
    described, bind = unlocated(describe_inputs(fields.map("inputs"), inputs)), binder(inputs)
    if "continue_after" in fields and any(each.required for each in inputs.declared.values()):
        raise fields.error("continue_after", "a pause that goes on by itself needs a default for each input.")
    message = ctx.value(fields, "message") if "message" in fields else lowering.constant("")
    seconds = ctx.setting(fields, "continue_after", units.duration) or lowering.constant(None)

    def request(scope: Scope) -> dict[str, Any]:
        return {"message": to_text(message(scope)), "seconds": seconds(scope)}

    async def perform(given: dict[str, Any], context: Context) -> dict[str, Any]:
        outcome = await pause.wait(pause.Question(fields=described, bind=bind, **given), context)
        return {"inputs": inputs.bind({}) if outcome.expired else outcome.inputs, "expired": outcome.expired}

    return Task(request, perform)
