"""On both sides: files as a series of crates, so that neither side nor the scheduler ever holds a large one whole."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

CRATE_BYTES = 4 << 20
CARRY_ON_BYTES = 512 << 10  # files that come to no more than this go inside the call or the reply


class Load(NamedTuple):
    path: str
    name: str  # on the other side, under its root
    start: int = 0


class Piece(NamedTuple):
    name: str
    data: bytes
    closing: tuple[int, int] | None  # of a file's last piece: its mode and the time of its last change


Crate = list[Piece]


def carry_on(loads: list[Load]) -> Crate | None:
    """All the files, unless they are so large that they must go from dock to dock."""
    if sum(os.path.getsize(load.path) - load.start for load in loads) > CARRY_ON_BYTES:
        return None
    return [piece for crate in _crates(loads) for piece in crate]


def unload(crate: Crate, root: str) -> None:
    for name, data, closing in crate:
        path = root + os.path.normpath("/" + name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(data)
        if closing:
            os.chmod(path, closing[0] & 0o777)
            os.utime(path, ns=(closing[1], closing[1]))


class Dock:
    """One side of a transfer. The two sides swap crates until both are empty."""

    def __init__(self, root: str, outgoing: Iterable[Load]) -> None:
        self._root, self._outgoing = root, _crates(outgoing)

    def swap(self, crate: Crate) -> Crate:
        unload(crate, self._root)
        return next(self._outgoing, [])


def _crates(loads: Iterable[Load]) -> Iterator[Crate]:
    crate: Crate = []
    room = CRATE_BYTES
    for path, name, start in loads:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            file.seek(start)
            while len(data := file.read(room)) == room:
                yield [*crate, Piece(name, data, None)]
                crate, room = [], CRATE_BYTES
        crate.append(Piece(name, data, (status.st_mode, status.st_mtime_ns)))
        room -= len(data)
    if crate:
        yield crate
