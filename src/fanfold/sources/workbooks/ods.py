"""The sheets of an OpenDocument spreadsheet, as a stream."""

import datetime as dt
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from fanfold.sources.workbooks.sheet import MAX_COLUMNS, Merge, Row, Sheet, Unreadable, is_filled, number
from fanfold.sources.workbooks.xml_parts import elements, local_name

_OFFICE, _TABLE, _TEXT, _STYLE, _NUMBER = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style", "datastyle")
)
_GROUPS = [
    name.format(way) for name in ("table-{}-group", "table-{}s", "table-header-{}s") for way in ("row", "column")
]
_CONTAINERS = frozenset({"styles", "automatic-styles", "body", "spreadsheet", "table", *_GROUPS})
_MAX_ROWS = 1 << 24
_MAX_SPACES = 1 << 15


def sheets(archive: ZipFile) -> Iterator[Sheet]:
    styles = _Styles()
    if "styles.xml" in archive.namelist():
        styles.add(elements(archive, "styles.xml", _CONTAINERS))
    tables = 0

    def table_number(element: Element) -> int:
        nonlocal tables
        tables += element.tag == _TABLE + "table"
        return tables

    for at, members in groupby(elements(archive, "content.xml", _CONTAINERS), table_number):
        if not at:
            styles.add(members)
            continue
        table = next(members)
        sheet = Sheet(table.get(_TABLE + "name", ""), table.get(_TABLE + "style-name") in styles.hidden_tables)
        sheet.rows = _Table(sheet, styles).rows(members)  # noqa: B031
        yield sheet


class _Styles:
    def __init__(self) -> None:
        self.hidden_tables: set[str | None] = set()
        self._formats: dict[str | None, str | None] = {}  # by a cell's style
        self._digits: dict[str | None, int] = {}  # by format, if it pads a whole number with zeros

    def add(self, styles: Iterable[Element]) -> None:
        for style in styles:
            name = style.get(_STYLE + "name")
            if style.tag == _STYLE + "style":
                inherited = self._formats.get(style.get(_STYLE + "parent-style-name"))
                self._formats[name] = style.get(_STYLE + "data-style-name", inherited)
                if any(each.get(_TABLE + "display") == "false" for each in style):
                    self.hidden_tables.add(name)
            for shown in style.findall(_NUMBER + "number") if style.tag == _NUMBER + "number-style" else ():
                if shown.get(_NUMBER + "decimal-places", "0") == "0" and shown.get(_NUMBER + "grouping") != "true":
                    self._digits[name] = min(99, int(shown.get(_NUMBER + "min-integer-digits", 1)))

    def digits(self, style: str | None) -> int:
        return self._digits.get(self._formats.get(style), 1)


class _Table:
    def __init__(self, sheet: Sheet, styles: _Styles) -> None:
        self._sheet = sheet
        self._styles = styles
        self._column_ends: list[int] = []  # of each run of equal columns
        self._column_styles: list[str | None] = [None]

    def rows(self, members: Iterable[Element]) -> Iterator[Row]:
        line = 1
        for member in members:
            hidden = member.get(_TABLE + "visibility", "visible") != "visible"
            if member.tag == _TABLE + "table-column":
                self._add_columns(member, hidden=hidden)
            elif member.tag == _TABLE + "table-row":
                end = line + int(member.get(_TABLE + "number-rows-repeated", 1))
                cells = self._cells(member, line)
                if any(map(is_filled, cells)) or line in self._sheet.uncalculated:
                    if end > _MAX_ROWS:
                        raise Unreadable(f"it has more than {_MAX_ROWS:,} rows")
                    yield from ((each, list(cells), hidden) for each in range(line, end))
                line = end

    def _add_columns(self, run: Element, *, hidden: bool) -> None:
        start = self._column_ends[-1] if self._column_ends else 0
        end = min(MAX_COLUMNS, start + int(run.get(_TABLE + "number-columns-repeated", 1)))
        self._column_ends.append(end)
        self._column_styles.insert(-1, run.get(_TABLE + "default-cell-style-name"))
        if hidden:
            self._sheet.hidden_columns.update(range(start, end))

    def _cells(self, row: Element, line: int) -> list[Any]:
        cells: list[Any] = []
        column = 0
        for cell in row:
            repeats = int(cell.get(_TABLE + "number-columns-repeated", 1))
            height, width = (int(cell.get(f"{_TABLE}number-{way}-spanned", 1)) for way in ("rows", "columns"))
            if height > 1 or width > 1:
                self._sheet.merges.append(Merge(line, column, line + height - 1, column + width - 1))
            if (value := self._value(cell, row, column)) is not None:
                if column + repeats > MAX_COLUMNS:
                    raise Unreadable(f"it has more than {MAX_COLUMNS:,} columns")
                cells += [None] * (column - len(cells)) + [value] * repeats
            elif cell.get(_TABLE + "formula") and not len(cell) and not cell.get(_OFFICE + "value-type"):
                self._sheet.uncalculated.setdefault(line, column)
            column += repeats
        return cells

    def _value(self, cell: Element, row: Element, column: int) -> Any:
        kind = cell.get(_OFFICE + "value-type")
        if kind in ("float", "percentage", "currency"):
            value = number(float(cell.attrib[_OFFICE + "value"]))
            style = cell.get(_TABLE + "style-name") or row.get(_TABLE + "default-cell-style-name")
            digits = self._styles.digits(style or self._column_styles[bisect_right(self._column_ends, column)])
            if digits > 1 and isinstance(value, int) and value >= 0:
                return _shown(cell) or f"{value:0{digits}}"
            return value
        if kind == "boolean":
            return cell.get(_OFFICE + "boolean-value") in ("true", "1")
        if kind == "date":
            moment = dt.datetime.fromisoformat(cell.attrib[_OFFICE + "date-value"])
            return moment if moment.time() != dt.time() else moment.date()
        if kind == "time":
            return _time(cell.attrib[_OFFICE + "time-value"])
        return cell.get(_OFFICE + "string-value") or _shown(cell) or None


def _time(text: str) -> Any:
    import isodate

    span = isodate.parse_duration(text, as_timedelta_if_possible=True)
    return (dt.datetime.min + span).time() if dt.timedelta() <= span < dt.timedelta(1) else span


def _shown(cell: Element) -> str:
    """Its own paragraphs, and not those of a comment on it."""
    return "\n".join(map(_text, cell.findall(_TEXT + "p")))


def _text(element: Element) -> str:
    name = local_name(element.tag)
    if name == "s":
        return " " * min(_MAX_SPACES, int(element.get(_TEXT + "c", 1)))
    if name in ("tab", "line-break"):
        return "\t" if name == "tab" else "\n"
    return (element.text or "") + "".join(_text(inner) + (inner.tail or "") for inner in element)
