"""Readers of options, each of which also takes its value as text. They raise ValueError."""

import datetime as dt
from typing import Any, NamedTuple

from fanfold import units
from fanfold.errors import suggest
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.fields import one_of
from fanfold.formats.inputs import as_int
from fanfold.formats.lowering import constant
from fanfold.json_parser import parse_json
from fanfold.plan import Retry


def truth(value: Any) -> bool:
    if (word := to_text(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{to_text(value)[:80]!r} is neither true nor false.")
    return word == "true"


def condition(value: Any) -> bool:
    """Null and a missing key render as nothing, which Digdag reads as false."""
    return bool(to_text(value).strip()) and truth(value)


def rerun_on(value: Any) -> str:
    return one_of("none", "failed", "all")(value)


def unix_time(value: Any) -> int:
    if (time := dt.datetime.fromisoformat(word(value).strip('"'))).tzinfo is None:
        raise ValueError(f"{value!r} has no offset. Write it like 2031-03-04T10:00:00+09:00.")
    return int(time.timestamp())


def word(value: Any) -> str:
    if isinstance(value, (dict, list)) or not (text := to_text(value).strip()):
        raise ValueError("it takes text that is not empty.")
    return text


def unpacked(value: Any) -> Any:
    """A list or map, which a template can only give as JSON text."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"{value[:80]!r} is not a list or a map, nor the JSON of one.") from None


class Parallelism(NamedTuple):
    together: bool = False
    wave: int | None = None


def parallelism(value: Any) -> Parallelism:
    if not isinstance(value := _map_or_plain(value, ("limit",)), dict):
        return Parallelism(truth(value))
    if "limit" not in value:
        raise ValueError("write true, false or a map with a 'limit'.")
    return Parallelism(True, limit if (limit := as_int(value["limit"])) > 0 else None)


def retry(value: Any) -> Retry:
    value = _map_or_plain(value, ("limit", "interval", "interval_type", "max_interval"))
    keys = value if isinstance(value, dict) else {"limit": value}
    if "limit" not in keys:
        raise ValueError("write a number, or a map with a 'limit'.")
    grows = one_of("constant", "exponential")(keys.get("interval_type", "constant")) == "exponential"
    return Retry(
        extra_tries=units.whole(keys["limit"]),
        delay_seconds=units.duration(keys.get("interval", 0)),
        factor=2 if grows else 1,
        max_delay_seconds=units.duration(keys["max_interval"]) if grows and "max_interval" in keys else float("inf"),
        jitter=0,
        applies=constant(True),
        afresh=True,
    )


def _map_or_plain(value: Any, known: tuple[str, ...]) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = unpacked(value)
    for key in value if isinstance(value, dict) else ():
        if key not in known:
            raise ValueError(f"unknown key {key!r}. {suggest(key, known, 'keys')}")
    return value
