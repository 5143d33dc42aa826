"""Turns Jinja2's parse tree into the shared one, and refuses what the language leaves out."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
from jinja2 import nodes

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.templates import tree
from fanfold.templates.faults import bad_syntax, quoting
from fanfold.templates.jinja import operators
from fanfold.templates.jinja.cells import truth
from fanfold.templates.jinja.filters import FILTERS
from fanfold.templates.jinja.functions import FUNCTIONS
from fanfold.templates.jinja.lists import LOOP
from fanfold.templates.jinja.methods import METHODS
from fanfold.templates.jinja.predicates import TESTS
from fanfold.templates.jinja.syntax import COMMENT
from fanfold.templates.tree import Body, Call, Const, Expr, Function, Site, line_of

_ENVIRONMENT = jinja2.Environment(keep_trailing_newline=True, comment_start_string=COMMENT)
_RETURN = "\ud802"  # stands in for a carriage return, which the lexer would turn into a line feed
_ABSORBING = ("default", "d", "defined", "undefined")
# Filters that are given the name of a filter or test: its place among the arguments.
_NAMING = {"map": 1, "select": 1, "reject": 1, "selectattr": 2, "rejectattr": 2}
_TAGS = ("if", "elif", "for", "set")


def parse(source: str, at: Position) -> Body:
    protected = re.sub(r"(?s)(\{\{.*?\}\}|\{%.*?%\})|\r", lambda found: found[1] or _RETURN, source)
    try:
        parsed = _ENVIRONMENT.parse(protected)
    except ValueError:
        raise WorkflowError("a number in the template has too many digits.", at) from None
    except jinja2.TemplateSyntaxError as error:
        site = Site(source.split("\n")[error.lineno - 1], line_of(at, error.lineno - 1))
        message = str(error.message).rstrip(".").replace("end of print statement", "}}")
        raise WorkflowError(quoting(bad_syntax(f"{message}."), site), site.at) from None
    return _Converter(protected, at).body(parsed.body)


def _sites(source: str, at: Position) -> Iterable[Site]:
    """Each expression and each tag that holds one, in the order written. Jinja's nodes do not keep their text."""
    inside: list[str] = []
    first = 0
    for line, kind, text in _ENVIRONMENT.lex(source):
        if kind in ("variable_begin", "block_begin"):
            inside, first = [], line
        elif kind == "variable_end" or (kind == "block_end" and "".join(inside).strip().startswith(_TAGS)):
            yield Site("".join(inside).strip(), line_of(at, first - 1))
        else:
            inside.append(text)


class _Converter:
    def __init__(self, source: str, at: Position) -> None:
        self._sites = iter(_sites(source, at))
        self._site = Site(source, at)
        self._at = at

    def body(self, statements: Iterable[nodes.Node]) -> Body:
        return tuple(node for statement in statements for node in self._statement(statement))

    def _next_site(self) -> Site:
        self._site = next(self._sites)
        return self._site

    def _fault(self, message: str) -> WorkflowError:
        return WorkflowError(quoting(message, self._site), self._site.at)

    def _statement(self, node: nodes.Node) -> Body:
        match node:
            case nodes.Output():
                return tuple(map(self._output, node.nodes))
            case nodes.If():
                return (self._if([node, *node.elif_], node.else_),)
            case nodes.For(recursive=False):
                site, target = self._next_site(), self._target(node.target)
                arguments = [self._expression(node.iter)]
                if node.test:
                    names = (target,) if isinstance(target, str) else tuple(map(str, target))
                    arguments += [tree.Lambda(names, truth(self._expression(node.test))), Const(len(names) > 1)]
                members = Call(LOOP, tuple(arguments))
                return (tree.For(("loop", target), members, self.body(node.body), self.body(node.else_), site),)
            case nodes.Assign():
                site = self._next_site()
                return (tree.Set(self._target(node.target), self._expression(node.node), site),)
            case nodes.AssignBlock(filter=None):
                site = self._next_site()
                return (tree.Set(self._target(node.target), tree.Rendered(self.body(node.body)), site),)
        raise WorkflowError(
            "this tag is not supported. The tags are if, for, set and raw.", line_of(self._at, node.lineno - 1)
        )

    def _output(self, node: nodes.Expr) -> str | tree.Output:
        if isinstance(node, nodes.TemplateData):
            return node.data.replace(_RETURN, "\r")
        site = self._next_site()
        return tree.Output(self._expression(node), site)

    def _if(self, branches: list[nodes.If], otherwise: list[nodes.Node]) -> tree.If:
        first, *rest = branches
        site = self._next_site()
        test, then = truth(self._expression(first.test)), self.body(first.body)
        return tree.If(test, then, (self._if(rest, otherwise),) if rest else self.body(otherwise), site)

    def _target(self, node: nodes.Node) -> tree.Target:
        if isinstance(node, nodes.Tuple):
            return tuple(map(self._target, node.items))
        if not isinstance(node, nodes.Name):
            raise self._fault("only a name can be set, not a field.")
        return node.name

    def _expression(self, node: nodes.Node | None) -> Expr:
        convert = self._expression
        match node:
            case None | nodes.Name(name="null"):
                return Const(None)
            case nodes.Const():
                return Const(node.value)
            case nodes.Name():
                return tree.Name(node.name)
            case nodes.Getattr():
                return tree.Field(convert(node.node), Const(node.attr))
            case nodes.Getitem(arg=nodes.Slice() as cut):
                return Call(operators.SLICE, tuple(map(convert, (node.node, cut.start, cut.stop, cut.step))))
            case nodes.Getitem():
                return tree.Field(convert(node.node), convert(node.arg))
            case nodes.List() | nodes.Tuple():
                return tree.ListOf(tuple(map(convert, node.items)))
            case nodes.Dict():
                return tree.MapOf(tuple((convert(pair.key), convert(pair.value)) for pair in node.items))
            case nodes.CondExpr():
                return tree.Choice(truth(convert(node.test)), convert(node.expr1), convert(node.expr2))
            case nodes.And() | nodes.Or():
                return tree.Logic(node.operator, convert(node.left), convert(node.right))
            case nodes.BinExpr():
                return operators.binary(node.operator, convert(node.left), convert(node.right))
            case nodes.UnaryExpr():
                return operators.unary(node.operator, convert(node.node))
            case nodes.Concat():
                return Call(operators.CONCAT, tuple(map(convert, node.nodes)))
            case nodes.Compare():
                operands = (node.expr, *(each.expr for each in node.ops))
                as_text = any(isinstance(each, nodes.Filter) and each.name == "string" for each in operands)
                compare = operators.comparison([each.op for each in node.ops], as_text=as_text)
                return Call(compare, tuple(map(convert, operands)))
            case nodes.Filter(name="raw", args=[], kwargs=[]):
                return tree.Raw(convert(node.node))
            case nodes.Filter():
                return self._call("filter", FILTERS, node.name, node, node.node)
            case nodes.Test():
                return self._call("test", TESTS, node.name, node, node.node)
            case nodes.Call(node=nodes.Name() as function):
                return self._call("function", FUNCTIONS, function.name, node)
            case nodes.Call(node=nodes.Getattr() as method):
                return self._call("method", METHODS, method.attr, node, method.node)
        raise self._fault("this kind of expression is not supported.")

    def _call(
        self,
        kind: str,
        known: Mapping[str, Function],
        name: str,
        node: nodes.Call | nodes.Filter | nodes.Test,
        *subject: nodes.Node | None,
    ) -> Call:
        function = self._find(kind, known, name)
        if node.dyn_args or node.dyn_kwargs:
            raise self._fault("`*` and `**` are not supported among arguments.")
        arguments = [self._expression(argument) for argument in (*subject, *node.args)]
        named = {str(pair.key): self._expression(pair.value) for pair in node.kwargs}
        self._check(f"{kind} {name!r}", function, arguments, named)
        if name in _ABSORBING:
            arguments[0] = tree.Guard(arguments[0])
        if kind == "filter" and name in _NAMING and len(arguments) > (place := _NAMING[name]):
            arguments[place] = self._named_by(name, arguments[place:], named)
        return Call(function, tuple(arguments), tuple(named.items()))

    def _named_by(self, name: str, arguments: list[Expr], named: Mapping[str, Expr]) -> Const:
        kind, known = ("filter", FILTERS) if name == "map" else ("test", TESTS)
        if not isinstance(first := arguments[0], Const):
            raise self._fault(f"{name} needs the name of a {kind}, in quotes.")
        function = self._find(kind, known, first.value)
        if function.scoped or first.value in _NAMING:
            raise self._fault(f"{name} cannot apply {first.value!r}.")
        self._check(f"{kind} {first.value!r}", function, arguments, named)
        return Const(function)

    def _find(self, kind: str, known: Mapping[str, Function], name: str) -> Function:
        if name in known:
            return known[name]
        if kind != "filter" and name in FILTERS:
            raise self._fault(f"unknown {kind} {name!r}. It is a filter: write `value | {name}`.")
        names = [*known, "raw"] if kind == "filter" else known
        raise self._fault(f"unknown {kind} {name!r}. {suggest(name, names, kind + 's')}")

    def _check(self, what: str, function: Function, arguments: list[Expr], named: Mapping[str, Any]) -> None:
        assert callable(function.call)  # only operators are inlined
        try:
            inspect.signature(function.call).bind(*[None] * function.scoped, *arguments, **named)
        except TypeError as error:
            raise self._fault(f"wrong arguments for the {what}: {error}.") from None
