"""The functions that need no flow. One that reads the clock or randomness tells the host, so it is recorded."""

import datetime as dt
import random
import string
from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.kestra.pebble import dates, days
from fanfold.formats.kestra.pebble.operators import inclusive_range, is_list, to_text, whole
from fanfold.json_parser import parse_json, parse_json_at
from fanfold.templates import HOST
from fanfold.templates.host import new_uuid
from fanfold.templates.tree import Function
from fanfold.values import Scope

_BASE62 = string.digits + string.ascii_letters


def _from_json(json_text: Any) -> Any:
    if not isinstance(json_text, str):
        return json_text
    try:
        return parse_json(json_text)
    except ValueError:
        pass  # it may hold several values, of which the first counts
    try:
        return parse_json_at(json_text.lstrip("\ufeff \t\r\n"), 0)[0]
    except ValueError as error:
        raise DataError(f"the text is not valid JSON ({error}). If it is Ion, use fromIon().") from None


def _from_ion(ion: Any, all_rows: Any = False) -> Any:
    from fanfold.sources.ion import loads_all

    values = loads_all(to_text(ion))
    return values if all_rows else next(iter(values), None)


def _from_yaml(yaml: Any) -> Any:
    from yaml import YAMLError, safe_load_all

    try:
        return next(iter(safe_load_all(to_text(yaml))), None)
    except YAMLError as error:
        raise DataError(f"the text is not valid YAML ({getattr(error, 'problem', error)}).") from None


def _now(scope: Scope, format: Any = None, time_zone: Any = None, locale: Any = None) -> str:
    scope[HOST].observed()
    return dates.date(dt.datetime.now(dt.UTC), format, time_zone, locale=locale)


def _random_int(scope: Scope, lower: Any, upper: Any) -> int:
    if whole(lower) >= whole(upper):
        raise DataError("randomInt needs an upper bound above the lower one.")
    scope[HOST].observed()
    return random.randrange(int(lower), int(upper))


def _nano_id(scope: Scope, length: Any = 21, alphabet: Any = _BASE62 + "-_") -> str:
    if not (0 < whole(length) <= 1000 and to_text(alphabet)):
        raise DataError("nanoId needs a length from 1 to 1000, and an alphabet that is not empty.")
    scope[HOST].observed()
    return "".join(random.SystemRandom().choices(to_text(alphabet), k=whole(length)))


def _secret(scope: Scope, key: Any, namespace: Any = None, subkey: Any = None) -> str:
    """As in Kestra's open edition, all namespaces have the same secrets."""
    text: str = scope[HOST].secret(to_text(key))
    if not subkey:
        return text
    try:
        part = to_text(parse_json(text)[subkey])
    except (ValueError, LookupError, TypeError):
        raise DataError(f"the secret {to_text(key)} is no JSON object with {subkey!r}.") from None
    scope[HOST].hide(part)
    return part


def _extreme(pick: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return pick(first if is_list(first) and not rest else (first, *rest))


FUNCTIONS = {
    **days.FUNCTIONS,
    **dict.fromkeys(("fromJson", "json"), Function(_from_json)),
    "fromIon": Function(_from_ion),
    "yaml": Function(_from_yaml),
    "now": Function(_now, scoped=True),
    "uuid": Function(new_uuid, scoped=True),
    "randomInt": Function(_random_int, scoped=True),
    "range": Function(inclusive_range),
    "min": Function(partial(_extreme, min)),
    "max": Function(partial(_extreme, max)),
    "nanoId": Function(_nano_id, scoped=True),
    "id": Function(lambda scope: _nano_id(scope, 22, _BASE62), scoped=True),
    "secret": Function(_secret, scoped=True),
}
