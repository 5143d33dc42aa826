"""A flow's triggers. A server fires them; the run's first step gives `trigger` the shape that Kestra's has."""

import datetime as dt
from collections.abc import Mapping
from typing import Any

from fanfold import units
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.context import add_labels
from fanfold.formats.kestra.loading import Around
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.steps import specify
from fanfold.plan import Action, Branch, Reply, Route, Schedule, Sequence, Step, Trigger, Value
from fanfold.values import Scope

Lowered = tuple[Trigger, Action]  # the action gives what templates see as `trigger`


def lower_triggers(owner: Spec) -> tuple[tuple[Trigger, ...], list[Step]]:
    triggers: dict[str, Trigger] = {}
    arms: dict[str, Action] = {}

    def lower(source: Any) -> None:
        spec = specify(source, owner.position("triggers"), "trigger", owner.flow, Around())
        written = " ".join(str(spec.get(key)).rpartition(".")[2] for key in ("type", "cron") if key in spec)
        if spec.flag("disabled"):
            triggers.setdefault(spec.id, Trigger(id=spec.id, written=written, disabled=True))
            return
        if (name := types.canonical(str(spec.get("type")))) not in types.TRIGGERS or spec.get("conditions"):
            spec.notice("type", f"{spec.what} never fires: {types.unknown(spec.get('type'), types.TRIGGERS)}")
            triggers.setdefault(spec.id, Trigger(id=spec.id, written=written))
            return
        lowering = types.function(types.TRIGGERS[name])
        if spec.id in arms:
            raise spec.error("id", f"there are two triggers {spec.id!r}. Rename one.")
        spec.common = ("id", "type", "description", "disabled", "labels", "conditions", "logLevel", "workerGroup")
        labels = spec.parsed("labels", properties.labels) or {}
        triggers[spec.id], action = lowering(spec, id=spec.id, labels=labels)

        def publish(scope: Scope, _: Scope, state: str, output: Any) -> None:
            scope["trigger"] = output or {}
            add_labels(scope, labels)

        arms[spec.id] = Sequence((spec.step(f"trigger:{spec.id}", action, ["id"], publish=publish),))

    for source in owner.list("triggers"):
        owner.flow.project.attempt(lower, source)
    first = owner.step("trigger:", Branch(lambda scope: scope["trigger"].get("id"), arms), ["id"])
    return tuple(triggers.values()), [first] if arms else []


def schedule(spec: Spec, **common: Any) -> Lowered:
    spec.takes("cron", "withSeconds", "timezone", "inputs", "lateMaximumDelay", "recoverMissedSchedules").need("cron")
    inputs = spec.setting("inputs", properties.mapping, {})
    missed: Any = spec.parsed("recoverMissedSchedules", one_of("ALL", "LAST", "NONE")) or "ALL"
    trigger = Schedule(
        cron=spec.parsed("cron", lambda value: units.cron(value, (6 if spec.flag("withSeconds") else 5,))),
        timezone=spec.parsed("timezone", units.zone) or dt.UTC,
        inputs=lambda scope: inputs(spec.flow.constants | scope),
        late_seconds=spec.parsed("lateMaximumDelay", units.duration),
        catch_up=missed.lower(),
        **common,
    )
    return trigger, Value(lambda scope: {key: scope["trigger"].get(key) for key in ("date", "next", "previous")})


def webhook(spec: Spec, **common: Any) -> Lowered:
    flow, key = spec.flow, spec.takes("key").template(spec.need("key"), "key")
    if not key.constant or any(mark in str(key.render({})) for mark in "/:*"):
        raise spec.error("key", "a webhook's key must be written out, without a template, '/', ':' or '*'.")
    spec.credential("key")

    def reply(status: Mapping[str, Any]) -> Reply:
        state = {"current": status["state"].upper().replace("INTERRUPTED", "RUNNING")}
        return Reply(200, {"id": status["run"], "namespace": flow.namespace, "flowId": flow.id, "state": state})

    def shape(scope: Scope) -> dict[str, Any]:
        request = scope["trigger"]
        headers = {name: [value] for name, value in request["headers"].items()}
        return {"body": request["body"], "headers": headers, "parameters": request["query"]}

    path = f"/api/v1/executions/webhook/{flow.name}/{key.render({})}"
    # The key is the credential, as it is in Kestra.
    route = Route(path=path, methods=("GET", "POST", "PUT"), public=True, wait=False, reply=reply, **common)
    return route, Value(shape)
