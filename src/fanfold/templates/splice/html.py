"""Data in HTML."""

from html import escape

from fanfold.templates.splice.layout import Encoded, Layout, slotted


def lay_out(text: str) -> Layout:
    return Layout(slotted(text, escaped))


def escaped(text: str) -> str:
    return str(text) if isinstance(text, Encoded) else escape(text)
