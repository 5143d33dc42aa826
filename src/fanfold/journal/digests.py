"""Digests of values, for telling whether they have changed. Secrets and the project's location never count."""

import datetime as dt
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import msgspec

from fanfold.journal.codec import Referable
from fanfold.journal.paths import Roots
from fanfold.journal.vault import Vault
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, LazyList

DIGEST_BYTES = 16
_LIKE_TEXT = (bytes, dt.datetime, dt.date, dt.time, dt.timedelta, Decimal)


def digest_bytes(data: bytes) -> bytes:
    """Stored records and idempotency keys depend on it, so it must never change."""
    return blake2b(data, digest_size=DIGEST_BYTES).digest()


def _stand_in(value: Any) -> Any:
    if isinstance(value, Referable):
        return [value.reference, value.revision]
    if isinstance(value, RemoteFile):
        return [value.path, value.version]
    if isinstance(value, File):
        return [value.path, value.size, value.modified]
    if isinstance(value, (os.PathLike, str)):
        return str.__str__(os.fspath(value))
    return list(value) if isinstance(value, LazyList) else type(value).__name__


_encode = msgspec.json.Encoder(enc_hook=_stand_in).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_stand_in).encode
_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")  # in MessagePack, a float whose exponent is all ones


def _text_of(value: Any) -> bytes:
    """The quick encoder writes NaN and both infinities as null, so a value that may hold one takes the slow one."""
    text = _encode(value)
    with suppress(OverflowError):  # a whole number of more than 64 bits
        if b"null" not in text or not _NON_FINITE.search(_pack(value)):
            return text
    return json.dumps(msgspec.to_builtins(value, enc_hook=_stand_in), ensure_ascii=False).encode()


def _elements(value: Any) -> Any:
    return list(value) if isinstance(value, LazyList) and not isinstance(value, Referable) else None


def _lost_types(value: Any) -> bytes:
    """Where the value holds what JSON writes as text, though it is none. Mostly nowhere, which is quick to see."""
    typed = msgspec.to_builtins(value, builtin_types=_LIKE_TEXT, enc_hook=_elements)
    if typed == msgspec.to_builtins(value, str_keys=True, enc_hook=_elements):
        return b""
    return "".join(f"\0{place}{name}" for place, name in enumerate(_type_names(typed)) if name).encode()


def _type_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield "" if isinstance(key, str) else type(key).__name__
            yield from _type_names(member)
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _type_names(member)
    else:
        yield type(value).__name__ if isinstance(value, _LIKE_TEXT) else ""


def digest_of(value: Any, vault: Vault, roots: Roots) -> int:
    """Never 0, which stands for a digest that is not known."""
    try:
        text = _text_of(value) + _lost_types(value)
    except (TypeError, ValueError, RecursionError):  # such as half a character, or a key that JSON lacks
        text = ascii(value).encode()
    for neutral in (*vault.needles, *roots.spellings):
        text = text.replace(neutral, b"")
    return int.from_bytes(blake2b(text, digest_size=7).digest()) | 1
