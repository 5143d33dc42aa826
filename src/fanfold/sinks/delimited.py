"""Results as CSV or TSV, in which a spreadsheet runs no cell as a formula."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import NoneType
from typing import Any

from fanfold.sinks.changes import Changes
from fanfold.sources.delimited_writer import row_text, rows_text
from fanfold.sources.source import Columns
from fanfold.values import to_text

# With +, - or @, a formula can do harm only through a function, a program or another file.
_COULD_RUN = re.compile(r"\s*+(?:=|[+\-@](?=.*?[^\W\d_])(?=.*?[(|!]))", re.DOTALL)
_SIGN_IN_COLUMN = re.compile(r"\0[\s=+\-@]")


def write_table(path: Path, names: list[str], pages: Iterable[Columns], *, delimiter: str, exact: bool) -> Changes:
    changes = Changes()

    def escaped(values: Sequence[Any]) -> Sequence[Any]:
        """A column is looked at as a whole, because few need any change."""
        if exact:
            return values
        try:
            joined = "\0".join(cells := values)
        except TypeError:
            if set(map(type, values)) <= {int, float, NoneType}:
                return values
            joined = "\0".join(cells := list(map(to_text, values)))
        if not _SIGN_IN_COLUMN.search("\0" + joined):
            return cells
        risky = list(map(_COULD_RUN.match, cells))
        changes.escaped += len(risky) - risky.count(None)
        return ["'" + cell if could_run else cell for cell, could_run in zip(cells, risky, strict=True)]

    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.write(row_text(escaped(names), delimiter) + "\n")
        for columns in pages:
            file.write("\n".join(rows_text(list(map(escaped, columns)), delimiter)) + "\n")
    return changes
