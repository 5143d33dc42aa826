"""Treasure Data binds no parameters, so values are written into the query as literals of their types."""

import datetime as dt
import math
import re
from decimal import Decimal
from typing import Any

from fanfold.tasks.sql.statements import Statement, refusal
from fanfold.values import to_text

_ESCAPED_QUOTE = re.compile(r"""(?<!\\)(\\\\)*\\['"]""")


def query_text(statements: list[Statement], engine: str) -> str:
    """They make one job."""
    hive = engine == "hive"
    if hive and any(_ESCAPED_QUOTE.search(piece) for statement in statements for piece in statement.pieces):
        # Hive would see the text end elsewhere than Fanfold did, and could take data for code.
        raise refusal(
            "a Hive query cannot have a backslash before a quote. Use the other kind of quote, or a parameter."
        )
    # A statement may end in a comment.
    return "\n;\n".join(one.text(lambda _, value: _literal(value, hive)) for one in statements)


def _literal(value: Any, hive: bool) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return to_text(value)
        case float() | Decimal() if not math.isfinite(value):
            return f"CAST('{Decimal(value)}' AS DOUBLE)"
        case float():
            return f"CAST('{value!r}' AS DOUBLE)"
        case int() | Decimal():
            return f"({to_text(value)})" if to_text(value)[0] == "-" else to_text(value)  # two signs start a comment
        case bytes():
            return f"{'unhex' if hive else 'from_hex'}('{value.hex()}')"
        case dt.datetime():
            moment = value.astimezone(dt.UTC).replace(tzinfo=None) if value.tzinfo else value
            return f"TIMESTAMP '{moment.isoformat(' ')}{' UTC' if value.tzinfo and not hive else ''}'"
        case dt.date():
            return f"DATE '{value}'"
        case list():
            members = ", ".join(_literal(member, hive) for member in value)
            return f"array({members})" if hive else f"ARRAY[{members}]"
    text = to_text(value)
    if hive:  # it also splits a script at semicolons, and substitutes ${...}, before it parses
        return "'" + re.sub(r"""[\\'";$\x00-\x1f]""", lambda found: f"\\{ord(found[0]):03o}", text) + "'"
    return "'" + text.replace("'", "''") + "'"
