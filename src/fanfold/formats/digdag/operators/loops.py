"""`for_each>`, `for_range>` and `loop>`, and the fan-out that they share with `td_for_each>`."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote_plus

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import Located, Position
from fanfold.formats.digdag.context import Arrival, Lowered, Operator, body_of, in_order
from fanfold.formats.digdag.frame import Variables, variable_at
from fanfold.formats.digdag.javascript import Code
from fanfold.formats.digdag.operators import loop_params
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import Parallelism, parallelism, unpacked
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.digdag.text import Text, vouched
from fanfold.formats.document import List, located
from fanfold.formats.inputs import as_int
from fanfold.formats.lowering import UNLIMITED, constant, source
from fanfold.plan import Each, FailurePolicy, ItemSource, Scheduling, Value
from fanfold.values import Scope

_LISTS = "it takes a map from names to lists."


def fan_out(operator: Operator, items: Callable[[Scope], Any], arrival: Arrival) -> Lowered:
    """`items` gives an iterable or a Feed. `arrival` sees `item` and `index`."""
    body, stores = replace(operator.context.under("^sub"), id="").lower(body_of(operator.fields, "_do"), arrival)

    def mode(scope: Scope) -> Parallelism:
        return Options(operator.keys, scope).get("_parallel", parallelism, Parallelism())

    def width(scope: Scope) -> int | None:
        """How many start together, and see nothing of each other. None for all."""
        together, wave = mode(scope)
        return wave if together else 1

    each = Each(
        source=ItemSource(read=source(items)),
        body=in_order(*loop_params.around(body, width) if stores else [body]),
        scheduling=Scheduling(
            concurrency=lambda scope: width(scope) or UNLIMITED, waves=lambda scope: mode(scope).wave
        ),
        failures=FailurePolicy(stop_when=width),
        result=constant(None),
    )
    if not stores:
        return Lowered(each)
    return Lowered(
        in_order(loop_params.opening(operator), operator.step("", each), loop_params.closing(operator)), True
    )


def lower_loop(operator: Operator) -> Lowered:
    operator.keys.check({"loop>": units.whole})
    return fan_out(
        operator,
        lambda scope: range(Options(operator.keys, scope).need("loop>", _count)),
        lambda scope: (f"^sub+loop-{scope['item']}", {"i": scope["item"]}),
    )


def _count(value: Any) -> int:
    """As in Digdag, a count that comes out empty or negative gives no iteration."""
    return as_int(value) if to_text(value).strip() else 0


def lower_for_range(operator: Operator) -> Lowered:
    operator.keys.check({"for_range>": _ranges})
    return fan_out(
        operator,
        lambda scope: Options(operator.keys, scope).need("for_range>", _ranges),
        lambda scope: ("^sub+range-from={from}&to={to}".format(**scope["item"]), {"range": scope["item"]}),
    )


def _ranges(value: Any) -> Iterable[dict[str, int]]:
    keys = unpacked(value)
    if not isinstance(keys, dict) or keys.keys() not in ({"from", "to", "step"}, {"from", "to", "slices"}):
        raise ValueError("it takes a map of 'from', 'to', and either 'step' or 'slices'.")
    start, end = as_int(keys["from"]), as_int(keys["to"])
    step = units.count(keys["step"]) if "step" in keys else max(1, -((start - end) // units.count(keys["slices"])))
    firsts = enumerate(range(start, end, step))
    return ({"from": first, "to": min(first + step, end), "index": index} for index, first in firsts)


def _check_lists(value: Any) -> None:
    lists = unpacked(value)
    if not (lists and isinstance(lists, dict) and all(isinstance(unpacked(each), list) for each in lists.values())):
        raise ValueError(_LISTS)


def _list_named(options: Options, source: Any) -> Any:
    """The list that a lone `${name}` means, not yet rendered. As one text, data in one member would make all data."""
    match source:
        case Text(parts=[Code(path=[name, *rest])]):
            found = variable_at(tuple(rest), options.find(name, source.above))
            return found if isinstance(found, List) else source
    return source


def _authorship(options: Options, source: Any) -> Any:
    """Whether it is the author's text. For a map or list of the author's that holds data, the same for each member."""
    if options.judged(source)[1]:
        return True
    if isinstance(source, dict) and all(type(key) is Located for key in source):
        return {str(key): _authorship(options, member) for key, member in source.items()}
    return [_authorship(options, member) for member in source] if isinstance(source, List) else False


def _vouched(value: Any, authorship: Any) -> Any:
    if isinstance(authorship, dict):
        return {located(key, Position("")): _vouched(member, authorship[key]) for key, member in value.items()}
    if isinstance(authorship, list):
        return List(map(_vouched, value, authorship))
    return vouched(value) if authorship else value


def lower_for_each(operator: Operator) -> Lowered:
    operator.keys.check({"for_each>": _check_lists})

    def decide(scope: Scope) -> dict[str, list[Any]]:
        """For each key its values, and with each value which of its text is the author's."""
        options = Options(operator.keys, scope)
        if not (lists := options.members("for_each>", dict)) or None in lists.values():
            raise options.error("for_each>", _LISTS)
        members = {str(key): options.members("for_each>", list, _list_named(options, lists[key])) for key in lists}
        return {key: [(options.value(each), _authorship(options, each)) for each in members[key]] for key in members}

    values = operator.step("^values", Value(decide))

    def combinations(scope: Scope) -> Iterable[Variables]:
        lists = scope["steps"][values.id]
        chosen = itertools.product(*([value for value, _ in members] for members in lists.values()))
        return (dict(zip(lists, combination, strict=True)) for combination in chosen)

    def arrival(scope: Scope) -> tuple[str, Variables]:
        rest, names, variables = scope["index"], [], dict(scope["item"])
        for number, (key, members) in reversed([*enumerate(scope["steps"][values.id].items())]):
            rest, place = divmod(rest, len(members))
            value, authorship = members[place]
            names.append(f"{number}={quote_plus(key[:8])}={place}={quote_plus(to_text(value)[:8])}")
            variables[key] = _vouched(value, authorship)
        return "^sub+for-" + "&".join(reversed(names)), variables

    # At load, a key stands for its list, so that a list which is data is known to be.
    written = operator.command if isinstance(operator.command, dict) else {}
    keys = {key: source if isinstance(source, Text) else vouched(key) for key, source in written.items()}
    inside = replace(operator.context, exported=operator.context.exported | keys)
    loop = fan_out(replace(operator, context=inside), combinations, arrival)
    return Lowered(in_order(values, operator.step("", loop.action)), loop.stores)
