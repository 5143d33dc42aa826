"""The files that a run's records name, in tar archives. They never change once they are recorded."""

import os
import shutil
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath


def pack(root: Path, folders: Iterable[Path], archive: Path) -> None:
    with tarfile.open(archive, "w", dereference=True) as tar:
        for folder in folders:
            for path in (folder, *folder.rglob("*")):
                with suppress(FileNotFoundError):  # a task's scratch file, or a link to nothing
                    tar.add(path, str(path.relative_to(root)), recursive=False)


def unpack(archive: Path, root: Path) -> None:
    with tarfile.open(archive, "r:") as tar:
        for member in tar:
            if (name := PurePath(member.name)).is_absolute() or ".." in name.parts:
                raise ValueError(f"{name} is outside the run's folder")
            path = root / name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile() and (content := tar.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o777 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
