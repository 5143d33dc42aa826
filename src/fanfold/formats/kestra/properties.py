"""Parsers for the values of properties. A template gives text, so each also takes its value as text."""

import datetime as dt
import re
from typing import Any

from fanfold import units
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.lowering import UNLIMITED
from fanfold.values import from_json, type_name


def as_text(value: Any) -> str:
    """Without its position in the file."""
    return str(to_text(value))


def filled(value: Any) -> str:
    if not (text := as_text(value)):
        raise ValueError("it is empty.")
    return text


def truthy(value: Any) -> bool:
    return to_text(value) not in ("false", "0", "-0", "")


def limit(value: Any) -> int:
    return units.whole(value) or UNLIMITED


def identifier(value: Any) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][\w-]{0,199}", text := to_text(value), re.ASCII):
        raise ValueError(f"{text!r} is not valid. Use letters, digits, - and _, at most 200.")
    return str(text)


def dotted(value: Any) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][\w-]*(\.[\w-]+)*", text := to_text(value), re.ASCII):
        raise ValueError(f"{text!r} is not valid. Use letters, digits, - and _, with single dots between.")
    return str(text)


def array(value: Any) -> list[Any]:
    if not isinstance(value := from_json(value), (list, tuple)):
        raise ValueError(f"it takes a list or a JSON array, not {type_name(value)}.")
    return list(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value := from_json(value), dict):
        raise ValueError(f"it takes a map or a JSON object, not {type_name(value)}.")
    return value


def texts(value: Any) -> list[str]:
    return [to_text(member) for member in array(value)]


def labels(value: Any) -> dict[str, str]:
    if isinstance(value := from_json(value), list):
        if not all(isinstance(pair, dict) and pair.keys() == {"key", "value"} for pair in value):
            raise ValueError("each label in a list has a `key` and a `value`.")
        value = {pair["key"]: pair["value"] for pair in value}
    for key in mapping(value):
        if str(key).startswith("system.") and key != "system.readOnly":
            raise ValueError(f"{key!r} is reserved, as are all that start with 'system.'.")
    return {str(key): as_text(text) for key, text in value.items()}


def moment(value: Any) -> dt.datetime:
    try:
        found = dt.datetime.fromisoformat(to_text(value).strip().partition("[")[0])  # Java adds the zone's name
    except ValueError:
        found = None
    if found is None or found.tzinfo is None:
        raise ValueError(f"{to_text(value)!r} is not a time with a zone. Write it like 2030-01-31T08:00:00Z.")
    return found.astimezone(dt.UTC)


def one_or_more(value: Any) -> list[str]:
    return [value] if isinstance(value, str) and not value.lstrip().startswith("[") else texts(value)


def number(value: Any) -> float:
    return float(to_text(value))
