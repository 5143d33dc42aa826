"""The local copies of the remote files of a fan-out's items."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fanfold.errors import Failure
from fanfold.storage.remote_file import Copies, RemoteFile, fetch, keeping_copies
from fanfold.values import MAX_VALUE_BYTES, files_in


class ItemCopies:
    """A template that reads a remote file holds up the event loop. Once one has, items' files are fetched ahead."""

    def __init__(self, folder_prefix: str) -> None:
        self.fetches_ahead = False
        self._folder_prefix = folder_prefix
        self._loop_thread = threading.get_ident()
        self._running: dict[Copies, Any] = {}

    @contextmanager
    def of(self, index: int, item: Any) -> Iterator[None]:
        """Those that the item makes are removed when it ends."""
        with keeping_copies(f"{self._folder_prefix}-{index}", item) as copies:
            copies.on_fetching, self._running[copies] = self._on_fetching, item
            try:
                yield
            finally:
                del self._running[copies]

    async def fetch_ahead(self, item: Any) -> None:
        with suppress(Failure):  # the step that needs the file says so
            await fetch(_readable(item))

    def _on_fetching(self) -> None:
        if threading.get_ident() == self._loop_thread and not self.fetches_ahead:
            self.fetches_ahead = True
            for file in _readable(list(self._running.values())):
                file.start_fetching()


def _readable(value: Any) -> Iterator[RemoteFile]:
    return (file for file in files_in(value) if isinstance(file, RemoteFile) and file.size <= MAX_VALUE_BYTES)
