"""A user's exception as a Failure, and back. No library is imported to recognise its exceptions."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.python.plain import plain

_RECORD = "python exception"  # in a failure's output
_LONGEST_ATTRIBUTE = 4096
_NONE: Any = ()
# By library, the classes that mean a network error.
_NETWORK = {
    "openai": {"APIConnectionError"},
    "anthropic": {"APIConnectionError"},
    "httpx": {"NetworkError", "TimeoutException", "RemoteProtocolError"},
    "httpx2": {"NetworkError", "TimeoutException", "RemoteProtocolError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def failure_of(error: BaseException) -> Failure:
    """One that carries an HTTP status, or is a client library's network error, says so as the http task's would."""
    message, kind = describe(error), type(error).__name__
    if reply := _reply_in(error):
        from fanfold.tasks.http.failures import status_failure

        return status_failure(message, *reply, kind=kind)
    if any(each.__name__ in _NETWORK.get(each.__module__.partition(".")[0], ()) for each in type(error).__mro__):
        from fanfold.tasks.http.failures import network_failure

        return network_failure(message, sent=True, kind=kind)  # an earlier request of the function may have been
    return Failure(message, kind=kind)


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """It, and all that it was raised from, during or for."""
    found = [error]
    for each in found:
        yield each
        for link in (
            each.__cause__,
            each.__context__,
            *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()),
        ):
            if link is not None and not any(link is known for known in found):
                found.append(link)


def _reply_in(error: BaseException) -> tuple[int, dict[str, str]] | None:
    with suppress(Exception):  # a property of the user's own class may raise anything
        for holder in (getattr(error, "response", None), error):
            for name in ("status_code", "status"):
                status, headers = getattr(holder, name, None), getattr(holder, "headers", _NONE)
                if isinstance(status, int) and 400 <= status < 600 and (name == "status_code" or headers is not _NONE):
                    return int(status), {str(key): str(value) for key, value in dict(headers or {}).items()}
    return None


def recorded(error: BaseException) -> dict[str, Any]:
    """What a replay needs to raise it again. It is data: nothing is pickled, and no module is imported for it."""
    is_system = isinstance(error, OSError) and error.filename is not None
    record: dict[str, Any] = {
        "classes": [[each.__module__, each.__qualname__] for each in type(error).__mro__],
        "text": str(error),
        "args": _small([*error.args, getattr(error, "filename", None)] if is_system else list(error.args)),
        "attributes": {name: kept for name, value in vars(error).items() if (kept := _small([value]))},
    }
    if (reply := _reply_in(error)) and hasattr(error, "response"):
        record["status"] = reply[0]
    return {_RECORD: record}


def raised_again(failure: Failure) -> BaseException:
    """Of the same class, with the same text and the attributes that could be stored."""
    if not (isinstance(failure.output, dict) and (record := failure.output.get(_RECORD))):
        return failure
    classes = {(each.__module__, each.__qualname__): each for each in _subclasses(BaseException)}
    for kind in filter(None, (classes.get(tuple(name)) for name in record["classes"])):
        with suppress(Exception):  # a class that cannot be made so is replaced by its base
            error = _made(kind, record)
            with suppress(Exception):
                if str(error) == record["text"]:
                    return error
            members: dict[str, Any] = {"__str__": lambda self: record["text"], "__module__": "fanfold"}
            return _made(type(kind.__name__, (kind,), members), record)
    return failure


def _made(kind: type[BaseException], record: dict[str, Any]) -> BaseException:
    args = [record["text"]] if record["args"] is None else record["args"]
    if getattr(builtins, kind.__name__, None) is kind and record["args"] is not None:
        error: BaseException = kind(*args)
    else:
        error = kind.__new__(kind)
        error.args = tuple(args)
    vars(error).update({name: value for name, (value,) in record["attributes"].items()})
    if "status" in record:
        vars(error)["response"] = SimpleNamespace(status_code=record["status"], status=record["status"], headers={})
    return error


def _small(values: list[Any]) -> list[Any] | None:
    """None unless they can be stored. A map of another type, such as a reply's headers, may hold credentials."""
    with suppress(Failure):
        if not any(hasattr(value, "keys") and type(value) is not dict for value in values):
            kept: list[Any] = plain(values)
            return kept if len(repr(kept)) <= _LONGEST_ATTRIBUTE else None
    return None


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    """Of those with one name, the newest comes last."""
    yield kind
    for each in type.__subclasses__(kind):
        yield from _subclasses(each)
