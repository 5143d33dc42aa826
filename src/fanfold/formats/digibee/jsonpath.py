"""JSONPath in Jayway's dialect, which differs from RFC 9535 in its syntax, its filters and its results.

A path of names and single indexes is *definite*, and gives the value itself. Any other gives a list of matches.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from fanfold.errors import suggest
from fanfold.formats import java_regex
from fanfold.formats.digibee.comparisons import OPERATORS
from fanfold.formats.digibee.scanner import Scanner
from fanfold.templates.access import MISSING

NAME = r"""[^\s.,\[\](){}<>=!&|*'"]+"""
_OPERATOR = "(?i:{})".format("|".join(rf"{name}\b" if name.isalpha() else name for name in OPERATORS))

Operand = Callable[[Any, Any], Any]  # of the value that a filter looks at, and the whole document


class Segment(NamedTuple):
    """A definite one selects a value or MISSING; any other, any number of values."""

    select: Operand
    definite: bool = False
    key: str | int | None = None  # if it is no more than a name or an index


@lru_cache(maxsize=256)
def compile_path(text: str) -> Callable[[Any], Any]:
    """A function from a document to what the path finds in it, or MISSING. Raises ValueError."""
    scanner = Scanner(text.strip() if text.lstrip()[:1] in ("$", "@") else f"$.{text.strip()}", 1)
    try:
        path = segments(scanner)
        scanner.need(r"\Z", "'.', '[' or the end")
    except ValueError as error:
        raise ValueError(f"bad JSONPath {text!r}: {error}") from None
    return lambda document: follow(path, document, document)


def follow(path: list[Segment], value: Any, root: Any) -> Any:
    for place, segment in enumerate(path):
        if not segment.definite:
            return _matches(path[place:], [value], root)
        if (value := segment.select(value, root)) is MISSING:
            break
    return value


def member(key: Any, value: Any, root: Any = None) -> Any:
    if isinstance(key, str):
        return value.get(key, MISSING) if isinstance(value, dict) else MISSING
    return value[key] if isinstance(value, list) and -len(value) <= key < len(value) else MISSING


def _matches(path: list[Segment], values: list[Any], root: Any) -> list[Any]:
    for select, definite, _ in path:
        if definite:
            values = [found for value in values if (found := select(value, root)) is not MISSING]
        else:
            values = [found for value in values for found in select(value, root)]
    return values


def segments(scanner: Scanner) -> list[Segment]:
    """All that follow the root of a path."""
    path = []
    while found := scanner.take_adjacent(r"\.\.?|(?=\[)"):
        deep = found[0] == ".."
        path += [Segment(_descendants)] if deep else []
        path.append(_bracket(scanner, deep) if scanner.take_adjacent(r"\[") else _dotted(scanner))
    return path


def _dotted(scanner: Scanner) -> Segment:
    if scanner.take_adjacent(r"\*"):
        return Segment(_children)
    if not (name := scanner.take_adjacent(NAME)):
        raise scanner.expected("a name")
    if not scanner.take_adjacent(r"\(\s*\)"):
        return _key(name[0])
    if name[0] not in ("length", "size"):
        raise ValueError(f"unknown function {name[0]}(). {suggest(name[0], ('length', 'size'), 'functions')}")
    return Segment(lambda value, root: len(value) if isinstance(value, (list, dict, str)) else MISSING, True)


def _bracket(scanner: Scanner, deep: bool) -> Segment:
    if scanner.take(r"\*"):
        segment = Segment(_children)
    elif scanner.take(r"\?\s*(?=\()"):
        segment = Segment(partial(_filtered, _either(scanner), deep))
    elif bounds := scanner.take(r"(-?\d+)?\s*:\s*(-?\d+)?"):
        part = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        segment = Segment(lambda value, root: value[part] if isinstance(value, list) else ())
    else:
        keys = [_name_or_index(scanner)]
        while scanner.take(","):
            keys.append(_name_or_index(scanner))
        segment = _key(keys[0]) if len(keys) == 1 else _keys(keys)
    scanner.need(r"\]", "']'")
    return segment


def _name_or_index(scanner: Scanner) -> Any:
    if not scanner.take(r"""(?=["']|-?\d+\s*(?:[,\]]|\Z))"""):
        raise scanner.expected("an index, a name in quotes, '*' or '?('")
    return scanner.literal()


def _key(key: str | int) -> Segment:
    return Segment(partial(member, key), True, key)


def _keys(keys: list[Any]) -> Segment:
    def picked(value: Any, root: Any) -> Any:
        return {key: value[key] for key in keys if key in value} if isinstance(value, dict) else MISSING

    if all(isinstance(key, str) for key in keys):  # several names give one object
        return Segment(picked, True)
    return Segment(lambda value, root: [found for key in keys if (found := member(key, value)) is not MISSING])


def _children(value: Any, root: Any = None) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _descendants(value: Any, root: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        waiting += reversed(list(_children(value)))


def _filtered(holds: Operand, deep: bool, value: Any, root: Any) -> list[Any]:
    """An array's members are tested, but an object is tested itself."""
    if isinstance(value, list):
        return [] if deep else [each for each in value if holds(each, root)]  # a deep scan gets to them anyway
    return [value] if (deep or isinstance(value, dict)) and holds(value, root) else []


def _either(scanner: Scanner) -> Operand:
    left = _both(scanner)
    if not scanner.take(r"\|\|"):
        return left
    right = _either(scanner)
    return lambda value, root: left(value, root) or right(value, root)


def _both(scanner: Scanner) -> Operand:
    left = _test(scanner)
    if not scanner.take("&&"):
        return left
    right = _both(scanner)
    return lambda value, root: left(value, root) and right(value, root)


def _test(scanner: Scanner) -> Operand:
    if scanner.take("!"):
        negated = _test(scanner)
        return lambda value, root: not negated(value, root)
    if scanner.take(r"\("):
        inner = _either(scanner)
        scanner.need(r"\)", "an operator or ')'")
        return inner
    is_path, left = scanner.take("(?=[@$])"), _operand(scanner)
    if not (found := scanner.take(_OPERATOR)):
        if not is_path:
            raise scanner.expected("an operator")
        return lambda value, root: left(value, root) is not MISSING
    compare = OPERATORS[name := found[0].strip().lower()]
    right = _pattern(scanner) if name == "=~" else _operand(scanner)
    return lambda value, root: compare(left(value, root), right(value, root))


def _operand(scanner: Scanner) -> Operand:
    if start := scanner.take("([@$])"):
        path, from_root = segments(scanner), start[1] == "$"
        definite = all(segment.definite for segment in path)

        def find(value: Any, root: Any) -> Any:
            found = follow(path, root if from_root else value, root)
            return found if definite or found else MISSING

        return find
    if (constant := scanner.literal()) is MISSING:
        raise scanner.expected("a path from @ or $, or a value")
    return lambda value, root: constant


def _pattern(scanner: Scanner) -> Operand:
    found = scanner.need(r"/((?:[^/\\]|\\.)*)/([imsx]*)", "a regular expression such as /a.*/i")
    pattern = java_regex.checked(f"(?{found[2]}){found[1]}" if found[2] else found[1])
    return lambda value, root: pattern
