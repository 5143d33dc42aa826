"""Files with a record on each line: plain text and JSON Lines."""

import json
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from fanfold.json_parser import parse_json
from fanfold.sources import syntax_hints
from fanfold.sources.opened import Opened
from fanfold.sources.source import Layout, Reading, chunked

_PADDING = " \u00a0"  # not tabs, which may stand around empty fields


def read(file: Opened) -> Reading:
    options = file.options
    if options.format == "jsonl":
        yield from _json_lines(file)
        return
    separator = options.separator or "\n"
    yield Layout("lines", separator=separator, suffix=options.suffix or None)
    blocks = (_split(block) for _, block in file.blocks()) if separator == "\n" else file.pieces(separator)
    for number, pieces in enumerate(blocks):
        if not (number or options.format_given or options.separator or options.skip_rows):
            from fanfold.sources.table_checks import check_not_a_table

            check_not_a_table(file, pieces)
        records = filter(str.strip, pieces)
        yield from chunked(records if options.separator else map(str.strip, records, repeat(_PADDING)))


def _split(block: str) -> list[str]:
    """Not `splitlines`, which also breaks at form feeds and at U+2028."""
    text = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
    first, _, rest = text.partition("\n")  # far quicker than `split`, and a long line is the first of its block
    return [first, *rest.split("\n")]


def _json_lines(file: Opened) -> Reading:
    yield Layout("jsonl")
    count, last = 0, None
    for line, block in file.blocks():
        for chunk in chunked(_json_records(file, line, block)):
            count, last = count + len(chunk), chunk[-1]
            yield chunk
    if count == 1 and not file.options.format_given and isinstance(last, list) and set(map(type, last)) == {dict}:
        raise file.error(
            f"its only line is an array. Set {file.option('format')}: json if that holds the items, jsonl if it is one."
        )


def _json_records(file: Opened, first: int, block: str) -> Iterable[Any]:
    try:
        # Not `decode_lines`, which would take `1 2` for two lines.
        return list(map(parse_json, filter(str.strip, _split(block))))
    except ValueError:
        return (_json_record(file, line, text) for line, text in enumerate(_split(block), first) if text.strip())


def _json_record(file: Opened, line: int, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        cause, hint = str(error), None
        if isinstance(error, json.JSONDecodeError):
            cause, hint = f"{error.msg}: column {error.colno}", syntax_hints.in_json(text, error.pos)
        advice = hint or f"Repair it, or set {file.option('format')}: json if values span lines, lines for plain text."
        raise file.error(f"this line is not one JSON value ({cause}). {advice}", line) from None
