"""Rows that fit a table, but may be no items: a title, units, totals. None is dropped without a word.

Each check rests on what the other rows show, because a false alarm stops a good file until an option is set.
"""

import csv
import datetime as dt
import math
import re
from itertools import islice, pairwise
from typing import Any, NamedTuple

from fanfold.sources.opened import Opened
from fanfold.sources.source import DELIMITERS
from fanfold.values import to_text

SAMPLE_ROWS = 20
TITLE_ROWS = 12  # at most, with the header
MAX_HEADER = 1 << 16  # characters
_KINDS = re.compile(
    r"(?P<number>[^\w#<>]{0,3}\d+(?:[.,'\s]\d{3})*(?:[.,]\d+)?(?:[eE][-+]?\d+)?[^\w+]{0,2})"
    r"|(?P<address>[^@\s]+@[^@\s.]+\.[^@\s]+)|(?P<URL>https?://\S+)|(?P<digest>[-0-9a-fA-F]{24,})"
)
_MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "tbd", "\\n"})
_YEAR = re.compile(r"(19|20)\d\d")
_TOTAL = re.compile(
    r"(\w+[ -]|sub)?tota+l(s|e|es)?\b.{0,30}|(sum(me|ma|a)?|somme|all|overall|(ins)?gesamt\w*|итого|合計|合计) ?:?",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?i:total)\w* +[^\W\d].*")
_COLUMN_NAME = re.compile(r" *(?:[^\W\d]|#)[^@:]{0,60}")


class _Column(NamedTuple):
    name: str
    below: list[str]


def check_top(file: Opened, rows: list[list[Any]], lines: list[int]) -> None:
    """`rows` starts with the one that is taken for the header."""
    columns = [
        _Column(_text(name), [_cell(row, at) for row in rows[1:SAMPLE_ROWS]])
        for at, name in enumerate(rows[0])
        if _text(name)
    ]
    indexed = not _cell(rows[0], 0)
    series = indexed and [column.name for column in columns] == ["0"]  # as pandas writes one without a name
    if not series and (name := _data_in_header(columns, indexed=indexed)):
        raise file.error(
            f"the header looks like data: {name[:40]!r}. Set {file.option('header', False)} to get each row as a "
            f"list, or {file.option('header_rows', 1)} if the file is right as it is.",
            lines[0],
        )
    if len(rows) > 2 and len(columns) == 1 and _is_title(columns[0], lines):
        raise file.error(
            f"{columns[0].name[:40]!r} looks like a title, not a column's name. Set {file.option('skip_rows')} to the "
            f"number of lines above the header, or {file.option('header_rows', 1)} if the file is right as it is.",
            lines[0],
        )
    if len(rows) > 3 and (unit := _unit(columns)):
        raise file.error(
            f"this row looks like units or a second header: it has {unit[:40]!r} above numbers. Set "
            f"{file.option('header_rows', 2)} to leave it out, {file.option('skip_rows')} if it is the real header, "
            f"or {file.option('header_rows', 1)} if the file is right as it is.",
            lines[1],
        )


def title_rows(rows: list[list[Any]], lines: list[int]) -> int:
    """How many rows are a title: a lone cell, perhaps more narrow rows, and an empty line above a wider header."""
    widths = [sum(1 for cell in row if _text(cell)) for row in rows[:TITLE_ROWS]]
    for at in range(1, len(widths) if widths[:1] == [1] else 0):
        height = 1 + sum(cell.count("\n") for cell in rows[at - 1] if isinstance(cell, str))
        is_widest = widths[at] > max(widths[:at]) and widths[at] >= max(widths) - 1  # an index has no name
        if is_widest and lines[at] - lines[at - 1] > height:
            return at
    return 0


def suspected_totals(file: Opened, row: list[Any], above: list[list[Any]], *, whole: bool) -> str | None:
    """`above` is all the other rows if `whole`, or else the first of many: adding up all would slow every read."""
    label = _label(row)
    if label is None and not (whole and len(above) > 1 and not _cell(row, 0) and all(_cell(each, 0) for each in above)):
        return None
    parts = [each for each in above if _label(each) is None]  # without subtotals
    # `Total Recall` may be a name, and then a number that merely repeats the only one above it proves nothing.
    least = 2 if label is not None and _NAME.fullmatch(_cell(row, label)) else 1
    for at in range((label or 0) + 1, len(row)):
        text = _cell(row, at)
        if _kind(text) == "number" and _is_sum(text, [_cell(each, at) for each in parts], least, whole=whole):
            return (
                f"the last row looks like totals: {text} {'is' if whole else 'may be'} the sum of its column. Set "
                f"{file.option('skip_footer', 1)} to leave it out, or {file.option('skip_footer', 0)} if it is an "
                "item."
            )
    return None


def has_label(row: list[Any]) -> bool:
    start = row[:4]  # a wide row of numbers would take long
    return any(_TOTAL.match(cell.lstrip()) for cell in start if isinstance(cell, str)) and _label(start) is not None


def is_subtotal(row: list[Any], group: list[list[Any]]) -> bool:
    return any(
        _kind(_cell(row, at)) == "number"
        and _is_sum(_cell(row, at), [_cell(each, at) for each in group], 2, whole=True)
        for at in range((_label(row) or 0) + 1, len(row))
    )


def check_not_a_table(file: Opened, lines: list[str]) -> None:
    """Plain lines that are a table with a header, whose names would be the first item."""
    lines = list(islice(filter(str.strip, lines), SAMPLE_ROWS))
    for mark in DELIMITERS if len(lines) > 1 else "":
        if mark not in lines[0] or max(map(len, lines)) > MAX_HEADER:
            continue
        names, *rows = csv.reader(lines, delimiter=mark)
        if not rows or {len(row) for row in rows} != {len(names)} or not all(map(_COLUMN_NAME.fullmatch, names)):
            continue
        # Lines of text have commas too, so those need names above numbers, dates or addresses.
        kinds = [(_kind(name), _common_kind([_cell(row, at) for row in rows])) for at, name in enumerate(names)]
        if len(names) > 1 and (mark == "\t" or any(below and not own for own, below in kinds)):
            format = "tsv" if mark == "\t" else "csv"
            raise file.error(
                f"this looks like a table with the columns {', '.join(names)[:80]}. Set "
                f"{file.option('format', format)} to read its rows, or {file.option('format', 'lines')} if each line "
                "is an item.",
                1,
            )


def _cell(row: list[Any], at: int) -> str:
    return _text(row[at]) if at < len(row) else ""


def _text(cell: Any) -> str:
    """Enough of it to tell its kind. A workbook gives a time stamp at midnight as a date."""
    return to_text(cell.date() if isinstance(cell, dt.datetime) else cell)[:200].strip()


def _kind(text: str) -> str | None:
    """Dates and codes are known by the pattern around their digits, as in `INV-9`. Words have no kind."""
    if found := _KINDS.fullmatch(text):
        return found.lastgroup
    pattern, digits = re.subn(r"\d+", "9", text)
    return pattern if digits else None


def _common_kind(texts: list[str], at_least: int = 1) -> str | None:
    kinds = [_kind(text) for text in texts if text.lower() not in _MISSING]
    return kinds[0] if len(kinds) >= at_least and len(set(kinds)) == 1 else None


def _number(text: str, point: str = ".") -> float:
    try:
        size = float(re.sub(rf"(?<![eE])[^\d{point}eE]", "", text).replace(",", "."))
    except ValueError:
        return math.nan
    return -size if re.match(r"\D*[-(\u2212]", text) else size


def _data_in_header(columns: list[_Column], *, indexed: bool) -> str | None:
    """A name that is of one kind with its column. Numbers and dates can be names too, so those need more."""
    alike, named = [], False
    for column in columns:
        kind, below = _kind(column.name), _common_kind(column.below)
        if kind and (kind == below or (not column.below and kind in _KINDS.groupindex)):
            alike.append(column)
        elif below and (below == "number" or not kind) and column.name.lower() not in _MISSING:
            named = True  # such as `price` above numbers
    if sure := [column.name for column in alike if _kind(column.name) in ("address", "URL")]:
        return sure[0]
    if not alike:
        return None
    labelled = indexed or alike[0] is not columns[0]  # a table that is named by numbers starts with its rows' labels
    return None if (named and labelled) or _is_series(alike, labelled=labelled) else alike[0].name


def _is_series(columns: list[_Column], *, labelled: bool) -> bool:
    """Years, the 0, 1, 2 of pandas, or steps such as sizes beside a column of labels."""
    names = [column.name for column in columns]
    if all(map(_YEAR.fullmatch, names)):
        years = [_YEAR.fullmatch(text) for column in columns for text in column.below if text]
        return not (years and all(years))
    if names == list(map(str, range(len(names)))) and len(names) > 1:
        return True
    steps = [round(after - before, 9) for before, after in pairwise(map(_number, names))]
    return labelled and len(steps) > 1 and all(step > 0 for step in steps) and (len(set(steps)) == 1 or len(steps) > 3)


def _is_title(column: _Column, lines: list[int]) -> bool:
    """A comment above a word; or text that alone has an empty line below it, above a word and then values."""
    if _kind(column.below[0]) or column.below[0].lower() in _MISSING:
        return False
    set_off = lines[1] - lines[0] > lines[2] - lines[1]
    return column.name.startswith("# ") or (set_off and bool(_common_kind(column.below[1:], 2)))


def _unit(columns: list[_Column]) -> str | None:
    """The first row has nothing but words above numbers: several, or one in a row that lacks its first cell."""
    cells = [column.below[0] for column in columns if column.below[0]]
    if len(columns) > 1 and cells and not "".join(cells).strip("-=: "):  # a rule, or units of nothing
        return cells[0]
    filled = [column.below for column in columns if column.below[0].lower() not in _MISSING]
    if any(_common_kind(below[1:], 2) in (None, _kind(below[0])) for below in filled):
        return None
    words = [below[0] for below in filled if not _kind(below[0]) and _common_kind(below[1:]) == "number"]
    return words[0] if len(words) > bool(columns and columns[0].below[0]) else None


def _label(row: list[Any]) -> int | None:
    """Where the row's first text is, if that is a word such as `Total`."""
    for at, text in enumerate(map(_text, row)):
        if text and _kind(text) != "number":
            return at if _TOTAL.fullmatch(text) else None
    return None


def _is_sum(total: str, texts: list[str], least: int, *, whole: bool) -> bool:
    """With a decimal point or a decimal comma, rounded or not. At `least` so many of the numbers are not 0."""
    numbers = [text for text in texts if _kind(text) == "number"]
    for point in ".," if sum(1 for text in numbers if _number(text)) >= least else "":
        said, found = _number(total, point), sum(_number(text, point) for text in numbers)
        if found and (math.isclose(said, found, rel_tol=0.002) or (not whole and abs(said) > abs(found))):
            return True
    return False
