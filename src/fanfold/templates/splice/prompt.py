"""Data in a prompt. A file would arrive as its path, and the model would answer about what it never saw."""

from typing import Any

from fanfold.errors import DataError
from fanfold.templates.splice.layout import Layout, Slot, slotted
from fanfold.values import files_in, to_text


def lay_out(text: str) -> Layout:
    return Layout(
        [Slot(part.hole, as_prompt, typed=True) if isinstance(part, Slot) else part for part in slotted(text)]
    )


def as_prompt(value: Any) -> str:
    if isinstance(value, str):
        return value
    for file in files_in(value):
        raise DataError(
            f"the model would get the path of the file {file.name!r}, not its content. Give an image or a PDF to "
            "`attach` (or --attach). For its text write read(FILE), and for its path FILE.path.",
            kind="request",
        )
    return to_text(value)
