"""Values to bytes and back: MessagePack, with an extension type for all that it lacks. A secret becomes a reference."""

import datetime as dt
import os
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgpack
import msgspec

from fanfold.errors import DataError, JournalError
from fanfold.journal.paths import Roots
from fanfold.journal.vault import MASK, Vault
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import MAX_VALUE_BYTES, Array, File, LazyList, simplify

NOTHING = b"\xc0"  # a packed null
WITH_FOUND = b"\xc1"  # no packed value begins with it

_FILE, _LAZY, _SECRET, _ARRAY, _REMOTE_FILE = 10, 11, 12, 13, 14
_NATIVE = {str, bytes, bool, float, list, dict, type(None)}

# By extension code. A datetime is a date, so it comes first.
_AS_TEXT: list[tuple[type, Callable[[Any], str], Callable[[str], Any]]] = [
    (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    (dt.timedelta, lambda span: str(span // dt.timedelta.resolution), lambda text: int(text) * dt.timedelta.resolution),
    (Decimal, str, Decimal),
    (int, hex, lambda text: int(text, 16)),
]


IsPrivate = Callable[[str], bool]  # by its name, whether a short secret is stored as a reference too


def _none(name: str) -> bool:
    return False


class Referable(LazyList):
    """A lazy list of this run, which is stored as a reference and not as its elements."""

    reference: list[Any]

    @property
    def revision(self) -> int:
        """Changes when its elements do."""
        return 0

    def at_hand(self) -> list[Any] | None:
        """Its elements, if they are few and in memory."""
        return None


class Codec:
    """For one thread at a time. Without a vault it reads secrets as masks."""

    def __init__(self, follow: Callable[[list[Any]], Sequence[Any]], vault: Vault | None) -> None:
        self.roots: Roots | None = None  # without them, paths are stored whole
        self._follow = follow
        self._vault = vault
        self.extended = False  # the last value packed held a file, a lazy list or a secret
        self.has_masked = False
        self.masks_short_secrets = False  # as pages do. Data keeps them
        self.has_followed = False  # some value that was unpacked held a lazy list
        self._as_of_today = False
        self._copies_small_lists = False
        self._met_compound = False  # such as a tuple, which may have been a key
        self._needles = vault.needles if vault else []
        # This encoder, unlike msgspec's, hands dates and decimals over rather than turning them into text.
        self._encode = msgpack.Packer(default=self._extend, strict_types=True, buf_size=1024).pack
        self.unpack: Callable[[bytes], Any] = msgspec.msgpack.Decoder(ext_hook=self._restore).decode

    def pack(
        self,
        value: Any,
        limit: int = MAX_VALUE_BYTES,
        seal: bool = True,
        is_private: IsPrivate | None = _none,
        copies_small_lists: bool = False,
    ) -> bytes:
        """A copy of a lazy list saves each reader two queries. Its digest differs, so no checkpoint may hold one."""
        self._copies_small_lists = copies_small_lists
        self.extended = self._met_compound = False
        try:
            data: bytes = self._encode(value)
            if self._met_compound:
                _check_keys(value, data)
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(f"the value cannot be stored: {error}") from None
        if len(data) > limit:
            raise DataError(f"a value of {len(data) >> 20} MiB is over the limit of {limit >> 20} MiB. Use a file.")
        for needle in self._needles:
            if seal and needle in data:
                return self._encode(self._seal(self.unpack(data), is_private))  # type: ignore[no-any-return]
        return data

    def pack_private(self, value: Any) -> bytes:
        """For a value that no reader is given as data, and that can be worked out again."""
        return self.pack(value, is_private=bool)

    def unpack_setting(self, packed: bytes) -> Any:
        """What the run was started with. The credentials that were given in it may have been mended since."""
        self._as_of_today = True
        try:
            return self.unpack(packed)
        finally:
            self._as_of_today = False

    def pack_with_found(self, value: Any, found: list[Any]) -> bytes:
        """For a value that outlives its run, with the items that were found along with it."""
        return WITH_FOUND + self.pack([value, found]) if found else self.pack(value)

    def unpack_with_found(self, packed: bytes) -> tuple[Any, list[Any]]:
        value, found = self.unpack(packed[1:]) if packed.startswith(WITH_FOUND) else (self.unpack(packed), [])
        return value, found

    def unpack_all(self, packed: Sequence[bytes]) -> list[Any]:
        return self.unpack(b"\xdd" + len(packed).to_bytes(4) + b"".join(packed))  # type: ignore[no-any-return]

    def _extend(self, value: Any) -> Any:
        if isinstance(value, RemoteFile):
            uri = self._vault.split(value.path) if self._vault else [value.path]  # its query may hold a secret
            fields = [uri, value.size, value.modified.isoformat(), value.mime_type, value.root, value.version]
            return self._ext(_REMOTE_FILE, fields)
        if isinstance(value, File):
            return self._ext(_FILE, self._file_fields(value))
        if isinstance(value, Referable):
            return (self._copies_small_lists and value.at_hand()) or self._ext(_LAZY, value.reference)
        if type(value) is Array:
            data = value.to_bytes()
            return list(value) if data is None else msgpack.ExtType(_ARRAY, msgspec.msgpack.encode([value.dtype, data]))
        for code, (kind, write, _) in enumerate(_AS_TEXT):
            # A subclass of int may be an enum, and pandas' missing time is a datetime that is not equal to itself.
            if type(value) is kind or (kind is not int and isinstance(value, kind) and value == value):
                return msgpack.ExtType(code, write(value).encode())
        simpler = simplify(value)
        self._met_compound |= type(simpler) in (list, dict) and type(value).__hash__ is not None
        native = type(simpler) in _NATIVE or (type(simpler) is int and simpler.bit_length() < 64)
        return simpler if native else self._extend(simpler)

    def _restore(self, code: int, data: memoryview) -> Any:
        if code < len(_AS_TEXT):
            return _AS_TEXT[code][2](str(data, "ascii"))
        fields = msgspec.msgpack.decode(data)
        if code == _FILE:
            return self._file(*fields)
        if code == _REMOTE_FILE:
            uri, size, modified, *rest = fields
            return RemoteFile(self._joined(uri), size, dt.datetime.fromisoformat(modified), *rest)
        if code == _ARRAY:
            return Array.from_bytes(fields[1], fields[0])
        if code == _LAZY:
            self.has_followed = True
            return self._follow(fields)
        binary, pieces = fields
        text = self._joined(pieces)
        return text.encode("latin-1", "replace") if binary else text

    def _joined(self, pieces: list[Any]) -> str:
        return "".join(piece if isinstance(piece, str) else self._text_of(piece) for piece in pieces)

    def _text_of(self, secret: list[Any]) -> str:
        if len(secret) > 1:
            return self._reveal(*secret)
        if self._vault:  # the secret may have changed since, and digests must go on leaving this text out
            self._vault.hide(secret[0], made=False)
        return MASK if self.masks_short_secrets else str(secret[0])

    def _file_fields(self, file: File) -> list[Any]:
        root, path = self.roots.split(file.path) if self.roots else (0, file.path)
        fields = [os.fsencode(path), file.size, file.modified.isoformat(), file.mime_type]
        below = len(file.path) - len(file.root) if self.roots and file.root is not None else None
        return [*fields, root, below] if root or below else fields

    def _file(
        self, path: bytes, size: int, modified: str, mime_type: str | None, root: int = 0, below: int | None = None
    ) -> File:
        """`below` is how much of the path lies below the fixed part of its glob."""
        whole = self.roots.join(root, os.fsdecode(path)) if self.roots else os.fsdecode(path)
        return File(whole, size, dt.datetime.fromisoformat(modified), mime_type, whole[:-below] if below else None)

    def _reveal(self, name: str, spelling: int, mark: int = 0) -> str:
        if not self._vault:
            self.has_masked = True
            return MASK
        try:
            may_change = self._as_of_today and name in self._vault.given
            return self._vault.resolve(name, spelling, 0 if may_change else mark)
        except DataError as error:
            raise JournalError(f"the run's records refer to a secret, but {error}") from None

    def _seal(self, value: Any, is_private: IsPrivate | None) -> Any:
        if isinstance(value, str | bytes) and self._vault:
            pieces = self._vault.split(value if isinstance(value, str) else value.decode("latin-1"), is_private)
            return self._ext(_SECRET, [isinstance(value, bytes), pieces]) if len(pieces) > 1 else value
        if isinstance(value, dict):
            return {self._seal(key, is_private): self._seal(member, is_private) for key, member in value.items()}
        return [self._seal(member, is_private) for member in value] if type(value) is list else value

    def _ext(self, code: int, fields: list[Any]) -> Any:
        self.extended = True
        return msgpack.ExtType(code, msgspec.msgpack.encode(fields))


def _check_keys(value: Any, packed: bytes) -> None:
    try:
        msgpack.unpackb(packed, strict_map_key=False)  # much quicker than a walk, which is needed only for the name
    except TypeError:
        kind = type(next(_compound_keys(value), ())).__name__
        raise DataError(f"a map with a {kind} as a key cannot be stored. Use text or numbers as keys.") from None


def _compound_keys(value: Any) -> Iterator[Any]:
    if isinstance(value := _simplified(value), dict):
        yield from (key for key in value if isinstance(_simplified(key), list | dict))
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _compound_keys(member)


def _simplified(value: Any) -> Any:
    try:
        return None if isinstance(value, LazyList) else simplify(value)
    except DataError:  # it is stored as it is
        return None
