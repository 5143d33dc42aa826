"""Values without the user's own classes: to leave a worker, and to tell one call of a step from another."""

import datetime as dt
import math
from decimal import Decimal
from hashlib import blake2b
from typing import Any

from fanfold.errors import DataError, Failure
from fanfold.values import SCALARS, Array, File, simplify

_AS_TEXT = (Decimal, dt.date, dt.time, dt.timedelta)
_KEPT = (Array, File, *_AS_TEXT)
_AS_THEY_ARE = frozenset((str, int, bool, type(None)))


def plain(value: Any) -> Any:
    """The coordinator may be unable to import those classes. Raises DataError."""
    try:
        return _simplified(value)
    except Failure as failure:
        raise failure.unstorable() from None
    except RecursionError:
        raise DataError("the result is nested too deeply, or holds itself.").unstorable() from None
    except Exception as error:  # from a method of the user's own class
        raise DataError(f"the result cannot be stored: {error}").unstorable() from None


def comparable(value: Any) -> Any:
    """As JSON that is the same for equal values in every process, and differs between types. Raises DataError."""
    return value if type(value) in _AS_THEY_ARE else _tagged(plain(value))


def _simplified(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    if type(value) is dict:
        return {key if type(key) is str else _key(key): _simplified(member) for key, member in value.items()}
    if type(value) is list:
        return [_simplified(member) for member in value]
    return value if isinstance(value, _KEPT) else _simplified(simplify(value))


def _key(key: Any) -> Any:
    if isinstance(simple := _simplified(key), (list, dict)):
        raise DataError(f"a map with a key of type {type(key).__name__} cannot be stored. Use text or numbers as keys.")
    return simple


def _tagged(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE or isinstance(value, File) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return ["list", *map(_tagged, value)]
    if isinstance(value, dict):
        return ["map", *([_tagged(key), _tagged(value[key])] for key in sorted(value, key=repr))]
    return [type(value).__name__, blake2b(value).hexdigest() if isinstance(value, bytes) else str(value)]
