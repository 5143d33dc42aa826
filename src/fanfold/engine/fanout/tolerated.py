"""Why inner items have failed where that did not fail the outer item."""

from fanfold.journal import FanOut, Journal, State, causes
from fanfold.journal.records import Cause, item_key


def note_tolerated(journal: Journal, outer: FanOut) -> None:
    """Summed anew at each end, since a retry may have mended some."""
    if not (outer.tally.counts[State.WARNED] or outer.tally.tolerated):
        return
    failed: dict[str, list[Cause]] = {}
    for inner in journal.inner_fanouts(outer):
        failed.pop(inner.shape.address, None)  # the step has read its source again
        if inner.failed:
            failed[inner.shape.address] = inner.causes
    found: list[Cause] = []
    for address, its_causes in failed.items():
        index = int(address.removeprefix(f"{outer.shape.address}[").partition("]")[0])
        if journal.query("SELECT state FROM items WHERE key = ?", item_key(outer.id) + index) == [(State.WARNED,)]:
            for cause in its_causes:
                if not cause.inner:  # else that fan-out has its own turn
                    cause.index = index
                    causes.count(cause, found, cause.count)
    outer.tally.tolerated = sorted(found, key=lambda cause: -cause.count)
    journal.touch(outer)
