"""Digests of values, for telling whether they have changed. Secrets and the project's location never count."""

import json
import os
import re
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec

from fanfold.journal.codec import Referable
from fanfold.journal.paths import Roots
from fanfold.journal.vault import Vault
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, LazyList

DIGEST_BYTES = 16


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


def digest_of(value: Any, vault: Vault, roots: Roots) -> int:
    """Never 0, which stands for a digest that is not known."""
    try:
        text = _text_of(value)
    except (TypeError, ValueError, RecursionError):  # such as half a character, or a key that JSON lacks
        text = ascii(value).encode()
    for neutral in (*vault.needles, *roots.spellings):
        text = text.replace(neutral, b"")
    return int.from_bytes(blake2b(text, digest_size=7).digest()) | 1
