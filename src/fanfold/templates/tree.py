"""The tree that every template language is parsed into. What differs between languages sits in its `Function`s."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from fanfold.errors import Position
from fanfold.values import Scope


class Function(NamedTuple):
    """A filter, test, method, operator or function, or a piece of foreign code."""

    call: Callable[..., Any] | str  # text is Python source to inline, such as "{0} < {1}"
    scoped: bool = False  # is given the scope before its arguments, so its result is never constant
    takes_stream: bool = False  # its first argument may be an iterator
    gives_stream: bool = False  # returns an iterator, which becomes a list unless the next function takes it
    takes_path: bool = False  # its first argument comes as a PurePath if it is text that the author wrote
    encodes: str = ""  # the destination that its result is already encoded for; or "option" or "words"
    members: Callable[[Any], Any] | None = None  # of a `join` whose separator may be code: the list that it joins


# Nodes are structs because those are the quickest to define, at every start.


class Const(Struct, frozen=True):
    value: Any


class Name(Struct, frozen=True):
    name: str


class Field(Struct, frozen=True):
    target: "Expr"
    key: "Expr"


class ListOf(Struct, frozen=True):
    members: tuple["Expr", ...]


class MapOf(Struct, frozen=True):
    pairs: tuple[tuple["Expr", "Expr"], ...]


class Call(Struct, frozen=True):
    function: Function
    arguments: tuple["Expr", ...] = ()
    named: tuple[tuple[str, "Expr"], ...] = ()


class Choice(Struct, frozen=True):
    test: "Expr"
    then: "Expr"
    otherwise: "Expr"


class Logic(Struct, frozen=True):
    operator: str  # "and" or "or"
    left: "Expr"
    right: "Expr"


class Guard(Struct, frozen=True):
    """The value, or MISSING if a name or field in it is not there."""

    value: "Expr"


class Raw(Struct, frozen=True):
    """A value that the author vouches for."""

    value: "Expr"


class Lambda(Struct, frozen=True):
    names: tuple[str, ...]
    value: "Expr"


class Rendered(Struct, frozen=True):
    """The text of a template inside an expression."""

    body: "Body"


class Expand(Struct, frozen=True):
    """The value, with the author's variables in it rendered so many levels deep. See `Dialect.lazy_variables`."""

    value: "Expr"
    levels: float


class Site(NamedTuple):
    """An expression as it was written, and where, for messages."""

    source: str
    at: Position


class Output(NamedTuple):
    value: "Expr"
    site: Site


class If(Struct, frozen=True):
    test: "Expr"
    then: "Body"
    otherwise: "Body"
    site: Site


class For(Struct, frozen=True):
    target: "Target"
    members: "Expr"
    body: "Body"
    otherwise: "Body"
    site: Site
    carries: bool = False  # a name that was set before the loop keeps what the body sets it to


class Set(Struct, frozen=True):
    target: "Target"
    value: "Expr"
    site: Site


Expr = Const | Name | Field | ListOf | MapOf | Call | Choice | Logic | Guard | Raw | Lambda | Rendered | Expand
Body = tuple[str | Output | If | For | Set, ...]  # text is the author's own
Target = str | tuple["Target", ...]


class Dialect(Struct, frozen=True, kw_only=True):
    """A template language. Its parsers raise WorkflowError."""

    parse: Callable[[str, Position], Body]
    # Of a language that has conditions, whose marks are optional.
    parse_expression: Callable[[str, Position], Output] | None = None
    to_text: Callable[[Any], str]  # how a value that is not text prints
    field: Callable[[Any, Any, str], Any]  # (value, key, what to call the value), unless a dict has that very key
    unknown: Callable[[Scope, str], Any]  # the value of a name that is not in scope
    truth: Callable[[Expr], Expr] = lambda value: value  # an expression as a condition
    # The author's variables are plain text outside an `Expand`, and neither they nor their names are checked at load.
    lazy_variables: bool = False
    # Data fills one segment of a URL's path, and is no option of a command. Other systems' languages allow both.
    strict: bool = False


def line_of(at: Position, lines_before: int) -> Position:
    return at._replace(line=at.line + lines_before) if at.line else at


def split_path(expr: Expr) -> tuple[Expr, list[Expr]]:
    """`a.b[c]` as `a` and its keys."""
    keys: list[Expr] = []
    while isinstance(expr, Field):
        keys.insert(0, expr.key)
        expr = expr.target
    return expr, keys


def label(expr: Expr) -> str:
    """What a message calls the expression's value."""
    match expr:
        case Name(name):
            return name
        case Field(Name() | Field() as target, Const(str(key))) if key.isidentifier():
            return f"{label(target)}.{key}"
        case Field(Name() | Field() as target, key):
            return f"{label(target)}[{key.value!r}]" if isinstance(key, Const) else f"{label(target)}[...]"
    return "the value"
