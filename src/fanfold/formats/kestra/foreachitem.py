"""ForEachItem: split a stored file, call a flow for each batch, and merge what the calls give.

The split is the only effect per file. A batch is a URI for a byte range, so a child costs no file and no commit.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from fanfold import sources, units
from fanfold.errors import UsageError
from fanfold.formats import lowering
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.context import FAMILY, LEDGER, noting, part_ids
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.subflows import KEYS, Callee, without_old_outputs
from fanfold.formats.kestra.tasks.files import CUT_KEYS, in_thread, lower_cut, store_ion, stored
from fanfold.plan import Action, Call, Each, FailurePolicy, Feed, ItemSource, Policy, Scheduling, Sequence, Step, Value
from fanfold.sources.source import chunked
from fanfold.tasks import Context
from fanfold.templates import HOST
from fanfold.values import Scope

_BATCH = "<batch>"
_SOURCE_KEYS = ("items", "batch")  # an edit of any other key leaves the batches, and so the fan-out, as they are


def for_each_item(spec: Spec) -> Action:
    return _ForEachItem(spec.takes(*_SOURCE_KEYS, *KEYS)).lower()


class _ForEachItem:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.id = spec, spec.id
        self.split_id = f"{spec.id}_split"
        spec.around.notes.update(part_ids(spec.id))
        first = str(spec.flow.project.definition.options.get("first_iteration", 1))
        if first not in ("0", "1"):
            raise UsageError(f"--first-iteration is 0 or 1, not {first!r}.")
        self.first = int(first)
        self.items = stored(spec, "items")
        self.cut = lower_cut(spec.part("batch").takes(*CUT_KEYS))
        self.callee = Callee(spec)

    def lower(self) -> Action:
        spec, callee = self.spec, self.callee
        split = spec.effect(self._split, {"file": self.items, "cut": self.cut})
        steps = [
            spec.step(self.split_id, split, _SOURCE_KEYS, publish=self._note_split),
            spec.step(f"{self.id}:flow", Value(self._check_flow)),
            self._fanout(),
        ]
        if not callee.waits:
            submitted = Value(lambda scope: self._counts(scope, {"SUCCESS": scope["steps"][self.split_id]["count"]}))
            steps.append(spec.step(f"{self.id}_items", submitted, publish=noting(f"{self.id}_items")))
        elif callee.may_have_outputs:
            merge = spec.effect(self._merge, {})
            wanted = Policy(when=self._has_outputs)
            steps.append(spec.step(f"{self.id}_merge", merge, policy=wanted, publish=noting(f"{self.id}_merge")))
        return Sequence((spec.step("", Sequence(tuple(steps)), enter=_as_child),))

    async def _split(self, given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        path = context.new_folder() / "splits.txt"

        def write() -> int:
            uris, count = given["file"].split(given["cut"]), 0
            with path.open("w", encoding="ascii") as file:
                while page := list(islice(uris, 1000)):
                    count += len(page)
                    file.write("\n".join(page) + "\n")
            return count

        return {"count": await in_thread(context, write), "splits": storage.uri_of(scope, path)}

    def _note_split(self, scope: Scope, _: Scope, state: str, output: Any) -> None:
        if output:
            scope[LEDGER].note(self.split_id, {"splits": output["splits"]})

    def _check_flow(self, scope: Scope) -> bool:
        """Once, so that a flow which cannot be called fails the task and not each batch. Gives if it has outputs."""
        with open(self._splits(scope), encoding="ascii") as file:
            samples = [self._of_batch(scope, uri.strip(), n) for n, uri in enumerate(islice(file, 2))]
        if not samples:
            return True
        flow = self.callee.flow(samples[0])
        self.callee.show_labels(flow, *map(self.callee.labels, samples), scope=scope)
        return "outputs" in flow.spec

    def _has_outputs(self, scope: Scope) -> bool:
        """A template may name another flow for each batch."""
        return scope["steps"][f"{self.id}:flow"] or any(scope["steps"][self.id]["results"])

    def _splits(self, scope: Scope) -> str:
        return storage.find(scope, scope["steps"][self.split_id]["splits"], "splits").path()

    def _of_batch(self, scope: Scope, uri: str, index: int) -> Scope:
        return {**scope, "taskrun": {**scope["taskrun"], "items": uri, "iteration": index + self.first}}

    def _fanout(self) -> Step:
        spec, callee = self.spec, self.callee

        async def source(scope: Scope, context: Context) -> Feed:
            path = self._splits(scope)
            return Feed(lambda: sources.read_file(path, format="lines"))

        def enter(scope: Scope, address: str) -> Scope:
            return self._of_batch(scope, scope[_BATCH], scope["index"])

        def key(scope: Scope) -> str:
            """It comes first, and each batch has a scope of its own."""
            scope["taskrun"] = {**scope["taskrun"], "items": scope[_BATCH], "iteration": scope["index"] + self.first}
            return callee.key(scope)

        name = str(spec.get("flowId")) if str(spec.get("flowId")).replace("-", "_").isidentifier() else "subflow"
        *waits, call = callee.steps(name, Call(key, callee.inputs, callee.known_key))
        each = Each(
            source=ItemSource(read=source),
            body=Sequence((*(replace(step, enter=enter) for step in waits), call)),
            scheduling=Scheduling(concurrency=lowering.constant(lowering.UNLIMITED)),
            failures=FailurePolicy(tolerate=None if callee.transmits else units.ALL),
            name=_BATCH,
            result=self._result,
        )
        policy = Policy(detached=not callee.waits, allow_warning=not callee.transmits)
        publish = self._note_items if callee.waits else None
        return spec.step(self.id, each, _SOURCE_KEYS, policy=policy, enter=without_old_outputs, publish=publish)

    def _result(self, scope: Scope) -> Any:
        if scope["result"]["state"] == "WARNING":  # a fan-out counts it as a success. This commits with its row
            scope[HOST].keep(key := self._warnings(scope), scope[HOST].recall(key, 0) + 1)
        return scope["result"]["outputs"]

    def _warnings(self, scope: Scope) -> str:
        return f"warnings:{scope['steps'][self.split_id]['splits']}"

    def _note_items(self, outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if output and output["total"]:
            warned = min(output["success"], scope[HOST].recall(self._warnings(scope), 0))
            ended = {"SUCCESS": output["success"] - warned, "WARNING": warned, "FAILED": output["failed"]}
            outer[LEDGER].note(f"{self.id}_items", self._counts(scope, ended))

    def _counts(self, scope: Scope, ended: dict[str, int]) -> dict[str, Any] | None:
        split = scope["steps"][self.split_id]
        if not split["count"]:
            return None
        return {
            "numberOfBatches": split["count"],
            "iterations": {"CREATED": 0, "RUNNING": 0} | {state: count for state, count in ended.items() if count},
            "subflowOutputsBaseUri": split["splits"].removeprefix("kestra://").rpartition("/")[0],
        }

    async def _merge(self, given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        results: Iterator[Any] = filter(None, scope["steps"][self.id]["results"])
        return {"subflowOutputs": await store_ion(chunked(results), scope, context)}


def _as_child(scope: Scope, address: str) -> Scope:
    """In Kestra the task is three children, so the value of a loop around it is its parent's."""
    parents = scope[FAMILY][1]
    return {**scope, "parents": parents, **({"parent": parents[0]} if parents else {})}
