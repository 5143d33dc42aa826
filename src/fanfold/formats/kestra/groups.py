"""Tasks that hold others and run each at most once."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from fanfold.errors import DataError, suggest
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import FAMILY, LEDGER
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Branch, Expr, Parallel, Sequence, Step, Value
from fanfold.values import Scope


def sequential(spec: Spec) -> Action:
    return Sequence(spec.takes("tasks").tasks("tasks"))


def parallel(spec: Spec) -> Action:
    spec.takes("tasks", "concurrent")
    return Parallel(spec.tasks("tasks"), limit=spec.parsed("concurrent", properties.limit))


def dag(spec: Spec) -> Action:
    spec.takes("tasks", "concurrent").need("tasks")
    entries = [spec.part("tasks", entry).takes("task", "dependsOn") for entry in spec.list("tasks")]
    steps = spec.flow.lower_tasks([entry.need("task") for entry in entries], spec.at, spec.around)
    written = {str(entry.map("task").get("id")): entry for entry in entries}
    graph = {id: [str(need) for need in entry.list("dependsOn")] for id, entry in written.items()}
    for id, needs in graph.items():
        for need in set(needs) - graph.keys():
            hint = suggest(need, graph, "tasks")
            raise written[id].error("dependsOn", f"{id!r} depends on {need!r}, which is not in this Dag. {hint}")
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise spec.error("tasks", f"the tasks depend on each other in a cycle: {' -> '.join(error.args[1])}.") from None
    enabled = {step.id for step in steps}
    for id in order:  # a disabled task hands its dependencies on
        graph[id] = [each for need in graph[id] for each in ([need] if need in enabled else graph[need])]
    return Parallel(steps, {id: tuple(graph[id]) for id in enabled}, spec.parsed("concurrent", properties.limit))


def if_(spec: Spec) -> Action:
    spec.takes("condition", "then", "else").need("then")
    holds = spec.setting("condition", properties.truthy, False)
    arms = {True: spec.tasks("then"), False: spec.tasks("else")}
    return _choice(spec, lambda scope: {"evaluationResult": holds(scope)}, "evaluationResult", arms)


def switch(spec: Spec) -> Action:
    render, cases = spec.takes("value", "cases", "defaults").text("value", needed=True), spec.part("cases")
    arms: dict[Any, tuple[Step, ...]] = {str(case): cases.tasks(case) for case in cases.source}
    if "defaults" in spec:
        arms[None] = spec.tasks("defaults")

    def decide(scope: Scope) -> dict[str, Any]:
        if (value := to_text(render(scope))) not in arms and None not in arms:
            hint = suggest(value, arms, "cases")
            raise DataError(f"there is no case {value!r}, and no `defaults`. {hint}", spec.position("value"))
        return {"value": value, "defaults": value not in arms}

    return _choice(spec, decide, "value", arms)


def _choice(spec: Spec, decide: Expr, key: str, arms: Mapping[Any, tuple[Step, ...]]) -> Action:
    """The decision is the task's output, which the tasks inside see as that of their parent."""

    def publish(scope: Scope, _: Scope, state: str, output: Any) -> None:
        if output is not None:
            scope[LEDGER].note(spec.id, output)
            own = {"taskrun": {"value": scope["taskrun"]["value"]}} if "value" in scope["taskrun"] else {}
            scope[FAMILY] = ({}, [{**own, "outputs": output}, *scope["parents"]])

    def choose(scope: Scope) -> Any:
        return arm if (arm := scope["steps"][spec.id][key]) in arms else None

    branch = Branch(choose, {arm: Sequence(steps) for arm, steps in arms.items()})
    return Sequence((spec.step(spec.id, Value(decide), publish=publish), spec.step(f"{spec.id}:branch", branch)))
