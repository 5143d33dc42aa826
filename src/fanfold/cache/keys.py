"""When two requests are equal. Values of different types never are, and a secret counts by its name alone."""

import os
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.journal.vault import Vault
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, LazyList


def request_key(request: Any, files_in_sight: Iterable[File], vault: Vault) -> bytes:
    """A file whose path has been spliced into the request's text counts as if the request held it."""
    text = ascii(_plain(request, vault))
    named = sorted({ascii(_plain(file, vault)) for file in files_in_sight if _is_named(file, text)})
    return blake2b("".join([text, *named]).encode(), digest_size=20).digest()


def file_state(file: File) -> tuple[int, float]:
    """Its size and time today; for one that is not on this disk, as they were listed."""
    try:
        today = File.at(file.path)
    except OSError:
        today = file
    return today.size, today.modified.timestamp()


def _is_named(file: File, text: str) -> bool:
    # A command quotes a path, which may put something between any two of its words.
    return all(ascii(word)[1:-1] in text for word in os.path.basename(file.path).replace('"', "'").split("'"))


def _plain(value: Any, vault: Vault) -> Any:
    if isinstance(value, str):
        return vault.named(value)
    if isinstance(value, dict):
        return "map", [(_plain(key, vault), _plain(member, vault)) for key, member in value.items()]
    if isinstance(value, (list, tuple, LazyList)):
        return [_plain(member, vault) for member in value]
    if isinstance(value, Struct):
        return type(value).__qualname__, _plain(astuple(value), vault)
    if isinstance(value, RemoteFile) and value.version:
        return "file", value.path, value.version
    if isinstance(value, File):
        return "file", value.path, file_state(value)
    if isinstance(value, bytes):
        return "bytes", blake2b(value).digest()
    if callable(value):  # the step's version stands for its code
        return "function", getattr(value, "__qualname__", None)
    return type(value).__name__, repr(value)
