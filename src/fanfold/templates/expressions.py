"""Writes expressions as Python source, and notes what they read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from math import inf
from pathlib import PurePath
from typing import Any, NamedTuple, assert_never

from msgspec import Struct

from fanfold.errors import Position, WorkflowError
from fanfold.templates import tree
from fanfold.templates.access import MISSING, Miss, attempt, field
from fanfold.templates.program import Program
from fanfold.templates.tree import Body, Const, Dialect, Expr, Site, Target
from fanfold.templates.variables import Variable, Variables
from fanfold.values import Verbatim, unlocated


class Read(NamedTuple):
    """A path of variables that a template reads. It is guarded if a miss need not be an error."""

    path: tuple[str, ...]
    at: Position
    guarded: bool


class Local(Struct, frozen=True):
    """A name that the template itself binds."""

    code: str
    certain: bool = True  # otherwise it was set in a branch, and may hold MISSING
    raw: bool = False


class ExpressionWriter(ABC):
    def __init__(self, dialect: Dialect, variables: Mapping[str, Any], trust_data: bool, site: Site) -> None:
        self.dialect = dialect
        self.variables = Variables(variables, dialect.field if dialect.lazy_variables else field)
        self.trust_data = trust_data
        self.program = Program(site)
        self.reads: list[Read] = []
        self.uses_scope = False
        self.locals: dict[str, Local] = {}
        self._guarded = False
        self._absorbed = dialect.lazy_variables
        self._levels = 0 if dialect.lazy_variables else inf  # how many variables deep text is still a template

    @abstractmethod
    def value(self, source: Any) -> str:
        """Source for a value of the workflow file, with every template in it rendered."""

    @abstractmethod
    def text(self, body: Body) -> str:
        """Source for the body as plain text."""

    def site_of(self, source: str) -> Site:
        return Site(str.__str__(source), getattr(source, "at", self.program.site.at))  # it may be Located

    def parse(self, source: str) -> Body:
        self.program.site = self.site_of(source)
        return (
            self.dialect.parse(*self.program.site)
            if self._levels >= 0 and type(source) is not Verbatim
            else (self.program.site.source,)
        )

    def expression(self, expr: Expr, *, stream: bool = False) -> str:
        match expr:
            case Const(value):
                return self.program.constant(value)
            case tree.Name() | tree.Field():
                return self._path(expr)
            case tree.ListOf(members):
                return f"[{', '.join(map(self.expression, members))}]"
            case tree.MapOf(pairs):
                return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in pairs) + "}"
            case tree.Call(function):
                code = self._call(expr)
                return f"list({code})" if function.gives_stream and not stream else code
            case tree.Choice(test, then, otherwise):
                condition = self.expression(test)
                with self.branch():
                    return f"({self.expression(then)} if {condition} else {self.expression(otherwise)})"
            case tree.Logic(operator, left, right):
                first = self.expression(left)
                with self.branch():
                    return f"({first} {operator} {self.expression(right)})"
            case tree.Guard(value):
                with self.branch(absorbed=True):
                    return f"{self.program.constant(attempt)}(lambda: {self.expression(value)})"
            case tree.Raw(value):
                return self.expression(value)
            case tree.Lambda(names, value):
                with self.branch():
                    return f"(lambda {', '.join(map(self.bind, names))}: {self.expression(value)})"
            case tree.Rendered(body):
                return f"{self._deferred(lambda: self.text(body))}()"
            case tree.Expand(value, levels):
                with self.expanding(levels):
                    return self.expression(value)
        assert_never(expr)

    def bind(self, target: Target, *, raw: bool = False) -> str:
        if isinstance(target, tuple):
            return f"[{', '.join(map(self.bind, target))}]"
        self.locals[target] = Local(self.program.variable(), raw=raw)
        return self.locals[target].code

    @contextmanager
    def branch(self, *, absorbed: bool = False) -> Iterator[None]:
        """Code that may not run, or whose misses are absorbed. The names that it binds end with it."""
        before = self._guarded, self._absorbed, self.locals
        self._guarded, self._absorbed, self.locals = True, self._absorbed or absorbed, dict(self.locals)
        yield
        self._guarded, self._absorbed, self.locals = before

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """The definition of a variable, which sees none of the names bound where it is used."""
        before = self.locals, self.program.site
        self.locals = {}
        with self.variables.expanding(name, self.program.site), self.expanding(-1):
            yield
        self.locals, self.program.site = before

    @contextmanager
    def expanding(self, levels: float) -> Iterator[None]:
        before = self._levels
        self._levels += levels
        yield
        self._levels = before

    def variable(self, expr: Expr) -> Variable | None:
        """The variable that the expression is, if it is exactly one."""
        found = None if "vars" in self.locals else self.variables.find(expr)
        return found if found and not found.rest else None

    def is_raw(self, expr: Expr) -> bool:
        local = self.locals.get(expr.name) if isinstance(expr, tree.Name) else None
        return self.trust_data or isinstance(expr, tree.Raw) or (local is not None and local.raw)

    def _is_authors(self, expr: Expr) -> bool:
        if isinstance(expr, tree.Choice):
            return self._is_authors(expr.then) and self._is_authors(expr.otherwise)
        if isinstance(expr, tree.Expand):
            with self.expanding(expr.levels):
                return self._is_authors(expr.value)
        if (found := self.variable(expr)) and isinstance(found.source, str):
            with self.inside(found.name):
                return all(
                    isinstance(node, str) or (isinstance(node, tree.Output) and self._is_authors(node.value))
                    for node in self.parse(found.source)
                )
        return isinstance(expr, Const) or self.is_raw(expr)

    def _call(self, call: tree.Call) -> str:
        function, constant = call.function, self.program.constant
        arguments = [
            self.expression(argument, stream=function.takes_stream and place == 0)
            for place, argument in enumerate(call.arguments)
        ]
        if isinstance(function.call, str):
            return f"({function.call.format(*arguments)})"
        if function.takes_path and arguments and self._is_authors(call.arguments[0]):
            arguments[0] = f"{constant(PurePath)}({arguments[0]})"
        if function.scoped:
            self.uses_scope = True
            arguments.insert(0, "scope")
        if call.named:
            named = tree.MapOf(tuple((Const(name), value) for name, value in call.named))
            arguments.append(f"**{self.expression(named)}")
        return f"{constant(function.call)}({', '.join(arguments)})"

    def _path(self, expr: Expr) -> str:
        root, keys = tree.split_path(expr)
        left = keys
        if not isinstance(root, tree.Name):
            code = self.expression(root)
        elif local := self.locals.get(root.name):
            code = local.code
            if not local.certain:
                code = f"({code} if {code} is not {self.program.constant(MISSING)} else {self._name(root.name)})"
        elif found := self.variables.find(expr):
            code, left = self._variable(found)
        else:
            names = (key.value if isinstance(key, Const) else None for key in keys)
            path = (root.name, *map(str, takewhile(lambda name: isinstance(name, str), names)))
            self.reads.append(Read(path, self.program.site.at, self._guarded))
            code = self._name(root.name)
        for place, key in enumerate(keys):
            if place >= len(keys) - len(left):
                code = self._field(code, key, tree.label(root))
            root = tree.Field(root, key)
        return code

    def _name(self, name: str) -> str:
        self.uses_scope = True
        key, unknown = self.program.constant(name), self.program.constant(self.dialect.unknown)
        return f"(scope[{key}] if {key} in scope else {unknown}(scope, {key}))"

    def _field(self, target: str, key: Expr, label: str) -> str:
        slow, name = self.program.constant(self.dialect.field), self.expression(key)
        if not (isinstance(key, Const) and isinstance(key.value, str)):
            return f"{slow}({target}, {name}, {label!r})"
        held = self.program.variable()
        found = f"type({held} := {target}) is dict and {name} in {held}"
        return f"({held}[{name}] if {found} else {slow}({held}, {name}, {label!r}))"

    def _variable(self, found: Variable) -> tuple[str, list[Expr]]:
        """Source for the variable, and the keys still to follow."""
        name, source, rest = found
        if rest and isinstance(rest[0], Const) and not self._absorbed and isinstance(source, Mapping):
            try:
                field(source, rest[0].value, name)
            except Miss as miss:
                raise WorkflowError(str(miss), self.program.site.at) from None
        if rest and (self._levels <= 0 or self._is_plain(source)):  # a look-up table: not built anew for every item
            return self.program.constant(unlocated(source)), rest
        if not rest or not isinstance(source, Mapping):
            return f"{self._definition(name, source)}()", rest
        # Only the member that is picked gets rendered: the others may read names that do not exist here.
        with self.branch():
            definitions = [
                f"{self.program.constant(key)}: {self._definition(f'{name}.{key}', member)}"
                for key, member in source.items()
                if not isinstance(rest[0], Const) and f"{name}.{key}" not in self.variables.open
            ]
        return f"{self._field('{' + ', '.join(definitions) + '}', rest[0], name)}()", rest[1:]

    def _is_plain(self, source: Any) -> bool:
        if isinstance(source, Mapping):
            return self._is_plain([*source, *source.values()])
        if isinstance(source, list | tuple):
            return all(map(self._is_plain, source))
        return not isinstance(source, str) or self.dialect.parse(source, self.program.site.at) in ((), (source,))

    def _definition(self, name: str, source: Any) -> str:
        with self.inside(name):
            return self._deferred(lambda: self.value(source))

    def _deferred(self, write: Callable[[], str]) -> str:
        """A local function, for statements that an expression needs."""
        name, site, outer = self.program.variable(), self.program.site, self.locals
        self.locals = dict(outer)
        with self.program.block(f"def {name}()"):
            self.program.write(f"return {write()}")
        self.program.site, self.locals = site, outer
        return name
