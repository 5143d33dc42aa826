"""Excel workbooks. Reading holds one sheet in memory, as calamine does; writing streams."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from fanfold.errors import DataError, suggest
from fanfold.items.header import Page, tabulate
from fanfold.items.opened import Opened
from fanfold.items.source import Layout, Reading, chunked
from fanfold.values import to_text

MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767  # of a cell, counted in UTF-16
_MAX_INT = 2**53
_DATE_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def read(file: Opened) -> Reading:
    from python_calamine import CalamineError, CalamineWorkbook

    sheet = None
    try:
        if file.stream.peek(1):
            with file.on_disk() as path, path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
                sheet = _choose_sheet(file, book)
    except CalamineError as error:
        raise file.error(f"not a readable xlsx workbook ({error}). Save it again, or set `format`.") from None
    yield from tabulate(file, _pages(sheet, file.options.skip_rows), Layout("xlsx"))


def _choose_sheet(file: Opened, book: Any) -> Any:
    """The sheet that is asked for by name or by number, or else the only visible one with data."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if file.options.sheet is not None:
        wanted, names = str(file.options.sheet), book.sheet_names
        known = {str(number): name for number, name in enumerate(names, 1)} | {name.lower(): name for name in names}
        if wanted.lower() not in known:
            raise file.error(f"there is no `sheet` {wanted!r}. {suggest(wanted, names, 'sheets')}")
        return book.get_sheet_by_name(known[wanted.lower()], load_merged_cells=False)
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    sheets = (
        book.get_sheet_by_name(each.name, load_merged_cells=False)
        for each in book.sheets_metadata
        if (each.typ, each.visible) == shown
    )
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise file.error(f"several sheets hold data: {', '.join(each.name for each in filled)}. Set `sheet` to one.")
    return filled[0] if filled else None


def _pages(sheet: Any, skip: int) -> Iterator[Page]:
    for chunk in chunked(enumerate(sheet.iter_rows(preserve_errors=True), 1) if sheet and sheet.height else ()):
        kept = [(line, row) for line, row in chunk if line > skip and any(cell != "" for cell in row)]
        yield [list(map(_value, row)) for _, row in kept], [line for line, _ in kept]


def _value(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) <= _MAX_INT:
        return int(cell)
    return None if cell == "" else getattr(cell, "value", cell)  # an error cell reads as it shows: #N/A


def write_table(path: Path, names: list[str] | None, rows: Iterable[Sequence[Any]]) -> None:
    """Rows that do not fit on a sheet continue on the next, under the same header."""
    import tempfile

    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import XlsxWriterException

    if len(names or ()) > _MAX_COLUMNS:
        raise DataError(f"a sheet holds at most {_MAX_COLUMNS:,} columns. Save as .csv, .jsonl or .parquet.")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            with Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book:
                sheets = _Sheets(book, names)
                for row in rows:
                    sheets.append(row)
        except XlsxWriterException as error:
            raise OSError(str(error)) from None


class _Sheets:
    def __init__(self, book: Any, names: list[str] | None) -> None:
        self.book = book
        self.names = names
        self.bold = book.add_format({"bold": True})
        self.dates = {kind: book.add_format({"num_format": shown}) for kind, shown in _DATE_FORMATS.items()}
        self.start()

    def start(self) -> None:
        self.sheet = self.book.add_worksheet()
        self.widths: dict[int, int] = {}
        self.row = 0
        if self.names:
            self.sheet.freeze_panes(1, 0)
            self.widen(self.names)
            for column, name in enumerate(self.names):
                self.write_text(column, name, self.bold)
            self.row = 1

    def widen(self, values: Sequence[Any]) -> None:
        for column, value in enumerate(values):
            if (width := min(60, max(8, len(to_text(value)) + 2))) > self.widths.get(column, 0):
                self.widths[column] = width
                self.sheet.set_column(column, column, width)

    def append(self, values: Sequence[Any]) -> None:
        if self.row == MAX_ROWS:
            self.start()
        if self.row < 200:
            self.widen(values)
        for column, value in enumerate(values):
            if value is None:
                continue
            kind = type(value)
            if kind is str:
                self.write_text(column, value)
            elif kind is bool:
                self.sheet.write_boolean(self.row, column, value)
            elif _fits_as_number(value):
                self.sheet.write_number(self.row, column, value)
            elif kind in self.dates and not getattr(value, "tzinfo", None) and getattr(value, "year", 1901) > 1900:
                self.sheet.write_datetime(self.row, column, value, self.dates[kind])
            else:
                self.write_text(column, to_text(value))
        self.row += 1

    def write_text(self, column: int, text: str, style: Any = None) -> None:
        if len(text) > _MAX_CHARACTERS // 2 and len(units := text.encode("utf-16-le")) > 2 * _MAX_CHARACTERS:
            mark = f"… [cut: {len(text):,} characters in all]"
            text = units[: 2 * (_MAX_CHARACTERS - len(mark))].decode("utf-16-le", "ignore") + mark
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for its own markup
            self.sheet.write_rich_string(self.row, column, text[0], text[1], text[2:])
        else:
            self.sheet.write_string(self.row, column, text, style)


def _fits_as_number(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) <= _MAX_INT
    if isinstance(value, Decimal):
        return value.is_finite() and Decimal(f"{float(value):.15g}") == value
    return isinstance(value, float) and math.isfinite(value)
