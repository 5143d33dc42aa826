"""A stored run's folder in the home. The store is the truth, and the folder is a copy that knows where that is."""

import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile

from fanfold.journal import RunFolder, schema, sync_tree
from fanfold.replication import archives
from fanfold.replication.log import Record, RunLog
from fanfold.replication.place import in_parallel
from fanfold.replication.redaction import NOTES

_UNPACKED = "unpacked"  # an empty file for each archive that has been
_NEVER_STALE = ("lock", "origin.json", "entry.json", "secrets.json", "answers.db", "files", "input", _UNPACKED, NOTES)


def restore_journal(log: RunLog, last: Record, folder: RunFolder, disk: str) -> None:
    """For the holder of the folder's lock."""
    with schema.guarded(folder.path):
        log.write_database(last, draft := folder.path / "restored.db")
        for path in folder.path.iterdir():
            # If the run has gone on elsewhere, whatever its steps keep changing here is out of date.
            is_stale = last.disk != disk and path.name not in _NEVER_STALE
            if path != draft and (is_stale or path.name.startswith(("journal.db-", "snapshot.db", "archive-"))):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        draft.replace(folder.database)


def restore_files(log: RunLog, last: Record, folder: RunFolder, disk: str) -> None:
    """Those that the folder lacks."""
    notes = folder.path / _UNPACKED
    stored = [] if last.disk == disk else [key.rpartition("/")[2] for key in log.store.keys(log.key("files/"))]
    with schema.guarded(folder.path):
        if names := [name for name in stored if not (notes / name).exists()]:
            notes.mkdir(exist_ok=True)
            list(in_parallel(lambda name: _fetch(log, log.key(f"files/{name}"), folder), names))
            sync_tree(folder.path)
            for name in names:
                (notes / name).touch()


def restore_working_folders(log: RunLog, last: Record, folder: RunFolder, disk: str) -> None:
    """For the run's new owner, after `restore_journal`. Each archive has the changes since the one before it."""
    with schema.guarded(folder.path):
        if keys := [] if last.disk == disk else log.store.keys(log.key("folders/")):
            for key in sorted(keys):
                _fetch(log, key, folder)
            sync_tree(folder.path)


def _fetch(log: RunLog, key: str, folder: RunFolder) -> None:
    with NamedTemporaryFile(dir=folder.path, prefix="archive-") as archive:
        log.store.download(key, Path(archive.name))
        archives.unpack(Path(archive.name), folder.path)
