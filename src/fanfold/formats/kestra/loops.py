"""ForEach and its older forms, which run tasks once for each value and nest their outputs by it."""

import re
from typing import Any

from msgspec.structs import replace

from fanfold.formats import lowering
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import FAMILY, LEDGER, STATE, Ended
from fanfold.formats.kestra.loading import Around
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Each, Expr, FailurePolicy, ItemSource, Parallel, Scheduling, Sequence
from fanfold.templates import HOST
from fanfold.units import Share
from fanfold.values import Scope

_ITEM, _OWN, _ENDED = "<item>", "<own>", "<ended>"
_OUTPUT = r"""(?<![\w.])(?<!currentEachOutput\()outputs(?:\.(\w+)|\[\\?['"]([\w-]+)\\?['"]\])"""
_OWN_VALUE = r"\[\s*(?:parents?(?:\[\d+\])?\.)?taskrun\.value\s*\]"


def for_each(spec: Spec) -> Action:
    spec.takes("values", "tasks", "concurrencyLimit")
    return _each(spec, "values", spec.setting("concurrencyLimit", properties.limit, 1))


def each_sequential(spec: Spec) -> Action:
    return _each(spec.takes("value", "tasks"), "value", lowering.constant(1))


def each_parallel(spec: Spec) -> Action:
    limit = spec.takes("value", "tasks", "concurrent").parsed("concurrent", properties.limit) or lowering.UNLIMITED
    width = max(1, min(limit, len(spec.list("tasks"))))  # the limit is on pairs of a value and a task
    return _each(spec, "value", lowering.constant(limit // width), width)


def stopping(spec: Spec) -> FailurePolicy:
    """After a failure no further value starts. By then Kestra has started all that its limit allows."""
    limit = (
        spec.get("concurrent", 0) if str(spec.get("type")).endswith("EachParallel") else spec.get("concurrencyLimit")
    )
    return FailurePolicy(stop_after=None if str(limit) == "0" else Share(1), first_start_together=True)


def _values(value: Any) -> list[str]:
    if None in (values := properties.array(value)):
        raise ValueError(f"the value at index {values.index(None)} is null.")
    return [to_text(member) for member in values]


def _each(spec: Spec, key: str, concurrency: Expr, width: int = 1) -> Action:
    render = spec.structured(key, _values)
    inside = replace(spec.around, loops=spec.around.loops + 1, notes=set())
    spec.need("tasks")
    steps = spec.tasks("tasks", inside)
    spec.around.notes.update(inside.notes)
    shares, reads = _reads_other_items(spec, inside), spec.flow.project.reads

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
        source=ItemSource(read=lowering.source(render)),
        body=Sequence((spec.step("", body, enter=enter_item),)),
        scheduling=Scheduling(concurrency=concurrency, release_slot_early=lambda scope: spec.flow.project.detaches),
        failures=replace(stopping(spec), failure_result=lambda scope: scope[_OWN]),
        name=_ITEM,
        result=result,
    )
    return Sequence((spec.step(spec.id, each, [key], enter=enter_loop, publish=publish),))


def _gather(ended: Ended, value: str, own: dict[str, Any]) -> None:
    for key, noted in own.items():
        ended.setdefault(key, {})[value] = noted


def _reads_other_items(spec: Spec, inside: Around) -> bool:
    """Whether a template in the loop may read another value's output. Few do, and the rest keep a flat cost."""
    found = re.findall(rf"{_OUTPUT}((?:{_OWN_VALUE})*)", str(spec.get("tasks")))
    return any((name or quoted) in inside.notes and own.count("value") < inside.loops for name, quoted, own in found)
