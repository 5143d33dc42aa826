"""What a Kestra template sees, kept in the scope. Keys in angle brackets are no valid names, so none can read them."""

import datetime as dt
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

from fanfold.plan import Publish
from fanfold.values import Scope

LEDGER = "<ledger>"
FAMILY = "<family>"  # for the next task down: what its `taskrun` gains, and its `parents`
LABELS = "<labels>"  # flat, as are the inputs; templates see both nested by their dots
INPUTS = "<inputs>"
CALL = "<call>"  # among a subflow's inputs: what it is told about its own execution
NAMESPACE_FILES = "<namespace files>"  # their folder
NAMESPACES = "<namespaces>"  # the folder that has one for each namespace, if there is such
CORRELATION = "system.correlationId"  # the label that names the run
NAMES = "flow task execution taskrun parent parents outputs tasks inputs vars trigger labels envs item".split()  # noqa: SIM905
STATE = ".state"  # after a task's id, which has no dot: the key of its state in a ledger

Ended = dict[str, dict[str, Any]]  # by key, then by loop value


class Ledger:
    """The outputs and states that one execution, or one item of a loop, can see. It is rebuilt on every replay."""

    __slots__ = ("_ended", "_outer", "_value", "outputs", "own", "tasks")
    _value: str
    _ended: Ended

    def __init__(self) -> None:
        self.outputs: dict[str, Any] = {}
        self.tasks: dict[str, Any] = {}
        self.own: dict[str, Any] = {}  # what was noted here, not yet nested by this loop's value
        self._outer: Ledger | None = None

    def apart(self) -> "Ledger":
        """One that sees all this does, and whose notes stay with it."""
        inner = Ledger()
        inner.outputs, inner.tasks = self.outputs.copy(), self.tasks.copy()
        return inner

    def within(self, value: str, ended: Ended) -> "Ledger":
        """That of a loop's item. `ended` is what it may see of the other items."""
        inner = self.apart()
        inner._outer, inner._value, inner._ended = self, value, ended
        for key, by_value in ended.items():
            inner._show(key, self._nested(key, by_value.copy()))
        return inner

    def note(self, key: str, value: Any) -> None:
        self.own[key] = value
        self._show(key, self._nested(key, value))

    def values(self) -> list[str]:
        """Those of the enclosing loops, outermost first."""
        return [*self._outer.values(), self._value] if self._outer else []

    def variables(self) -> Scope:
        return {LEDGER: self, "outputs": self.outputs, "tasks": self.tasks}

    def _nested(self, key: str, value: Any) -> Any:
        if self._outer is None:
            return value
        return self._outer._nested(key, {**self._ended.get(key, {}), self._value: value})

    def _show(self, key: str, value: Any) -> None:
        if key.endswith(STATE):
            self.tasks[key.removesuffix(STATE)] = value
        else:
            self.outputs[key] = value


def entering(id: str, type: str) -> Callable[[Scope, str], Scope]:
    """`Step.enter` for a task."""
    task = {"id": id, "type": type}

    def enter(outer: Scope, address: str) -> Scope:
        direct, parents = outer[FAMILY]
        scope = {**outer, "task": task, "parents": parents, "attempt": 1}
        scope["taskrun"] = taskrun = {"id": short_id(outer["execution"]["id"] + address), "attemptsCount": 0, **direct}
        if "taskrun" in outer:
            taskrun["parentId"] = outer["taskrun"]["id"]
        if parents:
            scope["parent"] = parents[0]
        if direct:
            scope[FAMILY] = ({}, [{"taskrun": {"value": direct["value"]}}, *parents])
        return scope

    return enter


def part_ids(id: str) -> list[str]:
    """The ids under which a ForEachItem has its outputs."""
    return [f"{id}_{part}" for part in ("split", "items", "merge")]


def noting(key: str) -> Publish:
    """`Step.publish` for a step whose output is `outputs.<key>`."""

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if output is not None:
            outer[LEDGER].note(key, output)

    return publish


def add_labels(scope: Scope, labels: Mapping[str, str]) -> None:
    """In place, since they are the execution's, whichever task sets them."""
    scope[LABELS].update(labels)
    scope["labels"].update(nested(scope[LABELS]))


def short_id(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def instant(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(seconds, dt.UTC)


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """`a.b` as `b` inside `a`."""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        head, dot, rest = name.partition(".")
        if not dot:
            tree[name] = value
        elif isinstance(known := tree.get(head), dict):
            tree[head] = nested({**known, rest: value})
        else:
            tree[head] = nested({rest: value}) if "." in rest else {rest: value}
    return tree
