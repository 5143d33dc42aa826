"""Data in an HTTP header."""

from fanfold.templates.splice.layout import Layout, Refusal, slotted, without_nul


def lay_out(text: str) -> Layout:
    return Layout(slotted(text, _one_line))


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise Refusal("a header cannot hold a line break. `| trim` removes one at the end.")
    return without_nul(text)
