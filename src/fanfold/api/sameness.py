"""What makes two calls of `each` the same job: their folder, their function's name and their items."""

import os
from collections.abc import AsyncIterable, Iterable, Iterator, Sized
from contextlib import ExitStack, suppress
from hashlib import file_digest, sha256
from itertools import islice
from pathlib import Path
from typing import Any

from fanfold.engine import check_disk
from fanfold.errors import DataError, SourceError
from fanfold.journal.codec import Codec
from fanfold.tasks.python.annotations import types_of
from fanfold.tasks.python.plain import plain
from fanfold.tasks.python.source import source_digest
from fanfold.tasks.python.steps import captured, name_and_place, older_variables
from fanfold.values import frame_records

_CHUNK_BYTES = 1 << 20
_IN_MEMORY_BYTES = 8 << 20


def function_mark(function: Any) -> list[Any]:
    """A lambda has no name, so its text stands for one. The arguments of a partial belong to its name."""
    name, place = name_and_place(function)
    return [
        place,
        source_digest(function) if name == "lambda" else 0,
        captured(function, older_variables(function, function)) if hasattr(function, "func") else [],
    ]


def file_mark(path: Any, *, by_content: bool) -> str | None:
    """Only its content stays the same on another machine."""
    with suppress(OSError, TypeError, ValueError):
        if os.path.isfile(path := os.path.expanduser(path)):
            if by_content:
                with open(path, "rb") as file:
                    return file_digest(file, "sha256").hexdigest()
            found = os.stat(path)
            return f"{os.path.basename(path)} {found.st_size} {found.st_mtime_ns}"
    return None


def records_in(source: Any) -> Iterable[Any]:
    if isinstance(source, (set, frozenset)):  # its order differs from one process to the next
        return sorted(source, key=repr)
    if type(source) in (list, tuple, range):
        return source  # type: ignore[no-any-return]
    return map(_snapshot, source) if (records := frame_records(source)) is None else records


def items_for(function: Any, source: Any, *, batched: bool, lazy: bool) -> Any:
    """An iterable whose items will reach the function as they were when it gave them. `lazy`: it is not read ahead."""
    restorer = types_of(function).item if callable(function) else None
    if restorer and restorer.needs_marks():

        def keep(item: Any) -> Any:
            return _snapshot(restorer.marked([item])[0] if batched else restorer.marked(item))

    elif lazy and not isinstance(source, Sized):
        keep = _snapshot
    else:
        return source
    if isinstance(source, AsyncIterable):
        return (keep(item) async for item in source)
    items = map(keep, sorted(source, key=repr) if isinstance(source, (set, frozenset)) else source)
    return list(items) if isinstance(source, (list, tuple)) else items


def _snapshot(item: Any) -> Any:
    """Items are stored a chunk at a time, and a generator may change the object that it gave last and give it again."""
    try:
        return plain(item)
    except DataError:  # storing it says which item it is
        return item


def read_ahead(source: Any, home: Path, closing: ExitStack) -> tuple[Iterable[Any], str]:
    """The items, which may be readable only once, and a digest of them."""
    source = records_in(source)
    codec, digest = Codec(list, None), sha256()
    if type(source) in (list, tuple, range):
        for chunk in _packed(source, codec):
            digest.update(chunk)
        return source, digest.hexdigest()
    from tempfile import SpooledTemporaryFile

    folder = next(each for each in (home, *home.parents) if each.is_dir())  # the system's may be in memory
    spool, sizes = closing.enter_context(SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))), []  # noqa: SIM115
    for chunk in _packed(source, codec):
        digest.update(chunk)
        sizes.append(spool.write(chunk))
        check_disk(folder)
    spool.seek(0)
    return (item for size in sizes for item in codec.unpack(spool.read(size))), digest.hexdigest()


def _packed(items: Iterable[Any], codec: Codec) -> Iterator[bytes]:
    rest, count, start = iter(items), 8, 0
    while chunk := list(islice(rest, count)):
        try:
            data = codec.pack(chunk, limit=1 << 62)
        except DataError:
            for index, item in enumerate(chunk, start):
                try:
                    codec.pack(item)
                except DataError as error:
                    raise SourceError(f"item {index}: {error}") from None
            raise
        yield data
        start, count = start + len(chunk), max(1, min(4096, count * 8, count * _CHUNK_BYTES // len(data)))
