"""JOLT, a language that reshapes JSON."""

from functools import lru_cache
from typing import Any

from fanfold.errors import DataError, require
from fanfold.values import from_json, loaded, to_json


def transform(value: Any, operations: Any) -> Any:
    """`operations` is a list of maps with `operation` and `spec`, or the JSON of one."""
    chain = compile_chain(operations if isinstance(operations, str) else to_json(operations).decode())
    try:
        return chain.apply(loaded(value))
    except require("pyjolt.exceptions", "jolt").PyJoltError as error:
        raise DataError(f"JOLT failed: {error}") from None


@lru_cache(maxsize=64)
def compile_chain(text: str) -> Any:
    errors = require("pyjolt.exceptions", "jolt")
    try:
        return require("pyjolt", "jolt").Chainr.from_spec(from_json(text))
    except (errors.PyJoltError, ValueError) as error:
        raise DataError(f"bad JOLT: {error}") from None
