"""What can be told of a step from all that is inside it."""

from collections.abc import Iterable, Iterator, Mapping

from fanfold.plan.tree import (
    Action,
    Branch,
    Call,
    Each,
    Expand,
    Log,
    Parallel,
    Plan,
    Repeat,
    Sequence,
    Step,
    Task,
    Value,
    Workflow,
)


def steps_in(within: Step | Action | None) -> Iterator[Step]:
    """Every step at any depth, handlers included. It does not follow calls."""
    inner: Iterable[Step | Action | None] = ()
    match within:
        case Step(action=action, policy=policy):
            yield within
            inner = (action, policy.on_error, policy.finally_) if policy else (action,)
        case Sequence(steps) | Parallel(steps):
            inner = steps
        case Branch(arms=arms):
            inner = arms.values()
        case Repeat(body=body):
            inner = (body,)
        case Each(body=body, failures=failures):
            inner = (body, failures.on_item_error)
    for each in inner:
        yield from steps_in(each)


def all_steps(plan: Plan) -> Iterator[Step]:
    for workflow in (plan.entry, *plan.workflows.values()):
        yield from steps_in(workflow.body)


def never_waits(action: Action, workflows: Mapping[str, Workflow] = {}) -> bool:
    """Whether it is sure to run to its end without giving up the event loop."""
    if isinstance(action, Sequence):
        return all(step.policy is None and never_waits(step.action, workflows) for step in action.steps)
    if isinstance(action, Call) and action.always in workflows:  # one level deep, so that a recursion ends
        return never_waits(Sequence((workflows[action.always].body,)))
    return isinstance(action, Value | Log)


def has_effects(each: Each) -> bool:
    """Whether running it twice could be told from running it once."""
    actions = (each.body, each.failures.on_item_error, *(step.action for step in steps_in(each)))
    return any(isinstance(action, Task | Call | Expand) for action in actions)


def effect_ids(action: Action, workflows: Mapping[str, Workflow]) -> set[str]:
    """Of the steps with effects that it may run, in called workflows too, but for those of handlers."""
    steps = list(steps_in(action))
    if any(isinstance(each, Call) for each in (action, *(step.action for step in steps))):
        steps += (step for workflow in workflows.values() for step in steps_in(workflow.body))
    handlers = (handler for step in steps if step.policy for handler in (step.policy.on_error, step.policy.finally_))
    handling = {id(step) for handler in handlers for step in steps_in(handler)}
    return {
        step.id
        for step in steps
        if id(step) not in handling
        and (isinstance(step.action, Task) or (isinstance(step.action, Each) and has_effects(step.action)))
    }


def only_calls_functions(each: Each) -> bool:
    """Whether its items have no effect but calls of functions, and no fan-out of their own."""
    actions = (each.body, *(step.action for step in steps_in(each)))
    return all(
        action.chunked if isinstance(action, Task) else not isinstance(action, Call | Expand | Each)
        for action in actions
    )
