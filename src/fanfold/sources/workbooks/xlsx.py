"""The sheets of an .xlsx workbook, as a stream. Only the table of shared texts is held in memory.

The fast libraries hold a sheet as a full rectangle, and tell neither hidden rows nor a cell's format.
"""

import datetime as dt
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from fanfold.sources.workbooks import number_formats
from fanfold.sources.workbooks.sheet import MAX_COLUMNS, Merge, Row, Sheet, Unreadable, number
from fanfold.sources.workbooks.xml_parts import elements, local_name

_SHEETS = "{*}sheets/{*}sheet"
_TRUE = ("1", "true")
_DIGITS = "0123456789"
_ESCAPE = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")  # UTF-16 units that XML cannot hold


def sheets(archive: ZipFile) -> Iterator[Sheet]:
    book = _Book(archive)
    for entry in book.root.iterfind(_SHEETS):
        sheet = Sheet(entry.attrib["name"], entry.get("state", "visible") != "visible")
        _, part = book.parts[next(value for key, value in entry.items() if key.endswith("}id"))]
        sheet.rows = book.rows(part, sheet)
        yield sheet


def sheet_names(archive: ZipFile) -> list[str]:
    return [entry.attrib["name"] for entry in fromstring(archive.read(_main_part(archive))).iterfind(_SHEETS)]


def _main_part(archive: ZipFile) -> str:
    return dict(_related(archive, "").values())["officeDocument"]


def _related(archive: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """By id, the kind and name of each part that this one refers to. Names in a package ignore case."""
    folder, name = posixpath.split(part)
    names = {each.lower().replace("\\", "/"): each for each in archive.namelist()}
    related = {}
    for link in fromstring(archive.read(names[posixpath.join(folder, "_rels", name + ".rels").lower()])):
        target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/")
        related[link.attrib["Id"]] = link.attrib["Type"].rpartition("/")[2], names.get(target.lower(), "")
    return related


class _Book:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        main = _main_part(archive)
        self.root = fromstring(archive.read(main))
        if local_name(self.root.tag) != "workbook":
            raise Unreadable("it is another kind of document")
        self.namespace = self.root.tag.removesuffix("workbook")
        self._plain = self.namespace + "t"
        self.parts = _related(archive, main)
        by_kind = dict(self.parts.values())
        shared = elements(archive, part, frozenset()) if (part := by_kind.get("sharedStrings")) else ()
        self.texts = [self._text(each) for each in shared if local_name(each.tag) == "si"]
        self.converters = self._converters(part) if (part := by_kind.get("styles")) else {}

    def _says(self, element: str, attribute: str) -> bool:
        return any(each.get(attribute) in _TRUE for each in self.root.iterfind("{*}" + element))

    def _converters(self, part: str) -> dict[str | None, number_formats.Convert]:
        styles = fromstring(self.archive.read(part))
        defined = styles.iterfind("{*}numFmts/{*}numFmt")
        formats = number_formats.BUILT_IN | {int(each.attrib["numFmtId"]): each.get("formatCode") for each in defined}
        from_1904 = self._says("workbookPr", "date1904")
        return {
            str(at): number_formats.converter(formats.get(int(style.get("numFmtId", 0))) or "", from_1904=from_1904)
            for at, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        }

    def _text(self, rich: Element) -> str | None:
        """Its runs together, without their phonetic guides."""
        text = rich.findtext(self._plain) or ""
        if not text or len(rich) > 1:
            text += "".join(run.findtext(self._plain) or "" for run in rich.findall(self.namespace + "r"))
        return _unescaped(text) if "_x" in text else text or None

    def rows(self, part: str, sheet: Sheet) -> Iterator[Row]:
        line = 0
        # Libraries store 0 as the result of every formula, and ask the spreadsheet to calculate when it opens.
        zeros: dict[int, int] | None = {} if self._says("calcPr", "fullCalcOnLoad") else None
        row, formula, value = (self.namespace + name for name in ("row", "f", "v"))
        for element in elements(self.archive, part, frozenset({"sheetData"})):
            if element.tag != row:
                _note_layout(element, sheet)
                continue
            line = int(element.get("r") or line + 1)
            cells = self._cells(element, value)
            for cell in element if next(element.iter(formula), None) is not None else ():
                if cell.find(formula) is None:
                    continue
                column = _column(cell.get("r", "A").rstrip(_DIGITS))
                if not (result := cell.findtext(value)) and cell.get("t") not in ("str", "inlineStr"):
                    sheet.uncalculated.setdefault(line, column)
                elif result != "0":
                    zeros = None
                elif zeros is not None:
                    zeros.setdefault(line, column)
            yield line, cells, element.get("hidden") in _TRUE or element.get("ht") == "0"
        sheet.uncalculated |= zeros or {}

    def _cells(self, row: Element, value_tag: str) -> list[Any]:
        cells: list[Any] = []
        column = -1
        for cell in row:
            column = _column(address.rstrip(_DIGITS)) if (address := cell.get("r")) else column + 1
            if not len(cell):
                continue
            kind, text = cell.get("t"), cell.findtext(value_tag)
            if not text:
                value: Any = self._text(cell[-1]) if kind == "inlineStr" else None
            elif kind == "s":
                value = self.texts[int(text)]
            elif kind is None or kind == "n":
                value = self.converters.get(cell.get("s", "0"), number)(float(text))
            else:  # an error cell reads as it shows: #N/A
                value = text in _TRUE if kind == "b" else _moment(text) if kind == "d" else _unescaped(text)
            if column == len(cells):
                cells.append(value)
            else:
                cells += [None] * (column + 1 - len(cells))
                cells[column] = value
        return cells


def _note_layout(element: Element, sheet: Sheet) -> None:
    if local_name(element.tag) == "cols":
        for span in element:
            if span.get("hidden") in _TRUE or span.get("width") == "0":
                last = min(int(span.attrib["max"]), MAX_COLUMNS)
                sheet.hidden_columns.update(range(max(0, int(span.attrib["min"]) - 1), last))
    elif local_name(element.tag) == "mergeCells":
        for merged in element:
            first, _, last_cell = merged.attrib["ref"].partition(":")
            sheet.merges.append(Merge(*_position(first), *_position(last_cell or first)))


def _position(address: str) -> tuple[int, int]:
    letters = address.rstrip(_DIGITS)
    return int(address[len(letters) :]), _column(letters)


@cache
def _column(letters: str) -> int:
    column = sum((int(letter, 36) - 9) * 26**at for at, letter in enumerate(reversed(letters[:4]))) - 1
    if not 0 <= column < MAX_COLUMNS:
        raise Unreadable(f"there is no column {letters[:10]!r}")
    return column


def _moment(text: str) -> dt.date | dt.time:
    if "-" not in text[:5]:
        return dt.time.fromisoformat(text)
    moment = dt.datetime.fromisoformat(text)
    return moment if moment.time() != dt.time() else moment.date()


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: bytes.fromhex(re.sub("_x?", "", found[0])).decode("utf-16-be", "replace"), text)
