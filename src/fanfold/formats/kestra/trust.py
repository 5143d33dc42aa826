"""Finds at load the templates whose data passes only if it is a number or a plain name, which is known only later."""

import re
from typing import Any

from fanfold.templates import Destination
from fanfold.templates.splice.layout import HOLE
from fanfold.templates.splice.sql_text import is_used_as_sql, tokens

_CODE = (Destination.CODE, Destination.SQL_TEXT, Destination.MYSQL_TEXT, Destination.BIGQUERY_TEXT)
_OUTPUT = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_AUTHORS = re.compile(r"(?s)\{\{-?\s*(render|read\(\s*['\"]|vars\b|workingDir|output(Dir|Files))|.*\|\s*raw\b")


def may_need_trust(source: Any, into: Destination) -> bool:
    if into not in _CODE or not isinstance(source, str):
        return False
    text = _OUTPUT.sub(lambda found: "x" if _AUTHORS.match(found[0]) else HOLE, source)
    return HOLE in text if into is Destination.CODE else any(map(is_used_as_sql, tokens(text)))
