"""The sheets of an .xls workbook, through xlrd. Such a sheet has at most 65,536 rows, and is held whole."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlrd
from xlrd.compdoc import CompDocError

from fanfold.sources.workbooks import number_formats
from fanfold.sources.workbooks.sheet import Merge, Row, Sheet, Unreadable


def sheets(path: Path) -> Iterator[Sheet]:
    try:
        book = xlrd.open_workbook(path, logfile=io.StringIO(), formatting_info=True, ragged_rows=True)
    except (xlrd.XLRDError, CompDocError, AssertionError):
        raise Unreadable("it is in another format, is damaged or has a password") from None
    formats = [book.format_map[style.format_key].format_str for style in book.xf_list]
    converters = [
        number_formats.converter(
            format or number_formats.BUILT_IN.get(style.format_key, ""), from_1904=bool(book.datemode)
        )
        for style, format in zip(book.xf_list, formats, strict=True)
    ]
    for each in book.sheets():
        sheet = Sheet(each.name, bool(each.visibility))
        sheet.rows = _rows(each, converters)
        sheet.merges = [Merge(top + 1, left, bottom, right - 1) for top, bottom, left, right in each.merged_cells]
        sheet.hidden_columns = {at for at, column in each.colinfo_map.items() if column.hidden or not column.width}
        yield sheet


def _rows(sheet: Any, converters: list[number_formats.Convert]) -> Iterator[Row]:
    def value(cell: Any) -> Any:
        if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return converters[cell.xf_index](float(cell.value))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value or None

    for at in range(sheet.nrows):
        yield at + 1, list(map(value, sheet.row(at))), at in sheet.rowinfo_map and bool(sheet.rowinfo_map[at].hidden)
