"""Loop, whose iterations see nothing of each other, and give only the outputs that it declares."""

from typing import Any

from fanfold import sources, units
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.context import LEDGER
from fanfold.formats.kestra.loading import Around
from fanfold.formats.kestra.loops import stopping
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.steps import handlers
from fanfold.formats.kestra.tasks.files import store_ion
from fanfold.formats.kestra.typed import lower_outputs
from fanfold.plan import Action, Branch, Each, FailurePolicy, Feed, ItemSource, Policy, Scheduling, Sequence, Value
from fanfold.tasks import Context
from fanfold.values import Scope, from_json, type_name

_ITEM = "<item>"


def loop(spec: Spec) -> Action:
    spec.takes("values", "tasks", "concurrencyLimit", "transmitFailed", "outputs", "fetchType").need("tasks")
    values, transmits = spec.structured("values", _values), spec.flag("transmitFailed", True)
    fetch = spec.parsed("fetchType", one_of("AUTO", "FETCH", "STORE")) or "AUTO"
    inside = Around(spec.around.retry, spec.around.trusted)
    steps, outputs = spec.tasks("tasks", inside), lower_outputs(spec)
    per_item = Spec(dict(spec.source), spec.at, spec.what, spec.flow, inside, spec.id)
    for key in ("errors", "finally"):  # they belong to each iteration, and not to the task
        spec.source.pop(key, None)

    def choose(scope: Scope) -> dict[str, Any]:
        value = values(scope)
        return {"values": value, "store": fetch == "STORE" or (fetch == "AUTO" and storage.is_uri(value))}

    def chosen(scope: Scope) -> Any:
        return scope["steps"][f"{spec.id}:values"]

    async def source(scope: Scope, context: Context) -> Any:
        if isinstance(value := chosen(scope)["values"], dict):
            return [[key, to_text(member)] for key, member in value.items()]
        if isinstance(value, list):
            return [to_text(member) for member in value]
        stored = storage.find(scope, value, "values")
        return Feed(lambda: _as_texts(sources.read_file(stored.path(), format="ion", name=stored.name)))

    def enter_item(scope: Scope, address: str) -> Scope:
        parents = [scope["item"], *scope["item"]["parents"]] if "item" in scope else []
        item = {**_describe(scope[_ITEM]), "index": scope["index"], "parents": parents}
        return {
            **scope,
            **scope[LEDGER].apart().variables(),
            "item": item | ({"parent": parents[0]} if parents else {}),
        }

    async def store(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        return {"uri": await store_ion([[given["outputs"]]], scope, context)}

    stored = spec.step(f"{spec.id}:store", spec.effect(store, {"outputs": outputs}))
    fetched = spec.step(f"{spec.id}:fetch", Value(outputs))
    arms = {True: Sequence((stored,)), False: Sequence((fetched,))}
    last = spec.step(f"{spec.id}:outputs", Branch(lambda scope: "outputs" in spec and chosen(scope)["store"], arms))
    iteration = spec.step("", Sequence((*steps, last)), enter=enter_item, policy=Policy(**handlers(per_item)))

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if output and not spec.flow.project.reads.isdisjoint({("outputs", spec.id), ("outputs",)}):
            ended = [
                {"item": {**_describe(row["item"]), "iteration": row["index"]}, "outputs": row["result"] or {}}
                for row in output["items"]
                if row["state"] != "pending"
            ]
            counts = {"iterationCount": output["total"], "runningIterations": 0, "terminatedIterations": len(ended)}
            outer[LEDGER].note(spec.id, {**counts, "outputs": ended})

    each = Each(
        source=ItemSource(read=source),
        body=Sequence((iteration,)),
        scheduling=Scheduling(
            concurrency=spec.setting("concurrencyLimit", properties.limit, 1),
            release_slot_early=lambda scope: spec.flow.project.detaches,
        ),
        failures=stopping(spec) if transmits else FailurePolicy(tolerate=units.ALL),
        name=_ITEM,
    )
    fanout = spec.step(spec.id, each, ["values"], policy=Policy(allow_warning=not transmits), publish=publish)
    return Sequence((spec.step(f"{spec.id}:values", Value(choose), ["values", "fetchType"]), fanout))


def _values(value: Any) -> Any:
    if not (storage.is_uri(value) or isinstance(value := from_json(value), (list, dict))):
        raise ValueError(f"it takes a list, a map or a storage URI, not {type_name(value)}.")
    return value


def _describe(item: str | list[str]) -> dict[str, Any]:
    return {"value": item, "key": None} if isinstance(item, str) else {"value": item[1], "key": item[0]}


def _as_texts(source: sources.Source) -> sources.Source:
    return sources.Source(([to_text(record) for record in chunk] for chunk in source.chunks), sources.Layout())
