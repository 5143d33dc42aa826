"""Secrets: where they are read, and how they are kept out of everything that is stored or shown.

Messages are masked. In values, a long secret is stored as a reference. A short one may stand in data by chance, so data
keeps its text, and only pages mask it; it becomes a reference only in what is private to the run, such as its workflow.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from os.path import commonprefix
from urllib.parse import quote, quote_plus, unquote
from zlib import crc32

from fanfold.errors import DataError, JournalError
from fanfold.patterns import lazy_pattern
from fanfold.values import SECRET_PREFIX, secret_variable, unset_secret

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text, and hide nothing
SURELY_NO_WORD = 16  # characters. A shorter secret may stand in data by chance, as `admin` does in an address
SHORTEST_PIECE = 8  # of a secret that is cut short with nothing to show for it but a closing quote

_DOTS = lazy_pattern(r"\.\.\.|…")

Reference = tuple[str, int, int]  # a secret's name, which of its spellings, and its `_mark`
Piece = str | Reference | tuple[str]  # the last is the text of a short secret, which data keeps
OF_INPUTS = ("input.", "request.")  # how the names of secrets that came with the inputs or the trigger begin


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
        self.is_served = False  # the run is
        self._inherited: dict[str, str] = {}  # the credentials in other variables of the environment
        self._references: dict[str, Reference] = {}
        self._long: set[str] = set()  # the spellings that cannot be data
        self._pattern: re.Pattern[str] | None = None
        self._long_pattern: re.Pattern[str] | None = None
        # Commands inherit the environment, so they can print a secret that no template asked for.
        for name, secret in os.environ.items():
            if name.startswith(SECRET_PREFIX):
                self._watch(name.removeprefix(SECRET_PREFIX), secret)
            elif name.startswith("FANFOLD_CONNECTION_") and (password := re.search(r"://[^/:@]*:(.+)@", secret)):
                self.inherit({name: unquote(password[1])})
        self.give(given or {})

    def give(self, secrets: Mapping[str, str]) -> None:
        for name, secret in secrets.items():
            if (earlier := self.given.get(name)) == secret:
                continue
            for spelling in set(spellings(earlier or "")) - self._long:  # data that holds it must not follow the change
                if self._references.get(spelling, ("",))[0] == name:
                    self._references[spelling] = "", 0, 0
            self.given[name] = secret
            self._watch(name, secret)

    def inherit(self, secrets: Mapping[str, str]) -> None:
        """Those that the environment brings anew to every command, so that the run need not keep them."""
        self._inherited.update(secrets)
        for name, secret in secrets.items():
            self._watch(name, secret)

    def hide(self, credential: str, *, made: bool = True) -> None:
        """Mask it without keeping it. One that was `made`, as a token is, is no word, and counts as long."""
        if credential not in self._references:
            if made and len(credential) >= SHORTEST_PIECE:
                self._long.add(credential)
            self._watch("", credential)

    def read(self, name: str) -> str:
        secret = self.given.get(name) or os.environ.get(secret_variable(name)) or self.elsewhere(name)
        if not secret and name.startswith("input."):
            raise DataError(
                f"the credential in the {name.replace('.', ' ', 1)} is not kept once a run has succeeded. "
                f"Put it (of a URL, the password alone) in the variable {secret_variable(name)}.",
                kind="secret",
            )
        if not secret:
            raise DataError(f"{unset_secret(name)}.", kind="secret")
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

    def split(self, text: str, is_private: Callable[[str], bool] | None = lambda name: False) -> list[Piece]:
        """The text in pieces. A long secret becomes a reference, and so does a short one whose name `is_private`.

        Without that, short ones are not looked for.
        """
        pieces: list[Piece] = []
        for place, part in enumerate(self._long_pattern.split(text) if self._long_pattern else [text]):
            if place % 2:
                pieces.append(self._references[part])
                continue
            for at, piece in enumerate(self._pattern.split(part) if self._pattern and is_private else [part]):
                if not at % 2:
                    pieces.append(piece)
                elif (name := self._references[piece][0]) and is_private and is_private(name):
                    pieces.append(self._references[piece])
                else:
                    pieces.append((piece,))
        return pieces

    def named(self, text: str) -> list[str | tuple[str, int]]:
        """The text in pieces, with a name where a secret stood. One that has none, such as an item's own, stays.

        So does one that a server's caller has sent, since the next caller's has the same name.
        """
        pieces = self._pattern.split(text) if self._pattern else [text]
        named: list[str | tuple[str, int]] = [pieces[0]]
        for secret, after in zip(pieces[1::2], pieces[2::2], strict=True):
            name, spelling, _ = self._references[secret]
            stays = not name or (self.is_served and name.startswith(OF_INPUTS))
            named += [f"{named.pop()}{secret}{after}"] if stays else [(name, spelling), after]
        return named

    def resolve(self, name: str, spelling: int, mark: int = 0) -> str:
        if not name:
            return MASK
        secret = self._inherited.get(name) or self.read(name)
        if mark and mark != _mark(secret):
            raise JournalError(
                f"the run's data held the text of the secret {name!r}, which has changed since, so that text is not "
                "known any more. Give the secret its earlier value again, or start a new run with --fresh."
            )
        known = spellings(secret)
        return known[spelling if spelling < len(known) else 0]

    def _watch(self, name: str, secret: str) -> None:
        for number, spelling in enumerate(spellings(secret.encode(errors="replace").decode())):
            if len(spelling) < SHORTEST_SECRET:
                continue
            known = self._references.get(spelling, ("",))[0]
            if not known or (name.startswith(OF_INPUTS) and not known.startswith(OF_INPUTS)):
                self._references[spelling] = name, number, _mark(secret) if name else 0
            if min(len(secret), len(spelling)) >= SURELY_NO_WORD:
                self._long.add(spelling)
        self.needles[:] = [spelling.encode() for spelling in sorted(self._references, key=len, reverse=True)]
        self._pattern, self._long_pattern = _any_of(self._references), _any_of(self._long)


def _any_of(texts: Iterable[str]) -> re.Pattern[str] | None:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first))})") if longest_first else None
