"""Reading CSV and TSV: find the delimiter, and read cells as text."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import chain, islice

from fanfold.errors import SourceError
from fanfold.sources.header import Page, tabulate
from fanfold.sources.opened import Opened, count_lines, first_line
from fanfold.sources.quoting import ALWAYS_QUOTED, looks_like_rows, quoted
from fanfold.sources.source import CHUNK_BYTES, CHUNK_RECORDS, DELIMITERS, Layout, Reading
from fanfold.values import MAX_VALUE_BYTES

_QUOTED = re.compile(r'(?<![^,;\t|\r\n]) *"[^"]*(?:""[^"]*)*(?:"|\Z)')
_EMPTY_LINES = re.compile(r"(?>\r\n?|\n)(?:[ ,;\t|]*+(?>\r\n?|\n))++")


def read(file: Opened) -> Reading:
    blocks = file.blocks()
    line, head = next(blocks, (1, ""))
    while file.is_live and file.options.header and count_lines(head) < 2 and (more := next(blocks, None)):
        head += more[1]  # a header alone is no item, and the next line may tell the delimiter
    delimiter = file.options.delimiter
    if hint := re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', first_line(head), re.IGNORECASE):  # Excel's
        delimiter, line, head = delimiter or hint[1], line + 1, head[hint.end() :]
    delimiter = delimiter or _delimiter_under_title(file, head, line) or _find_delimiter(file, head, line)
    pages = _pages(file, chain([head], (block for _, block in blocks)), line, delimiter)
    layout = Layout(file.options.format, delimiter=delimiter, quotes=file.options.quotes is not False)
    yield from tabulate(file, pages, layout)


def _delimiter_under_title(file: Opened, head: str, line: int) -> str | None:
    """That of a table below an empty line, if the first row is one cell by it."""
    head = _QUOTED.sub(lambda cell: "q" * (len(cell[0].strip()) > 2), head[:8192]).lstrip("\r\n")
    for gap in islice(_EMPTY_LINES.finditer(head, 0, 4096), 3) if file.options.header else ():
        table = head[gap.end() :]
        with suppress(SourceError):
            mark = _find_delimiter(file, table, line)
            if mark in first_line(table) and mark not in first_line(head).strip(mark + " \r\n"):
                return mark
    return None


def _find_delimiter(file: Opened, head: str, line: int) -> str:
    """The one in the first row that splits the most rows to the same width."""
    usual = "\t" if file.options.format == "tsv" else ","
    bare = head if file.options.quotes is False else _QUOTED.sub("q", head)
    rows = [row for row in re.split(r"[\r\n]+", bare, maxsplit=200)[:200] if row.strip(" ,;\t|")]
    if not rows:
        return max(usual + DELIMITERS, key=head.count)
    counts = {mark: [row.rstrip(mark + " ").count(mark) for row in rows] for mark in DELIMITERS}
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
        raise file.error(
            f"both {best[0]!r} and {best[1]!r} could be the delimiter. Set {file.option('delimiter')}.", line
        )
    if best:
        return usual if usual in best else best[0]

    # The first row is one cell: either the file has one column, or that row is a title.
    unused = next((mark for mark in usual + DELIMITERS if not any(mark in row for row in rows)), usual)
    for mark, found in counts.items():
        below = found[next((at for at, count in enumerate(found[:10]) if count), len(found)) :]
        width, count = Counter(below).most_common(1)[0] if below else (0, 0)
        if width and count > 0.6 * len(below) and (count > 1 or (mark == usual and len(rows) == 2)):
            raise file.error(
                f"the first row has one cell, but {mark!r} splits later rows into {width + 1}. If it is a title, set "
                f"{file.option('skip_rows')} to the number of lines above the header. If the file has one column, set "
                f"{file.option('delimiter')} to {unused!r}.",
                line,
            )
    return unused


def _pages(file: Opened, blocks: Iterator[str], first: int, delimiter: str) -> Iterator[Page]:
    fed = 0  # characters given to the parser since the last page
    line = first  # where the next row begins
    due = math.inf  # for a pipe, the parser's line count from which on the next row may have to wait
    quotes = file.options.quotes is not False
    wary = file.options.quotes is None and delimiter not in ALWAYS_QUOTED
    recent: list[tuple[int, str]] = []  # the blocks in which the current row lies, with their first lines
    padded = () if delimiter == " " else (f" {delimiter}", " \n", " \r")

    def feed() -> Iterator[StringIO]:
        nonlocal fed, due
        for block in blocks:
            file.check_size(
                fed - CHUNK_BYTES,
                line,
                f"Look for a quote that is never closed, or set {file.option('quotes', False)} if quotes are plain "
                "text in this file.",
            )
            fed += len(block)
            if any(end in block for end in padded) or block.endswith(" "):
                block = _unpadded(block, delimiter, quotes=quotes, in_quotes=first + reader.line_num > line)
            if file.is_live:
                is_open = quotes and (block.count('"') + (first + reader.line_num > line)) % 2
                due = 0 if is_open else reader.line_num + count_lines(block)
            recent.append((first + reader.line_num, block))
            while len(recent) > 1 and recent[1][0] <= line:
                del recent[0]
            yield StringIO(block, newline="")

    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_VALUE_BYTES))
    reader = csv.reader(
        chain.from_iterable(feed()),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[list[str]] = []
    lines: list[int] = []
    try:
        for row in reader:
            start, line = line, first + reader.line_num
            if any(row) and (len(row) > 1 or row[0].strip("\t\x1a")):  # a DOS program ends its file with ^Z
                rows.append(row)
                lines.append(start)
                if wary and line - start > 1 and _may_be_rows(row, delimiter, len(rows[0]), recent):
                    raise file.error(
                        f"a quote in this row joins it with the rows up to line {line - 1}. Set "
                        f"{file.option('quotes', False)} if quotes are plain text in this file, or "
                        f"{file.option('quotes', True)} if they are one row.",
                        start,
                    )
            if fed > CHUNK_BYTES or len(rows) == CHUNK_RECORDS or reader.line_num >= due:
                yield rows, lines
                rows, lines, fed = [], [], 0
    except (csv.Error, SourceError) as error:
        if file.options.stream:
            yield rows, lines
        if isinstance(error, SourceError):
            raise
        cause = "is never closed" if "end of data" in str(error) else "is not closed at the end of its cell"
        raise file.error(
            f'a quote in this row {cause}. Close it there and write a quote inside a cell as "", or set '
            f"{file.option('quotes', False)} if quotes are plain text in this file, or another "
            f"{file.option('delimiter')}.",
            line,
        ) from None
    yield rows, lines


def _may_be_rows(row: list[str], delimiter: str, width: int, blocks: list[tuple[int, str]]) -> bool:
    """Two stray quotes join the rows between them. They do not put every cell of the result in quotes."""
    written = delimiter.join(map(quoted, row))
    return looks_like_rows(written, delimiter, width) and written not in "".join(text for _, text in blocks)


def _unpadded(block: str, delimiter: str, *, quotes: bool, in_quotes: bool) -> str:
    """Without the spaces after cells. The parser drops only those before them."""
    edge = re.escape(delimiter) + r"\r\n"
    in_cell = rf'(?<![^{edge}]) *+"[^"]*+(?:""[^"]*+)*+"?' if quotes else "(?!)"
    pattern = rf"({in_cell})|(?<! ) ++(?![^{edge}])"
    return re.sub(pattern, r"\1", '"' * in_quotes + block)[in_quotes:]
