"""Compressed files. The name or the first bytes say how a file is packed."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from io import BufferedReader, RawIOBase
from typing import IO, Any

from msgspec import Struct

from fanfold.errors import SourceError
from fanfold.sources.opened import BLOCK_BYTES


class _Method(Struct, frozen=True):
    name: str
    magic: bytes  # a regular expression
    module: str


_METHODS = {
    ".gz": _Method("gzip", rb"\x1f\x8b", "gzip"),
    ".bz2": _Method("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2"),
    ".xz": _Method("xz", rb"\xfd7zXZ\x00", "lzma"),
    ".zst": _Method(
        "Zstandard", rb"\x28\xb5\x2f\xfd", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    ),
}
_ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}

Fail = Callable[[str], SourceError]


@contextmanager
def unpacked(raw: BufferedReader, name: str, fail: Fail) -> Iterator[tuple[BufferedReader, str]]:
    """The content and its name, which has the suffix of its format. The content is `raw` itself if it is not packed."""
    stem, suffix = os.path.splitext(name.lower())
    name = stem if suffix in (*_METHODS, ".zip") else name
    head = raw.peek(10)
    method = next((each for each in _METHODS.values() if re.match(each.magic, head)), _METHODS.get(suffix))
    with ExitStack() as stack:
        if head and method:
            packed = stack.enter_context(import_module(method.module).open(raw))
            yield BufferedReader(_Checked(packed, method.name, fail), BLOCK_BYTES), name
        elif head.startswith(_ZIP_MAGIC) or (head and suffix == ".zip"):
            yield _zip_member(raw, name, fail, stack)
        else:
            yield raw, name


def _zip_member(raw: BufferedReader, name: str, fail: Fail, stack: ExitStack) -> tuple[BufferedReader, str]:
    """Its only file. A workbook is a zip archive too, and stays as it is."""
    import shutil
    import tempfile
    import zipfile

    if not raw.seekable():  # its directory is at its end
        copy = stack.enter_context(tempfile.TemporaryFile(prefix="fanfold-", buffering=0))  # noqa: SIM115
        shutil.copyfileobj(raw, copy)
        raw = BufferedReader(copy)
    try:
        archive = stack.enter_context(zipfile.ZipFile(raw))
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            raw.seek(0)
            return raw, name
        # A Mac adds files of its own to every archive.
        names = [each for each in archive.namelist() if not re.search(r"^__MACOSX/|(^|/)\.DS_Store$|/$", each)]
        if len(names) != 1:
            listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            raise fail(f"the archive holds {len(names)} files ({listed}), not one. Unpack it, and name one or a glob.")
        member = stack.enter_context(archive.open(names[0]))
    except zipfile.BadZipFile as error:
        raise _damaged("zip", error, fail) from None
    except RuntimeError:  # it has a password, or a rare kind of compression
        raise fail("the archive has a password, or is packed in a way that is not read. Unpack it first.") from None
    return BufferedReader(_Checked(member, "zip", fail), BLOCK_BYTES), names[0]


def _damaged(method: str, error: Exception, fail: Fail) -> SourceError:
    return fail(f"not a whole {method} file ({error}). Fetch or compress it again.")


class _Checked(RawIOBase):
    """Each library has errors of its own for damage. Here they are told from those of the format's reader."""

    def __init__(self, packed: IO[bytes], method: str, fail: Fail) -> None:
        self._read: Callable[[int], bytes] = packed.read1  # type: ignore[attr-defined]
        self._method = method
        self._fail = fail

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(len(buffer))
        except Exception as error:
            raise _damaged(self._method, error, self._fail) from None
        buffer[: len(data)] = data
        return len(data)
