"""Reading workbooks: xlsx, xls and ods. Their content says which, because many a file is named for another."""

import struct
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import ParseError

from fanfold.errors import suggest
from fanfold.sources.header import tabulate
from fanfold.sources.opened import Opened
from fanfold.sources.source import Layout, Reading
from fanfold.sources.workbooks.sheet import Sheet, Unreadable, is_filled
from fanfold.sources.workbooks.table import Table
from fanfold.values import MAX_VALUE_BYTES

# What the readers and their libraries raise for a value or a structure that is out of place.
_DAMAGE = (
    *(Unreadable, zipfile.BadZipFile, zlib.error, struct.error, ParseError, EOFError),
    *(ArithmeticError, LookupError, RuntimeError, TypeError, ValueError),
)


def read(file: Opened) -> Reading:
    with tempfile.TemporaryFile(prefix="fanfold-") as scratch:
        table = None
        try:
            if file.stream.peek(1):
                with file.on_disk() as path, closing(_sheets(file, path)) as sheets:
                    table = (_only_table if file.options.sheet is None else _named_table)(file, sheets, scratch)
        except _DAMAGE as error:
            raise file.error(
                f"not a readable workbook ({error}). Save it again, or set {file.option('format')}."
            ) from None
        if table and 0 < table.last_line < (file.options.skip_rows or 0):
            file.overshot("skip_rows")
        pages, hidden = (table.pages(), table.left_out) if table else (iter(()), [])
        yield from tabulate(file, pages, Layout("xlsx"), hidden)


def _sheets(file: Opened, path: Path) -> Generator[Sheet, None, None]:
    """In order. The rows of one can be read only until the next is taken."""
    with path.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
    if not is_zip:
        from fanfold.sources.workbooks import xls

        yield from xls.sheets(path)
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
        if size > max(MAX_VALUE_BYTES, 200 * path.stat().st_size):  # real sheets stay well below that
            raise file.error(f"it unpacks to {size >> 20} MiB, over 200 times its size. Save it as CSV.")
        format = "ods" if "content.xml" in archive.namelist() else "xlsx"
        yield from import_module(f"{__name__}.{format}").sheets(archive)


def _named_table(file: Opened, sheets: Iterator[Sheet], scratch: IO[bytes]) -> Table:
    wanted, names, numbered = str(file.options.sheet), [], None
    for position, sheet in enumerate(sheets, 1):
        names.append(sheet.name)
        if sheet.name.lower() == wanted.lower():
            return Table(file, sheet, scratch)
        if str(position) == wanted:  # unless a later one has that number as its name
            numbered = Table(file, sheet, scratch)
    if numbered is None:
        raise file.error(f"there is no {file.option('sheet')} {wanted!r}. {suggest(wanted, names, 'sheets')}")
    return numbered


def _only_table(file: Opened, sheets: Iterator[Sheet], scratch: IO[bytes]) -> Table | None:
    """Of the only visible sheet with data."""
    table, others = None, []
    for sheet in sheets:
        if table is None and not sheet.hidden:
            table = found if (found := Table(file, sheet, scratch)).last_line else None
        elif any(any(map(is_filled, cells)) for _, cells, _ in sheet.rows):
            others.append(sheet)
    hidden = ", ".join(sheet.name for sheet in others if sheet.hidden)
    if table and (visible := [sheet.name for sheet in others if not sheet.hidden]):
        raise file.error(
            f"several sheets hold data: {', '.join([table.sheet.name, *visible])}. Set {file.option('sheet')} to one."
        )
    if hidden and not table:
        raise file.error(f"only hidden sheets hold data: {hidden}. Set {file.option('sheet')} to one.")
    if hidden and table:
        file.notice(f"read the sheet {table.sheet.name}, and passed over what is hidden: {hidden}.")
    return table


def sheet_names(path: Path) -> list[str]:
    """Of an xlsx workbook; none for any other file."""
    from fanfold.sources.workbooks import xlsx

    try:
        with zipfile.ZipFile(path) as archive:
            return xlsx.sheet_names(archive)
    except (*_DAMAGE, OSError):
        return []
