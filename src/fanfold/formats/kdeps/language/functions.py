"""The functions of the expression language."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from types import NoneType
from typing import Any
from urllib.parse import quote_plus

from fanfold.errors import DataError
from fanfold.formats.inputs import as_float
from fanfold.formats.kdeps.language import variables
from fanfold.formats.kdeps.language.operators import LIST, add, field, to_text, truth, whole
from fanfold.json_parser import parse_json
from fanfold.templates.tree import Function
from fanfold.values import Scope, is_number, to_json, type_name

Pick = Callable[[Any], Any]


def _members(value: Any) -> Any:
    """Null is what a skipped resource gives, so it counts as no members."""
    if value is not None and not isinstance(value, LIST):
        raise DataError(f"expected a list, but got {type_name(value)}.")
    return [] if value is None else value


def _entries(value: Any) -> dict[Any, Any]:
    if not isinstance(value, (dict, NoneType)):
        raise DataError(f"expected a map, but got {type_name(value)}.")
    return value or {}


def _matching(members: Any, test: Pick = lambda member: member) -> Iterable[Any]:
    return (member for member in _members(members) if truth(test(member)))


def _any(members: Any, test: Pick) -> bool:
    return any(True for _ in _matching(members, test))


def _sum(members: Any, pick: Pick = lambda member: member) -> Any:
    return reduce(add, (value for value in map(pick, _members(members)) if value is not None), 0)


def _extreme(choose: Callable[..., Any], first: Any, *others: Any) -> Any:
    given = (each for value in (first, *others) for each in (value if isinstance(value, LIST) else [value]))
    return choose((value for value in given if value is not None), default=None)


def _length(value: Any) -> int:
    return len(value if isinstance(value, (str, dict)) else _members(value))


def _safe(value: Any, path: str) -> Any:
    for key in filter(None, to_text(path).split(".")):
        value = field(value, int(key) if isinstance(value, LIST) and key.isdecimal() else key)
    return value


def _int(value: Any) -> int:
    try:
        return int(value if is_number(value) else to_text(value))
    except ValueError:
        return int(as_float(value))


def _split(text: Any, separator: str) -> list[str]:
    return to_text(text).split(separator) if separator else list(to_text(text))


def _json(value: Any) -> str:
    return to_json(whole(value)).decode()


def _by_id(read: Pick) -> Function:
    def part(scope: Scope, id: str) -> Any:
        output = variables.output(scope, id)
        return [read(entry) for entry in output] if isinstance(output, LIST) else read(output)

    return Function(part, scoped=True)


def _response_body(output: Any) -> Any:
    return field(output, "body") if (data := field(output, "data")) is None else data


def _reply_text(output: Any) -> Any:
    text = _safe(output, "message.content")
    return text if text is not None or output is None else to_text(output)


# Their second argument is an expression about one member.
OVER_MEMBERS: dict[str, Callable[..., Any]] = {
    "filter": lambda members, test: list(_matching(members, test)),
    "map": lambda members, pick: [pick(member) for member in _members(members)],
    "all": lambda members, test: all(truth(test(member)) for member in _members(members)),
    "any": _any,
    "none": lambda members, test: not _any(members, test),
    "find": lambda members, test: next(iter(_matching(members, test)), None),
    "count": lambda members, *test: sum(1 for _ in _matching(members, *test)),
    "sum": _sum,
}
_PLAIN: dict[str, Callable[..., Any]] = {
    "default": lambda value, otherwise: otherwise if value is None or value == "" else value,
    "safe": _safe,
    "fromJSON": lambda text: parse_json(to_text(text)),
    "ternary": lambda test, then, otherwise: then if truth(test) else otherwise,
    "len": _length,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "first": lambda members: field(_members(members), 0),
    "last": lambda members: field(_members(members), -1),
    "keys": lambda entries: list(_entries(entries)),
    "values": lambda entries: list(_entries(entries).values()),
    "join": lambda members, separator="": to_text(separator).join(map(to_text, _members(members))),
    "split": _split,
    "replace": lambda text, old, new: to_text(text).replace(to_text(old), to_text(new)),
    "lower": lambda text: to_text(text).lower(),
    "upper": lambda text: to_text(text).upper(),
    "trim": lambda text, characters=None: to_text(text).strip(characters),
    "int": _int,
    "float": as_float,
    "string": to_text,
}
_SCOPED: dict[str, Callable[..., Any]] = {
    "get": variables.get,
    "set": variables.set_,
    "input": variables.input_,
    "output": variables.output,
    "env": variables.env,
    "info": variables.info,
    **{f"item.{name}": variables.ITERATION[name] for name in ("current", "prev", "next", "index", "count")},
    "item.values": variables.ITERATION["all"],
}
BY_ID = {
    **{f"exec.{key}": _by_id(partial(_safe, path=key)) for key in ("stdout", "stderr", "exitCode")},
    "python.stdout": _by_id(lambda output: None if output is None else to_text(output)),
    "http.responseBody": _by_id(_response_body),
    "llm.response": _by_id(_reply_text),
}
FUNCTIONS = {
    **{name: Function(call) for name, call in (OVER_MEMBERS | _PLAIN).items()},
    **{name: Function(call, scoped=True) for name, call in _SCOPED.items()},
    **dict.fromkeys(("json", "toJSON"), Function(_json, encodes="json")),
    "urlencode": Function(lambda text: quote_plus(to_text(text)), encodes="url"),
    **BY_ID,
}
