"""Taking the lock of a run that exists, here and in its state store if it has one."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from fanfold.journal import Journal, RunFolder, Vault
from fanfold.tasks import wait_for_orphans

if TYPE_CHECKING:
    from fanfold.replication.replica import Replica


class Ownership:
    """It lasts until `holding` is closed."""

    def __init__(self, folder: RunFolder, holding: ExitStack) -> None:
        self.holding, self._folder = holding, folder
        self._replica: Replica | None = None
        holding.enter_context(folder.owned())
        wait_for_orphans(folder.path)
        if folder.origin():
            from fanfold.replication import runs

            self._replica = holding.enter_context(runs.claimed(folder))
        self.idle_seconds = folder.idle_seconds()

    def journal(self, secrets: Mapping[str, str] = {}) -> Journal:
        """`secrets` stand in for those that the run has not kept on this disk."""
        if self._replica:
            self._replica.fetch_files()
        vault = Vault({**secrets, **self._folder.secrets()})
        journal = self.holding.enter_context(Journal(self._folder.database, vault))
        if self._replica:
            self._replica.follow(journal)
        return journal


def request_cancel(folder: RunFolder) -> None:
    if folder.origin() and not folder.is_live():
        from fanfold.replication import runs

        runs.request_cancel(folder)
    else:
        folder.request_cancel()
