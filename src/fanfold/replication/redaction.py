"""Keeps secrets out of the files that go to a state store, and puts them back on the machine that goes on.

A stored file has asterisks in a secret's place, and a list of those places. Beside a restored one, that list waits in a
note until the run has its secrets.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from fanfold.errors import DataError, UsageError
from fanfold.journal.vault import Reference, Vault
from fanfold.storage.atomic_write import replacing

NOTES = "redacted"  # in the run's folder
_BLOCK_BYTES = 1 << 20


class Span(NamedTuple):
    start: int
    stop: int
    secret: Reference


class Redactor:
    def __init__(self, vault: Vault, *, short_too: bool) -> None:
        self._secrets: dict[bytes, Reference] = {}
        for needle in list(vault.needles):  # the longest first
            match vault.split(needle.decode(), bool if short_too else None):
                case ["", (str(), int(), int()) as secret, ""]:
                    self._secrets[needle] = secret

    def spans_in(self, file: IO[bytes]) -> list[Span]:
        if not (self._secrets and os.fstat(file.fileno()).st_size):
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not (present := [needle for needle in self._secrets if content.find(needle) >= 0]):
                return []
            pattern = re.compile(b"|".join(map(re.escape, present)))
            return [Span(*found.span(), self._secrets[found[0]]) for found in pattern.finditer(content)]


def blank(file: IO[bytes], spans: list[Span]) -> None:
    for start, stop, _ in spans:
        file.seek(start)
        file.write(b"*" * (stop - start))
    file.seek(0)


def note(root: Path, name: str, spans: list[Span]) -> None:
    """Of the file that is restored under this name."""
    path = root / NOTES / blake2b(os.fsencode(name), digest_size=16).hexdigest()
    if spans:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(msgspec.msgpack.encode([os.fsencode(name), spans]))
    else:
        path.unlink(missing_ok=True)


def restore_secrets(root: Path, vault: Vault) -> None:
    for path in (root / NOTES).glob("*"):
        name, spans = msgspec.msgpack.decode(path.read_bytes(), type=tuple[bytes, list[Span]])
        try:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):  # a later task has removed it
                _fill_in(root / os.fsdecode(name), [span for span in spans if span.secret[0]], vault)
        except DataError as error:
            raise UsageError(f"nothing was run, since a file of the run holds a secret, and {error}") from None
        path.unlink()


def _fill_in(path: Path, spans: list[Span], vault: Vault) -> None:
    """A secret may have changed its length, so the file is written anew."""
    with path.open("rb") as old:
        if any(os.pread(old.fileno(), stop - start, start).strip(b"*") for start, stop, _ in spans):
            return  # a process that died before it removed the note has done it
        with _rewritten(path) as new:
            for start, stop, secret in spans:
                _copy(old, new, start)
                new.write(vault.resolve(*secret).encode())
                old.seek(stop)
            _copy(old, new, path.stat().st_size)


@contextmanager
def _rewritten(path: Path) -> Iterator[IO[bytes]]:
    before = path.stat()
    with replacing(path) as draft:
        with draft.open("wb") as file:
            yield file
        draft.chmod(before.st_mode)
        os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))


def _copy(old: IO[bytes], new: IO[bytes], stop: int) -> None:
    while block := old.read(min(_BLOCK_BYTES, stop - old.tell())):
        new.write(block)
