"""Data in the text of a MySQL query, where a backslash escapes in every literal, as elsewhere only in E'...'."""

from fanfold.templates.splice.layout import Layout
from fanfold.templates.splice.sql_text import in_place, tokens


def lay_out(text: str) -> Layout:
    escaping = (token._replace(kind="escaped") if token.kind == "literal" else token for token in tokens(text))
    return Layout([part for token in escaping for part in in_place(token)])
