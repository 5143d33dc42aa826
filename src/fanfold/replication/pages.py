"""A database's pages: taken from SQLite's write-ahead log or from the whole file, packed in blocks, and written back.

Pages say nothing of the SQL that changed them, so any write to the journal is replicated, and restoring runs no SQL.
Writing a page twice does no harm. So a snapshot may be newer than the commits that are written over it.
"""

import os
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import msgspec

from fanfold.journal import schema
from fanfold.replication.compression import zstd

BLOCK_BYTES = 1 << 20  # some twenty are in memory at once
_PACKING: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}

# As sqlite.org/fileformat.html has them. A frame belongs to the log only if its salt is the header's.
_HEADER = struct.Struct(">8xI4x8s8x")  # the size of a page, the salt
_FRAME = struct.Struct(">II8s8x")  # its page, the database's pages if it ends a commit, the salt


class Block(NamedTuple):
    numbers: Sequence[int]  # of its pages, from 1
    data: memoryview

    def pack(self) -> bytes:
        return zstd.compress(msgspec.msgpack.encode((list(self.numbers), self.data)), options=_PACKING)

    @classmethod
    def unpack(cls, packed: bytes) -> "Block":
        return cls(*msgspec.msgpack.decode(zstd.decompress(packed), type=tuple[list[int], memoryview]))

    def write(self, descriptor: int) -> None:
        size, done = len(self.data) // len(self.numbers), 0
        for shift, neighbours in groupby(number - place for place, number in enumerate(self.numbers)):
            end = done + len(list(neighbours)) * size
            while done < end:
                done += os.pwrite(descriptor, self.data[done:end], (shift - 1) * size + done)


class Frames(NamedTuple):
    """Those of one or more whole commits."""

    file: IO[bytes]
    page_bytes: int
    database_bytes: int

    def blocks(self) -> Iterator[Block]:
        frame_bytes = _FRAME.size + self.page_bytes
        with self.file:
            self.file.seek(0)
            while frames := memoryview(self.file.read(BLOCK_BYTES // self.page_bytes * frame_bytes)):
                starts = range(0, len(frames), frame_bytes)
                data = b"".join(frames[start + _FRAME.size : start + frame_bytes] for start in starts)
                yield Block([_FRAME.unpack_from(frames, start)[0] for start in starts], memoryview(data))


class LogTail:
    """Follows the log of a database that has one writer. That must call `take` after each commit, before it writes
    again, since its next write may start the log anew."""

    def __init__(self, database: Path) -> None:
        self._path = f"{database}-wal"
        self._salt, self._offset = b"", 0

    def take(self) -> Frames | None:
        with open(self._path, "rb", buffering=0) as log:  # SQLite keeps no lock on it, which closing would drop
            if len(header := log.read(_HEADER.size)) < _HEADER.size:
                return None
            page_bytes, salt = _HEADER.unpack(header)
            if salt != self._salt:
                self._salt, self._offset = salt, _HEADER.size
            start, pages = self._offset, 0
            for end, pages_then in self._commits(log.fileno(), _FRAME.size + page_bytes):
                self._offset, pages = end, pages_then
            if not pages:
                return None
            copy = SpooledTemporaryFile(BLOCK_BYTES, dir=os.path.dirname(self._path))  # noqa: SIM115
            while start < self._offset:
                start += copy.write(os.pread(log.fileno(), min(BLOCK_BYTES, self._offset - start), start))
        return Frames(copy, page_bytes, pages * page_bytes)

    def _commits(self, log: int, frame_bytes: int) -> Iterator[tuple[int, int]]:
        for start in range(self._offset, os.fstat(log).st_size - frame_bytes + 1, frame_bytes):
            _, pages, salt = _FRAME.unpack(os.pread(log, _FRAME.size, start))
            if salt != self._salt:
                return
            if pages:
                yield start + frame_bytes, pages


def snapshot(database: Path) -> Iterable[Block]:
    """All its pages as of one commit, while its writer goes on."""
    copy = database.with_name("snapshot.db")
    try:
        with closing(schema.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
            target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            source.backup(target)
            (page_bytes,), first = source.execute("PRAGMA page_size").fetchone(), 1
        with copy.open("rb") as file:
            while data := file.read(BLOCK_BYTES):
                yield Block(range(first, first := first + len(data) // page_bytes), memoryview(data))
    finally:
        copy.unlink(missing_ok=True)
