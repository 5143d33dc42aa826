"""Which resources run, and after which others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from fanfold.errors import WorkflowError, suggest
from fanfold.formats.document import where
from fanfold.formats.kdeps.resources import Resource
from fanfold.plan import Action, Parallel, Step
from fanfold.plan import Sequence as InOrder


class Lowered(NamedTuple):
    resource: Resource
    step: Step
    needs: list[str]  # the ids that must have ended first, some of which may be outside its group


def check_ids(group: Sequence[Resource], outer: Collection[str] = (), enclosing: Collection[str] = ()) -> None:
    visible = set(outer)
    for resource in group:
        if resource.id in visible:
            raise resource.fields.error("actionId", f"two resources have the id {resource.id!r}. Change one.")
        visible.add(resource.id)
    for resource in group:
        for id in resource.requires:
            at = where(id, resource.fields.position("requires"))
            if not isinstance(id, str) or id not in visible:
                raise WorkflowError(f"there is no resource {id!r} here. {suggest(id, visible, 'ids')}", at)
            if id in enclosing:
                raise WorkflowError(f"{resource.id!r} is a part of {id!r}, so it cannot wait for it.", at)
        check_ids(resource.inner, visible, (*enclosing, resource.id))


def arrange(group: Sequence[Lowered], *, side_by_side: bool, target: str | None = None) -> Action:
    """Without a target, all of the group run."""
    by_id = {each.resource.id: each for each in group}
    everything = _depth_first(by_id, by_id)  # so that a cycle is found even where nothing runs
    order = [by_id[id] for id in (_depth_first([target], by_id) if target else everything)]
    steps = tuple(each.step for each in order)
    needs = {each.step.id: tuple(by_id[id].step.id for id in each.needs if id in by_id) for each in order}
    is_chain = all(before.id in needs[after.id] for before, after in pairwise(steps))
    return Parallel(steps, needs) if side_by_side and not is_chain else InOrder(steps)


def _depth_first(ids: Iterable[str], by_id: Mapping[str, Lowered]) -> list[str]:
    done: dict[str, None] = {}

    def visit(id: str, path: list[str]) -> None:
        if id in path:
            cycle = " -> ".join([*path[path.index(id) :], id])
            raise by_id[id].resource.fields.error("requires", f"resources wait for each other in a cycle: {cycle}.")
        if id in by_id and id not in done:
            for need in by_id[id].needs:
                visit(need, [*path, id])
            done[id] = None

    for id in ids:
        visit(id, [])
    return list(done)
