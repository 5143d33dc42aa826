"""Which function runs which kind of action. Actions nest, so they find each other here rather than by import."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fanfold.engine.replay import ReplayState
from fanfold.plan import Action, Step
from fanfold.values import Scope

# (action, its step, replay, scope) to the action's output
Runner = Callable[[Any, Step, ReplayState, Scope], Awaitable[Any]]
R = TypeVar("R", bound=Runner)

RUNNERS: dict[type, Runner] = {}


def runs(kind: type) -> Callable[[R], R]:
    def register(runner: R) -> R:
        RUNNERS[kind] = runner
        return runner

    return register


def run_action(action: Action, step: Step, replay: ReplayState, scope: Scope) -> Awaitable[Any]:
    return RUNNERS[type(action)](action, step, replay, scope)
