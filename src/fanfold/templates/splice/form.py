"""Data in a URL-encoded form: it cannot end its field or add another."""

from urllib.parse import quote

from fanfold.templates.splice.layout import Encoded, Layout, slotted


def lay_out(text: str) -> Layout:
    return Layout(slotted(text, _escaped))


def _escaped(text: str) -> str:
    return str(text) if isinstance(text, Encoded) else quote(text, "", errors="surrogateescape")
