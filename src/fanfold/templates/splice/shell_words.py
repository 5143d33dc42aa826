"""Reads the words of a shell script, as sh and bash do, to learn how each hole is quoted."""

import re
from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import NamedTuple

from fanfold.templates.splice.layout import HOLE

ARITHMETIC = "shell arithmetic"
_SUBSCRIPT = re.compile(r"(?:[A-Za-z_]\w*\[|\[(?![\s\[]))[^;\n]*?\]\+?=")


class Quoting(Enum):
    BARE = auto()
    SINGLE = auto()
    DOUBLE = auto()
    DOCUMENT = auto()
    COMMENT = auto()
    NONE = auto()  # quotes do not work here, or not the same in every shell


class Word(NamedTuple):
    start: int
    end: int
    text: str  # without its quotes; a substitution stands as its opening mark
    holes: list[int]  # the places of those in `text`


class WordReader(ABC):
    def __init__(self, text: str) -> None:
        self.text = text
        self.place = 0
        self.quoting: dict[int, Quoting] = {}  # by the place of a hole
        self.unsafe_spans: list[tuple[range, str]] = []  # stretches where quoting is not enough, and what they are
        self.edits: dict[int, tuple[int, str]] = {}  # start: (end, replacement)

    @abstractmethod
    def commands(self, *, nested: bool) -> None:
        """Read to the end, or if nested, past the closing parenthesis."""

    @abstractmethod
    def inner_script(self, text: str, holes: list[int]) -> None:
        """Note text that is run as a script of its own."""

    def take(self, pattern: str) -> str:
        found = re.compile(pattern, re.DOTALL).match(self.text, self.place)
        self.place = found.end() if found else self.place
        return found[0] if found else ""

    def peek(self) -> str:
        return self.text[self.place : self.place + 1]

    def mark(self, start: int, quoting: Quoting, unsafe: str = "") -> list[int]:
        """Settle the holes from `start` up to here."""
        holes = [place for place in range(start, self.place) if self.text[place] == HOLE]
        self.quoting |= dict.fromkeys(holes, quoting)
        if unsafe:
            self.unsafe_spans.append((range(start, self.place), unsafe))
        return holes

    def skip_blanks(self) -> None:
        self.take(r"(?:[ \t]|\\\n)*")
        start = self.place
        if self.take(r"#[^\n]*"):
            self.mark(start, Quoting.COMMENT)

    def word(self) -> Word:
        start, text = self.place, ""
        holes: list[int] = []
        if _SUBSCRIPT.match(self.text, start):
            text = self.take(r"\w*\[") + self._enclosed("[", "]", ARITHMETIC)
        while char := self.peek():
            if mark := self.take(r"[<>]\("):
                self.commands(nested=True)
                text += mark
            elif char == "(" and re.fullmatch(r"\w+\+?=", text):
                self._array()
            elif char in " \t\n;&|<>()":
                break
            else:
                text += self._piece(Quoting.BARE, holes)
        return Word(start, self.place, text, holes)

    def expanded(self, quoting: Quoting, holes: list[int], end: int) -> str:
        """Read the inside of double quotes or of a here-document."""
        text = ""
        while self.place < end and not (quoting is Quoting.DOUBLE and self.take('"')):
            text += self._piece(quoting, holes)
        return text

    def _piece(self, quoting: Quoting, holes: list[int]) -> str:
        start, char = self.place, self.peek()
        self.place += 1
        if char == HOLE:
            holes += self.mark(start, quoting)
        elif char in "\\$" and self.peek() == HOLE:  # it is meant as itself, and must not act on the data
            self.edits[start] = (self.place, "\\" + char)
        elif char == "\\":
            return self.take(".").strip("\n")
        elif char == "$":
            self._dollar(quoting)
        elif char == "`":
            inside = self.take(r"(?:\\.|[^`\\])*")
            self.take("`")
            self.inner_script(inside, self.mark(start, Quoting.NONE, "backticks (use `$(...)`)"))
        elif char == "'" and quoting is Quoting.BARE:
            inside = self.take("[^']*")
            self.take("'")
            holes += self.mark(start, Quoting.SINGLE)
            return inside
        elif char == '"' and quoting is Quoting.BARE:
            return self.expanded(Quoting.DOUBLE, holes, len(self.text))
        return char

    def _dollar(self, quoting: Quoting) -> None:
        start = self.place
        if self.take(r"\((?=\()"):
            self.arithmetic()
        elif self.take(r"\("):
            self.commands(nested=True)
        elif self.take(r"\["):
            self._enclosed("[", "]", ARITHMETIC)
        elif self.take(r"\{"):
            inside = self._enclosed("", "}", "`${...}`", quoted=quoting is not Quoting.BARE)
            if name := re.match(r"[#!]?\w+(?=\[|:[^-=?+])", inside):  # before a subscript or an offset
                self.unsafe_spans.append((range(start + 1 + name.end(), self.place), ARITHMETIC))
            if quoting is not Quoting.BARE and inside.count("'") % 2:
                self._give_up(start, "a single quote in `${...}`")
        elif quoting is Quoting.BARE and (inside := self.take(r"'(?:\\.|[^'\\])*'?")):
            self.mark(start, Quoting.NONE, "`$'...'`")
            if "'" in inside[1:-1]:
                self._give_up(start, "`\\'` in `$'...'`")
        else:
            self.take(r"\$")

    def _give_up(self, start: int, cause: str) -> None:
        self.unsafe_spans.append((range(start, len(self.text)), f"a script that shells read differently after {cause}"))

    def arithmetic(self) -> None:
        """Read what follows the first of two opening parentheses."""
        self._enclosed("(", ")", ARITHMETIC)

    def _enclosed(self, opening: str, closing: str, what: str, *, quoted: bool = False) -> str:
        start, depth = self.place, 1
        while depth and (char := self.peek()):
            depth += (char == opening) - (char == closing)
            self._piece(Quoting.DOUBLE if quoted and char == "'" else Quoting.BARE, [])
        self.mark(start, Quoting.NONE, what)
        return self.text[start : self.place]

    def _array(self) -> None:
        self.place += 1
        while self.peek() and not self.take(r"\)"):
            self.skip_blanks()
            if self.peek() != ")" and not self.take(r"[\n;&|(]|[<>](?!\()"):
                self.word()
