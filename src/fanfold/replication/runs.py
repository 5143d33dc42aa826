"""What is done with the runs of a state store: finding, copying, claiming, cancelling and removing one."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from fanfold.errors import BusyError, UsageError
from fanfold.journal import Catalogue, RunFolder
from fanfold.replication.local_copy import restore_files, restore_journal
from fanfold.replication.log import RunLog
from fanfold.replication.place import Listing, StateStore
from fanfold.replication.replica import Replica
from fanfold.storage.store import Missing

_TRIES = 5  # to copy a run whose owner is compacting it


class StoredJob:
    """A job, and its latest run in a store."""

    def __init__(self, place: str, fingerprint: str) -> None:
        self.store, self._fingerprint = StateStore(place), fingerprint
        with self.store.refusing():
            self.store.probe()
            self.latest = self.store.latest_of(fingerprint)

    def latest_folder(self, catalogue: Catalogue) -> RunFolder:
        assert self.latest
        return folder_for(self.store, self.latest, catalogue)

    @contextmanager
    def new_run(self, folder: RunFolder, workflow: str) -> Iterator[Replica]:
        origin = folder.keep_origin(self.store.place, workflow, self._fingerprint)
        with Replica(RunLog(self.store, folder.id), folder, origin.disk) as replica:
            yield replica

    def add(self, folder: RunFolder, workflow: str) -> None:
        """After its first commit, so that whoever finds it can go on with it."""
        with self.store.refusing():
            self.store.add(folder.id, workflow, self._fingerprint, self.latest)


def find(place: str | os.PathLike[str], text: str | None, catalogue: Catalogue) -> RunFolder:
    return folder_for(store := StateStore(place), named(store, text), catalogue)


def all_of(place: str | os.PathLike[str], catalogue: Catalogue) -> Iterator[RunFolder]:
    """The newest first."""
    with (store := StateStore(place)).refusing():
        listings = store.listings()
    return (folder_for(store, listing, catalogue) for listing in listings)


def named(store: StateStore, text: str | None) -> Listing:
    """By either end of its id, or else the newest of the workflow that the text names. The default is the latest."""
    with store.refusing():
        listings = store.listings()
    newest = [each for each in listings if text in (None, each.workflow)][:1]
    found = newest or [each for each in listings if text and text in (each.run[: len(text)], each.run[-len(text) :])]
    if len(found) > 1:
        ids = ", ".join(each.run for each in found[:5])
        raise UsageError(f"{text!r} fits several runs: {ids}. Give more of the id.")
    if not found:
        raise UsageError(f"there is no run {f'{text!r}' if text else 'yet'} in the state store {store.place}.")
    return found[0]


def folder_for(store: StateStore, listing: Listing, catalogue: Catalogue) -> RunFolder:
    """It may hold no journal yet."""
    folder = catalogue.new_folder(listing.run)
    folder.keep_origin(store.place, listing.workflow, listing.job)
    return folder


def copy(folder: RunFolder, *, files: bool) -> bool:
    """Brings the folder up to date, and writes nothing to the store. Gives whether the run is live elsewhere."""
    log, disk = _log_of(folder)
    with suppress(BusyError), folder.locked(), log.store.refusing():  # its owner here has the newest
        for tries_left in reversed(range(_TRIES)):
            head = log.head()
            try:
                restore_journal(log, head.record, folder, disk)
                break
            except Missing:
                if not tries_left:
                    raise
        if files:
            restore_files(log, head.record, folder, disk)
        _list(folder)
        return head.is_live and not head.record.owner.startswith(disk)
    return False


@contextmanager
def claimed(folder: RunFolder) -> Iterator[Replica]:
    """For the holder of the folder's lock. Its journal is then the store's, and `fetch_files` brings the rest."""
    log, disk = _log_of(folder)
    with Replica(log, folder, disk) as replica:
        with log.store.refusing():
            replica.lease.claim(log.store.probe())
            log.store.delete([log.key("cancel")])
            restore_journal(log, replica.lease.last, folder, disk)
        _list(folder)
        replica.publish()  # what a killed owner has left
        yield replica


def request_cancel(folder: RunFolder) -> None:
    log, _ = _log_of(folder)
    with log.store.refusing():
        log.store.put(log.key("cancel"), b"")


def remove(place: str | os.PathLike[str], ids: Collection[str]) -> None:
    """Their shared records stay."""
    store = StateStore(place)
    with store.refusing():
        for listing in (each for each in store.listings() if each.run in ids):
            log = RunLog(store, listing.run)
            if log.head().is_live:
                raise BusyError(f"run {listing.run} is still going. Wait for it, or cancel it.")
            store.delete([listing.key])
            log.delete()


def _log_of(folder: RunFolder) -> tuple[RunLog, str]:
    origin = folder.origin()
    assert origin
    return RunLog(StateStore(origin.place), folder.id), origin.disk


def _list(folder: RunFolder) -> None:
    origin, catalogue = folder.origin(), Catalogue(folder.home)
    assert origin
    catalogue.add(folder.id, origin.workflow, origin.job)
    catalogue.update(folder.id, None)
