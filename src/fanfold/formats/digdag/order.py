"""When the children of a group start: `_parallel`, `_after` and `_background`."""

from fanfold.errors import suggest
from fanfold.formats.digdag.context import in_order
from fanfold.formats.digdag.frame import join
from fanfold.formats.digdag.parsers import Parallelism, parallelism, truth
from fanfold.formats.digdag.text import is_fixed, written
from fanfold.formats.fields import Fields
from fanfold.plan import Action, Parallel, Step


def arrange(fields: Fields, children: dict[str, Fields], steps: list[Step]) -> Action:
    if not is_fixed(written(fields.get("_parallel"), fields.at)):
        raise fields.error("_parallel", "on a group, _parallel cannot hold ${...}. Write the value out.")
    together, wave = fields.parsed("_parallel", parallelism) or Parallelism()
    ids = {name: step.id for name, step in zip(children, steps, strict=True)}
    needs: dict[str, tuple[str, ...]] = {}
    awaited: list[str] = []  # by the next task that is not in the background
    for name, child in children.items():
        background = child.parsed("_background", truth)
        if background and together:
            raise child.error("_background", "_background has no meaning under a parallel group. Remove it.")
        if "_after" in child and not together:
            raise child.error("_after", "_after needs a parallel group around it. Add _parallel: true there.")
        earlier = [other for other in ids if ids[other] in needs]
        for other in (after := child.listed("_after")):
            if other not in earlier:
                hint = suggest(other, earlier, "tasks")
                raise child.error("_after", f"there is no task {other} above {name}. {hint}")
        needs[ids[name]] = tuple(ids[other] for other in after) if together or background else tuple(awaited)
        awaited = [*awaited, ids[name]] if background else [ids[name]]
    if not steps or not (together or any(child.parsed("_background", truth) for child in children.values())):
        return in_order(*steps)

    def side_by_side(some: list[Step]) -> Step:
        within = {step.id for step in some}  # earlier waves have ended anyway
        edges = {id: tuple(need for need in needs[id] if need in within) for id in within}
        return Step(id="", at=fields.at, action=Parallel(tuple(some), edges, keep_going=True, join=join))

    width = wave or len(steps)
    return in_order(*(side_by_side(steps[start : start + width]) for start in range(0, len(steps), width)))
