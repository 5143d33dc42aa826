"""Double Braces: `{{ }}` around a path, a JSON literal or nested calls. What is not there is null."""

import inspect
import re
from collections.abc import Callable
from functools import partial

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.digibee import jsonpath
from fanfold.formats.digibee.functions import FUNCTIONS, is_true, or_null
from fanfold.formats.digibee.scanner import Scanner
from fanfold.templates import Dialect, access, tree
from fanfold.templates.faults import quoting
from fanfold.values import to_text

# Gives the value that a path starts from. It takes the names that it needs off the front of the path.
Root = Callable[[str, list[jsonpath.Segment], Position], tree.Expr]

_OPENING = re.compile(r"\{\{(?!\{)")
_GLOBAL = re.compile(r"\{\{\s*(global\.[^\s{}]+)\s*\}\}")


def dialect(root: Root) -> Dialect:
    return Dialect(
        parse=partial(_parse, root),
        to_text=to_text,
        field=lambda value, key, label: or_null(jsonpath.member(key, value)),
        unknown=access.unknown,
    )


def _parse(root: Root, text: str, at: Position) -> tree.Body:
    scanner, body = Scanner(text), list[str | tree.Output]()
    while opening := _OPENING.search(text, scanner.place):
        body.append(text[scanner.place : opening.start()])
        scanner.place = opening.end()
        written = "".join(text[opening.start() :].partition("}}")[:2])
        body.append(_output(scanner, root, tree.Site(written, at)))
    return tuple(filter(None, [*body, text[scanner.place :]]))


def _output(scanner: Scanner, root: Root, site: tree.Site) -> tree.Output:
    try:
        value = _expression(scanner, root, site.at)
        scanner.need(r"\}\}", "'}}' (there are no operators, only functions such as EQUALTO and SUM)")
    except ValueError as error:
        raise WorkflowError(quoting(error, site), site.at) from None
    return tree.Output(value, site)


def _expression(scanner: Scanner, root: Root, at: Position) -> tree.Expr:
    if (literal := scanner.literal()) is not access.MISSING:
        return _with_globals(literal, root, at) if isinstance(literal, str) else tree.Const(literal)
    name = scanner.need(r"(\w+)", "a path, a function or a value")[1]
    if not scanner.take(r"\("):
        path = jsonpath.segments(scanner)
        return _path(root(name, path, at), path)
    arguments: list[tree.Expr] = []
    while not scanner.take(r"\)"):
        if arguments:
            scanner.need(",", "',' or ')'")
        arguments.append(_expression(scanner, root, at))
    return _call(name.upper(), tuple(arguments))


def _with_globals(text: str, root: Root, at: Position) -> tree.Expr:
    """Digibee replaces globals before it reads an expression, and so also inside its strings."""
    if len(pieces := _GLOBAL.split(text)) == 1:
        return tree.Const(text)
    parts = (
        _expression(Scanner(piece), root, at) if place % 2 else tree.Const(piece) for place, piece in enumerate(pieces)
    )
    return _call("CONCAT", tuple(parts))


def _path(value: tree.Expr, path: list[jsonpath.Segment]) -> tree.Expr:
    path = path[1:] if path and path[0].key == "$" else path
    if any(segment.key is None for segment in path):
        return tree.Call(tree.Function(lambda start: or_null(jsonpath.follow(path, start, start))), (value,))
    for segment in path:
        value = tree.Field(value, tree.Const(segment.key))
    return value


def _call(name: str, arguments: tuple[tree.Expr, ...]) -> tree.Expr:
    if name == "IF":  # only the chosen side is worked out
        if len(arguments) != 3:
            raise ValueError("write it as IF(condition, then, otherwise).")
        return tree.Choice(tree.Call(tree.Function(is_true), arguments[:1]), *arguments[1:])
    if name not in FUNCTIONS:
        raise ValueError(f"unknown function {name}. {suggest(name, [*FUNCTIONS, 'IF'], 'functions')}")
    signature = inspect.signature(FUNCTIONS[name])
    scoped = "scope" in signature.parameters
    try:
        signature.bind(*[None] * scoped, *arguments)
    except TypeError:
        names = ", ".join(each for each in signature.parameters if each != "scope")
        raise ValueError(f"{name} takes ({names}), and is given {len(arguments)}.") from None
    if name == "JSONPATH" and isinstance(path := arguments[1], tree.Const):
        jsonpath.compile_path(to_text(path.value))
    return tree.Call(tree.Function(FUNCTIONS[name], scoped=scoped), arguments)
