"""The grammar of expressions, by precedence climbing."""

import inspect
import keyword
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeVar

from fanfold.errors import DataError, Position, WorkflowError, suggest
from fanfold.formats.kestra.pebble import operators
from fanfold.formats.kestra.pebble.filters import CHECKS, FILTERS, METHODS
from fanfold.templates import tree
from fanfold.templates.faults import bad_syntax
from fanfold.templates.scanner import NAME, Scanner
from fanfold.templates.tree import Call, Const, Expr, Function, line_of

T = TypeVar("T")
Arguments = tuple[list[Expr], dict[str, Expr]]

_LEVELS = ("or", "and", "is contains isIn", "== equals != < > <= >=", "+ -", "* / %", "|", "~", ".. ?? ???")
_PRECEDENCE = {operator: level for level, names in enumerate(_LEVELS) for operator in names.split()}
_OPERATOR = r"(?:or|and|isIn|is|contains|equals)\b|[=!<>]=|\?\?\??|\.\.|-(?![%}]\})|%(?!\})|[<>+*/|~]"
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_WORDS |= {word.upper(): value for word, value in _WORDS.items()}


class ExpressionParser(Scanner):
    def __init__(self, source: str, at: Position, functions: Mapping[str, Function]) -> None:
        super().__init__(source)
        self.at, self.functions = at, functions
        self.opened = 0  # where the current `{{` or `{%` is

    def site(self) -> tree.Site:
        """What is inside the current marks."""
        end = re.compile(r"-?(?:\}\}|%\})|\n|\Z").search(self.source, max(self.place, self.opened + 2))
        written = self.source[self.opened + 2 : end.start() if end else None].removeprefix("-")
        return tree.Site(written.strip(), line_of(self.at, self.source.count("\n", 0, self.opened)))

    def malformed(self, message: str) -> WorkflowError:
        return self.fault(bad_syntax(message))

    def unclosed(self, what: str, end: str) -> WorkflowError:
        return self.malformed(f"{what} is never closed by `{end}`.")

    @abstractmethod
    def invoke(self, name: str, arguments: Arguments) -> Expr:
        """A call of a function or macro."""

    def expression(self) -> Expr:
        value = self._binary(0)
        if not self.take(r"\?"):
            return value
        then = self.expression()
        self.expect(":")
        return tree.Choice(truth(value), then, self.expression())

    def filtered(self, value: Expr) -> Expr:
        name = self.expect(NAME, "the name of a filter")
        given, named = self._arguments() if self.peek(r"\(") else ([], {})
        if name == "raw" and not given and not named:
            return tree.Raw(value)
        if name in CHECKS and given and isinstance(given[0], Const):
            try:
                CHECKS[name](given[0].value)
            except (ValueError, DataError) as error:
                raise self.fault(str(error)) from None
        return self.call("filter", FILTERS, name, ([tree.Guard(value) if name == "default" else value, *given], named))

    def call(self, kind: str, known: Mapping[str, Function], name: str, arguments: Arguments) -> Call:
        if name not in known:
            raise self.fault(f"unknown {kind} {name!r}. {suggest(name, known, kind + 's')}")
        function, (given, named) = known[name], arguments
        if callable(function.call):
            self.bind(f"the {kind} {name}", function.call, ([Const(None)] * function.scoped + given, named))
        return Call(function, tuple(given), tuple((_python_name(key), value) for key, value in named.items()))

    def bind(self, what: str, function: Callable[..., object], arguments: Arguments) -> dict[str, Expr]:
        given, named = arguments
        signature = inspect.signature(function)
        try:
            return signature.bind(*given, **{_python_name(key): value for key, value in named.items()}).arguments
        except TypeError as error:
            message = re.sub(r"_(\w?)", lambda found: found[1].upper(), str(error))
            raise self.fault(f"wrong arguments for {what}: {message}.") from None

    def listed(self, member: Callable[[], T], close: str) -> list[T]:
        members: list[T] = []
        while not self.take(re.escape(close)):
            if members:
                self.expect(",", f"`,` or `{close}`")
            members.append(member())
        return members

    def _binary(self, loosest: int) -> Expr:
        left = self._unary()
        while (found := self.peek(_OPERATOR)) and (level := _PRECEDENCE[found]) >= loosest:
            match operator := self.take(_OPERATOR):
                case "|":
                    left = self.filtered(left)
                case "is":
                    left = self._test(left)
                case "and" | "or":
                    left = tree.Logic(operator, truth(left), truth(self._binary(level + 1)))
                case "??" | "???":
                    left = Call(
                        operators.BINARY[operator], (tree.Guard(left), tree.Lambda((), self._binary(level + 1)))
                    )
                case _:
                    left = Call(operators.BINARY[operator], (left, self._binary(level + 1)))
        return left

    def _test(self, value: Expr) -> Expr:
        negated, name = self.take(r"not\b"), self.expect(NAME, "the name of a test")
        test = self.call("test", operators.TESTS, name, ([tree.Guard(value) if name == "defined" else value], {}))
        return Call(operators.UNARY["not"], (test,)) if negated else test

    def _unary(self) -> Expr:
        if operator := self.take(r"not\b|\+|-(?![%}]\})"):
            return Call(operators.UNARY[operator], (self._unary(),))
        value = self._primary()
        while mark := self.take(r"\.(?!\.)|\["):
            if mark == "[":
                value = tree.Field(value, self.expression())
                self.expect(r"\]")
                continue
            name = self.expect(r"\w+", "the name of a field")
            if not self.peek(r"\("):
                value = tree.Field(value, Const(name))
            elif name in METHODS:
                self.expect(r"\(")
                value = self.call("method", METHODS, name, ([value, *self.listed(self.expression, ")")], {}))
            else:
                raise self.fault(f"Java methods such as {name}() cannot be called. Use a filter.")
        return value

    def _primary(self) -> Expr:
        if number := self.take(r"\d{1,100}(?:\.\d+|L)?"):
            return Const(float(number) if "." in number else int(number.rstrip("L")))
        if name := self.take(NAME):
            if name in _WORDS:
                return Const(_WORDS[name])
            return self.invoke(name, self._arguments()) if self.peek(r"\(") else tree.Name(name)
        match mark := self.expect(r"""[(\[{'"]""", "a value"):
            case "(":
                value = self.expression()
                self.expect(r"\)")
                return value
            case "[":
                return tree.ListOf(tuple(self.listed(self.expression, "]")))
            case "{":
                return tree.MapOf(tuple(self.listed(self._pair, "}")))
        return self._string(mark)

    def _pair(self) -> tuple[Expr, Expr]:
        key = self.expression()
        self.expect(":")
        return key, self.expression()

    def _string(self, quote: str) -> Expr:
        """A backslash escapes only the quote, so that a regular expression reads as written."""
        piece = re.compile(r"(?s)((?:[^\\']|\\.)*+)(')" if quote == "'" else r'(?s)((?:[^\\"#]|\\.|#(?!\{))*+)("|#\{)')
        parts: list[Expr] = []
        while found := piece.match(self.source, self.place):
            self.place = found.end()
            parts.append(Const(found[1].replace("\\" + quote, quote)))
            if found[2] == quote:
                return parts[0] if len(parts) == 1 else Call(operators.BINARY["~"], tuple(parts))
            parts.append(self.expression())
            self.expect(r"\}")
        raise self.unclosed("a string", quote)

    def _arguments(self) -> Arguments:
        given: list[Expr] = []
        named: dict[str, Expr] = {}

        def argument() -> None:
            if name := self.take(NAME + r"(?=\s*=(?!=))"):
                self.expect("=")
                named[name] = self.expression()
            elif named:
                raise self.fault("an argument without a name cannot follow one with a name.")
            else:
                given.append(self.expression())

        self.expect(r"\(")
        self.listed(argument, ")")
        return given, named


def truth(value: Expr) -> Expr:
    return Call(operators.TRUTH, (value,))


def _python_name(name: str) -> str:
    name = re.sub(r"[A-Z]", lambda found: "_" + found[0].lower(), name)
    return name + "_" * keyword.iskeyword(name)
