"""KDeps' expressions, parsed into the shared tree."""

import inspect
import re
from collections.abc import Collection, Iterator
from itertools import count

from msgspec import Struct

from fanfold.errors import suggest
from fanfold.formats.kdeps.language import operators, variables
from fanfold.formats.kdeps.language.functions import BY_ID, FUNCTIONS, OVER_MEMBERS
from fanfold.templates.scanner import NAME, Scanner
from fanfold.templates.tree import Call, Choice, Const, Expr, Field, Function, Lambda, ListOf, MapOf, Name, Site
from fanfold.units import counted

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_OPERATOR = (
    r"\?\?|\?:|\?|\|\||&&|[=!]=|[<>]=?|\*\*|[-+*/%]|(?:or|and|(?:not\s+)?in|contains|startsWith|endsWith|matches)\b"
)
_LEVELS = {"?": 1, "?:": 1, "||": 2, "&&": 3, "+": 5, "-": 5, "*": 7, "/": 7, "%": 7, "**": 9, "??": 10}
_COMPARISON, _NOT, _SIGN = 4, 6, 8
_WORDS = {"true": True, "false": False, "nil": None, "null": None}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_IN_SCOPE = ("item", "parent", "input", "request", "workflow", "error")
_MEMBER = Name("#")
_TRUTH = Function(operators.truth)


class Uses(Struct):
    """What expressions turn out to do."""

    names: set[str] = set()  # that they look up, and that may be ids
    functions: set[str] = set()
    remembers: bool = False  # they set a value for the whole request
    item: bool = False  # they may differ from one item to the next
    other_items: bool = False  # they need the whole list of items


class Parser(Scanner):
    def __init__(self, source: str, start: int, site: Site, ids: Collection[str], uses: Uses) -> None:
        super().__init__(source, start)
        self._site, self._ids, self._uses = site, ids, uses
        self._member_reads: list[int] = []  # for each predicate that is open
        self._names_are_fields = False

    def site(self) -> Site:
        return self._site

    def expression(self, loosest: int = 0) -> Expr:
        left = self._operand()
        while written := self.peek(_OPERATOR):
            symbol = {"or": "||", "and": "&&"}.get(written, " ".join(written.split()))
            if (level := _LEVELS.get(symbol, _COMPARISON)) < loosest:
                break
            self.take(_OPERATOR)
            if symbol == "?":
                then = self.expression()
                self.expect(":")
                left = Choice(Call(_TRUTH, (left,)), then, self.expression(level))
            elif symbol in operators.LAZY:
                left = Call(Function(operators.LAZY[symbol]), (left, Lambda((), self.expression(level + 1))))
            else:
                left = Call(Function(operators.BINARY[symbol]), (left, self.expression(level + (symbol != "**"))))
        while not loosest and self.take(r"\|"):  # `a | f(b)` is `f(a, b)`
            left = self._call(self._name(), left)
        return left

    def to_end(self) -> Expr:
        whole = self.expression()
        if self.peek(r"\S"):
            raise self.unexpected("an operator, or the end")
        return whole

    def _operand(self) -> Expr:
        if self.take(r"!|not\b(?!-)"):
            return Call(Function("not {0}"), (Call(_TRUTH, (self.expression(_NOT),)),))
        if sign := self.take("[-+]"):
            return Call(Function(operators.BINARY[sign]), (Const(0), self.expression(_SIGN)))
        value = self._primary()
        while step := self.take(r"(?:\?\.)?\[|\??\.(?!\d)"):
            value = self._index(value) if step.endswith("[") else Field(value, Const(self._name()))
        if self.peek(r"\("):
            raise self.fault("a value has no methods. Pass it to a function, as in upper(text).")
        return value

    def _index(self, target: Expr) -> Expr:
        start = Const(None) if self.peek(":") else self.expression()
        value: Expr = Field(target, start)
        if self.take(":"):
            stop = Const(None) if self.peek(r"\]") else self.expression()
            value = Call(Function(operators.part), (target, start, stop))
        self.expect(r"\]")
        return value

    def _primary(self) -> Expr:
        if number := self.take(r"\d*\.?\d+(?:[eE][-+]?\d+)?"):
            return Const(int(number) if number.isdigit() and len(number) < 100 else float(number))
        if self.peek(_STRING):
            return Const(self._string())
        if self.take(r"\("):
            inner = self.expression()
            self.expect(r"\)")
            return inner
        if self.take(r"\["):
            return ListOf(tuple(self.expression() for _ in self._until("]")))
        if self.take(r"\{"):
            return MapOf(tuple(self._pair() for _ in self._until("}")))
        if self._member_reads and (self.take("#") or self.peek(r"\.")):
            self._member_reads[-1] += 1
            return _MEMBER
        if function := self.take(rf"{NAME}(?=\s*\()|(?:item|exec|python|http|llm)\.{NAME}(?=\s*\()"):
            return self._call(function)
        if not self.peek(NAME):
            raise self.unexpected("a value")
        return self._variable(self._name())

    def _until(self, end: str) -> Iterator[int]:
        """Counts the entries of a list, passing over their commas."""
        for number in count():
            if self.take(re.escape(end)):
                return
            yield number
            if not self.take(",") and not self.peek(re.escape(end)):
                raise self.unexpected(f"`,` or `{end}`")

    def _pair(self) -> tuple[Expr, Expr]:
        key = self._string() if self.peek(_STRING) else self._name()
        self.expect(":")
        return Const(key), self.expression()

    def _variable(self, name: str) -> Expr:
        if name in _WORDS:
            return Const(_WORDS[name])
        if self._names_are_fields:
            return Field(_MEMBER, Const(name))
        if name == "ctx" and self.take(r"\??\."):
            return Call(Function(variables.ctx, scoped=True), (self._looked_up(self._name()),))
        if name in _IN_SCOPE:
            self._uses.item |= name in ("item", "parent")
            return Name(name)
        return Call(FUNCTIONS["get"], (self._looked_up(name),))

    def _looked_up(self, name: str) -> Const:
        self._uses.names.add(name)
        self._uses.item |= name in variables.ITERATION
        self._uses.other_items |= name in ("prev", "next", "count", "all")
        return Const(name)

    def _call(self, name: str, *piped: Expr) -> Expr:
        if name not in FUNCTIONS:
            raise self.fault(f"unknown function {name!r}. {suggest(name, FUNCTIONS, 'functions')}")
        self.expect(r"\(")
        function = FUNCTIONS[name]
        given = list(piped)
        for _ in self._until(")"):
            given.append(self._about_member(name) if len(given) == 1 and name in OVER_MEMBERS else self.expression())
        try:
            inspect.signature(function.call).bind(*given, *[None] * function.scoped)  # type: ignore[arg-type]
        except TypeError:
            raise self.fault(f"{name}() does not take {counted(len(given), 'argument')}.") from None
        self._note(name, [each.value if isinstance(each, Const) else None for each in given])
        return Call(function, tuple(given))

    def _note(self, function: str, literals: list[object]) -> None:
        uses = self._uses
        uses.functions.add(function)
        if function in ("get", "set") and "session" in literals[1 + (function == "set") :]:
            raise self.fault("sessions are not supported. A value lasts for the request, or with 'item' for the item.")
        if function == "set":
            uses.remembers |= literals[2:] != ["item"]
        elif function == "output" or function in BY_ID or (function == "get" and literals[0] is not None):
            self._looked_up(str(literals[0]))
        if function.startswith("item.") or (function == "get" and literals[0] is None):
            uses.item = True
            uses.other_items |= function not in ("item.current", "item.index")

    def _about_member(self, function: str) -> Expr:
        if function != "map" and self.peek(rf"(?:{_STRING})\s*\)"):
            inner = Parser(self._string(), 0, self._site, self._ids, self._uses)
            inner._member_reads, inner._names_are_fields = [0], True
            return Lambda((_MEMBER.name,), inner.to_end())
        self._member_reads.append(0)
        braced = self.take(rf"\{{(?!\s*(?:(?:{NAME}|{_STRING})\s*:|\}}))")  # unless it opens a map
        value = self.expression()
        if braced:
            self.expect(r"\}")
        if not self._member_reads.pop() and function != "map" and not isinstance(value, Const):
            raise self.fault(
                f"the second argument of {function}() never reads the member. "
                "Write it like .age > 17, # > 1 or 'age > 17'. Text from data is never taken for a condition."
            )
        return Lambda((_MEMBER.name,), value)

    def _name(self) -> str:
        """With its hyphens if that makes it an id."""
        words = self.peek(rf"{NAME}(?:-+\w+)*").split("-")
        longest_first = ("-".join(words[:length]) for length in range(len(words), 1, -1))
        if not (name := next((name for name in longest_first if name in self._ids), words[0])):
            raise self.unexpected("a name")
        return self.take(re.escape(name))

    def _string(self) -> str:
        def unescaped(found: re.Match[str]) -> str:
            return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES.get(found[1], found[0])

        return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", unescaped, self.take(_STRING)[1:-1])
