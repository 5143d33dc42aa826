"""A run's files in tar archives: those that its records name, and the changes to a folder that its steps work in."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO

import msgspec

from fanfold.journal import Vault
from fanfold.replication import redaction
from fanfold.replication.redaction import Redactor, Span

_SECRETS, _REMOVED = "FANFOLD.secrets", "FANFOLD.removed"  # a member's extended headers

Listing = dict[Path, tuple[int, ...]]  # what tells whether each entry of a folder has changed


def pack(root: Path, folders: Iterable[Path], archive: Path, vault: Vault) -> None:
    """For files that never change once they are recorded."""
    redactor = Redactor(vault, short_too=False)
    with tarfile.open(archive, "w", dereference=True) as tar:
        for folder in folders:
            for path in (folder, *folder.rglob("*")):
                _add(tar, root, path, redactor)


def pack_changes(root: Path, folder: Path, before: Listing, archive: Path, vault: Vault) -> Listing:
    """Without an earlier listing, the archive replaces the folder. Nobody reads these files as data."""
    redactor, now = Redactor(vault, short_too=True), dict(_listing(folder))
    with tarfile.open(archive, "w") as tar:
        removed = [path for path in before if path not in now or now[path][0] != before[path][0]]
        for path in reversed(removed) if before else [folder]:
            member = tarfile.TarInfo(str(path.relative_to(root)))
            member.pax_headers = {_REMOVED: "true"}
            tar.addfile(member)
        for path in (path for path in now if now[path] != before.get(path)):
            _add(tar, root, path, redactor)
    return now


def _listing(path: Path) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Its first number is an entry's kind."""
    with suppress(FileNotFoundError):
        found = path.lstat()
        yield path, (stat.S_IFMT(found.st_mode), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        for inner in sorted(path.iterdir()) if stat.S_ISDIR(found.st_mode) else ():
            yield from _listing(inner)


def _add(tar: tarfile.TarFile, root: Path, path: Path, redactor: Redactor) -> None:
    with suppress(FileNotFoundError), ExitStack() as closing:  # a task's scratch file, or a link to nothing
        tar.inodes.clear()  # type: ignore[attr-defined]  # or a second name of a file would have no content
        if not (member := tar.gettarinfo(path, str(path.relative_to(root)))):  # a socket
            return
        file: IO[bytes] | None = closing.enter_context(path.open("rb")) if member.isfile() else None
        if file and (spans := redactor.spans_in(file)):
            shutil.copyfileobj(file, copy := closing.enter_context(TemporaryFile(dir=root)))
            redaction.blank(copy, spans)
            file, member.pax_headers = copy, {_SECRETS: msgspec.json.encode(spans).decode()}
        tar.addfile(member, file)


def unpack(archive: Path, root: Path) -> None:
    with tarfile.open(archive, "r:") as tar:
        for member in tar:
            name = PurePath(member.name)
            if ".." in name.parts or not (path := root / name).parent.resolve().is_relative_to(root.resolve()):
                raise ValueError(f"{name} is outside the run's folder")
            if _REMOVED in member.pax_headers or path.is_symlink():
                _remove(path)
            if _REMOVED in member.pax_headers:
                continue
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif member.isfile() and (content := tar.extractfile(member)):
                spans = msgspec.json.decode(member.pax_headers.get(_SECRETS, "[]"), type=list[Span])
                redaction.note(root, member.name, spans)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o777 | 0o600)
                os.utime(path, (member.mtime, member.mtime))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
