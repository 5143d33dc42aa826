"""Data in a URL: it cannot change the host, climb the path or add a parameter."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

from fanfold.templates.splice.layout import HOLE, Encoded, Layout, Part, Refusal, Slot, fill, only, unmarked

_SECTIONS = re.compile(r"(?P<start>[^/?#]*//)?(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")
_UNRESERVED = re.compile(r"[\w.~-]*", re.ASCII).fullmatch

_name = only(r"\w[\w.-]*(:\d+)?", "a plain name or port", "in the host of a URL")
_name_end = only(r"[\w-]*(:\d+)?", "a plain name without dots, or a port", "joined to the host of a URL")


@lru_cache(maxsize=64)
def lay_out(text: str) -> Layout:
    holes = text.count(HOLE)
    if holes > 1 and text[0] == HOLE and text[1] not in "/?#":
        # Which section the other holes are in depends on how the first one ends.
        return Layout((), partial(_after_start, text[1:]), [Slot(hole) for hole in range(holes)])
    sections = _SECTIONS.match(text)
    assert sections  # every group may be empty
    parts: list[Part] = []
    done = 0
    for hole, found in enumerate(re.finditer(HOLE, text)):
        parts += [text[done : found.start()], Slot(hole, _escape_at(found.start(), sections))]
        done = found.end()
    parts.append(text[done:])
    if HOLE not in text[1 : sections.end()]:
        return Layout(parts)
    return Layout(parts, partial(_checked, _climbs(text)), [Slot(0)] if text[0] == HOLE else [])


def _escape_at(place: int, sections: re.Match[str]) -> Callable[[str], str] | None:
    if place == 0:
        return None
    if place >= sections.end() or sections.start("user") <= place < sections.end("user"):
        return _component
    if place >= sections.start("path"):
        return _path
    before = sections.string[place - 1]
    if place + 1 == sections.end("host") and (before.isalnum() or before in (HOLE, "]")):
        return _host_end
    return _name


def _component(text: str, safe: str = "") -> str:
    return str(text) if _UNRESERVED(text) or isinstance(text, Encoded) else quote(text, safe)


def _path(text: str) -> str:
    return _component(text, "/")


def _host_end(text: str) -> str:
    return _path(text) if text.startswith("/") else _name_end(text)


def _climbs(url: str) -> int:
    return unquote(re.split("[?#]", url, maxsplit=1)[0]).replace("\\", "/").split("/").count("..")


def _checked(written: int, url: str, start: str = "") -> str:
    # Judged on the whole, since two holes can each give one dot.
    if (".." in url or "%2" in url) and _climbs(url) > written + _climbs(start):
        raise Refusal("data cannot put `..` into the path of a URL.")
    return url


def _after_start(rest: str, _: str, start: str, *others: str) -> Any:
    if not start:
        raise Refusal("the value that begins the URL is empty.")
    return fill(lay_out(unmarked(start) + rest), str, [(other, None) for other in others])
