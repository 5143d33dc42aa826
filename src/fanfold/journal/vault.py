"""Secrets: where they are read, and how they are kept out of everything that is stored or shown."""

import json
import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, quote_plus, unquote

from fanfold.errors import DataError
from fanfold.values import SECRET_PREFIX, secret_variable

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text, and hide nothing

Reference = tuple[str, int]  # a secret's name, and which of its spellings


def spellings(secret: str) -> list[str]:
    """The secret as it looks inside a URL or JSON text, and line by line as a log sees it."""
    escaped = [quote(secret, safe=""), quote(secret), quote_plus(secret), json.dumps(secret)[1:-1]]
    return [secret, *escaped, *(line.strip() for line in secret.splitlines())]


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
        return self._pattern.sub(MASK, text) if self._pattern else text

    def split(self, text: str) -> list[str | Reference]:
        """The text in pieces, with a reference where a secret stood."""
        pieces = self._pattern.split(text) if self._pattern else [text]
        return [self._references[piece] if place % 2 else piece for place, piece in enumerate(pieces)]

    def resolve(self, name: str, spelling: int) -> str:
        known = spellings(self._passwords.get(name) or self.read(name)) if name else [MASK]
        return known[spelling if spelling < len(known) else 0]

    def _watch(self, name: str, secret: str) -> None:
        for number, spelling in enumerate(spellings(secret.encode(errors="replace").decode())):
            if len(spelling) >= SHORTEST_SECRET:
                self._references.setdefault(spelling, (name, number))
        if longest_first := sorted(self._references, key=len, reverse=True):
            self.needles[:] = [spelling.encode() for spelling in longest_first]
            self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
