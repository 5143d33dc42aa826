"""Data in HTML."""

from html import escape

from fanfold.templates.splice.layout import Layout, slotted


def lay_out(text: str) -> Layout:
    return Layout(slotted(text, escape))
