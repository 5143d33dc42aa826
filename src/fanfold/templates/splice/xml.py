"""Data in XML: escaped in text and attributes. A CDATA section takes it as it is, and is reopened after `]]`."""

from fanfold.templates.splice import html
from fanfold.templates.splice.layout import HOLE, Layout, Part, Slot


def lay_out(text: str) -> Layout:
    parts: list[Part] = []
    before = ""
    for hole, piece in enumerate(text.split(HOLE)[:-1]):
        before += piece
        parts += [piece, Slot(hole, _in_cdata if before.rfind("<![CDATA[") > before.rfind("]]>") else html.escaped)]
    return Layout([*parts, text.rpartition(HOLE)[2]])


def _in_cdata(text: str) -> str:
    return text.replace("]", "]]]><![CDATA[") if "]]>" in text or text.endswith("]") else text
