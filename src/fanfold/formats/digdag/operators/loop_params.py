"""Stored params on their way from a loop's iterations to later ones, and to the tasks after the loop.

They go through the run's memory, which holds for each value only its last writer in item order. So it does not grow
with the items, and the order in which parallel ones end does not matter.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from fanfold.formats.digdag.context import Operator, storing
from fanfold.formats.digdag.frame import FRAME, WHOLE, Variables, export, merge, within
from fanfold.plan import Step, Value
from fanfold.templates import HOST
from fanfold.values import Scope

# The latest wave that has written, what that wave sees, and by each value's path its writer and the value.
_EMPTY: tuple[int, Variables, dict[str, Any]] = (0, {}, {})


def opening(operator: Operator) -> Step:
    """A retry of the loop starts without what the failed attempt stored."""
    return operator.step("^open", Value(lambda scope: scope[HOST].keep(_key(scope), None)))


def closing(operator: Operator) -> Step:
    def collect(scope: Scope) -> Variables:
        *_, written = scope[HOST].recall(_key(scope), _EMPTY)
        scope[HOST].keep(_key(scope), None)
        return _merged(written)

    return operator.step("^close", Value(collect), publish=storing(lambda scope, stored: stored))


def around(body: Step, width: Callable[[Scope], int | None]) -> list[Step]:
    def state(scope: Scope) -> tuple[int, Variables, dict[str, Any]]:
        latest, seen, written = scope[HOST].recall(_key(scope), _EMPTY)
        wave = scope["index"] // size if (size := width(scope)) else 0
        return (wave, _merged(written), written) if wave > latest else (latest, seen, written)

    def keep(scope: Scope) -> None:
        (wave, seen, written), index = state(scope), scope["index"]
        own = dict(_leaves(scope[FRAME].stored.get(0, {})))
        later = {path: [index, own[path]] for path in own if path not in written or written[path][0] <= index}
        if later:
            scope[HOST].keep(_key(scope), [wave, seen, written | later])

    recall = Value(lambda scope: state(scope)[1])
    return [
        Step(id="^recall", at=body.at, action=recall, publish=lambda scope, _, state, seen: export(scope, seen or {})),
        body,
        Step(id="^keep", at=body.at, action=Value(keep)),
    ]


def _key(scope: Scope) -> str:
    return f"digdag:{scope[FRAME].address}"


def _leaves(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and (value or not path) and WHOLE not in path:
        for key, member in value.items():
            yield from _leaves(member, *path, key)
    else:
        yield json.dumps(path), value


def _merged(written: dict[str, Any]) -> Variables:
    merged: Variables = {}
    for path, (_, value) in sorted(written.items(), key=lambda entry: entry[1][0]):
        merged = merge(merged, within(json.loads(path), value))
    return merged
