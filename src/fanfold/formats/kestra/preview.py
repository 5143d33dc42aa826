"""What a page shows of a ForEachItem's batch, in place of its URI."""

import re
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.kestra import storage
from fanfold.templates import HOST

_BATCH = re.compile(r"(.+\.)(\d+)-(\d+)(-\w+)")


def batch_text(run_folder: Path, item: Any, most_bytes: int) -> str | None:
    """The start of the batch that the item names. None if it names none."""
    with suppress(DataError, OSError):
        stored = storage.find({HOST: SimpleNamespace(run_id=run_folder.name, run_folder=run_folder)}, item, "item")
        if found := _BATCH.fullmatch(stored.folder):
            name, start, stop, marks = found.groups()
            head = stored._replace(folder=f"{name}{start}-{min(int(stop), int(start) + most_bytes)}{marks}")
            return head.read().decode(errors="replace").rstrip() + "…" * (head != stored)
    return None
