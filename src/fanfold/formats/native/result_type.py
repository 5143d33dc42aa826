"""The type of a fan-out's results, which is that of the step whose output they are."""

import re
from typing import Any

from fanfold.plan import Action, Branch, Repeat, Sequence, Step
from fanfold.values import OutputType

TASK_OUTPUTS: dict[str, OutputType] = {"http": "reply", "run": "command", "llm": "completion"}
_WHOLE_OUTPUT = re.compile(r"\{\{\s*(?:result|steps\.(\w+))\s*\}\}")


def result_type(body: Action, result: Any = "{{ result }}") -> OutputType:
    """`result` is the fan-out's option as it is written."""
    if not (isinstance(result, str) and (whole := _WHOLE_OUTPUT.fullmatch(result))):
        return "value"
    if not whole[1]:
        return _of_action(body)
    steps = body.steps if isinstance(body, Sequence) else ()
    return next((_of_step(step) for step in steps if step.name == whole[1]), "value")


def _of_step(step: Step) -> OutputType:
    return _of_action(step.action) if step.output_type == "value" else step.output_type


def _of_action(action: Action) -> OutputType:
    match action:
        case Sequence(steps) if steps:
            return _of_step(steps[-1])
        case Repeat(body=body):
            return _of_action(body)
        case Branch(arms=arms):
            types = {_of_action(arm) for arm in arms.values() if arm != Sequence(())}
            return types.pop() if len(types) == 1 else "value"
    return "value"
