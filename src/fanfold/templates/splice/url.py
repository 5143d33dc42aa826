"""Data in a URL: it cannot change the host, climb the path or add a parameter. Strictly, it is one segment."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

from fanfold.templates.splice.layout import HOLE, Encoded, Layout, Part, Refusal, Slot, fill, only, shown, unmarked

_SECTIONS = re.compile(r"(?P<start>[^/?#]*//)?(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")
_UNRESERVED = re.compile(r"[\w.~-]*", re.ASCII).fullmatch
_NAMELESS = re.compile(r"/\.?(?=/|\Z)")  # a segment that names nothing, and so makes the URL that of its parent
_BASE_AND_PATH = re.compile(f"{HOLE}/{HOLE}(?:[?#]|\\Z)")

_name = only(r"\w[\w.-]*(:\d+)?", "a plain name or port", "in the host of a URL")
_name_end = only(r"[\w-]*(:\d+)?", "a plain name without dots, or a port", "joined to the host of a URL")


@lru_cache(maxsize=64)
def lay_out(text: str, *, strict: bool) -> Layout:
    holes = text.count(HOLE)
    if holes > 1 and text[0] == HOLE and (text[1] not in "/?#" or (strict and _BASE_AND_PATH.match(text))):
        # Which section the other holes are in, or whether one is the whole path, depends on how the first one ends.
        return Layout((), partial(_after_start, text[1:], strict), [Slot(hole) for hole in range(holes)])
    sections = _SECTIONS.match(text)
    assert sections  # every group may be empty
    parts: list[Part] = []
    done = 0
    for hole, found in enumerate(re.finditer(HOLE, text)):
        parts += [text[done : found.start()], Slot(hole, _escape_at(found.start(), sections, strict))]
        done = found.end()
    parts.append(text[done:])
    if HOLE not in text[1 : sections.end()]:
        return Layout(parts)
    start: Slot | list[Part] = Slot(0) if text[0] == HOLE else []
    if not strict:
        return Layout(parts, partial(_checked, _climbs(text)), [start])
    ends_in_data = text[sections.end() - 1] == HOLE
    end: Slot | list[Part] = Slot(text.count(HOLE, 0, sections.end()) - 1) if ends_in_data else []
    return Layout(parts, partial(_checked_strictly, _climbs(text), _nameless(text)), [start, end])


def _escape_at(place: int, sections: re.Match[str], strict: bool) -> Callable[[str], str] | None:
    if place == 0:
        return None
    if place >= sections.end() or sections.start("user") <= place < sections.end("user"):
        return _component
    if place >= sections.start("path"):
        return _path if not strict or sections["path"] == f"/{HOLE}" else _segment
    before = sections.string[place - 1]
    if place + 1 == sections.end("host") and (before.isalnum() or before in (HOLE, "]")):
        if strict and not sections["path"]:
            return _host_end_or_whole_path
        return partial(_host_end, _segment if strict else _path)
    return _name


def _component(text: str) -> str:
    return _path(text).replace("/", "%2F")


def _path(text: str) -> str:
    return str(text) if _UNRESERVED(text) or isinstance(text, Encoded) else quote(text, "/", errors="surrogateescape")


def _segment(text: str) -> str:
    if "/" in text and not isinstance(text, Encoded):
        advice = "Add `| urlencode` to send it as one segment, or `| urlpath` to keep its slashes."
        raise Refusal(f"{shown(text)} holds a `/`, so the URL would name something else.", advice=advice)
    return _path(text)


def _host_end(in_path: Callable[[str], str], text: str) -> str:
    return in_path(text) if text.startswith("/") else _name_end(text)


def _host_end_or_whole_path(text: str) -> str:
    if not text:
        raise _nameless_segment()
    return _host_end(_path, text)


def _nameless_segment() -> Refusal:
    advice = "Leave such items out with `skip`. Where the segment is optional, write it inside `{% if %}`."
    return Refusal("a segment of the URL's path is empty or `.`, so the URL would name something else.", advice=advice)


def _nameless(url: str) -> int:
    sections = _SECTIONS.match(url)
    return len(_NAMELESS.findall(sections["path"])) if sections else 0


def _checked_strictly(climbs: int, nameless: int, url: str, start: str, end: str) -> str:
    """`start` is the data that begins the URL and `end` the data that ends its path, which may name a folder."""
    if (found := _nameless(url)) > nameless and found > nameless + _nameless(start) + end.endswith("/"):
        raise _nameless_segment()
    return _checked(climbs, url, start)


def _climbs(url: str) -> int:
    return unquote(re.split("[?#]", url, maxsplit=1)[0]).replace("\\", "/").split("/").count("..")


def _checked(written: int, url: str, start: str) -> str:
    # Judged on the whole, since two holes can each give one dot.
    if (".." in url or "%2" in url) and _climbs(url) > written + _climbs(start):
        raise Refusal("data cannot put `..` into the path of a URL.")
    return url


def _after_start(rest: str, strict: bool, _: str, start: str, *others: str) -> Any:
    if not start:
        raise Refusal("the value that begins the URL is empty.")
    return fill(lay_out(unmarked(start) + rest, strict=strict), str, [(other, None) for other in others])
