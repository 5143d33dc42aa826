"""What every destination works with: the author's text with a mark for each hole, and the layout made from it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fanfold.templates.tree import Site

# Lone surrogates, which no valid text holds.
HOLE = "\ud800"
BREAK = "\ud801"  # between the words of a command
AROUND_WORDS = "\ud803"  # before, between and after the elements that `| words` gives
_TRUST = "If you trust the data, pass it through `| raw`, or run with `--trust-data STEP`."


class Refusal(Exception):
    """Data that cannot go where the template puts it."""

    def __init__(self, reason: str, hole: int | None = None, *, advice: str = _TRUST) -> None:
        super().__init__(f"{reason} {advice}")
        self.hole = hole
        self.site: Site | None = None


class Encoded(str):
    """What `urlencode`, `urlpath`, `tojson` or `option` gave, on its way from that filter straight into a hole."""


class Slot(NamedTuple):
    hole: int
    escape: Callable[[Any], Any] | None = None
    typed: bool = False  # is given the value itself, not its text


Part = str | Slot


class Check(NamedTuple):
    """Refuses a text that is made of several parts, and blames one hole."""

    hole: int
    call: Callable[[str], object]
    parts: list[Part]


Rule = Callable[[str, Sequence[int]], Iterator[Check]]  # of a command's word, and the numbers of its holes


class Layout(NamedTuple):
    """The result is the parts joined, or `finish(that, *extra)`."""

    parts: Sequence[Part]
    finish: Callable[..., Any] | None = None
    extra: Sequence[Slot | list[Part]] = ()
    checks: Sequence[Check] = ()


def slotted(text: str, escape: Callable[[str], str] | None = None, first: int = 0) -> list[Part]:
    """The text with every hole in it escaped alike. `first` is the number of holes before it."""
    head, *rest = text.split(HOLE)
    parts: list[Part] = [head]
    for hole, piece in enumerate(rest, first):
        parts += [Slot(hole, escape), piece]
    return parts


def fill(layout: Layout, to_text: Callable[[Any], str], data: Sequence[tuple[Any, Site | None]]) -> Any:
    def one(part: Part | Sequence[Part]) -> Any:
        if isinstance(part, str):
            return part
        if not isinstance(part, Slot):
            return "".join(map(one, part))
        value, site = data[part.hole]
        value = value if part.typed or isinstance(value, str) else to_text(value)
        try:
            return part.escape(value) if part.escape else value
        except Refusal as refusal:
            refusal.site = site
            raise

    text = one(layout.parts)
    for check in layout.checks:
        try:
            check.call(one(check.parts))
        except Refusal as refusal:
            refusal.site = data[check.hole][1]
            raise
    return layout.finish(text, *map(one, layout.extra)) if layout.finish else text


def only(pattern: str, allowed: str, where: str) -> Callable[[str], str]:
    """An escape for a place where nothing can be escaped: text passes as it is, or not at all."""
    matches = re.compile(pattern).fullmatch

    def check(text: str) -> str:
        if matches(text):
            return text
        raise Refusal(f"{where}, data can only be {allowed}, and {shown(text)} is not.")

    return check


def shown(text: str) -> str:
    # Never a part of the text: a secret is only masked when it is whole.
    return repr(text) if len(text) <= 60 and repr(text)[1:-1] == text else "this value"


def without_nul(text: str) -> str:
    if "\0" in text:
        raise Refusal("a NUL character cannot be passed on here.")
    return text


def unmarked(text: str) -> str:
    if HOLE in text or BREAK in text or AROUND_WORDS in text:
        raise UnicodeError("the text is not valid Unicode")
    return text


def ends_in_escape(text: str) -> bool:
    """Whether a backslash sequence at the end of the text would take in what follows."""
    found = re.search(r"(\\+)(?:x\w?|u\w{0,3}|U\w{0,7}|[0-7]{1,2}|N(?:\{[^}]*)?)?\Z", text)
    return found is not None and len(found[1]) % 2 == 1


AFTER_BACKSLASH = "data cannot follow a backslash in a string. Write two for a backslash of its own."
