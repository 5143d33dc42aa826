"""The `jq` filter. A program sees no environment and no file, and never rounds an integer unnoticed."""

import json
import re
from functools import lru_cache
from typing import Any

from fanfold.errors import DataError, require
from fanfold.json_parser import parse_number
from fanfold.values import to_json

_EXACT = 2**53  # jq computes with doubles, but hands on an untouched number as it was written
_LONG_NUMBER = re.compile(r"\d{16,}")
_TOO_BIG = "jq cannot compute exactly with integers beyond 2^53. Do the arithmetic outside jq"
_CLOSED = 'def env: {}; def modulemeta: error("modules are not available"); {} as $ENV | '
# jq compiles its operators to calls of these names, so a definition can stand in front of each.
_GUARDED = (
    f'def _exact: if type == "number" and fabs >= {_EXACT} then error("{_TOO_BIG}") else . end; '
    + "".join(
        f"def _checked{name}(a; b): (a | _exact) {sign} (b | _exact); def {name}(a; b): _checked{name}(a; b); "
        for name, sign in {"_plus": "+", "_minus": "-", "_multiply": "*", "_divide": "/", "_mod": "%"}.items()
    )
    + "def add: reduce .[] as $x (null; . + $x); "
)


def jq(value: Any, expression: Any) -> list[Any]:
    text = value if isinstance(value, str) else to_json(value).decode()
    written = set(_LONG_NUMBER.findall(f"{text} {expression}"))

    def integer(digits: str) -> int:
        if abs(number := int(digits)) >= _EXACT and digits.lstrip("-") not in written:
            raise ValueError(_TOO_BIG)
        return number

    program = compiled(expression, bool(written))
    try:
        return [json.loads(result, parse_int=integer, parse_float=parse_number) for result in program.input_text(text)]
    except ValueError as error:
        raise DataError(f"jq failed: {str(error).rstrip('.')}.") from None


@lru_cache(maxsize=256)
def compiled(expression: Any, guarded: bool = False) -> Any:
    library = require("jq", "kestra")
    try:
        # Results come as text, since the binding would turn every number into a double.
        return library.compile(f"{_CLOSED}{_GUARDED * guarded}(\n{str(expression).strip() or '.'}\n) | tojson")
    except ValueError as error:
        cause = re.sub(r"^jq: error: | \(Unix shell.*| at <top-level>.*", "", str(error).splitlines()[0])
        raise DataError(f"the jq program is not valid: {cause}.") from None
