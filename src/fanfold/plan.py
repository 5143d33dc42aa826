"""The frozen tree that every format compiles to, and that the engine walks.

A format's syntax is gone by now: what is left of a template is a function of the scope. The engine keeps these
variables in a scope: `steps` (outputs by id), `item`, `index`, `parent` and `batch` inside a fan-out, `iteration`
inside a repeat, `attempt` and `idempotency_key` for a task, `result` once an item's body has ended, and `error` in a handler.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fanfold.errors import Position
from fanfold.units import Share
from fanfold.values import Scope

Expr = Callable[[Scope], Any]


@dataclass(frozen=True, slots=True)
class Value:
    """A step without effects: its output is computed from the scope, or it raises a Failure."""

    compute: Expr


@dataclass(frozen=True, slots=True)
class Log:
    message: Expr
    level: str = "info"


@dataclass(frozen=True, slots=True)
class Sleep:
    seconds: Expr


@dataclass(frozen=True, slots=True)
class Task:
    """An effect. `request` renders it, and `perform(request, context)` carries it out."""

    request: Expr
    perform: Callable[[Any, Any], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Sequence:
    """Steps one after another. Its output is the last one's."""

    steps: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Parallel:
    """Steps side by side, each once those that it `needs` have succeeded. Its output is theirs, by id."""

    steps: tuple[Step, ...]
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    limit: int | None = None


@dataclass(frozen=True, slots=True)
class Branch:
    """Runs the arm whose key `choose` gives, or nothing if there is none."""

    choose: Expr
    arms: Mapping[Any, Action]


@dataclass(frozen=True, slots=True, kw_only=True)
class Repeat:
    body: Action
    times: Expr | None = None  # with a condition, reaching it is a failure
    while_: Expr | None = None  # asked before each pass
    until: Expr | None = None  # asked after each pass
    pause_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Call:
    workflow: Expr  # gives a key of `Plan.workflows`
    inputs: Expr


@dataclass(frozen=True, slots=True)
class Feed:
    """Items that have to be read from somewhere. `open` gives an `items.Source`, and may block."""

    open: Callable[[], Any]
    file: str | None = None  # results are never saved over it


@dataclass(frozen=True, slots=True, kw_only=True)
class Batching:
    by: Literal["rows", "bytes", "partitions"]
    amount: Expr
    as_file: bool = False  # whether the body reads `batch.file`


@dataclass(frozen=True, slots=True, kw_only=True)
class Save:
    path: Expr
    exact: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Each:
    """A fan-out. Counting an item as failed, stopping the loop and failing the step are three separate policies."""

    source: Callable[[Scope, Any], Awaitable[Any]]  # (scope, context) to a list or a Feed
    body: Action
    name: str = "item"
    parent: Expr | None = None  # what the body sees of the enclosing fan-out
    columns: Mapping[str, Position] = field(default_factory=dict)  # the fields that every item's body reads
    batching: Batching | None = None
    concurrency: Expr
    rate: Expr | None = None  # starts per second
    skip: Expr | None = None
    result: Expr | None = None
    succeeds_when: Expr | None = None
    on_item_error: Action | None = None
    stop_after: Share | None = None
    tolerate: Share | None = None
    save: Save | None = None


Action = Value | Log | Sleep | Task | Sequence | Parallel | Branch | Repeat | Call | Each


def has_effects(action: Action) -> bool:
    """Whether running it twice could be told from running it once."""
    match action:
        case Task() | Call():
            return True
        case Sequence(steps) | Parallel(steps):
            handlers = [
                handler for step in steps if step.policy for handler in (step.policy.on_error, step.policy.finally_)
            ]
            inner = [*(step.action for step in steps), *handlers]
        case Branch(arms=arms):
            inner = [*arms.values()]
        case Repeat(body=body):
            inner = [body]
        case Each(body=body, on_item_error=handler):
            inner = [body, handler]
        case _:
            inner = []
    return any(has_effects(each) for each in inner if each)


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    extra_tries: int
    delay_seconds: float = 0.5
    factor: float = 2
    max_delay_seconds: float = 30
    jitter: float = 0.2  # a delay is stretched by up to this share, so that items do not return in step
    within_seconds: float | None = None  # no try starts later than this after the first


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    when: Expr | None = None
    retry: Retry | None = None
    timeout_seconds: Expr | None = None  # per attempt
    rate: Expr | None = None  # attempts per second, across all items
    on_error: Action | None = None
    finally_: Action | None = None
    allow_failure: bool = False  # the failure becomes a warning, and the workflow goes on


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    id: str
    at: Position
    action: Action
    digest: int = 0  # of what the step itself does, so that a retry sees that it was edited
    policy: Policy | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Workflow:
    id: str
    folder: Path
    bind: Callable[[Mapping[str, Any]], dict[str, Any]]  # checks inputs and adds defaults
    body: Step
    outputs: Expr
    inherits: tuple[str, ...] = ()  # the caller's variables that it sees


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    entry: Workflow
    admit: Callable[[Mapping[str, Any]], dict[str, Any]]  # reads inputs that come from outside the run
    workflows: Mapping[str, Workflow] = field(default_factory=dict)  # all that it could call
    secrets: Mapping[str, str] = field(default_factory=dict)  # credentials that were written as values
    secret_inputs: tuple[str, ...] = ()
