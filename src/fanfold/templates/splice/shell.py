"""Data in a shell script: the same characters, as one word, never expanded."""

import re
from collections.abc import Callable

from fanfold.templates.splice.arguments import words_not_alone
from fanfold.templates.splice.layout import AROUND_WORDS, HOLE, Check, Layout, Part, Refusal, Slot, only, without_nul
from fanfold.templates.splice.programs import AS_PROGRAM
from fanfold.templates.splice.shell_commands import Script
from fanfold.templates.splice.shell_words import Quoting

# Data always ends up in single quotes, even a plain word: bare, `2` before `>` or `x` after `$HOME` would be syntax.
_AROUND_TEXT = {Quoting.BARE: ("'", "'"), Quoting.DOUBLE: ("\"'", "'\"")}
_AROUND_VARIABLE = {Quoting.BARE: ('"', '"'), Quoting.SINGLE: ("'\"", "\"'")}
_WORDS = re.compile(f"{AROUND_WORDS}(?:{HOLE}{AROUND_WORDS})*")


def lay_out(text: str, first: int = 0, *, strict: bool) -> Layout:
    elements = _elements(text)
    text = text.replace(AROUND_WORDS, " ")
    if HOLE not in without_nul(text):
        return Layout([text])
    script = Script(text)
    assignments: list[Part] = []
    parts: list[Part] = []
    numbers: dict[int, int] = {}  # of the holes, by their place
    done, hole = 0, first
    for place in sorted({*script.edits, *(place for place, char in enumerate(text) if char == HOLE)}):
        parts.append(text[done:place])
        if place in script.edits:
            done, replacement = script.edits[place]
            parts.append(replacement)
            continue
        if place in script.as_program:
            raise Refusal(AS_PROGRAM, hole)
        quoting = script.quoting.get(place, Quoting.NONE)
        if place in elements and quoting not in (Quoting.BARE, Quoting.COMMENT):
            raise words_not_alone(hole)
        numbers[place] = hole
        unsafe = script.unsafe_context(place) or ("an unclear part of a script" if quoting is Quoting.NONE else None)
        slot = Slot(hole, plain(unsafe) if unsafe else _single_quoted)
        if quoting is Quoting.COMMENT:
            pass
        elif script.in_document(place) and quoting is not Quoting.NONE:
            # As a variable, no line of the data can end the document or lose its tabs.
            assignments += [f"fanfold_{hole}='", slot, "'; "]
            opening, closing = _AROUND_VARIABLE.get(quoting, ("", ""))
            parts.append(f"{opening}${{fanfold_{hole}}}{closing}")
        else:
            opening, closing = _AROUND_TEXT.get(quoting, ("", ""))
            parts += [opening, slot, closing]
        done, hole = place + 1, hole + 1
    checks: list[Check] = []
    for word, rule in script.arguments if strict else ():
        checks += rule(word.text, [numbers[place] for place in word.holes])
    return Layout([*assignments, *parts, text[done:]], checks=checks)


def _elements(text: str) -> set[int]:
    """The places of the holes that `| words` made."""
    places: set[int] = set()
    for found in _WORDS.finditer(text):
        start, end = found.span()
        if text[start - 1 : start] not in " \t\n(" or text[end : end + 1] not in " \t\n;&|<>)":
            raise words_not_alone()
        places.update(range(start + 1, end, 2))
    return places


def _single_quoted(text: str) -> str:
    return without_nul(text).replace("'", "'\\''")


def plain(where: str) -> Callable[[str], str]:
    return only(r"[\w./:@+-]+", "a number or a plain word", f"in {where}")
