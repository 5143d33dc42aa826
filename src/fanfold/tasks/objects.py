"""What the `s3` and `files` tasks do alike with a store's objects. All of it blocks."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

from fanfold.storage import remote_file
from fanfold.storage.store import Download, Entry
from fanfold.values import File, to_text


def described(entry: Entry) -> dict[str, Any]:
    return {"key": entry.key, "etag": entry.etag, "size": entry.size, "modified": entry.modified}


def listing(
    entries: Iterable[Entry | str], matches: Callable[[str], object], limit: int | None, cancelled: Event
) -> dict[str, Any]:
    objects: list[dict[str, Any]] = []
    folders: list[str] = []
    for found in entries:
        if cancelled.is_set():
            break
        if isinstance(found, str):
            folders.append(found)
        elif matches(found.key) and (found.size or not found.key.endswith("/")):
            if len(objects) == limit:
                break
            objects.append(described(found))
    return {"objects": objects, "folders": folders}


def saved(download: Download, folder: Path, cancelled: Event) -> dict[str, Any]:
    entry, headers, _ = download
    path = folder / entry.key.rpartition("/")[2].encode()[-255:].decode(errors="ignore")
    try:
        remote_file.save(download, path, cancelled)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    about = {"file": File.at(path), **described(entry), "version": entry.version}
    own = {name: value for name, value in headers.items() if name.islower()}  # the standard headers have capitals
    return {**about, "content_type": headers.get("Content-Type"), "metadata": own}


def attributes(metadata: Mapping[str, Any] | None, content_type: str | None) -> dict[str, str]:
    found = {name: to_text(value) for name, value in (metadata or {}).items()}
    found |= {"Content-Type": content_type} if content_type else {}
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{text}", re.ASCII) for name, text in found.items()):
        raise ValueError("`metadata` and `content_type` take only printable ASCII, and names without spaces.")
    return found


def content(body: Any) -> Path | bytes:
    if isinstance(body, File) and not os.path.isfile(body):
        raise ValueError(f"there is no file {body} to upload.")
    return Path(body) if isinstance(body, File) else body if isinstance(body, bytes) else to_text(body).encode()
