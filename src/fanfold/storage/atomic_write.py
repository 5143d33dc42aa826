"""Writing a file so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path


def sync(path: Path) -> None:
    """Put a file on disk, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, must_lock: bool = False) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole and on disk.

    It lies in a hidden folder of a fixed name, with its writer's scratch files, so the next write clears what a
    kill left behind. The lock keeps two live writers from clearing each other's.
    """
    import fcntl
    import shutil

    scratch = path.with_name(f".{path.name[:60]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with nullcontext() if must_lock else suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(folder, fcntl.LOCK_EX)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        yield (draft := scratch / "draft")
        sync(draft)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
        os.fsync(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os.close(folder)
