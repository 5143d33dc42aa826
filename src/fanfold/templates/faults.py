"""Turns whatever goes wrong in a render into a DataError that names the expression."""

import re
from decimal import DecimalException

from fanfold.errors import DataError, JournalError
from fanfold.patterns import lazy_pattern
from fanfold.templates.access import Miss
from fanfold.templates.splice.layout import Refusal
from fanfold.templates.tree import Site

_TYPES = {
    "str": "text",
    "int": "a number",
    "float": "a number",
    "decimal.Decimal": "a number",
    "bool": "a boolean",
    "NoneType": "null",
    "list": "a list",
    "dict": "a map",
    "File": "a file",
    "datetime.date": "a date",
    "datetime.datetime": "a date and time",
}
_QUOTED_TYPE = lazy_pattern(rf"""(?:type )?['"]({"|".join(map(re.escape, _TYPES))})['"](?: object)?""")


def quoting(message: object, site: Site) -> str:
    source = " ".join(site.source.split())
    return f"in `{source if len(source) <= 80 else source[:77] + '...'}`: {message}"


def bad_syntax(message: str) -> str:
    advice = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."
    return f"bad template syntax: {message} {advice}"


def explain(error: Exception, site: Site) -> Exception:
    if isinstance(error, JournalError):  # from a lazy list: the run's trouble, not the item's
        return error
    if isinstance(error, Refusal):
        site = error.site or site
        return DataError(quoting(error, site), site.at, kind="splice")
    kind = error.kind if isinstance(error, DataError) else "value"
    return DataError(quoting(_describe(error), site), site.at, kind=kind)


def mismatch(verb: str, left: str, right: str) -> str:
    advice = {
        frozenset(("text", "a number")): " Convert the text with `| int` or `| float` (CSV cells are text).",
        frozenset(("null", "a number")): " Replace null with `| default(0, true)`.",
    }.get(frozenset((left, right)), "")
    return f"cannot {verb} {left} and {right}.{advice}"


def _describe(error: Exception) -> str:
    if isinstance(error, DataError | Miss):
        return str(error)
    if isinstance(error, ZeroDivisionError):
        return "division by zero."
    if isinstance(error, OverflowError | MemoryError | DecimalException):
        return "the result is too large, or is no number."
    if isinstance(error, RecursionError):
        return "the value is nested too deeply."
    if isinstance(error, OSError):
        return f"cannot read {error.filename}: {error.strerror}."
    if isinstance(error, re.error):
        return f"bad regular expression: {error}."
    message = str(error) or type(error).__name__
    types = [_TYPES[name] for name in _QUOTED_TYPE.findall(message)]
    if len(types) == 2 and "not supported between" in message:
        return mismatch("compare", *types)
    return _QUOTED_TYPE.sub(lambda found: _TYPES[found[1]], message).rstrip(".") + "."
