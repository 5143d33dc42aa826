"""Which function runs which kind of action. Actions nest, so they find each other here rather than by import."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fanfold.engine.cursor import Cursor
from fanfold.plan import Action, Step
from fanfold.values import Scope

# (action, its step, cursor, scope) to the action's output
Runner = Callable[[Any, Step, Cursor, Scope], Awaitable[Any]]
R = TypeVar("R", bound=Runner)

RUNNERS: dict[type, Runner] = {}


def runs(kind: type) -> Callable[[R], R]:
    def register(runner: R) -> R:
        RUNNERS[kind] = runner
        return runner

    return register


def run_action(action: Action, step: Step, cursor: Cursor, scope: Scope) -> Awaitable[Any]:
    return RUNNERS[type(action)](action, step, cursor, scope)
