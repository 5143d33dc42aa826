"""Puts a plan together from options whose values have been read, whoever gave them: a file, a command or a program."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from fanfold.errors import Position
from fanfold.plan.tree import Action, Each, FailurePolicy, ItemSource, Plan, Scheduling, Sequence, Step, Workflow
from fanfold.values import Scope

ONLY_STEP = "each"  # the id of the fan-out of a job without a workflow file


def fan_out(read: Callable[[Scope, Any], Awaitable[Any]], body: Action, options: Mapping[str, Any]) -> Each:
    """Each option goes to the part of the fan-out that has a field of its name."""
    rest = dict(options)

    def of(part: Any) -> dict[str, Any]:
        return {name: rest.pop(name) for name in part.__struct_fields__ if name in rest}

    source = ItemSource(read=read, **of(ItemSource))
    scheduling, failures = Scheduling(**of(Scheduling)), FailurePolicy(**of(FailurePolicy))
    return Each(source=source, body=body, scheduling=scheduling, failures=failures, **rest)


def plan_of(step: Step, *, id: str, folder: Path, **more: Any) -> Plan:
    """A workflow of one step. Its inputs are taken as they are given."""
    body = Step(id="", at=Position(""), action=Sequence((step,)))
    return Plan(
        entry=Workflow(id=id, folder=folder, bind=dict, body=body, outputs=lambda scope: {}), admit=dict, **more
    )
