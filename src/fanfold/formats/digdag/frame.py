"""Where a task stands, and the variables that reach it. A frame is never changed, so items can share one."""

import datetime as dt
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

from fanfold.formats.digdag.text import Text
from fanfold.values import Scope

FRAME = "digdag"
OWN = -1  # the place in `Frame.stored` of what an operator stored itself, ahead of its children
WHOLE = "last_results"  # a query's first row takes the place of the last one's, and is not merged with it

Variables = dict[str, Any]


class Session(NamedTuple):
    workflow: str
    zone: dt.tzinfo
    variables: Variables


class Frame(NamedTuple):
    name: str
    address: str
    session: Session
    entered: Variables  # as they were when the task began
    variables: Variables  # those, and over them all that is in `stored`
    stored: Mapping[int, Variables]  # by the child's place in the file, which decides between parallel ones

    def all_stored(self) -> Variables:
        return reduce(merge, (self.stored[place] for place in sorted(self.stored)), {})


def merge(under: Any, over: Any) -> Any:
    """Maps merge deeply, and all else replaces."""
    if isinstance(over, dict) and isinstance(under, dict):
        both = {**under, **over}
        for key in over:
            if key in under and key != WHOLE:
                both[key] = merge(under[key], over[key])
        return both
    return Text(over.parts, over.above, under) if type(over) is Text else over


def within(path: list[str], value: Any) -> Any:
    """The value at the end of a path of maps."""
    return reduce(lambda inner, key: {key: inner}, reversed(path), value)


def variable_at(path: tuple[str, ...], variables: Any) -> Any:
    return reduce(lambda value, key: value.get(key) if isinstance(value, dict) else None, path, variables)


def store(scope: Scope, params: Variables, place: int = OWN) -> None:
    """For the task's children, and for the tasks after it."""
    if params:
        frame: Frame = scope[FRAME]
        stored = {**frame.stored, place: merge(frame.stored.get(place, {}), params)}
        scope[FRAME] = frame._replace(variables=merge(frame.variables, params), stored=stored)


def export(scope: Scope, params: Variables) -> None:
    """For the task's children only."""
    frame: Frame = scope[FRAME]
    scope[FRAME] = frame._replace(variables=merge(frame.variables, params), entered=merge(frame.entered, params))


def join(scope: Scope, branches: list[Scope]) -> None:
    frame: Frame = scope[FRAME]
    stored = {place: params for branch in branches for place, params in branch[FRAME].stored.items()}
    if stored:
        variables = reduce(merge, (stored[place] for place in sorted(stored)), frame.entered)
        scope[FRAME] = frame._replace(variables=variables, stored=stored)
