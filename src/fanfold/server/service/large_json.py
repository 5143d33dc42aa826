"""JSON whose long arrays stay on disk. Parsed whole, a million records take ten times the size of their text."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import msgspec

from fanfold.json_parser import parse_json
from fanfold.sources import read_file

LARGE_BYTES = 1 << 20
DEEPEST = 4  # objects around an array. Each level is another pass over the text


class LargeArray(NamedTuple):
    path: str  # of a temporary file with its text


def parse(data: bytes | bytearray, files: ExitStack) -> Any:
    """The value, with a `LargeArray` for each long array. Their files last as long as `files`. Raises ValueError."""
    if len(data) > LARGE_BYTES:
        try:
            return _split(msgspec.json.decode(data, type=msgspec.Raw), files, DEEPEST)
        except (msgspec.DecodeError, RecursionError):
            pass  # `parse_json` reads more, such as NaN, and says better where a fault is
    return parse_json(data)


def stored(value: Any, store: Callable[[Iterable[list[Any]]], Any]) -> Any:
    """The value, with what `store` makes of the chunks of each `LargeArray`."""
    if isinstance(value, LargeArray):
        return store(read_file(value.path, format="json", name="the body").chunks)
    return {key: stored(member, store) for key, member in value.items()} if isinstance(value, dict) else value


def _split(raw: msgspec.Raw, files: ExitStack, depth: int) -> Any:
    text = memoryview(raw)
    opening = chr(text[0]) if len(text) > LARGE_BYTES else None
    if opening == "[":
        file = files.enter_context(tempfile.NamedTemporaryFile(prefix="fanfold-"))  # noqa: SIM115
        file.write(text)
        file.flush()
        return LargeArray(file.name)
    if opening == "{" and depth:
        members = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        return {key: _split(member, files, depth - 1) for key, member in members.items()}
    return parse_json(bytes(text))
