"""Filters on text and numbers, and the table of all filters."""

import base64
import hashlib
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import partial, wraps
from typing import Any
from urllib.parse import quote, unquote

import jinja2
import msgspec
from jinja2 import filters as builtin

from fanfold.errors import DataError
from fanfold.json_parser import parse_json
from fanfold.templates import jolt, jsonata
from fanfold.templates.access import MISSING, members
from fanfold.templates.jinja.cells import WORDS
from fanfold.templates.jinja.functions import content_of, pick_at_random
from fanfold.templates.jinja.lists import LIST_FILTERS
from fanfold.templates.jinja.operators import for_format
from fanfold.templates.splice.layout import shown
from fanfold.templates.tree import Function
from fanfold.values import File, LazyList, is_number, to_json, to_text, type_name

_ENVIRONMENT = jinja2.Environment()  # some of Jinja's filters read their defaults from one


def _on_text(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def apply(value: Any, *arguments: Any, **named: Any) -> Any:
        return call(to_text(value), *arguments, **named)

    return apply


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if value is MISSING or (boolean and not value) else value


def _unless_default(value: Any, default: Any, name: str, wanted: str) -> Any:
    if default is MISSING:
        what = shown(value) if isinstance(value, str) else value if is_number(value) else type_name(value)
        raise DataError(f"{what} is not {wanted}. `| {name}(default=...)` gives a value for that case.")
    return default


def _int(value: Any, default: Any = MISSING, base: int = 10) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, (str, float, Decimal)):
            return int(value)
        if isinstance(value, str):
            with suppress(ValueError):
                return int(value, base)
        if math.isfinite(float(value)):  # 1e999999999 would fill the memory
            number = _as_meant(value)
            if isinstance(value, str) and number != int(number):
                raise DataError(f"{shown(value)} is not a whole number. To cut its fraction off, use `| float | int`.")
            return int(number)
    return _unless_default(value, default, "int", "a number")


def _as_meant(number: Any) -> Decimal:
    """Without the error in a float's last digits: 19.99 * 100 is a little under 1999, and 1.1 * 100 over 110."""
    if isinstance(number, float) and abs(number) < 1e12:
        short = f"{number:.15g}"
        if abs(float(short) - number) <= max(math.ulp(number), 5e-7):  # a timestamp's microseconds are no error
            return Decimal(short)
    return Decimal(str(number))


def _float(value: Any, default: Any = MISSING) -> Any:
    with suppress(TypeError, ValueError):
        # pandas writes `nan` for an empty cell, and JSON would pass that on as null.
        if math.isfinite(number := float(value)) or not isinstance(value, str):
            return number
    return _unless_default(value, default, "float", "a number")


def _bool(value: Any, default: Any = MISSING) -> Any:
    word = WORDS.get(value.strip().lower()) if isinstance(value, str) else bool(value)
    return _unless_default(value, default, "bool", "true or false") if word is None else word


def _number(value: Any) -> Any:
    if not isinstance(value, (int, float, Decimal)):
        raise DataError(f"expected a number, but got {type_name(value)}. Convert text with `| int` or `| float`.")
    return value


def _round(value: Any, precision: int = 0, method: str = "common") -> Any:
    if method == "common":
        return round(_number(value), precision)
    if method not in ("ceil", "floor"):
        raise DataError("the method of rounding is 'common', 'ceil' or 'floor'.")
    whole = _as_meant(_number(value)).scaleb(precision).to_integral(ROUND_CEILING if method == "ceil" else ROUND_FLOOR)
    return whole.scaleb(-precision) if isinstance(value, Decimal) else float(whole.scaleb(-precision))


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else to_text(value).encode(errors="surrogateescape")


def _b64decode(value: Any) -> str | bytes:
    text = "".join(_bytes(value).decode().split())
    try:
        decoded = base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise DataError("the text is not base64.") from None
    try:
        return decoded.decode()
    except UnicodeError:
        return decoded


def _digest(algorithm: str, value: Any) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    if isinstance(value, File):
        with open(value, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    else:
        digest.update(_bytes(value))
    return digest.hexdigest()


def _tojson(value: Any, indent: int | None = None) -> str:
    return (msgspec.json.format(to_json(value), indent=indent) if indent else to_json(value)).decode()


def _fromjson(value: Any) -> Any:
    if not isinstance(value, (str, bytes)):
        raise DataError(f"fromjson parses text, but got {type_name(value)}.")
    try:
        return parse_json(value)
    except ValueError as error:
        raise DataError(f"JSON is malformed: {error}.") from None


def _urlencode(value: Any) -> str:
    if not isinstance(value, (Mapping, list, LazyList)):
        return quote(_bytes(value), "")
    pairs = value.items() if isinstance(value, Mapping) else value
    return "&".join(f"{quote(_bytes(name), '')}={quote(_bytes(member), '')}" for name, member in pairs)


def _urldecode(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        raise DataError(f"the escapes in {shown(text)} are not UTF-8.") from None


def _words(value: Any) -> list[str]:
    if not isinstance(value, (list, LazyList)):
        advice = " `| split` cuts text at its spaces." if isinstance(value, str) else ""
        raise DataError(f"words takes a list, but got {type_name(value)}.{advice}")
    return list(map(to_text, value))


def _regex_search(text: str, pattern: str, group: int | str = 0, ignorecase: bool = False) -> str | None:
    found = re.search(pattern, text, re.IGNORECASE if ignorecase else 0)
    return found[group] if found else None


def _regex_findall(text: str, pattern: str) -> list[Any]:
    return [list(found) if isinstance(found, tuple) else found for found in re.findall(pattern, text)]


def _regex_replace(text: str, pattern: str, replacement: str = "", count: int = 0, ignorecase: bool = False) -> str:
    return re.sub(pattern, replacement, text, count=count, flags=re.IGNORECASE if ignorecase else 0)


def _format(text: str, *values: Any, **named: Any) -> str:
    return builtin.do_format(text, *map(for_format, values), **{name: for_format(each) for name, each in named.items()})


def _escape(text: str) -> str:
    return str.__str__(builtin.do_forceescape(text))


_ON_TEXT: dict[str, Callable[..., Any]] = {
    "string": lambda text: text,
    "upper": lambda text: text.upper(),
    "lower": lambda text: text.lower(),
    "capitalize": lambda text: text.capitalize(),
    "trim": lambda text, chars=None: text.strip(chars),
    "replace": lambda text, old, new, count=-1: text.replace(to_text(old), to_text(new), count),
    "split": lambda text, sep=None, maxsplit=-1: text.split(sep, maxsplit),
    "urldecode": _urldecode,
    "regex_search": _regex_search,
    "regex_findall": _regex_findall,
    "regex_replace": _regex_replace,
    "title": builtin.do_title,
    "center": builtin.do_center,
    "format": _format,
    "indent": builtin.do_indent,
    "striptags": builtin.do_striptags,
    "wordcount": builtin.do_wordcount,
    "filesizeformat": builtin.do_filesizeformat,
    "truncate": partial(builtin.do_truncate, _ENVIRONMENT),
    "wordwrap": partial(builtin.do_wordwrap, _ENVIRONMENT),
}
_ON_VALUES: dict[str, Callable[..., Any]] = {
    "default": _default,
    "d": _default,
    "int": _int,
    "float": _float,
    "bool": _bool,
    "abs": lambda value: abs(_number(value)),
    "round": _round,
    "fromjson": _fromjson,
    "jolt": jolt.transform,
    "b64encode": lambda value: to_text(content_of(value) if isinstance(value, File) else _bytes(value)),
    "b64decode": _b64decode,
    "slice": lambda value, slices, fill_with=None: list(builtin.sync_do_slice(list(members(value)), slices, fill_with)),
    **{algorithm: partial(_digest, algorithm) for algorithm in ("md5", "sha1", "sha256")},
}
FILTERS = {
    **LIST_FILTERS,
    **{name: Function(_on_text(call)) for name, call in _ON_TEXT.items()},
    **{name: Function(call) for name, call in _ON_VALUES.items()},
    **dict.fromkeys(("escape", "e"), Function(_on_text(_escape), encodes="html")),
    "tojson": Function(_tojson, encodes="json"),
    "urlencode": Function(_urlencode, encodes="url"),
    "urlpath": Function(lambda value: quote(_bytes(value), "/"), encodes="url"),
    "option": Function(lambda value: value, encodes="option"),
    "words": Function(_words, encodes="words"),
    "jsonata": Function(jsonata.filter, scoped=True),
    "random": Function(pick_at_random, scoped=True),
}
