"""Tasks that run others once for each value."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fanfold import items
from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.document import one_of
from fanfold.formats.kestra import properties, storage, types
from fanfold.formats.kestra.context import FAMILY, LEDGER, STATE, Ended
from fanfold.formats.kestra.inputs import lower_outputs
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Around, Spec
from fanfold.formats.kestra.steps import handlers
from fanfold.formats.kestra.tasks.files import store_ion
from fanfold.plan import Action, Branch, Each, Expr, Feed, Parallel, Policy, Sequence, Value
from fanfold.tasks import Context
from fanfold.templates import HOST
from fanfold.units import Share
from fanfold.values import Scope, type_name

ALL = Share(100, percent=True)
_ITEM, _OWN, _ENDED = "<item>", "<own>", "<ended>"
_OUTPUT = r"""(?<![\w.])(?<!currentEachOutput\()outputs(?:\.(\w+)|\[\\?['"]([\w-]+)\\?['"]\])"""
_OWN_VALUE = r"\[\s*(?:parents?(?:\[\d+\])?\.)?taskrun\.value\s*\]"


def for_each(spec: Spec) -> Action:
    spec.takes("values", "tasks", "concurrencyLimit")
    return _each(spec, "values", spec.setting("concurrencyLimit", properties.limit, 1))


def each_sequential(spec: Spec) -> Action:
    return _each(spec.takes("value", "tasks"), "value", lowering.constant(1))


def each_parallel(spec: Spec) -> Action:
    limit = spec.takes("value", "tasks", "concurrent").parsed("concurrent", properties.limit) or properties.WINDOW
    width = max(1, min(limit, len(spec.list("tasks"))))  # the limit is on pairs of a value and a task
    return _each(spec, "value", lowering.constant(limit // width), width)


def _values(value: Any) -> list[str]:
    if None in (values := properties.array(value)):
        raise ValueError(f"the value at index {values.index(None)} is null.")
    return [to_text(member) for member in values]


def _each(spec: Spec, key: str, concurrency: Expr, width: int = 1) -> Action:
    render = lowering.setting(spec.json(key), _values, key, spec.position(key))
    inside = replace(spec.around, loops=spec.around.loops + 1, notes=set())
    spec.need("tasks")
    steps = spec.tasks("tasks", inside)
    spec.around.notes.update(inside.notes)
    shares, reads = _reads_other_items(spec, inside), spec.flow.project.reads

    async def source(scope: Scope, context: Context) -> Any:
        return render(scope)

    def enter_loop(scope: Scope, address: str) -> Scope:
        ended: Ended = {}
        for number in range(scope[HOST].recall(address, 0) if shares else 0):  # a resume walks no ended item
            _gather(ended, *scope[HOST].recall(f"{address}#{number}"))
        return {**scope, _ENDED: (address, ended)}

    def enter_item(scope: Scope, address: str) -> Scope:
        ledger = scope[LEDGER].within(scope[_ITEM], scope[_ENDED][1])
        scope[_OWN], direct = ledger.own, {"value": scope[_ITEM], "iteration": scope["index"]}
        return {**scope, **ledger.variables(), FAMILY: (direct, scope[FAMILY][1])}

    def result(scope: Scope) -> Any:
        if shares:  # this commits with the item's row
            host, (address, ended) = scope[HOST], scope[_ENDED]
            host.keep(f"{address}#{(number := host.recall(address, 0))}", [scope[_ITEM], scope[_OWN]])
            host.keep(address, number + 1)
            _gather(ended, scope[_ITEM], scope[_OWN])
        return scope[_OWN]

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        paths = {("tasks", key.removesuffix(STATE)) if STATE in key else ("outputs", key) for key in inside.notes}
        if output and not reads.isdisjoint({*paths, ("outputs",), ("tasks",)}):  # or they can stay on disk
            ended: Ended = {}
            for row in output["items"]:
                _gather(ended, row["item"], row["result"] or {})
            for key, by_value in ended.items():
                outer[LEDGER].note(key, by_value)

    body = Parallel(steps, limit=width) if width > 1 else Sequence(steps)
    each = Each(
        source=source,
        name=_ITEM,
        body=Sequence((spec.step("", body, enter=enter_item),)),
        concurrency=lowering.constant(properties.WINDOW) if _only_submits(spec) else concurrency,
        result=result,
        failure_result=lambda scope: scope[_OWN],
        stop_after=Share(1),
    )
    return Sequence((spec.step(spec.id, each, [key], enter=enter_loop, publish=publish),))


def _gather(ended: Ended, value: str, own: dict[str, Any]) -> None:
    for key, noted in own.items():
        ended.setdefault(key, {})[value] = noted


def _reads_other_items(spec: Spec, inside: Around) -> bool:
    """Whether a template in the loop may read another value's output. Few do, and the rest keep a flat cost."""
    found = re.findall(rf"{_OUTPUT}((?:{_OWN_VALUE})*)", str(spec.get("tasks")))
    return any((name or quoted) in inside.notes and own.count("value") < inside.loops for name, quoted, own in found)


def _only_submits(spec: Spec) -> bool:
    """An item lasts as long as the subflows that it starts, so a loop that waits for none must not hold them back."""
    tasks = [task for task in spec.list("tasks") if isinstance(task, dict)]
    return all(
        types.canonical(str(task.get("type"))) == "core.flow.Subflow" and task.get("wait") is False for task in tasks
    )


def loop(spec: Spec) -> Action:
    spec.takes("values", "tasks", "concurrencyLimit", "transmitFailed", "outputs", "fetchType").need("tasks")
    values, transmits = spec.json("values").render, spec.flag("transmitFailed", True)
    fetch = spec.parsed("fetchType", one_of("AUTO", "FETCH", "STORE")) or "AUTO"
    inside = Around(spec.around.retry, spec.around.trusted)
    steps, outputs = spec.tasks("tasks", inside), lower_outputs(spec)
    per_item = Spec(dict(spec.source), spec.at, spec.what, spec.flow, inside, spec.id)
    for key in ("errors", "finally"):  # they belong to each iteration, and not to the task
        spec.source.pop(key, None)

    def choose(scope: Scope) -> dict[str, Any]:
        try:
            value = values(scope)
            value = value if storage.is_uri(value) else properties.from_json(value)
            if not (storage.is_uri(value) or isinstance(value, list | dict)):
                raise ValueError(f"it takes a list, a map or a storage URI, not {type_name(value)}.")
        except ValueError as error:
            raise DataError(f"values: {error}", spec.position("values")) from None
        return {"values": value, "store": fetch == "STORE" or (fetch == "AUTO" and storage.is_uri(value))}

    chosen: Callable[[Scope], Any] = lambda scope: scope["steps"][f"{spec.id}:values"]  # noqa: E731

    async def source(scope: Scope, context: Context) -> Any:
        if isinstance(value := chosen(scope)["values"], dict):
            return [[key, to_text(member)] for key, member in value.items()]
        if isinstance(value, list):
            return [to_text(member) for member in value]
        stored = storage.find(scope, value, "values")
        return Feed(lambda: _as_texts(items.read_file(stored.path(), format="ion", name=stored.name)))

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
    stores: Expr = lambda scope: "outputs" in spec and chosen(scope)["store"]  # noqa: E731
    last = spec.step(f"{spec.id}:outputs", Branch(stores, {True: Sequence((stored,)), False: Sequence((fetched,))}))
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
        source=source,
        name=_ITEM,
        body=Sequence((iteration,)),
        concurrency=spec.setting("concurrencyLimit", properties.limit, 1),
        stop_after=Share(1) if transmits else None,
        tolerate=None if transmits else ALL,
    )
    fanout = spec.step(spec.id, each, ["values"], policy=Policy(allow_warning=not transmits), publish=publish)
    return Sequence((spec.step(f"{spec.id}:values", Value(choose), ["values", "fetchType"]), fanout))


def _describe(item: str | list[str]) -> dict[str, Any]:
    return {"value": item, "key": None} if isinstance(item, str) else {"value": item[1], "key": item[0]}


def _as_texts(source: items.Source) -> items.Source:
    return items.Source(([to_text(record) for record in chunk] for chunk in source.chunks), items.Layout())
