"""Rows that fit a table, but may be no items: a title, units, totals. They are refused, never dropped or guessed at.

Each sign is narrow, because a false alarm stops a good file until an option is set.
"""

import datetime as dt
import re
from collections.abc import Iterator
from typing import Any

from fanfold.items.opened import Opened
from fanfold.values import to_text

SAMPLE_ROWS = 20
_KINDS = re.compile(
    r"(?P<number>[^\w#]{0,2}\d[\d\W]{0,40}(?:[eE][-+]?\d+)?)|(?P<address>[^@\s]+@[^@\s.]+\.[^@\s]+)|(?P<URL>https?://\S+)"
)
_MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(tota(ls?|le|al)|sum(me|a)?|gesamt(summe|ergebnis)?|total (result|général)|итого|合計|合计)"
    r" ?(:|\(.*\))?",
    re.IGNORECASE,
)
_AS_IT_IS = "or `header_rows: 1` (--header-rows 1) if the file is right as it is"


def check_top(file: Opened, rows: list[list[Any]], lines: list[int]) -> None:
    """`rows` starts with the one that is taken for the header."""
    if len(rows) < 2:
        return
    columns = [list(map(_text, column)) for column in _columns(rows[:SAMPLE_ROWS])]
    if name := _data_in_header(columns):
        raise file.error(
            f"the header looks like data: {name[:40]!r}. Set `header: false` (--no-header) to get each row as a list, "
            f"{_AS_IT_IS}.",
            lines[0],
        )
    if len(columns) == 1 and _is_title(columns[0], gap=lines[1] > lines[0] + 1):
        raise file.error(
            f"{columns[0][0][:40]!r} looks like a title, not a column's name. Set `skip_rows` to the number of lines "
            f"above the header, {_AS_IT_IS}.",
            lines[0],
        )
    words = [column for column in columns if column[1].lower() not in _MISSING]
    if len(columns) > 1 and words and all(not _kind(each[1]) and _common_kind(each[2:]) == "number" for each in words):
        raise file.error(
            f"this row looks like units or a second header: it has {words[0][1][:40]!r} above numbers. Set "
            f"`header_rows: 2` to leave it out, `skip_rows` if it is the real header, {_AS_IT_IS}.",
            lines[1],
        )


def check_last(file: Opened, row: list[Any], line: int) -> None:
    label, *others = [text for text in map(_text, row) if text.lower() not in _MISSING] or [""]
    if len(row) > 1 and _TOTAL.fullmatch(label) and all(_kind(text) == "number" for text in others):
        raise file.error(
            f"the last row, {label!r}, looks like totals. Set `skip_footer: 1` (--skip-footer 1) to leave it out, "
            "or `skip_footer: 0` if it is an item.",
            line,
        )


def _columns(rows: list[list[Any]]) -> Iterator[list[Any]]:
    for at, name in enumerate(rows[0]):
        if _text(name):
            yield [row[at] if at < len(row) else None for row in rows]


def _text(cell: Any) -> str:
    """Enough of it to tell its kind."""
    return "0" if isinstance(cell, dt.datetime | dt.timedelta) else to_text(cell)[:200].strip()


def _kind(text: str) -> str | None:
    """Amounts and dates are numbers."""
    return found.lastgroup if (found := _KINDS.fullmatch(text)) else None


def _common_kind(texts: list[str]) -> str | None:
    kinds = [_kind(text) for text in texts if text.lower() not in _MISSING]
    return kinds[0] if len(kinds) > 1 and len(set(kinds)) == 1 else None


def _data_in_header(columns: list[list[str]]) -> str | None:
    """Years and the 0, 1, 2 of pandas are names, so a number counts only in the first column, and 0 does not."""
    for at, column in enumerate(columns):
        if (kind := _common_kind(column)) and _kind(column[0]) and (kind != "number" or (not at and column[0] != "0")):
            return column[0]
    return None


def _is_title(column: list[str], *, gap: bool) -> bool:
    """Two of three signs: it is a phrase, an empty line follows, and a name stands between it and the values."""
    first, second, *_ = column
    if _kind(second) or (re.search(r"\d", second) and not first.startswith("# ")):  # a value, not a name
        return False
    return first.startswith("# ") or (" " in first) + gap + bool(_common_kind(column[2:])) >= 2
