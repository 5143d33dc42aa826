"""Grouping failures into causes, by their step, kind and status and by the fixed part of their message."""

from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace

from fanfold.journal.records import Cause
from fanfold.patterns import lazy_pattern

MOST_BY_MESSAGE = 20  # causes of a fan-out. Further messages share one cause for each step, kind and status
MOST_CAUSES = 50  # and beyond these, all failures share one
OTHERS = "(others)"  # as a pattern

_VARYING = lazy_pattern(
    r"""(?<!\w)b?'.*?(?:'(?!\w)|$)|"(?:\\.|[^"\\])*"?|`[^`]*`|\u2018.*?\u2019|\u201c.*?\u201d"""  # quoted values
    r"|\[.*\]|\{.*\}"  # lists and maps
    r"|(?<![^\s(=])[^\s(=]*(?:[\d/\\@]|\w\.\w)[^\s,;)]*"  # words such as ids, numbers, paths and addresses
    r"|\b[a-fA-F]{8,}\b"
)
_WORD = lazy_pattern(r"[^\W\d]\w*")


def fixed_part(message: str, data: Iterable[str] = ()) -> str:
    """The words of its first line that do not vary from item to item. `data` are texts that it may repeat."""
    line = message.partition("\n")[0][:300]
    for text in sorted((text for text in data if len(text) > 2 and text in line), key=len, reverse=True):
        start = line.find(text)
        while start >= 0:
            end = start + len(text)
            if not (line[start - 1 : start].isalnum() or line[end : end + 1].isalnum()):
                line, end = f"{line[:start]}0{line[end:]}", start + 1
            start = line.find(text, end)
    return " ".join(_WORD.findall(_VARYING.sub(" ", line))[:16])  # a long message is cut at a varying place


def count(failure: Cause, causes: list[Cause], items: int = 1) -> int:
    """Add failed items to their cause, and give its place, which stays the same while it has any."""
    alike = (failure.step, failure.kind, failure.status)
    live = {(each.step, each.kind, each.status, each.pattern): at for at, each in enumerate(causes) if each.count}
    key = (*alike, failure.pattern)
    if key not in live and len(live) >= MOST_BY_MESSAGE:
        key = (*alike, OTHERS)
    if key not in live and len(live) >= MOST_CAUSES - 1:
        key = ("", "various", None, OTHERS)
    if (place := live.get(key)) is None:
        earlier = (at for at, each in enumerate(causes) if (each.step, each.kind, each.status, each.pattern) == key)
        unused = (at for at, each in enumerate(causes) if not (each.count or each.number))
        place = next(chain(earlier, unused), len(causes))
        failure = replace(failure, number=causes[place].number if place < len(causes) else 0)
        step, kind, status, pattern = key
        message = "various errors, such as: " * (pattern == OTHERS) + failure.message[:1000]
        causes[place : place + 1] = [
            replace(failure, step=step, kind=kind, status=status, pattern=pattern, message=message, count=0, inner=[])
        ]
    causes[place].count += items
    for inner in failure.inner:
        count(inner, causes[place].inner, inner.count)
    return place
