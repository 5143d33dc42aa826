"""Secrets: where they are read, and how they are kept out of everything that is stored or shown."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from os.path import commonprefix
from urllib.parse import quote, quote_plus, unquote
from zlib import crc32

from fanfold.errors import DataError, JournalError
from fanfold.values import SECRET_PREFIX, secret_variable

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text, and hide nothing
SURELY_NO_WORD = 16  # characters. A shorter secret may stand in data by chance, as `admin` does in an address
SHORTEST_PIECE = 8  # of a secret that is cut short with nothing to show for it but a closing quote

_DOTS = re.compile(r"\.\.\.|…")

Reference = tuple[str, int, int]  # a secret's name, which of its spellings, and its `_mark`


class SecretChanged(JournalError):
    """A record held what may have been data, and the secret that it matched has another value now."""


def _mark(secret: str) -> int:
    """Tells that a short secret has changed, in too few bits to tell what it is. 0 for a long one."""
    return 1 + crc32(secret.encode(errors="replace")) % 4000 if len(secret) < SURELY_NO_WORD else 0


def spellings(secret: str) -> list[str]:
    """The secret as it looks inside a URL or JSON text, line by line as a log sees it, and in a one-line message."""
    escaped = [quote(secret, safe=""), quote(secret), quote_plus(secret), json.dumps(secret)[1:-1]]
    in_messages = [repr(secret)[1:-1], " ".join(secret.split())]
    # Stored references hold a place in this list, so a new spelling goes last.
    return [secret, *escaped, *(line.strip() for line in secret.splitlines()), *in_messages]


def _pieces(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where a message has cut the secret short. Elsewhere a piece is ordinary text, as the `https://` of a URL is."""
    start = -1
    while (start := text.find(secret[:SHORTEST_SECRET], start + 1)) >= 0:
        end = start + len(commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
        closes = text[end : end + 1] in "'\"\n" and text[end - 1] not in " :,"  # else it opens a value in JSON
        if _DOTS.match(text, end - (text[end - 1] == ".")) or (closes and end - start >= SHORTEST_PIECE):
            yield start, end
    for dots in _DOTS.finditer(text):  # its start is cut off, as SQL errors do
        start = end = dots.end()
        while end < len(text) and text[start : end + 1] in secret:
            end += 1
        if end - start >= SHORTEST_PIECE:
            yield start, end


class Vault:
    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self.given: dict[str, str] = {}
        self.elsewhere: Callable[[str], str | None] = lambda name: None
        self.needles: list[bytes] = []
        self._passwords: dict[str, str] = {}  # of connections, by their variables
        self._references: dict[str, Reference] = {}
        self._pattern: re.Pattern[str] | None = None
        # Commands inherit the environment, so they can print a secret that no template asked for.
        for name, secret in os.environ.items():
            if name.startswith(SECRET_PREFIX):
                self._watch(name.removeprefix(SECRET_PREFIX), secret)
            elif name.startswith("FANFOLD_CONNECTION_") and (password := re.search(r"://[^/:@]*:(.+)@", secret)):
                self._passwords[name] = unquote(password[1])
                self._watch(name, self._passwords[name])
        self.give(given or {})

    def give(self, secrets: Mapping[str, str]) -> None:
        self.given.update(secrets)
        for name, secret in secrets.items():
            self._watch(name, secret)

    def hide(self, credential: str) -> None:
        """Mask it without keeping it: what held it reads as a mask from then on."""
        if credential not in self._references:
            self._watch("", credential)

    def read(self, name: str) -> str:
        secret = self.given.get(name) or os.environ.get(secret_variable(name)) or self.elsewhere(name)
        if not secret:
            raise DataError(
                f"the secret {name!r} is not set. Put it in the variable {secret_variable(name)}.", kind="secret"
            )
        if secret not in self._references:
            self._watch(name, secret)
        return secret

    def mask(self, text: str) -> str:
        """For messages and logs, so it also takes what is left of a secret where the text was cut."""
        if not self._pattern:
            return text
        found = [match.span() for match in self._pattern.finditer(text)]
        has_dots = "..." in text or "…" in text
        for secret in tuple(self._references):
            if has_dots or secret[:SHORTEST_PIECE] in text:
                found += _pieces(secret, text)
        kept, done = [], 0
        for start, end in sorted(found):
            if start >= done:
                kept += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*kept, text[done:]])

    def split(self, text: str) -> list[str | Reference]:
        """The text in pieces, with a reference where a secret stood."""
        pieces = self._pattern.split(text) if self._pattern else [text]
        return [self._references[piece] if place % 2 else piece for place, piece in enumerate(pieces)]

    def named(self, text: str) -> list[str | tuple[str, int]]:
        """The text in pieces, with a name where a secret stood. One that has none, such as an item's own, stays."""
        pieces = self._pattern.split(text) if self._pattern else [text]
        named: list[str | tuple[str, int]] = [pieces[0]]
        for secret, after in zip(pieces[1::2], pieces[2::2], strict=True):
            name, spelling, _ = self._references[secret]
            named += [(name, spelling), after] if name else [f"{named.pop()}{secret}{after}"]
        return named

    def resolve(self, name: str, spelling: int, mark: int = 0) -> str:
        if not name:
            return MASK
        secret = self._passwords.get(name) or self.read(name)
        if mark and mark != _mark(secret):
            raise SecretChanged(
                f"the run's data held the text of the secret {name!r}, which has changed since, so that text is not "
                "known any more. Give the secret its earlier value again, or start a new run with --fresh."
            )
        known = spellings(secret)
        return known[spelling if spelling < len(known) else 0]

    def _watch(self, name: str, secret: str) -> None:
        for number, spelling in enumerate(spellings(secret.encode(errors="replace").decode())):
            if len(spelling) >= SHORTEST_SECRET:
                self._references.setdefault(spelling, (name, number, _mark(secret) if name else 0))
        if longest_first := sorted(self._references, key=len, reverse=True):
            self.needles[:] = [spelling.encode() for spelling in longest_first]
            self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
