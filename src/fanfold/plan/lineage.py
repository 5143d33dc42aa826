"""Which effects a value comes from, as far as the steps declare what they read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from fanfold.errors import Failure
from fanfold.plan.tree import (
    Action,
    Branch,
    Call,
    Each,
    Parallel,
    Reads,
    Repeat,
    ScopePath,
    Sequence,
    Step,
    Task,
    Value,
    Workflow,
)
from fanfold.plan.walking import steps_in

ANY_PASS = "[]"  # in a path, in place of the number of a repeat's pass


class Unknown(Exception):
    """A step on the way does not declare what it reads."""


class _Frame(NamedTuple):
    """The steps of an item or of a call."""

    prefix: str
    body: Step | Action
    caller: "tuple[_Frame, Step] | None" = None


def effects_judged(each: Each, step: Step, workflows: Mapping[str, Workflow]) -> set[str]:
    """The paths, within an item, of the effects that `succeeds_when` reads, directly or through steps without any."""
    return set(_Tracer(each, step, workflows).reads(each.failures.succeeds_when_reads, (), _Frame("", each.body)))


class _Tracer:
    def __init__(self, each: Each, step: Step, workflows: Mapping[str, Workflow]) -> None:
        self._each, self._owner, self._workflows = each, step, workflows
        self._seen: set[tuple[str, int, ScopePath]] = set()  # a pass may read the one before it

    def reads(self, reads: Reads | None, field: ScopePath, frame: _Frame) -> Iterator[str]:
        if reads is None:
            raise Unknown
        for root, *rest in reads.by_field.get(field[0], reads.paths) if field else reads.paths:
            if root == "steps":
                named = (step for step in steps_in(frame.body) if step.name and rest[:1] in ([], [step.name]))
                for step in named:
                    yield from self._step(step, tuple(rest[1:]), frame)
            elif root == "inputs" and frame.caller:
                yield from self.reads(frame.caller[1].reads, tuple(rest), frame.caller[0])
            elif root == "result":
                yield from self._result(tuple(rest), frame, shaped=reads is not self._each.result_reads)

    def _result(self, field: ScopePath, frame: _Frame, *, shaped: bool) -> Iterator[str]:
        if shaped and self._each.result:
            return self.reads(self._each.result_reads, field, frame)
        return self._output(self._owner, self._each.body, field, frame)

    def _step(self, step: Step, field: ScopePath, frame: _Frame) -> Iterator[str]:
        if (visit := (frame.prefix, id(step), field)) not in self._seen:
            self._seen.add(visit)
            yield from self._output(step, step.action, field, frame)

    def _output(self, step: Step, action: Action, field: ScopePath, frame: _Frame) -> Iterator[str]:
        match action:
            case Task():
                yield frame.prefix + _passes_around(step, frame.body) + step.id
            case Value():
                yield from self.reads(step.reads, field, frame)
            case Sequence(steps):
                for last in steps[-1:]:
                    yield from self._step(last, field, frame)
            case Parallel(steps):
                for branch in (each for each in steps if field[:1] in ((), (each.name,))):
                    yield from self._step(branch, field[1:], frame)
            case Branch(arms=arms):
                for arm in arms.values():
                    yield from self._output(step, arm, field, frame)
            case Repeat(body=body):
                yield from self._output(step, body, field, frame)
            case Call():
                yield from self._call(step, action, field, frame)

    def _call(self, step: Step, call: Call, field: ScopePath, frame: _Frame) -> Iterator[str]:
        with suppress(LookupError, Failure):
            callee = self._workflows[call.workflow({})]
            prefix = f"{frame.prefix}{_passes_around(step, frame.body)}{step.id}."
            if not _within(callee, frame):
                yield from self.reads(callee.body.reads, field, _Frame(prefix, callee.body, (frame, step)))
                return
        raise Unknown


def _within(workflow: Workflow, frame: _Frame) -> bool:
    return frame.body is workflow.body or (frame.caller is not None and _within(workflow, frame.caller[0]))


def _passes_around(step: Step, body: Step | Action) -> str:
    loops = (each for each in steps_in(body) if isinstance(each.action, Repeat))
    return "".join(f"{loop.id}{ANY_PASS}." for loop in loops if any(each is step for each in steps_in(loop.action)))
