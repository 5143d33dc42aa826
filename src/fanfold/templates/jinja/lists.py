"""Filters on lists and maps. Those that can, stream, so a lazy list is never held whole."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial, reduce
from itertools import groupby, islice
from typing import Any

from fanfold.errors import DataError
from fanfold.templates.access import MISSING, Miss, attempt, field, members
from fanfold.templates.jinja.cells import holds, rank
from fanfold.templates.jinja.operators import add
from fanfold.templates.jinja.predicates import TESTS
from fanfold.templates.tree import Function
from fanfold.values import LazyList, to_text, type_name

_ASK_FOR_MISSES = (TESTS["defined"], TESTS["undefined"])


def _getter(attribute: Any, default: Any = MISSING, *, fold: bool = False) -> Callable[[Any], Any]:
    """Reads a dotted path from a member. `fold` makes text compare regardless of case."""
    keys = [] if attribute is None else [int(key) if key.isdigit() else key for key in str(attribute).split(".")]

    def get(value: Any) -> Any:
        try:
            for key in keys:
                value = field(value, key, "a member")
        except Miss:
            if default is MISSING:
                raise
            value = default
        return value.lower() if fold and isinstance(value, str) else value

    return get


def _applying(function: Function, arguments: tuple[Any, ...], named: dict[str, Any]) -> Callable[[Any], Any]:
    call = function.call
    assert callable(call)
    if function.gives_stream:
        return lambda member: list(call(member, *arguments, **named))
    return lambda member: call(member, *arguments, **named)


def _map(value: Any, function: Function | None = None, *arguments: Any, **named: Any) -> Iterator[Any]:
    if function:
        return map(_applying(function, arguments, named), members(value))
    if "attribute" not in named or named.keys() - {"attribute", "default"}:
        raise DataError("map needs the name of a filter, or `attribute=` and optionally `default=`.")
    return map(_getter(**named), members(value))


def _select_by(keep: bool, value: Any, attribute: Any, test: Function | None = None, *arguments: Any) -> Iterator[Any]:
    get = partial(attempt, _getter(attribute)) if test in _ASK_FOR_MISSES else _getter(attribute)
    passes = _applying(test, arguments, {}) if test else holds
    return (member for member in members(value) if bool(passes(get(member))) is keep)


def _select(keep: bool, value: Any, test: Function | None = None, *arguments: Any) -> Iterator[Any]:
    return _select_by(keep, value, None, test, *arguments)


def _present(member: Any) -> Any:
    if member is MISSING:
        raise Miss(lambda: "the list is empty. `| default(...)` gives a value for that case.")
    return member


def _last(value: Any) -> Any:
    if isinstance(value, (list, LazyList)) and value:
        return field(value, -1)
    return _present(next(iter(deque(members(value), maxlen=1)), MISSING))


def _extreme(pick: Callable[..., Any], value: Any, case_sensitive: bool = False, attribute: Any = None) -> Any:
    get = _getter(attribute, fold=not case_sensitive)
    return _present(pick(members(value), key=lambda member: rank(get(member)), default=MISSING))


def _length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else sum(1 for _ in members(value))


def _sum(value: Any, attribute: Any = None, start: Any = 0) -> Any:
    return reduce(add, map(_getter(attribute), members(value)), start)


def _join(value: Any, d: str = "", attribute: Any = None) -> str:
    return to_text(d).join(map(to_text, map(_getter(attribute), members(value))))


def _sort(value: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    paths = attribute.split(",") if isinstance(attribute, str) else [attribute]
    getters = [_getter(path, fold=not case_sensitive) for path in paths]
    return sorted(members(value), key=lambda member: [rank(get(member)) for get in getters], reverse=reverse)


def _unique(value: Any, case_sensitive: bool = False, attribute: Any = None) -> Iterator[Any]:
    get, seen = _getter(attribute, fold=not case_sensitive), set()
    for member in members(value):
        key = get(member)
        key = (to_text(key),) if isinstance(key, (list, dict)) else key
        if key not in seen:
            seen.add(key)
            yield member


def _groupby(value: Any, attribute: Any, default: Any = MISSING, case_sensitive: bool = False) -> list[Any]:
    key, shown = _getter(attribute, default, fold=not case_sensitive), _getter(attribute, default)
    groups = [list(group) for _, group in groupby(sorted(members(value), key=key), key)]
    return [[shown(group[0]), group] for group in groups]


def _batch(value: Any, linecount: int, fill_with: Any = None) -> Iterator[Any]:
    if linecount < 1:
        raise DataError("the size of a batch must be at least 1.")
    rest = iter(members(value))
    while batch := list(islice(rest, linecount)):
        yield batch if fill_with is None else batch + [fill_with] * (linecount - len(batch))


def _flatten(value: Any, levels: int = -1) -> Iterator[Any]:
    for member in members(value):
        if levels and isinstance(member, (list, LazyList)):
            yield from _flatten(member, levels - 1)
        else:
            yield member


def as_map(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise DataError(f"expected a map, but got {type_name(value)}.")
    return value


def _items(value: Any) -> list[Any]:
    return [list(pair) for pair in as_map(value).items()]


def _dictsort(value: Any, case_sensitive: bool = False, by: str = "key", reverse: bool = False) -> list[Any]:
    if by not in ("key", "value"):
        raise DataError("dictsort sorts by 'key' or 'value'.")
    return _sort(_items(value), reverse, case_sensitive, int(by == "value"))


def _loop(value: Any, keep: Callable[..., Any] | None = None, unpack: bool = False) -> Iterator[tuple[Any, Any]]:
    """Each member, with the `loop` that its round sees."""
    kept: Iterable[Any] = members(value)
    if keep:
        kept = [member for member in kept if (keep(*member) if unpack else keep(member))]
    length = _length(kept)
    for index, member in enumerate(kept):
        left = length - index
        loop = {"index": index + 1, "index0": index, "revindex": left, "revindex0": left - 1}
        yield loop | {"first": index == 0, "last": left == 1, "length": length}, member


LOOP = Function(_loop, gives_stream=True)

_STREAMING: dict[str, Callable[..., Iterator[Any]]] = {
    "map": _map,
    "select": partial(_select, True),
    "reject": partial(_select, False),
    "selectattr": partial(_select_by, True),
    "rejectattr": partial(_select_by, False),
    "unique": _unique,
    "batch": _batch,
    "flatten": _flatten,
}
_CONSUMING: dict[str, Callable[..., Any]] = {
    "first": lambda value: _present(next(iter(members(value)), MISSING)),
    "last": _last,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "length": _length,
    "count": _length,
    "sum": _sum,
    "join": _join,
    "list": lambda value: list(members(value)),
    "sort": _sort,
    "groupby": _groupby,
}
LIST_FILTERS = {
    **{name: Function(call, takes_stream=True, gives_stream=True) for name, call in _STREAMING.items()},
    **{name: Function(call, takes_stream=True) for name, call in _CONSUMING.items()},
    "reverse": Function(lambda value: value[::-1] if isinstance(value, str) else list(members(value))[::-1]),
    "items": Function(_items),
    "keys": Function(lambda value: list(as_map(value))),
    "values": Function(lambda value: list(as_map(value).values())),
    "dictsort": Function(_dictsort),
    "combine": Function(lambda value, other: {**as_map(value), **as_map(other)}),
}
