"""Data that would change what a command's argument means: make it an option, code, or the parent of a path."""

import re
from collections.abc import Iterator, Sequence

from fanfold.templates.splice.inline_code import rule_for
from fanfold.templates.splice.layout import HOLE, Check, Encoded, Part, Refusal, Rule, Slot, shown
from fanfold.templates.splice.programs import name_of, programs

_ONLY_PRINT_OR_COMPARE = ("echo", "printf", "test", "[")
_OPTION = re.compile(r"-(?:-|[^\W\d_])").match
_CHANGE_WHOLE_TREES = ("rm", "find", "rsync", "rclone", "chmod", "chown", "chgrp", "mv", "cd", "pushd")
_CHANGE_WHOLE_TREES_WITH = {"git": {"rm", "clean"}, "tar": {"--remove-files"}}
_URL = re.compile(r"[a-z][a-z\d+]*://[^?#]*").match


def rules(words: Sequence[str]) -> Iterator[tuple[int, Rule]]:
    """The places of the arguments whose data has to be checked, and how."""
    started, program, takes_options = set(programs(words)), "", True
    for place, word in enumerate(words):
        if place in started:
            program, takes_options = name_of(word), True
        elif word == "--":
            takes_options = False
        elif HOLE in word and program not in _ONLY_PRINT_OR_COMPARE:
            if takes_options and word.startswith(HOLE):
                yield place, _no_option
            if _URL(word) or (_changes_trees(program, words) and ("/" in word or "*" in word)):
                yield place, _no_parent
            if rule := rule_for(program, word):
                yield place, rule


def _changes_trees(program: str, words: Sequence[str]) -> bool:
    """After `cd`, it is the commands that follow which would act on the parent."""
    return program in _CHANGE_WHOLE_TREES or not _CHANGE_WHOLE_TREES_WITH.get(program, set()).isdisjoint(words)


def _no_option(word: str, holes: Sequence[int]) -> Iterator[Check]:
    """Judged on the whole word, since the first hole may be empty, or only a dash."""
    parts: list[Part] = []
    for hole, piece in zip(holes, word.split(HOLE)[1:], strict=False):
        parts += [Slot(hole, _unless_vouched_for), piece]
    yield Check(holes[0], _refuse_option, parts)


def _unless_vouched_for(text: str) -> str:
    return "option" if isinstance(text, Encoded) else text


def _refuse_option(word: str) -> None:
    if _OPTION(word):
        raise Refusal(
            f"{shown(word)} would be read as an option of the command.",
            advice="Put `--` before it, or add `| option` if it may be one.",
        )


def _no_parent(word: str, holes: Sequence[int]) -> Iterator[Check]:
    path = url[0] if (url := _URL(word)) else word
    numbers = iter(holes)
    for place, segment in enumerate(path.split("/")):
        head, *rest = segment.split(HOLE)
        slots = [(Slot(hole), piece) for piece, hole in zip(rest, numbers, strict=False)]
        if slots:
            parts = [head, *(part for pair in slots for part in pair)]
            yield Check(slots[0][0].hole, _refuse_parent if place else _refuse_nameless, parts)
            if "*" in segment and not url:
                yield Check(slots[0][0].hole, _refuse_wider_pattern, [slot for slot, _ in slots])


def _refuse_wider_pattern(data: str) -> None:
    if not data:
        advice = "Leave such items out with `skip`. Where that part is optional, write it inside `{% if %}`."
        raise Refusal("the data in a pattern is empty, so the command would act on something else.", advice=advice)


def _refuse_nameless(segment: str) -> None:
    if not segment.strip("/*"):
        raise _names_parent()


def _refuse_parent(segment: str) -> None:
    names = segment.split("/")
    if ".." in names or all(name.strip("*") == "" or name == "." for name in names):
        raise _names_parent()


def _names_parent() -> Refusal:
    return Refusal(
        "data makes a segment of a path empty, `.` or `..`, so the command would act on something else.",
        advice="Leave such items out with `skip`. Where the segment is optional, write it inside `{% if %}`.",
    )


def words_not_alone(hole: int | None = None) -> Refusal:
    advice = "Give it a word of its own, outside quotes, or use `| join(' ')` for one word."
    return Refusal("`| words` cannot be part of another word.", hole, advice=advice)
