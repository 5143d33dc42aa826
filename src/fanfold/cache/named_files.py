"""The state of the files that a path or a glob names."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from hashlib import blake2b
from pathlib import Path

_LARGEST_READ = 1 << 20  # a larger file counts by its size and time, and so do many files
_MOST_READ = 100


# What a run has shown of a file. Each is recorded in place of its content.
WRITTEN, READ, EDITED = b"written", b"read", b"edited"


@dataclass(slots=True)
class NamedFile:
    pattern: str
    signature: object  # when the run began
    counted: bytes  # the state under which its job's results are recorded
    before: bytes | None  # what earlier runs have shown
    recorded: bytes | None  # what its record says now
    changed: bool = False  # during this run
    left_alone: int | None = None  # of the first items to succeed, how many more did not see it change than did

    def cause_of_change(self) -> bytes:
        """Nothing says who wrote it. It was someone else if it was there, and items have run without changing it.

        A file that changes in two runs in a row is theirs all the same: they write it only now and then.
        """
        is_input = self.before == READ or (self.before is None and self.left_alone is not None and self.left_alone >= 0)
        return EDITED if self.signature and is_input else WRITTEN


def signature_of(pattern: str) -> list[tuple[str, int, int]]:
    """Quick, and differs after any write. Folders and devices do not count."""
    found = []
    for path in [pattern] if os.path.lexists(pattern) else sorted(glob(pattern, recursive=True)):
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                found.append((path, status.st_size, status.st_mtime_ns))
    return found


def content_of(pattern: str) -> bytes:
    """A digest that a copy of the files shares. Empty if there are none."""
    files, digest = signature_of(pattern), blake2b(digest_size=16)
    for path, size, modified in files:
        state = b"%d" % modified
        with suppress(OSError):
            if size <= _LARGEST_READ and len(files) <= _MOST_READ:
                state = Path(path).read_bytes()
        digest.update(b"%s\0%d\0%s" % (os.fsencode(os.path.basename(path)), size, state))
    return digest.digest() if files else b""
