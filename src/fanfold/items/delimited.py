"""CSV and TSV: find the delimiter, read cells as text, and write them so that they read back the same."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

from fanfold.items.header import Page, tabulate
from fanfold.items.opened import Opened, first_line
from fanfold.items.source import CHUNK_BYTES, CHUNK_RECORDS, Layout, Reading
from fanfold.values import MAX_VALUE_BYTES, to_text

_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'(?<![^,;\t|\r\n]) *"[^"]*(?:""[^"]*)*(?:"|\Z)')
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[+-](?:\d[\d.,]*|\.\d+)(?:[eE][+-]?\d+)?%?|[+-]|-inf")
_IN_NUMBERS = frozenset("-0123456789")
_FORMULA_IN_COLUMN = re.compile(r"\0[\s=+\-@]")


def read(file: Opened) -> Reading:
    blocks = file.blocks()
    line, head = next(blocks, (1, ""))
    delimiter = file.options.delimiter
    if hint := re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', first_line(head), re.IGNORECASE):  # Excel's
        delimiter, line, head = delimiter or hint[1], line + 1, head[hint.end() :]
    delimiter = delimiter or _find_delimiter(file, head, line)
    pages = _pages(file, chain([head], (block for _, block in blocks)), line, delimiter)
    yield from tabulate(file, pages, Layout(file.options.format, delimiter=delimiter))


def _find_delimiter(file: Opened, head: str, line: int) -> str:
    """The one in the first row that splits the most rows to the same width."""
    usual = "\t" if file.options.format == "tsv" else ","
    rows = [row for row in re.split(r"[\r\n]+", _QUOTED.sub("q", head), maxsplit=200)[:200] if row.strip(" ,;\t|")]
    if not rows:
        return max(usual + _DELIMITERS, key=head.count)
    counts = {mark: [row.rstrip(mark + " ").count(mark) for row in rows] for mark in _DELIMITERS}
    steady = {
        mark: sum(
            row.count(mark) == rows[0].count(mark) or n == counts[mark][0] for row, n in zip(rows, found, strict=True)
        )
        for mark, found in counts.items()
        if mark in rows[0]
    }
    if not file.options.header:  # a first row of data proves nothing by itself
        steady = {mark: count for mark, count in steady.items() if mark == usual or count > 0.8 * len(rows)}
    best = [mark for mark, count in steady.items() if count == max(steady.values())]
    if len(best) > 1 and not (usual == "\t" and usual in best):
        raise file.error(f"both {best[0]!r} and {best[1]!r} could be the delimiter. Set `delimiter`.", line)
    if best:
        return usual if usual in best else best[0]

    # The first row is one cell: either the file has one column, or that row is a title.
    unused = next((mark for mark in usual + _DELIMITERS if not any(mark in row for row in rows)), usual)
    for mark, found in counts.items():
        below = found[next((at for at, count in enumerate(found[:10]) if count), len(found)) :]
        width, count = Counter(below).most_common(1)[0] if below else (0, 0)
        if width and count > 0.6 * len(below) and (count > 1 or (mark == usual and len(rows) == 2)):
            raise file.error(
                f"the first row has one cell, but {mark!r} splits later rows into {width + 1}. If it is a title, set "
                f"`skip_rows` to the number of lines above the header. If the file has one column, set `delimiter` "
                f"to {unused!r}.",
                line,
            )
    return unused


def _pages(file: Opened, blocks: Iterator[str], first: int, delimiter: str) -> Iterator[Page]:
    fed = 0  # characters given to the parser since the last page
    line = first  # where the next row begins

    padded = () if delimiter == " " else (f" {delimiter}", " \n", " \r")

    def feed() -> Iterator[StringIO]:
        nonlocal fed
        for block in blocks:
            file.check_size(fed - CHUNK_BYTES, line, "Look for a quote that is never closed.")
            fed += len(block)
            if any(end in block for end in padded) or block.endswith(" "):
                block = _unpadded(block, delimiter, in_quotes=first + reader.line_num > line)
            yield StringIO(block, newline="")

    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_VALUE_BYTES))
    reader = csv.reader(chain.from_iterable(feed()), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    lines: list[int] = []
    try:
        for row in reader:
            if any(row) and (len(row) > 1 or row[0].strip("\t\x1a")):  # a DOS program ends its file with ^Z
                rows.append(row)
                lines.append(line)
            line = first + reader.line_num
            if fed > CHUNK_BYTES or len(rows) == CHUNK_RECORDS:
                yield rows, lines
                rows, lines, fed = [], [], 0
    except csv.Error as error:
        cause = "is never closed" if "end of data" in str(error) else "is not closed at the end of its cell"
        raise file.error(
            f'a quote in this row {cause}. Close it there, write a quote inside a cell as "", or set `delimiter`.', line
        ) from None
    yield rows, lines


def _unpadded(block: str, delimiter: str, *, in_quotes: bool) -> str:
    """Without the spaces after cells. The parser drops only those before them."""
    edge = re.escape(delimiter) + r"\r\n"
    pattern = rf'((?<![^{edge}]) *+"[^"]*+(?:""[^"]*+)*+"?)|(?<! ) ++(?![^{edge}])'
    return re.sub(pattern, r"\1", '"' * in_quotes + block)[in_quotes:]


def _written(values: Sequence[Any], marks: str, *, exact: bool = True) -> Sequence[str]:
    """Cells as they stand in a file. They are looked at together, because few need any change."""
    try:
        joined = "\0" + "\0".join(cells := values)
    except TypeError:
        if set(map(type, values)) == {int} and _IN_NUMBERS.isdisjoint(marks):
            return list(map(str, values))
        joined = "\0" + "\0".join(cells := ["" if value is None else to_text(value) for value in values])
    if not exact and _FORMULA_IN_COLUMN.search(joined):
        cells = ["'" + cell if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell for cell in cells]
    marks += '"\r\n'
    starts = (" ", "\ufeff", "sep=")  # which a reader drops unless they are quoted
    if joined.endswith(" ") or any(mark in joined for mark in (*marks, " \0", *("\0" + start for start in starts))):
        special = re.compile(f"[{re.escape(marks)}]").search
        return [
            '"' + cell.replace('"', '""') + '"'
            if special(cell) or cell.startswith(starts) or cell.endswith(" ")
            else cell
            for cell in cells
        ]
    return cells


def row_text(values: Sequence[Any], delimiter: str, *, exact: bool = True) -> str:
    """A row from which a reader may have to tell the delimiter, so every other candidate is quoted."""
    return delimiter.join(_written(values, delimiter + _DELIMITERS, exact=exact))


def rows_text(columns: Sequence[Sequence[Any]], delimiter: str, *, exact: bool = True) -> Iterator[str]:
    """The rows under a header, from their columns."""
    marks = delimiter if len(columns) > 1 else delimiter + _DELIMITERS
    return map(delimiter.join, zip(*(_written(column, marks, exact=exact) for column in columns), strict=True))


def write_table(
    path: Path, names: list[str], pages: Iterable[Sequence[Sequence[Any]]], delimiter: str, *, exact: bool
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(row_text(names, delimiter, exact=exact) + "\n")
        for columns in pages:
            file.write("\n".join(rows_text(columns, delimiter, exact=exact)) + "\n")
