"""The one way from a run's values to the text of a page, a report or a notebook.

The journal has masked the run's secrets. A source's cells are stored as they are, so their credentials are masked here.
"""

import re
from typing import Any

from fanfold.api import previews
from fanfold.formats.credentials import written_credentials
from fanfold.journal.vault import MASK, Vault

CELL_CHARACTERS = 600

_PASSWORD = re.compile(r"pass(word|wd|phrase)$", re.IGNORECASE)  # masked whatever it holds


class Display:
    """The credentials in `sources`, such as an item, are also masked where its result, error or log repeats them."""

    def __init__(self, *sources: Any) -> None:
        found: list[str] = []

        def collect(text: str, key: str) -> str:
            found.extend(_credentials(text, key))
            return text

        previews.Clipper(1000, members=200, nodes=400, mask=collect).clip(sources)
        self._vault = Vault(dict(zip(found, found, strict=True)))  # with those of the environment

    def text(self, text: str, key: str = "") -> str:
        for credential in _credentials(text, key):
            text = text.replace(credential, MASK)
        return self._vault.mask(text)

    def line(self, value: Any, width: int = 160, column: str = "") -> str:
        return previews.line(value, width, lambda text, key: self.text(text, key or column))

    def block(self, value: Any, key: str = "") -> str:
        return previews.block(value, lambda text, inner: self.text(text, inner or key))

    def cell(self, value: Any, column: str) -> str:
        """Text keeps its line breaks."""
        if isinstance(value, str):
            return str(previews.Clipper(CELL_CHARACTERS, members=1, nodes=1, mask=self.text).clip(value, column))
        return self.line(value, CELL_CHARACTERS, column)


def _credentials(text: str, key: str) -> list[str]:
    if text and _PASSWORD.search(key):
        return [text]
    return list(written_credentials(text, key)) if key or "://" in text else []
