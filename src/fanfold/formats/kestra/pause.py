"""Pause, on the general one."""

from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.fields import one_of
from fanfold.formats.kestra.context import LEDGER, instant
from fanfold.formats.kestra.inputs import FlowInputs
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.pausing import REFUSED_TYPE, binder
from fanfold.plan import Action, Policy, Sequence, Value
from fanfold.tasks import Context, pause
from fanfold.values import Scope

_ENDS = {"RESUME": "SUCCESS", "WARN": "WARNING", "FAIL": "FAILED", "CANCEL": "CANCELLED"}


def lower_pause(spec: Spec) -> Action:
    spec.takes("delay", "pauseDuration", "behavior", "onResume", "inputs", "onPause", "tasks")
    inputs = FlowInputs(spec, key := "inputs" if "inputs" in spec else "onResume")
    if any(about["type"] in ("FILE", "SECRET") for about in inputs.about.values()):
        raise spec.error(key, REFUSED_TYPE)
    if inputs.has_templates:
        raise spec.error(key, "the inputs of a Pause take no `dependsOn`, and no template in `defaults`.")
    bind, message = binder(inputs.declared), str(spec.get("description", ""))
    behavior = spec.setting("behavior", one_of(*_ENDS), "RESUME")

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        outcome = await pause.wait(pause.Question(message, inputs.about, bind, given["seconds"]), context)
        resumed = {"on": instant(outcome.time), "to": _ENDS[given["behavior"]] if outcome.expired else "SUCCESS"}
        if resumed["to"] in ("FAILED", "CANCELLED"):
            raise Failure("nobody resumed it in time.", kind="cancelled" if resumed["to"] == "CANCELLED" else "pause")
        return {"resumed": resumed} | ({"onResume": outcome.inputs, "inputs": outcome.inputs} if outcome.inputs else {})

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if output:
            outer[LEDGER].note(spec.id, output)

    def warn(scope: Scope) -> None:
        if scope["steps"][spec.id]["resumed"]["to"] == "WARNING":
            raise Failure("nobody resumed it in time.", kind="pause")

    seconds = spec.setting("pauseDuration" if "pauseDuration" in spec else "delay", units.duration)
    # The time-out is that of the wait, which goes on across a crash.
    limit = Policy(timeout_seconds=spec.setting("timeout", units.duration)) if "timeout" in spec else None
    spec.source.pop("timeout", None)
    first = spec.flow.lower_tasks([spec.get("onPause")] if "onPause" in spec else [], spec.at, spec.around)
    waiting = spec.effect(perform, {"seconds": seconds, "behavior": behavior})
    return Sequence(
        (
            *first,
            spec.step(spec.id, waiting, policy=limit, publish=publish),
            spec.step(f"{spec.id}:behavior", Value(warn), policy=Policy(allow_failure=True)),
            *spec.tasks("tasks"),
        )
    )
