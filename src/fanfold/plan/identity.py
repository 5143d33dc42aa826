"""Keeps the steps of an edited workflow the steps that they were.

Checkpoints and idempotency keys belong to a step's id. A step without a name is numbered by its position, so a line
that is added above would give it another's. So a run stores its steps, and a reloaded plan takes their ids.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from fanfold.errors import WorkflowError
from fanfold.plan.tree import Branch, Each, Parallel, Plan, Repeat, Sequence, Step, Workflow
from fanfold.plan.walking import steps_in


class KnownStep(NamedTuple):
    id: str
    name: str
    numbered: bool
    kind: str
    digest: int
    gone: bool = False  # its id is not given to another, and it gets it back if it returns

    @property
    def stem(self) -> str | None:
        """What the names of the numbered steps of its kind share, while it is in the workflow."""
        return self.name.rstrip("0123456789_") if self.numbered and not self.gone else None


Known = dict[str, list[Any]]  # the fields of each KnownStep, by the workflow or the fan-out whose steps they are


def keep_ids(plan: Plan, earlier: Known) -> tuple[Plan, Known]:
    """The plan with the ids that its steps had, and what to store for the next time."""
    known = dict(earlier)

    def of_workflow(space: str, workflow: Workflow) -> Workflow:
        return replace(workflow, body=within(space, workflow.body))

    def within(space: str, node: Any) -> Any:
        steps: list[Step] = []
        _rebuilt(node, lambda step: steps.append(step) or step)  # type: ignore[func-returns-value]
        ids, aligned = _align(steps, [KnownStep(*each) for each in earlier.get(space, ())])
        known[space] = list(map(list, aligned))
        remaining = iter(ids)

        def with_id(step: Step) -> Step:
            id, action = next(remaining), step.action
            if isinstance(action, Each):
                body, handler = within(f"{space}/{id}", (action.body, action.failures.on_item_error))
                action = replace(action, body=body, failures=replace(action.failures, on_item_error=handler))
            return replace(step, id=id, action=action)

        return _rebuilt(node, with_id)

    workflows = {key: of_workflow(workflow.id, workflow) for key, workflow in plan.workflows.items()}
    entry = of_workflow("", plan.entry)  # not by its id, which an edit may change
    return replace(plan, entry=entry, workflows=workflows), known


def _align(steps: list[Step], earlier: list[KnownStep]) -> tuple[list[str], list[KnownStep]]:
    now = [KnownStep(step.id, step.name, step.numbered, type(step.action).__name__, step.digest) for step in steps]
    unmatched, left, ids = dict(enumerate(now)), list(earlier), dict[int, str]()

    def match(same: Callable[[KnownStep, KnownStep], bool]) -> None:
        for place, step in list(unmatched.items()):
            if old := next((old for old in left if same(old, step)), None):
                left.remove(old)
                ids[place] = old.id
                del unmatched[place]

    match(lambda old, new: not (new.numbered or old.numbered) and old.name == new.name)
    match(lambda old, new: not new.numbered and old.name == new.name)
    match(lambda old, new: bool(new.digest) and (old.kind, old.digest) == (new.kind, new.digest) and _may_rename(old))
    _refuse_ambiguity([(step, steps[place]) for place, step in unmatched.items()], left)
    match(lambda old, new: new.numbered and old.stem == new.stem)
    for place, step in unmatched.items():
        _refuse_new_key(step, steps[place], left)
        taken = {old.id for old in earlier if old.numbered or old.name != step.name}
        ids[place] = next(id for id in _spellings(step.id) if id not in taken)
    aligned = [step._replace(id=ids[place]) for place, step in enumerate(now)]
    return [step.id for step in aligned], [*aligned, *(old._replace(gone=True) for old in left)]


def _may_rename(step: KnownStep) -> bool:
    """A fan-out that has a name is looked up by it."""
    return step.numbered or step.kind != "Each"


def _spellings(id: str) -> Iterator[str]:
    yield id
    yield from (f"{id}~{number}" for number in count(2))


def _refuse_ambiguity(unmatched: list[tuple[KnownStep, Step]], earlier: list[KnownStep]) -> None:
    """Edited effects without names are matched in order, unless there are more or fewer of them than before."""
    for new, step in unmatched:
        names = [old.name for old in earlier if new.stem and old.stem == new.stem]
        if (
            names
            and new.kind in ("Task", "Each", "Call")
            and len(names) != sum(new.stem == each.stem for each, _ in unmatched)
        ):
            raise WorkflowError(
                "steps without an id were edited, and others of their kind added or removed, so it is not clear which "
                f"is which. Nothing was run. Give each edited step the id that it had: {', '.join(names)}.",
                step.at,
            )


def _refuse_new_key(new: KnownStep, step: Step, unmatched: list[KnownStep]) -> None:
    """It may be a step that has gone, under another id. Then it would repeat that step's effects with new keys."""
    names = [old.name for old in unmatched if old.kind == new.kind and not old.gone]
    if names and new.kind in ("Task", "Each") and any(each.uses_key for each in steps_in(step)):
        raise WorkflowError(
            f"{new.name!r} is new and {', '.join(map(repr, names))} has gone. If that is one step under another id, it "
            "would repeat its effects with new idempotency keys, so nothing was run. Keep the old id until this run "
            "has ended. If it is another step, keep the old one too, with `when: false`.",
            step.at,
        )


def _rebuilt(node: Any, change: Callable[[Step], Step]) -> Any:
    """A copy with every step changed, but for those inside a fan-out, which have ids of their own."""
    match node:
        case tuple():
            return tuple(_rebuilt(each, change) for each in node)
        case Step(action=action, policy=policy):
            if policy:
                on_error, finally_ = _rebuilt((policy.on_error, policy.finally_), change)
                policy = replace(policy, on_error=on_error, finally_=finally_)
            return change(replace(node, action=_rebuilt(action, change), policy=policy))
        case Sequence(steps) | Parallel(steps):
            return replace(node, steps=_rebuilt(steps, change))
        case Branch(arms=arms):
            return replace(node, arms={key: _rebuilt(arm, change) for key, arm in arms.items()})
        case Repeat(body=body):
            return replace(node, body=_rebuilt(body, change))
    return node
