"""Data at the start of a command's argument, where the program could take it for an option."""

import re
from collections.abc import Iterator, Sequence

from fanfold.templates.splice.layout import HOLE, Check, Encoded, Part, Refusal, Slot, shown
from fanfold.templates.splice.programs import name_of, programs

_ONLY_PRINT_OR_COMPARE = ("echo", "printf", "test", "[")
_OPTION = re.compile(r"-(?:-|[^\W\d_])").match


def open_to_options(words: Sequence[str]) -> Iterator[int]:
    """The places of the arguments that start with data, and that their program reads as options if they look so."""
    started, takes_options = set(programs(words)), True
    for place, word in enumerate(words):
        if place in started:
            takes_options = name_of(word) not in _ONLY_PRINT_OR_COMPARE
        elif word == "--":
            takes_options = False
        elif takes_options and word.startswith(HOLE):
            yield place


def no_option(word: str, holes: Sequence[int]) -> Check:
    """Judged on the whole word, since the first hole may be empty, or only a dash."""
    parts: list[Part] = []
    for hole, piece in zip(holes, word.split(HOLE)[1:], strict=False):
        parts += [Slot(hole, _unless_vouched_for), piece]
    return Check(holes[0], _refuse_option, parts)


def _unless_vouched_for(text: str) -> str:
    return "option" if isinstance(text, Encoded) else text


def _refuse_option(word: str) -> None:
    if _OPTION(word):
        raise Refusal(
            f"{shown(word)} would be read as an option of the command.",
            advice="Put `--` before it, or add `| option` if it may be one.",
        )


def words_not_alone(hole: int | None = None) -> Refusal:
    advice = "Give it a word of its own, outside quotes, or use `| join(' ')` for one word."
    return Refusal("`| words` cannot be part of another word.", hole, advice=advice)
