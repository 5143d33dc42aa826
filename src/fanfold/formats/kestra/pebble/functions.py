"""The functions that need no flow. One that reads the clock or randomness tells the host, so it is recorded."""

import datetime as dt
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.kestra.pebble import dates
from fanfold.formats.kestra.pebble.operators import inclusive_range, is_list, to_text, whole
from fanfold.json_parser import parse_json, parse_json_at
from fanfold.templates import HOST
from fanfold.templates.host import new_uuid
from fanfold.templates.tree import Function
from fanfold.values import Scope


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


def _extreme(pick: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return pick(first if is_list(first) and not rest else (first, *rest))


FUNCTIONS = {
    **dict.fromkeys(("fromJson", "json"), Function(_from_json)),
    "fromIon": Function(_from_ion),
    "yaml": Function(_from_yaml),
    "now": Function(_now, scoped=True),
    "uuid": Function(new_uuid, scoped=True),
    "randomInt": Function(_random_int, scoped=True),
    "range": Function(inclusive_range),
    "min": Function(partial(_extreme, min)),
    "max": Function(partial(_extreme, max)),
    "secret": Function(lambda scope, key: scope[HOST].secret(to_text(key)), scoped=True),
}
