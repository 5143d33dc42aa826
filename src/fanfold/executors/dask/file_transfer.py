"""On both sides: files in batches of pieces, so that neither side nor the scheduler ever holds a large one whole."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

BATCH_BYTES = 4 << 20
INLINE_BYTES = 512 << 10  # files that come to no more than this go inside the call or its outcome


class Transfer(NamedTuple):
    path: str
    name: str  # on the other side, under its root
    start: int = 0


class Piece(NamedTuple):
    name: str
    data: bytes
    closing: tuple[int, int] | None  # of a file's last piece: its mode and the time of its last change


def read_inline(transfers: list[Transfer]) -> list[Piece] | None:
    """All the files, unless they are so large that they must go in batches."""
    if sum(os.path.getsize(transfer.path) - transfer.start for transfer in transfers) > INLINE_BYTES:
        return None
    return [piece for batch in read_batches(transfers) for piece in batch]


def read_batches(transfers: Iterable[Transfer]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    room = BATCH_BYTES
    for path, name, start in transfers:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            file.seek(start)
            while len(data := file.read(room)) == room:
                yield [*batch, Piece(name, data, None)]
                batch, room = [], BATCH_BYTES
        batch.append(Piece(name, data, (status.st_mode, status.st_mtime_ns)))
        room -= len(data)
    if batch:
        yield batch


def write(pieces: list[Piece], root: str) -> None:
    for name, data, closing in pieces:
        path = root + os.path.normpath("/" + name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(data)
        if closing:
            os.chmod(path, closing[0] & 0o777)
            os.utime(path, ns=(closing[1], closing[1]))
