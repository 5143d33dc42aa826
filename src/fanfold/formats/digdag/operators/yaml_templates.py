"""A YAML file that is a template, such as a load's configuration."""

import re
from typing import Any

from fanfold.errors import DataError, WorkflowError
from fanfold.formats import document
from fanfold.formats.digdag.files import scalar
from fanfold.formats.digdag.javascript import Json
from fanfold.formats.digdag.pieces import Piece
from fanfold.json_parser import parse_json
from fanfold.values import unlocated

_MARK = re.compile(r"fanfold_data_(\d+)_")


def parse_yaml(pieces: list[Piece], file: str) -> Any:
    """The author's text is parsed first, with a mark for each piece of data, so that data can add no key."""
    text = "".join(piece if isinstance(piece, str) else f"fanfold_data_{n}_" for n, piece in enumerate(pieces))

    def plain(text: str) -> Any:
        whole = _MARK.fullmatch(text)
        is_typed = whole and type(pieces[int(whole[1])][0]) is Json
        return _Typed(pieces[int(whole[1])][0]) if whole and is_typed else scalar(text)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(key): filled(member) for key, member in value.items()}
        if isinstance(value, list):
            return [*map(filled, value)]
        if isinstance(value, _Typed):
            return parse_json(value.json or "null")
        return _MARK.sub(lambda mark: pieces[int(mark[1])][0], value) if isinstance(value, str) else value

    try:
        return unlocated(filled(document.parse(text, file, scalar=plain, notice=lambda at, text: None)))
    except WorkflowError as error:
        raise DataError(str(error), kind="file") from None


class _Typed:
    """A number, list or map that is all of an unquoted value."""

    def __init__(self, json: str) -> None:
        self.json = json
