"""The text of a td operator's query: data spliced in, and what `td>` puts before it."""

import re
from typing import Any

from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.options import Options
from fanfold.templates import Destination

_INSERT_LINE = re.compile(r"^[ \t]*--[ \t]*DIGDAG_INSERT_LINE\b.*$", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:\s*--[^\n]*\n)*")
# In Hive's strings a backslash escapes and a doubled quote does not. As octal, quotes end no string in either reading.
_HIVE = str.maketrans({"\\": "\\\\", "'": "\\047", '"': "\\042"})


def render(options: Options, source: Any, *, hive: bool = False) -> str:
    pieces = options.parts(source)
    if hive and not all(isinstance(piece, str) for piece in pieces):
        pieces = [
            re.sub(r"\\([\\'\"])", lambda found: found[1].translate(_HIVE), piece)
            if isinstance(piece, str)
            else (piece[0].translate(_HIVE), piece[1])
            for piece in pieces
        ]
    return options.spliced(pieces, Destination.SQL_TEXT)


def header(options: Options) -> str:
    workflow = options.frame.session.workflow
    ids = {"project_id": 1, "project_name": "default", "workflow_name": workflow, "session_id": 1, "attempt_id": 1}
    lines = (f"-- {name}: {value}" for name, value in {**ids, "task_name": options.frame.name}.items())
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)


def writing(query: str, table: Table, engine: str | None, *, replaces: bool) -> str:
    """The query as one that writes its rows to the table. Without an engine it is for another database."""
    name = table.quoted("`" if engine == "hive" else '"')
    if engine == "hive":
        return _prefixed(query, f"INSERT {'OVERWRITE' if replaces else 'INTO'} TABLE {name}")
    if replaces:
        return _prefixed(query, f"DROP TABLE IF EXISTS {name};\nCREATE TABLE {name} AS")
    if engine:
        return _prefixed(query, f"INSERT INTO {name}")
    # Other databases need a table's columns when it is made.
    rows = f"SELECT * FROM (\n{query.strip().rstrip(';')}\n) AS result"
    return f"CREATE TABLE IF NOT EXISTS {name} AS {rows} WHERE 1 = 0;\nINSERT INTO {name} {rows}"


def _prefixed(query: str, prefix: str) -> str:
    if line := _INSERT_LINE.search(query):
        return query[: line.start()] + prefix + query[line.end() :]
    return _LEADING_COMMENTS.sub(lambda comments: f"{comments[0]}{prefix}\n", query, count=1)
