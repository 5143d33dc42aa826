"""What the reader and the writer of CSV must agree on about quotes."""

import re

# Many programs write tabs and bars with no quoting, so a quote there may be plain text. With these it never is.
ALWAYS_QUOTED = ",; "


def quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def looks_like_rows(text: str, delimiter: str, width: int) -> bool:
    """Whether one row's text has several lines, each with the cells of a whole row."""
    counts = [line.count(delimiter) + 1 for line in re.split(r"[\r\n]+", text)]
    return width > 1 and len(counts) > 1 and set(counts) == {width}
