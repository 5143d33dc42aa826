"""Writing a workbook, as a stream.

XlsxWriter makes the package: sheets, styles, widths and panes. It needs several microseconds for each cell, so the
rows are formatted here, a column at a time, and put into its empty sheets.
"""

import datetime as dt
import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell

from fanfold.errors import DataError
from fanfold.sources.source import Columns
from fanfold.values import to_text

MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767  # of a cell, counted in UTF-16
_PLAIN_BELOW = 10**11  # from here on, Excel shows a whole number without a format as 1.2E+11
_EXACT_BELOW = 10**15  # spreadsheets keep 15 digits, and would change a longer id when they save it
_MEASURED_ROWS = 200  # that settle the widths of the columns
_EPOCH = dt.datetime(1899, 12, 30)  # of Excel's day numbers from March 1900 on
_MOMENTS = (dt.datetime, dt.date, dt.time, dt.timedelta)
_MILLISECOND, _MILLISECONDS_A_DAY = dt.timedelta(milliseconds=1), 86_400_000
_STYLES: dict[object, dict[str, Any]] = {
    "header": {"bold": True},
    int: {"num_format": "0"},
    dt.datetime: {"num_format": "yyyy-mm-dd hh:mm:ss"},
    dt.date: {"num_format": "yyyy-mm-dd"},
    dt.time: {"num_format": "hh:mm:ss"},
    dt.timedelta: {"num_format": "[h]:mm:ss"},
}
_STYLE = {name: f' s="{number}"' for number, name in enumerate(_STYLES, 1)}  # numbered by first use
_TEXT, _END_TEXT = ' t="inlineStr"><is><t xml:space="preserve">', "</t></is></c>"
# What XML cannot hold is written as _xHHHH_, and so is the underscore of text that looks like that already.
_NOT_XML = r"\x00-\x08\x0b-\x1f\ufffe\uffff"
_SPECIAL = re.compile(rf"[&<>{_NOT_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_XML}])")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}


def write_table(path: Path, names: list[str] | None, pages: Iterable[Columns]) -> None:
    """Rows that do not fit on a sheet continue on the next, under the same header."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        sheets = [_Sheet(Path(scratch, "0"), names)]
        for page in pages:
            rest = page
            while rest and rest[0]:
                if sheets[-1].height == MAX_ROWS:
                    sheets.append(_Sheet(Path(scratch, str(len(sheets))), names))
                room = MAX_ROWS - sheets[-1].height
                sheets[-1].append([column[:room] for column in rest])
                rest = [column[room:] for column in rest]
        parts = {f"xl/worksheets/sheet{number}.xml": sheet for number, sheet in enumerate(sheets, 1)}
        with (
            _empty_book(sheets, frozen=bool(names)) as empty,
            ZipFile(path, "w", ZIP_DEFLATED, compresslevel=2) as book,
        ):
            for name in empty.namelist():
                if sheet := parts.get(name):
                    with book.open(name, "w", force_zip64=sheet.rows.stat().st_size > 1 << 30) as part:
                        sheet.fill(empty.read(name), part)
                else:
                    book.writestr(name, empty.read(name))


def write_batch(path: Path, names: list[str] | None, pages: Iterable[Columns]) -> None:
    """Records of a workbook. Their long whole numbers came from number cells, and go back into such."""

    def cell(value: Any) -> Any:
        return float(value) if type(value) is int and abs(value) >= _EXACT_BELOW else value

    write_table(path, names, ([list(map(cell, column)) for column in page] for page in pages))


class _Sheet:
    """The XML of its rows, in a scratch file until the sheet's size is known."""

    def __init__(self, rows: Path, names: list[str] | None) -> None:
        self.rows = rows
        self.height = 0
        self.widths: dict[int, int] = {}
        rows.touch()
        if names:
            self.append([[name] for name in names], _STYLE["header"])

    def append(self, columns: Columns, style: str = "") -> None:
        if len(columns) > _MAX_COLUMNS:
            raise DataError(f"a sheet holds at most {_MAX_COLUMNS:,} columns. Save as .csv, .jsonl or .parquet.")
        for at, column in enumerate(columns):
            lengths = (len(to_text(value)) + 2 for value in column[: max(0, _MEASURED_ROWS - self.height)])
            self.widths[at] = min(60, max([self.widths.get(at, 8), *lengths]))
        numbers = list(map(str, range(self.height + 1, self.height + len(columns[0]) + 1)))
        cells = (_cells(xl_col_to_name(at), numbers, column, style) for at, column in enumerate(columns))
        rows = zip(numbers, map("".join, zip(*cells, strict=True)), strict=True)
        with self.rows.open("ab") as file:
            file.write(
                "".join([f'<row r="{number}">{row}</row>' for number, row in rows]).encode(errors="backslashreplace")
            )
        self.height += len(numbers)

    def fill(self, empty: bytes, part: IO[bytes]) -> None:
        head, tail = re.split(rb"<sheetData>.*</sheetData>", empty, flags=re.DOTALL)
        corner = xl_rowcol_to_cell(max(0, self.height - 1), max(self.widths, default=0))
        part.write(re.sub(rb'(?<=<dimension ref=")[^"]*', f"A1:{corner}".encode(), head) + b"<sheetData>")
        with self.rows.open("rb") as rows:
            shutil.copyfileobj(rows, part)
        part.write(b"</sheetData>" + tail)


def _empty_book(sheets: list[_Sheet], *, frozen: bool) -> ZipFile:
    """Its sheets have one blank cell of each style, because XlsxWriter leaves out styles that are not used."""
    with Workbook(file := BytesIO(), {"in_memory": True}) as book:
        styles = [book.add_format(style) for style in _STYLES.values()]
        for sheet in sheets:
            empty = book.add_worksheet()
            if frozen:
                empty.freeze_panes(1, 0)
            for at, width in sheet.widths.items():
                empty.set_column(at, at, width)
            for at, style in enumerate(styles):
                empty.write_blank(0, at, None, style)
    return ZipFile(file)


def _cells(letter: str, numbers: list[str], values: Sequence[Any], style: str) -> list[str]:
    """A column's cells. Most columns are of one kind and need no escaping, which is found out for all at once."""
    kinds, rows = set(map(type, values)), zip(numbers, values, strict=True)
    if kinds == {int} and max(map(abs, values)) < _PLAIN_BELOW:
        return [f'<c r="{letter}{number}"><v>{value}</v></c>' for number, value in rows]
    if kinds == {str} and max(map(len, values)) <= MAX_CHARACTERS // 2 and not _SPECIAL.search("".join(values)):
        return [f'<c r="{letter}{number}"{style}{_TEXT}{value}{_END_TEXT}' for number, value in rows]
    return ["" if value is None else f'<c r="{letter}{number}"{style}{_content(value)}' for number, value in rows]


def _content(value: Any) -> str:
    """A cell from after its address. Text is always a string, so never a formula or a link."""
    kind = type(value)
    if kind is str:
        return _text(value)
    if kind is bool:
        return f' t="b"><v>{value:d}</v></c>'
    if _fits_as_number(value):
        style = _STYLE[int] if kind is int and abs(value) >= _PLAIN_BELOW else ""
        return f"{style}><v>{int(value) if isinstance(value, int) else float(value)}</v></c>"
    if fits_as_moment(value):
        # Cut to a spreadsheet's precision, or it would round 23:59:59.999999 into the next day.
        return f"{_STYLE[kind]}><v>{_since_epoch(value) // _MILLISECOND / _MILLISECONDS_A_DAY}</v></c>"
    return _text(to_text(value))


def _text(text: str) -> str:
    if is_long(text):
        mark = f"… [cut: {len(text):,} characters in all]"
        text = text.encode("utf-16-le")[: 2 * (MAX_CHARACTERS - len(mark))].decode("utf-16-le", "ignore") + mark
    return _TEXT + _SPECIAL.sub(_escaped, text) + _END_TEXT


def is_long(text: str) -> bool:
    return len(text) > MAX_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CHARACTERS


def _escaped(found: re.Match[str]) -> str:
    return _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_"


def _since_epoch(value: dt.date | dt.time | dt.timedelta) -> dt.timedelta:
    match value:
        case dt.datetime():
            return value - _EPOCH
        case dt.date():
            return value - _EPOCH.date()
        case dt.time():
            return dt.datetime.combine(_EPOCH, value) - _EPOCH
    return value


def fits_as_moment(value: Any) -> bool:
    return type(value) in _MOMENTS and not getattr(value, "tzinfo", None) and getattr(value, "year", 1901) > 1900


def _fits_as_number(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < _EXACT_BELOW
    if isinstance(value, Decimal):
        return value.is_finite() and Decimal(f"{float(value):.15g}") == value
    return isinstance(value, float) and math.isfinite(value)
