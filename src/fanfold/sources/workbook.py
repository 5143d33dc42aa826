"""Reading Excel workbooks. One sheet is held in memory, as calamine does."""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fanfold.errors import suggest
from fanfold.sources.header import Page, tabulate
from fanfold.sources.opened import Opened
from fanfold.sources.source import Layout, Reading, chunked
from fanfold.values import MAX_VALUE_BYTES

_MAX_INT = 2**53  # up to which a cell's number, a double, is exact
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><f[^>]*>[^<]*</f>(?:<v>([^<]*))?')


def read(file: Opened) -> Reading:
    from python_calamine import CalamineError, CalamineWorkbook

    sheet = None
    try:
        if file.stream.peek(1):
            with file.on_disk() as path, path.open("rb") as stream:
                _refuse_bomb(file, path)
                with CalamineWorkbook.from_filelike(stream) as book:
                    if sheet := _choose_sheet(file, book):
                        _refuse_uncalculated(file, path, sheet, book.sheet_names.index(sheet.name) + 1)
    except CalamineError as error:
        raise file.error(f"not a readable xlsx workbook ({error}). Save it again, or set `format`.") from None
    if sheet and sheet.height and (file.options.skip_rows or 0) > sheet.end[0] + 1:
        file.overshot("skip_rows")
    yield from tabulate(file, _pages(sheet, file.options.skip_rows or 0), Layout("xlsx"))


def _refuse_bomb(file: Opened, path: Path) -> None:
    """calamine aborts the process if memory runs out. Real sheets unpack to well under 100 times their size."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > max(
            MAX_VALUE_BYTES, 100 * path.stat().st_size
        ):
            raise file.error(f"it unpacks to {size >> 20} MiB, over 100 times its size. Save it as CSV.")


def _refuse_uncalculated(file: Opened, path: Path, sheet: Any, number: int) -> None:
    """Libraries store nothing or 0 as a formula's value, and ask the spreadsheet to calculate when it opens."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        if not sheet.height or b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return
        xml = archive.read(f"xl/worksheets/sheet{number}.xml")
        above, footer = file.options.skip_rows or 0, file.options.skip_footer
        last = sheet.end[0] + 1 - footer if footer else math.inf
        cells = [cell for cell in _FORMULA.findall(xml) if above < int(cell[1]) <= last] if b"</f>" in xml else []
        if cells and all(value in (b"", b"0") for _, _, value in cells):
            column, row, _ = cells[0]
            raise file.error(
                f"the formula in {(column + row).decode()} was never calculated. Open the workbook in a spreadsheet "
                "and save it, or set `skip_footer` if it is below the table.",
                int(row),
            )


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
        kept = [(line, row) for line, row in chunk if line > skip and any(map(_is_filled, row))]
        yield [list(map(_value, row)) for _, row in kept], [line for line, _ in kept]


def _is_filled(cell: Any) -> bool:
    return type(cell) is not str or bool(cell.strip())


def _value(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) <= _MAX_INT:
        return int(cell)
    return None if cell == "" else getattr(cell, "value", cell)  # an error cell reads as it shows: #N/A
