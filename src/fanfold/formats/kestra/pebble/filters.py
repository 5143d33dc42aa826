"""Filters. Parameters have Pebble's names, in snake case."""

import base64
import hashlib
import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial, wraps
from typing import Any
from urllib.parse import quote_plus, unquote_plus

from fanfold.errors import DataError, suggest
from fanfold.formats import java_regex
from fanfold.formats.kestra.pebble import dates, jq
from fanfold.formats.kestra.pebble.operators import as_list, as_map, field, is_empty, is_list, to_text, whole
from fanfold.templates.tree import Function
from fanfold.values import is_number, to_json, type_name

_NUMBERS: dict[str, Callable[[str], Any]] = {"INT": int, "LONG": int, "BIGINTEGER": int, "BIGDECIMAL": Decimal}
_NUMBERS |= {"FLOAT": float, "DOUBLE": float}


def _on_value(compute: Callable[..., Any], convert: Callable[[Any], Any] = lambda value: value) -> Function:
    """A filter that passes null through."""

    @wraps(compute)
    def apply(value: Any, /, *arguments: Any, **named: Any) -> Any:
        return None if value is None else compute(convert(value), *arguments, **named)

    return Function(apply)


def _method(kind: Any, compute: Callable[..., Any]) -> Function:
    @wraps(compute)
    def apply(value: Any, /, *arguments: Any) -> Any:
        if not isinstance(value, kind):
            raise DataError(f"this Java method is for text, not {type_name(value)}. Use a filter.")
        return compute(value, *arguments)

    return Function(apply)


_on_text = partial(_on_value, convert=to_text)
_on_list = partial(_on_value, convert=as_list)


def _to_ion(value: Any) -> str:
    from fanfold.sources import ion

    return ion.dumps(value)


def _to_yaml(value: Any) -> str:
    import json

    import yaml

    plain = json.loads(to_json(value))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1 << 30).removesuffix("...\n")


def _end(last: bool, value: Any) -> Any:
    members = value if isinstance(value, str) else as_list(value)
    return field(list(members) if isinstance(members, str) else members, last * max(len(members) - 1, 0), "the list")


def _length(value: Any) -> int:
    return 0 if value is None else len(value if isinstance(value, (str, Mapping)) else as_list(value))


def _slice(value: Any, from_index: Any = 0, to_index: Any = None) -> Any:
    members = value if isinstance(value, str) else list(as_list(value))
    start, stop = whole(from_index), len(members) if to_index is None else whole(to_index)
    if not 0 <= start <= stop:
        raise DataError(f"cannot slice from {start} to {stop}: it needs 0 <= from <= to.")
    return members[start:stop]


def _substring(text: str, start: Any, stop: Any = None) -> str:
    if whole(start if stop is None else stop) > len(text):
        raise DataError(f"the text has only {len(text)} characters.")
    return str(_slice(text, start, stop))


def _chunk(members: Any, size: Any) -> list[Any]:
    if (size := whole(size)) < 1:
        raise DataError("a chunk needs a size of at least 1.")
    members = list(members)
    return [members[start : start + size] for start in range(0, len(members), size)]


def _merge(value: Any, items: Any) -> Any:
    if value is None or items is None:
        return items if value is None else value
    return {**value, **as_map(items)} if isinstance(value, Mapping) else [*as_list(value), *as_list(items)]


def _number(value: Any, type: Any = None) -> Any:
    if type is not None and type not in _NUMBERS:
        raise DataError(f"unknown number type {type!r}. {suggest(type, _NUMBERS, 'types')}")
    text = to_text(value).strip()
    convert = _NUMBERS[type] if type else int if re.fullmatch(r"[+-]?\d+", text) else float
    if convert is int and is_number(value):
        return int(value)
    if not re.fullmatch(r"[+-]?\d+" if convert is int else r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", text):
        raise DataError(f"{text!r} is not a {'whole ' * (convert is int)}number.")
    return convert(text)


def _abs(value: Any) -> Any:
    if not is_number(value):
        raise DataError(f"expected a number, but got {type_name(value)}.")
    return abs(value)


def _split(text: str, delimiter: Any, limit: Any = 0) -> list[str]:
    return java_regex.split(text, to_text(delimiter), whole(limit))


def _join(members: Any, separator: Any = "") -> str:
    return to_text(separator).join(map(to_text, members))


def _replace(text: str, replace_pairs: Any, regexp: Any = False) -> str:
    for old, new in as_map(replace_pairs).items():
        text = (java_regex.replace_all if regexp else str.replace)(text, to_text(old), to_text(new))
    return text


def _search(text: str, regex: Any) -> re.Match[str] | None:
    return java_regex.regex(to_text(regex)).search(text)


def _extract(text: str, regex: Any, group: Any = 0) -> str | None:
    if (found := _search(text, regex)) and not 0 <= whole(group) <= found.re.groups:
        raise DataError(f"the pattern has no group {group}.")
    return found[whole(group)] if found else None


def _cut(after: bool, last: bool, text: str, separator: Any) -> str:
    """Without the separator, all the text is before it."""
    separator = to_text(separator)
    place = text.rfind(separator) if last else text.find(separator)
    if place < 0:
        return "" if after else text
    return text[place + len(separator) :] if after else text[:place]


def _slugify(text: str) -> str:
    letters = re.sub(r"[^\w-]", "", unicodedata.normalize("NFD", re.sub(r"\s", "-", text)), flags=re.ASCII)
    return re.sub(r"([-_])[-_]+", r"\1", letters).strip("-_").lower()


def _abbreviate(text: str, length: Any) -> str:
    length = whole(length)
    return text if len(text) <= length else text[: max(length, 0)] if length <= 3 else text[: length - 3] + "..."


def _indent(text: str, amount: Any, prefix: Any = " ") -> str:
    return text.replace("\n", "\n" + to_text(prefix) * whole(amount))


def _base64decode(text: str) -> str:
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True).decode()
    except ValueError:
        raise DataError("the text is not Base64 of UTF-8 text.") from None


def _digest(algorithm: str, text: str) -> str:
    return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()


def _upper(found: re.Match[str]) -> str:
    return found[0].upper()


FILTERS = {
    "jq": _on_value(jq.jq),
    **dict.fromkeys(("toJson", "json"), Function(lambda value: to_json(value).decode(), encodes="json")),
    "toIon": Function(_to_ion),
    "yaml": _on_value(_to_yaml),
    "string": _on_text(lambda text: text),
    "default": Function(lambda value, default: default if is_empty(value) else value),
    "number": _on_value(_number),
    "abs": _on_value(_abs),
    "first": _on_value(partial(_end, False)),
    "last": _on_value(partial(_end, True)),
    "length": Function(_length),
    "keys": _on_value(lambda value: list(range(len(value)) if is_list(value) else as_map(value))),
    "values": _on_value(lambda value: list(as_map(value).values())),
    "sort": _on_list(lambda members: sorted(members)),
    "rsort": _on_list(lambda members: sorted(members, reverse=True)),
    "reverse": _on_list(lambda members: list(members)[::-1]),
    "distinct": _on_list(lambda members: list({to_json(member): member for member in members}.values())),
    "join": _on_list(_join)._replace(members=lambda value: () if value is None else as_list(value)),
    "slice": _on_value(_slice),
    "chunk": _on_list(_chunk),
    "flatten": _on_list(lambda members: [inner for each in members for inner in (each if is_list(each) else [each])]),
    "merge": Function(_merge),
    "split": _on_text(_split),
    "upper": _on_text(lambda text: text.upper()),
    "lower": _on_text(lambda text: text.lower()),
    "capitalize": _on_text(lambda text: re.sub(r"\S", _upper, text, count=1)),
    "title": _on_text(lambda text: re.sub(r"(?<!\S)\S", _upper, text)),
    "trim": _on_text(lambda text: text.strip()),
    "slugify": _on_text(_slugify),
    "abbreviate": _on_text(_abbreviate),
    "indent": _on_text(_indent),
    "nindent": _on_text(lambda text, amount, prefix=" ": _indent("\n" + text, amount, prefix)),
    "startsWith": Function(lambda text, value: text is not None and to_text(text).startswith(to_text(value))),
    "endsWith": Function(lambda text, value: text is not None and to_text(text).endswith(to_text(value))),
    "replace": _on_text(_replace),
    "regexMatch": Function(lambda text, regex: text is not None and bool(_search(to_text(text), regex))),
    "regexExtract": _on_text(_extract),
    "regexReplace": _on_text(lambda text, regex, replacement: _replace(text, {regex: replacement}, True)),
    "substringBefore": _on_text(partial(_cut, False, False)),
    "substringBeforeLast": _on_text(partial(_cut, False, True)),
    "substringAfter": _on_text(partial(_cut, True, False)),
    "substringAfterLast": _on_text(partial(_cut, True, True)),
    "urlencode": _on_text(lambda text: quote_plus(text, safe="*").replace("~", "%7E"))._replace(encodes="url"),
    "urldecode": _on_text(lambda text: unquote_plus(text)),
    "base64encode": _on_text(lambda text: base64.b64encode(text.encode()).decode()),
    "base64decode": _on_text(_base64decode),
    **{name: _on_text(partial(_digest, name)) for name in ("md5", "sha1", "sha256", "sha512")},
    "date": _on_value(dates.date),
    "dateAdd": _on_value(dates.date_add),
    **{
        f"timestamp{unit}": _on_value(partial(dates.timestamp, 1000**power))
        for power, unit in enumerate(("", "Milli", "Micro", "Nano"))
    },
}

# Java's methods of text, which Pebble calls by reflection.
METHODS = {
    "replace": _method(str, lambda text, old, new: text.replace(to_text(old), to_text(new))),
    "replaceAll": _method(str, lambda text, old, new: java_regex.replace_all(text, to_text(old), to_text(new))),
    "split": _method(str, _split),
    "substring": _method(str, _substring),
    "toLowerCase": _method(str, lambda text: text.lower()),
    "toUpperCase": _method(str, lambda text: text.upper()),
    "trim": _method(str, lambda text: text.strip("".join(map(chr, range(33))))),
    "startsWith": _method(str, lambda text, start: text.startswith(to_text(start))),
    "endsWith": _method(str, lambda text, end: text.endswith(to_text(end))),
    "contains": _method(str, lambda text, part: to_text(part) in text),
    "length": _method(str, lambda text: len(text)),
    "toString": _method(str | int, lambda value: to_text(value)),
}

# A first argument that is written out is tried when the flow is loaded.
CHECKS: dict[str, Callable[[Any], object]] = {"jq": jq.compiled, "date": dates.check_format}
