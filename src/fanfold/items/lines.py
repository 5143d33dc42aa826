"""Files with a record on each line: plain text and JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from fanfold.errors import DataError
from fanfold.items.opened import Opened
from fanfold.items.source import Layout, Reading, chunked
from fanfold.values import to_json

_decoder = msgspec.json.Decoder()


def read(file: Opened) -> Reading:
    options = file.options
    if options.format == "jsonl":
        yield Layout("jsonl")
        for line, block in file.blocks():
            yield from chunked(_json_records(file, line, block))
        return
    yield Layout("lines", separator=options.separator, suffix=options.suffix or None)
    for pieces in (_split(block) for _, block in file.blocks()) if options.separator == "\n" else _separated(file):
        yield from chunked(filter(str.strip, pieces))


def _split(block: str) -> list[str]:
    """Not `splitlines`, which also breaks at form feeds and at U+2028."""
    return (block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block).split("\n")


def _separated(file: Opened) -> Iterator[list[str]]:
    rest, skip = "", file.options.skip_rows
    while text := file.text(len(rest)):
        *pieces, rest = (rest + text).split(file.options.separator)
        file.check_size(len(rest), file.line, "Check `separator`.")
        yield pieces[skip:]
        skip = max(0, skip - len(pieces))
    yield [rest.rstrip("\r\n")][skip:]


def _json_records(file: Opened, first: int, block: str) -> list[Any]:
    try:
        # Not `decode_lines`, which would take `1 2` for two lines.
        return list(map(_decoder.decode, filter(str.strip, _split(block))))
    except (msgspec.DecodeError, RecursionError):
        pass
    return [_json_record(file, line, text) for line, text in enumerate(_split(block), first) if text.strip()]


def _json_record(file: Opened, line: int, text: str) -> Any:
    try:
        return _decoder.decode(text)
    except msgspec.DecodeError:
        pass
    try:
        record = json.loads(text)  # takes the NaN that Python programs write, and explains a fault better
        to_json(record)  # half a surrogate pair could not be stored
    except (ValueError, DataError) as error:
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise file.error(
            f"this line is not one JSON value ({cause}). Repair it, or set `format`: "
            "json if values span lines, lines for plain text.",
            line,
        ) from None
    return record
