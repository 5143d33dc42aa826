"""Values cut down to what a person reads."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec

from fanfold.values import File, is_number, to_json, to_text

Mask = Callable[[str, str], str]  # from a text and the key that it is under, to what may be shown


def _as_it_is(text: str, key: str) -> str:
    return text


def line(value: Any, width: int = 160, mask: Mask = _as_it_is) -> str:
    """On one line. A record reads as its fields, without JSON's punctuation."""
    value = Clipper(width, members=12, nodes=40, mask=mask).clip(value)
    if isinstance(value, dict) and value:
        text = " · ".join(f"{key}: {to_text(member)}" for key, member in value.items() if member not in (None, ""))
    else:
        text = to_text(value)
    return _cut(text.strip().replace("\n", " "), width)


def block(value: Any, mask: Mask = _as_it_is) -> str:
    """Text as it is, and anything else as indented JSON."""
    value = Clipper(10_000, members=100, nodes=1000, mask=mask).clip(value)
    return value if isinstance(value, str) else msgspec.json.format(to_json(value)).decode()


class Clipper:
    def __init__(self, width: int, *, members: int, nodes: int, mask: Mask = _as_it_is) -> None:
        self._width, self._members, self._left, self._mask = width, members, nodes, mask
        self.files: list[File] = []
        self.uris: list[str] = []
        self.binaries: list[tuple[str, bytes]] = []  # each with its key

    def clip(self, value: Any, key: str = "") -> Any:
        self._left -= 1
        if isinstance(value, bytes):
            self.binaries.append((key, value))
            return f"({len(value):,} bytes)"
        if isinstance(value, File):
            self.files.append(value)
        elif isinstance(value, str) and ":///" in value[:20]:
            self.uris.append(value)
        if isinstance(value, str | File):
            text = str(value)[: self._width + 1000].encode(errors="replace").decode()  # so that no secret is cut
            return _cut(self._mask(text, key), self._width)
        if is_number(value) and (shown_text := self._mask(str(value), key)) != str(value):
            return shown_text
        if not isinstance(value, Mapping | Sequence):
            return value
        shown = max(0, min(self._members, self._left))
        rest = f"{len(value) - shown:,} more" if len(value) > shown else None
        if isinstance(value, Mapping):
            members = islice(value.items(), shown)
            kept = {to_text(self.clip(name)): self.clip(member, to_text(name)) for name, member in members}
            return kept | {"…": rest} if rest else kept
        return [*(self.clip(member, key) for member in islice(value, shown)), *([f"… {rest}"] if rest else [])]


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
