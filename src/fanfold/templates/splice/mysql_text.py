"""Data in the text of a MySQL query, where a backslash escapes in every literal, as elsewhere only in E'...'."""

from fanfold.templates.splice.layout import Layout
from fanfold.templates.splice.sql_text import Token, in_place, tokens


def lay_out(text: str) -> Layout:
    return Layout([part for token in tokens(text) for part in in_place(_escaping(token, text))])


def _escaping(token: Token, text: str) -> Token:
    if token.kind != "literal":
        return token
    had_dollar_quotes = token.text not in text  # in which a backslash was only itself
    return token._replace(kind="escaped", text=token.text.replace("\\", "\\\\") if had_dollar_quotes else token.text)
