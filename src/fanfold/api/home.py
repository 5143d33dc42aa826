"""Finding, listing and removing the runs of a home."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import cast

from fanfold import units
from fanfold.api.batches import refuse_to_abandon
from fanfold.api.handle import Run
from fanfold.api.status import Status, is_done
from fanfold.api.view import Home, RunView
from fanfold.errors import BusyError, FanfoldError, UsageError
from fanfold.journal import Catalogue, Entry
from fanfold.tasks import wait_for_orphans


def get(run: RunView | str | None = None, *, home: Home = None, state_store: Home = None, files: bool = True) -> Run:
    """A run by its id, either end of its id, or its workflow's name. The default is the latest.

    One in a `state_store` is copied to the home as it stands now, with the `files` that its results name.
    """
    found = find(run, home, state_store)
    if state_store:
        from fanfold.replication.runs import copy

        found.live_elsewhere = copy(found.folder, files=files)
    return found


def find(run: RunView | str | None, home: Home, state_store: Home) -> Run:
    """One in a state store may have no journal here yet."""
    if isinstance(run, RunView) and not state_store:
        return Run.of(run)
    catalogue = Catalogue(home)
    if state_store:
        from fanfold.replication import runs

        if isinstance(run, RunView):
            return Run(run.catalogue, runs.find(state_store, run.id, run.catalogue).id, run.function)
        return Run(catalogue, runs.find(state_store, run, catalogue).id)
    assert not isinstance(run, RunView)
    found = catalogue.named(run) if run else catalogue.newest(1)
    if len(found) > 1:
        raise UsageError(f"{run!r} fits several runs: {', '.join(entry.id for entry in found)}. Give more of the id.")
    if not found:
        what = f"no run {run!r}" if run else "no run yet"
        raise UsageError(f"there is {what} in {catalogue.home}. Runs are kept per folder, or in $FANFOLD_HOME.")
    return Run(catalogue, found[0].id)


def runs(
    *,
    limit: int | None = None,
    state: str | None = None,
    labels: Mapping[str, str] | None = None,
    home: Home = None,
    state_store: Home = None,
) -> list[Status]:
    """The status of each run, without its outputs, the newest first."""
    catalogue = Catalogue(home)
    if state_store:
        statuses = _stored_statuses(state_store, catalogue)
    else:
        statuses = (_status(catalogue, entry) for entry in catalogue.newest(None if state or labels else limit))
    wanted = (status for status in statuses if state in (None, status["state"]) and _labelled(status, labels or {}))
    return list(islice(wanted, limit))


def _stored_statuses(place: str | os.PathLike[str], catalogue: Catalogue) -> Iterator[Status]:
    from fanfold.replication import runs

    for folder in runs.all_of(place, catalogue):
        run = Run(catalogue, folder.id)
        run.live_elsewhere = runs.copy(folder, files=False)
        yield run.status()


def _labelled(status: Status, wanted: Mapping[str, str]) -> bool:
    """A label of a run's children counts as the run's."""
    sets = [status["labels"], *status["child_labels"].values()]
    return all(any(labels.get(key) == value for labels in sets) for key, value in wanted.items())


def _status(catalogue: Catalogue, entry: Entry) -> Status:
    try:
        known = entry.summary or Run(catalogue, entry.id).status()
    except FanfoldError as error:  # one damaged run must not hide the others
        known = {
            "run": entry.id,
            "workflow": entry.workflow,
            "started": entry.started,
            "state": "failed",
            "error": str(error),
        }
        known |= {"fanouts": [], "ended": None, "labels": {}, "child_labels": {}, "served": False}
    return cast(Status, known)


def prune(
    named: Iterable[RunView | str] = (),
    *,
    all: bool = False,
    older_than: str | float = 0,
    keep: int = 0,
    dry_run: bool = False,
    home: Home = None,
    state_store: Home = None,
) -> list[str]:
    """Remove the runs named, or else those that succeeded (with `all`, any that is not live). Gives their ids."""
    catalogue = Catalogue(home)
    chosen = [find(run, home, state_store).id for run in named]
    before = _ago(older_than)
    listed = [] if chosen else runs(home=home, state_store=state_store)
    old = [each for each in listed[keep:] if (each["ended"] or each["started"]) <= before]
    unwanted = [each["run"] for each in old if is_done(each) or (all and each["state"] != "running")]
    removed = set(unwanted)
    for status in [each for each in old if each["run"] in removed] or _readable(chosen, home, state_store):
        refuse_to_abandon(status, "no run was removed")
    if dry_run:
        return chosen or unwanted
    if state_store:
        from fanfold.replication.runs import remove

        remove(state_store, chosen or unwanted)
    remove_runs(catalogue, chosen or unwanted)
    for folder in catalogue.unlisted():
        with suppress(BusyError, FileNotFoundError):
            if time.time() - folder.path.stat().st_mtime > 60:  # or it may be about to be locked
                remove_runs(catalogue, [folder.id])
    return chosen or unwanted


def _readable(ids: list[str], home: Home, state_store: Home) -> Iterator[Status]:
    for id in ids:
        with suppress(FanfoldError):  # a damaged run can be removed
            yield get(id, home=home, state_store=state_store, files=False).status()


def prune_cache(*, older_than: str | float = 0, dry_run: bool = False, home: Home = None) -> int:
    """Remove the outputs that steps with `cache` have left. Gives how many."""
    from fanfold import cache

    return cache.prune_cache(Catalogue(home).home, _ago(older_than), dry_run=dry_run)


def _ago(age: str | float) -> float:
    try:
        return time.time() - units.duration(age)
    except ValueError as error:
        raise UsageError(str(error)) from None


def remove_runs(catalogue: Catalogue, ids: Iterable[str]) -> None:
    removed = []
    try:
        for folder in map(catalogue.folder, ids):
            if folder.path.exists():
                with folder.owned():
                    wait_for_orphans(folder.path)
                    folder.remove()
            removed.append(folder.id)
    finally:
        if removed:
            catalogue.remove(removed)
