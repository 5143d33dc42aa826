"""Advice on a source's options, in the words of the interface that the user has.

Readers write an option as a workflow does, in backticks: `skip_rows`, or `header: false` with a value.
"""

import re
from collections.abc import Iterable

from fanfold.errors import Position
from fanfold.formats import Definition


def respelled(options: Iterable[str], definition: Definition, at: Position, short: str | None, message: str) -> str:
    """`short` is the source as the workflow has it, if that is not a map with room for options."""
    option = re.compile(rf"`({'|'.join(options)})(?:: (\w+))?`")
    if definition.document and not at.file:  # a job without a file; only a call from Python has a map for `python`
        from_python = isinstance(definition.document["steps"][0]["steps"][0].get("python"), dict)
        return option.sub(_argument if from_python else _flag, message)
    if short and (found := option.search(message)):
        return f'{message} Options go in {at}, as in {{file: "{short}", {found[1]}: {found[2] or "..."}}}.'
    return message


def _flag(found: re.Match[str]) -> str:
    name, value = found[1].replace("_", "-"), found[2]
    return {"false": f"--no-{name}", "true": f"--{name}", None: f"--{name}"}.get(value, f"--{name} {value}")


def _argument(found: re.Match[str]) -> str:
    return f'read={{"{found[1]}": {(found[2] or "...").capitalize()}}}'
