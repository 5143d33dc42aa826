"""The text that an operator works on, such as a query: a file that is rendered, or written in the task."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import Position, WorkflowError
from fanfold.formats.digdag.context import Operator
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import word
from fanfold.formats.digdag.text import FAMILY, Text, parse
from fanfold.formats.files import shown


class Templated(NamedTuple):
    find: Callable[[Options], Any]  # gives the text, not yet rendered
    candidates: list[Any]  # all that it could give, as far as the files say
    digest: int  # of the task and those files


def templated(operator: Operator, key: str, suffixes: tuple[str, ...]) -> Templated:
    """The command is a path or `{data: TEXT}`. If it is empty, the text is the option `key`."""
    keys, command = operator.keys, operator.command
    if isinstance(command, dict) and command.keys() == {"data"}:
        return Templated(lambda options: command["data"], [command["data"]], operator.digest)
    if has_no_command(operator):
        if (source := operator.written(key)) is None:
            raise WorkflowError(f"{keys.key} needs the path of a {key} file, or the key {key!r}.", keys.at)
        return Templated(lambda options: options.source(key), [source], operator.digest)
    texts, digest = [], operator.digest

    def load(path: Path) -> Text:
        nonlocal digest
        text = operator.context.project.files.text(path, keys.at)
        digest = zlib.crc32(text.encode(), digest)
        texts.append(Text(parse(text, Position(shown(path), 1)), {**keys.local, FAMILY: keys.family}))
        return texts[-1]

    find = operator.files(suffixes, load)
    return Templated(lambda options: find(options.need(keys.key, word)), texts, digest)


def has_no_command(operator: Operator) -> bool:
    return operator.command is None or (isinstance(operator.command, Text) and not operator.command.parts)
