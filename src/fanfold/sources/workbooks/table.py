"""A sheet's rows as a rectangular table, with merged cells filled and hidden ones settled.

A sheet tells its width and its merged cells only at its end, so its rows wait in a temporary file.
"""

import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import compress, zip_longest
from typing import IO, Any

from fanfold.sources.header import Page
from fanfold.sources.opened import Opened
from fanfold.sources.source import CHUNK_RECORDS
from fanfold.sources.workbooks.sheet import Merge, Row, Sheet, column_letters, is_filled

_PAGE_CELLS = 100_000


class Table:
    def __init__(self, file: Opened, sheet: Sheet, scratch: IO[bytes]) -> None:
        self.sheet = sheet
        self.last_line = 0
        self.left_out: list[tuple[int, list[Any]]] = []  # the first hidden rows that `pages` has passed over
        self._file = file
        self._scratch = scratch
        self._start = scratch.tell()
        self._page_count = 0
        self._used: set[int] = set()  # columns with a value
        self._hidden_rows = self._first_hidden = 0
        self._footer: list[int] = []  # the lines of the rows that `skip_footer` leaves out
        page: list[Row] = []
        size = 0
        for row in sheet.rows:
            if any(map(is_filled, row[1])) or row[0] in sheet.uncalculated:
                page.append(row)
                if (size := size + len(row[1])) > _PAGE_CELLS or len(page) == CHUNK_RECORDS:
                    self._store(page)
                    page, size = [], 0
        if page:
            self._store(page)

    def _store(self, page: list[Row]) -> None:
        pickle.dump(page, self._scratch)
        self._page_count += 1
        self.last_line = page[-1][0]
        options = self._file.options
        page = [row for row in page if row[0] > (options.skip_rows or 0)]
        columns = enumerate(zip_longest(*(cells for _, cells, _ in page)))
        self._used.update(at for at, cells in columns if at not in self._used and any(map(is_filled, cells)))
        hidden = [line for line, _, is_hidden in page if is_hidden]
        self._first_hidden = self._first_hidden or next(iter(hidden), 0)
        self._hidden_rows += len(hidden)
        if options.skip_footer:
            self._footer = [*self._footer, *(row[0] for row in page)][-options.skip_footer :]

    def pages(self) -> Iterator[Page]:
        options = self._file.options
        self._check_formulas()
        self._settle_hidden()
        width = max(self._used, default=-1) + 1
        left = min(self._used, default=0)
        dropped = self.sheet.hidden_columns if options.hidden == "skip" else ()
        kept = [at >= left and at not in dropped for at in range(width)]
        is_whole, skip, with_hidden = all(kept), options.skip_rows or 0, options.hidden == "keep"
        merges = _Merges(self.sheet.merges, self._used, below=skip, has_header=options.header)
        self._scratch.seek(self._start)
        for _ in range(self._page_count):
            rows, lines = [], []
            for line, cells, hidden in pickle.load(self._scratch):
                if len(cells) != width:
                    cells = cells[:width] + [None] * (width - len(cells))
                if self.sheet.merges:
                    merges.fill(line, cells)
                row = cells if is_whole else list(compress(cells, kept))
                if line <= skip or (dropped and not any(map(is_filled, row))):
                    continue
                if with_hidden or not hidden:
                    rows.append(row)
                    lines.append(line)
                elif len(self.left_out) < CHUNK_RECORDS:
                    self.left_out.append((line, row))
            yield rows, lines

    def _check_formulas(self) -> None:
        for line, column in sorted(self.sheet.uncalculated.items()):
            if line > (self._file.options.skip_rows or 0) and line not in self._footer:
                raise self._file.error(
                    f"the formula in {column_letters(column)}{line} was never calculated. Open the workbook in a "
                    f"spreadsheet and save it, or set {self._file.option('skip_footer')} if it is below the table.",
                    line,
                )

    def _settle_hidden(self) -> None:
        choice, count = self._file.options.hidden, self._hidden_rows
        rows = f"{count:,} hidden row{'s' * (count > 1)}" if count else ""
        letters = [column_letters(at) for at in sorted(self.sheet.hidden_columns & self._used)]
        columns = f"the hidden column{'s' * (len(letters) > 1)} {', '.join(letters[:10])}" if letters else ""
        if choice is None and (rows or columns):
            what = " and ".join(filter(None, (rows, columns)))
            mixed = f" {self._file.option('hidden', 'skip_rows')} leaves out only the rows." if rows and columns else ""
            raise self._file.error(
                f"the sheet has {what}. Set {self._file.option('hidden', 'skip')} to leave out what is hidden, or "
                f"{self._file.option('hidden', 'keep')} to read it.{mixed}",
                self._first_hidden,
            )
        if choice != "keep" and (what := " and ".join(filter(None, (rows, columns * (choice == "skip"))))):
            self._file.notice(f"left out {what}.")


class _Merges:
    """Gives each cell of a merged range the value that the range shows. Rows come in order.

    A range adds no row and no column, and one that lies in a title or the header is not spread sideways.
    """

    def __init__(self, merges: list[Merge], used: set[int], *, below: int, has_header: bool) -> None:
        self._waiting = sorted(merges, reverse=True)
        self._open: list[tuple[Merge, Any]] = []
        self._used = sorted(used)
        self._below = below
        self._in_body = not has_header

    def fill(self, line: int, cells: list[Any]) -> None:
        while self._waiting and self._waiting[-1].top <= line:
            merge = self._waiting.pop()
            if merge.top == line and merge.left < len(cells):
                self._open.append((merge if self._in_body else merge._replace(right=merge.left), cells[merge.left]))
        self._in_body = self._in_body or (line > self._below and sum(map(is_filled, cells)) > 1)
        self._open = [(merge, value) for merge, value in self._open if merge.bottom >= line]
        for merge, value in self._open:
            for at in self._used[bisect_left(self._used, merge.left) : bisect_right(self._used, merge.right)]:
                cells[at] = value
