"""Rows of cells become maps under a header, for CSV and workbooks alike. What does not fit it is refused."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from msgspec.structs import replace

from fanfold.errors import SourceError
from fanfold.sources import table_checks
from fanfold.sources.opened import Opened
from fanfold.sources.source import CHUNK_RECORDS, Layout, Reading, chunked
from fanfold.values import to_text

Page = tuple[list[list[Any]], list[int]]  # rows that are not blank, and the line of each
Hidden = Sequence[tuple[int, list[Any]]]  # the first rows that a sheet hides, each after its line
_EMPTY = ("", None)


def tabulate(file: Opened, pages: Iterator[Page], layout: Layout, hidden: Hidden = ()) -> Reading:
    """`hidden` grows as `pages` leaves rows out. They are no items, but a total may include them."""
    options = file.options
    if options.skip_footer:
        pages = _without_last(file, options.skip_footer, pages)
    pages = (page for page in pages if page[0])
    if not options.header:
        yield layout
        yield from (rows for rows, _ in pages)
        return
    height = options.header_rows or 1
    rows, lines = _at_least(height + 1, [], [], pages)
    if options.header_rows is None and not options.skip_rows and (title := table_checks.title_rows(rows, lines)):
        text = next(filter(None, map(to_text, rows[0])))[:40]
        file.notice(f"passed over the title {text!r}. The header is on line {lines[title]}.", lines[0])
        rows, lines = _at_least(2, rows[title:], lines[title:], pages)
    if len(rows) < height:
        for option in ("header_rows",) if rows else ("skip_footer", "skip_rows"):
            if getattr(options, option):
                file.overshot(option)
        rows, lines = [[]], [0]
    top = rows[height:], lines[height:]
    header = _Header(file, rows[0], lines[0], top[0])
    if not options.stream:
        header.records(*top)  # a row that does not fit says more than a suspicion does
    if options.header_rows is None:
        table_checks.check_top(file, rows, lines)
    yield replace(layout, columns=header.columns)
    body: Iterator[Page] = chain([top], pages)
    if not options.subtotals:
        body = _until_subtotal(file, body, hidden, header.line)
    for rows, lines in _until_totals(file, body, hidden, header.line) if options.skip_footer is None else body:
        try:
            records = header.records(rows, lines)
        except SourceError:  # the rows before the fault are items all the same
            yield from chunked(header.records([row], [line])[0] for row, line in zip(rows, lines, strict=True))
            raise
        if records:
            yield records


def _at_least(count: int, rows: list[list[Any]], lines: list[int], pages: Iterator[Page]) -> Page:
    while len(rows) < count and (more := next(pages, None)):
        rows, lines = rows + more[0], lines + more[1]
    return rows, lines


def _between(hidden: Hidden, top: int, bottom: int) -> list[list[Any]]:
    return [row for line, row in hidden if top < line < bottom]


def _until_subtotal(file: Opened, pages: Iterator[Page], hidden: Hidden, top: int) -> Iterator[Page]:
    """A table with subtotals shows one early, so only its first rows are looked at."""
    group: list[list[Any]] = []
    count, suspicion = 0, None
    for rows, lines in pages:
        for row, line in islice(zip(rows, lines, strict=True), max(0, CHUNK_RECORDS - count)):
            if suspicion:  # only now, since a last row is settled by another option
                raise suspicion
            if not table_checks.has_label(row):
                group.append(row)
            elif any(table_checks.is_subtotal(row, group + more) for more in ([], _between(hidden, top, line))):
                suspicion = file.error(
                    "this row looks like a subtotal: it holds the sum of the rows above it. Remove such rows, or set "
                    f"{file.option('subtotals', True)} to take them as items, which a condition can then skip.",
                    line,
                )
            else:
                group, top = [], line
        count += len(rows)
        yield rows, lines
    if suspicion and file.options.skip_footer and count <= CHUNK_RECORDS:
        raise suspicion


def _until_totals(file: Opened, pages: Iterator[Page], hidden: Hidden, top: int) -> Iterator[Page]:
    """A row that looks like totals is held back until another follows it, and is refused if none does."""
    first: list[list[Any]] = []
    held: Page = [], []
    count = 0
    suspicion: str | None = None
    for rows, lines in pages:
        first += rows[: CHUNK_RECORDS - len(first)]
        count += len(rows)
        if suspicion:
            yield held
        above, whole = first[: count - 1], count - 1 <= len(first)
        suspicion = table_checks.suspected_totals(file, rows[-1], above, whole=whole) if above else None
        if rows and not suspicion and (more := _between(hidden, top, lines[-1])):
            suspicion = table_checks.suspected_totals(
                file, rows[-1], above + more, whole=whole and len(hidden) < CHUNK_RECORDS
            )
        held = rows[-1:], lines[-1:]
        yield (rows[:-1], lines[:-1]) if suspicion else (rows, lines)
    if suspicion:
        raise file.error(suspicion, held[1][0])


def _without_last(file: Opened, count: int, pages: Iterator[Page]) -> Iterator[Page]:
    rows: list[list[Any]] = []
    lines: list[int] = []
    for more in pages:
        rows, lines = rows[-count:] + more[0], lines[-count:] + more[1]
        yield rows[:-count], lines[:-count]
    if len(rows) < count:
        file.overshot("skip_footer")


class _Header:
    def __init__(self, file: Opened, cells: list[Any], line: int, sample: list[list[Any]]) -> None:
        self.file = file
        self.cells = cells
        self.line = line
        self.names = [to_text(cell).strip() for cell in cells]
        if file.options.ragged:
            self.names = [name or f"column_{number}" for number, name in enumerate(self.names, 1)]
        elif len(cells) > 1 and all(self.names[1:]) and any(row[0] not in _EMPTY for row in sample):
            self.names[0] = self.names[0] or "column_1"  # pandas and R leave their index unnamed
        self.columns = [name for name in self.names if name]
        self.kept = [position for position, name in enumerate(self.names) if name]
        for name, count in Counter(self.columns).items():
            if count > 1:
                raise file.error(
                    f"{count} columns are called {name!r}. Rename them, or set {self.file.option('skip_rows')} if the "
                    f"header is further down, or {self.file.option('header', False)} to get each row as a list.",
                    line,
                )

    def records(self, rows: list[list[Any]], lines: list[int]) -> list[dict[str, Any]]:
        if len(self.columns) > 1 and self.cells in rows:
            raise self.file.error(
                "the header is repeated, as when files are joined. Remove this row, or set "
                f"{self.file.option('header', False)} to get each row as a list.",
                lines[rows.index(self.cells)],
            )
        if len(self.columns) != len(self.names) or set(map(len, rows)) != {len(self.names)}:
            rows = list(map(self.fitted, rows, lines))
        return list(map(dict, map(zip, repeat(self.columns), rows)))

    def fitted(self, row: list[Any], line: int) -> list[Any]:
        """The cells under named columns. Others, as after a trailing delimiter, must be empty."""
        if self.file.options.ragged:
            row = row + [""] * (len(self.names) - len(row))  # a sheet's rows are never short
        if self.kept and len(row) <= self.kept[-1]:
            raise self.file.error(
                f"this row has {len(row)} of the {self.kept[-1] + 1} cells that the header on line {self.line} names. "
                f"Complete or remove it, or set {self.file.option('ragged', True)} if the missing cells are empty, "
                f"{self.file.option('skip_footer')} if it is a note below the table, another "
                f"{self.file.option('delimiter')}, or {self.file.option('header', False)} to get each row as a list.",
                line,
            )
        cells = [row[position] for position in self.kept]
        if sum(map(row.count, _EMPTY)) - sum(map(cells.count, _EMPTY)) != len(row) - len(cells):
            raise self.unnamed(row, line)
        return cells

    def unnamed(self, row: list[Any], line: int) -> SourceError:
        position = next(at for at, cell in enumerate(row) if at not in self.kept and cell not in _EMPTY)
        quote = "" if self.file.options.format not in ("csv", "tsv") else "quote a cell that holds the delimiter, "
        ragged = f"{self.file.option('ragged', True)} to call it column_{position + 1}, " * (position < len(self.names))
        return self.file.error(
            f"{to_text(row[position])[:40]!r} is in column {position + 1}, which has no name in the header on line "
            f"{self.line}. Name the column, {quote}or set {self.file.option('skip_rows')} to the number of lines "
            f"above the real header if that is a title, {ragged}or {self.file.option('header', False)} to get each "
            "row as a list.",
            line,
        )
