"""A fan-out's rows to a file, for `save` and for `results -o`."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from fanfold import sinks, sources
from fanfold.engine.fanout import targets
from fanfold.engine.replay import ReplayState
from fanfold.errors import SourceError, UsageError
from fanfold.journal import FanOut, Journal, Part, Reader
from fanfold.plan import Save, Step
from fanfold.storage.files import resolve
from fanfold.storage.uris import is_uri
from fanfold.tasks.threads import Threads
from fanfold.templates import HOST
from fanfold.values import Row, Scope

Pages = Callable[[], Iterator[list[Row]]]


def layout_of(fanout: FanOut) -> sources.Layout:
    return msgspec.convert(fanout.shape.layout, sources.Layout)


async def target_of(to: Save, step: Step, fanout: FanOut, replay: ReplayState, scope: Scope) -> str:
    """Settled before any item starts. Saving elsewhere is no edit of the fan-out."""
    own = msgspec.structs.replace(step, digest=to.digest, version=0, reads=to.reads)
    latest = replay.latest
    target = resolve(replay.decide(replay.prefix + step.id, Part.SAVE_PATH, own, to.path, scope), scope[HOST].folder)
    replay.latest = latest
    with _as_source_error():
        if not is_uri(target):
            sinks.check_target(target)
        elif fanout.has_work:
            await asyncio.to_thread(sinks.check_target, target)
    claim_target(to, fanout, target, replay)
    return target


def claim_target(to: Save, fanout: FanOut, target: str, replay: ReplayState) -> None:
    with _as_source_error():
        targets.claim(replay.run, fanout, target, to.spares)


async def save(to: Save, fanout: FanOut, target: str, path: str, replay: ReplayState) -> None:
    journal = replay.run.journal
    name = journal.roots.shorten(target)
    saved = [name, fanout.id, fanout.tally.revision, *fanout.tally.counts]
    if replay.recall_marker(path, Part.SAVED) == saved and not _was_lost(target, journal):
        return
    if replay.cancelling:
        raise asyncio.CancelledError

    def write(place: str) -> tuple[sinks.Changes, str | None]:
        with Reader(journal.path) as reader, _as_source_error():  # without a vault, so secrets are masked
            return _write(reader, fanout, place, partial(reader.rows, fanout), to.exact), targets.stamp_of(place)

    await journal.committed()
    async with Threads() as thread:
        for place, stamp in targets.candidates(replay.run, target):
            if await thread.submit(targets.may_replace, place, stamp):
                break
        changes, stamp = await thread.submit(write, place)
    targets.note_written(replay.run, fanout, target, place, stamp)
    replay.mark(path, Part.SAVED, saved)
    name, notices = journal.roots.shorten(place), changes.notices(os.path.basename(place))
    if place != target:
        why = "the run has read it" if targets.was_read(replay.run, target) else "it has changed since the run saved it"
        notices.append(f"{os.path.basename(target)} was kept, since {why}. The results are in {name}.")
    if replay.fanout:  # the summary lists only the files of the outermost fan-outs
        for notice in notices:
            replay.log("warning", path, notice)
    else:
        journal.metadata.altered = journal.metadata.altered | {name: notices}
        others = (each for each in journal.metadata.saved if journal.roots.expand(each) not in (target, place))
        journal.metadata.saved = [*others, name]


def save_again_if_lost(journal: Journal, *, exact: bool) -> None:
    """For a run that has ended, and has one fan-out and no later step that could have changed or moved its file."""
    for target in map(journal.roots.expand, journal.metadata.saved):
        if _was_lost(target, journal):
            with Reader(journal.path) as reader:  # without a vault, so secrets are masked
                (fanout,) = reader.outermost_fanouts()
                export_rows(reader, fanout, target, exact=exact)
            targets.note_rewritten(journal, fanout, target)
            journal.commit()


def _was_lost(target: str, journal: Journal) -> bool:
    """With the machine that saved it."""
    return journal.metadata.moves > 0 and not is_uri(target) and not os.path.exists(target)


@contextmanager
def _as_source_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise SourceError(str(error)) from None


def export_rows(
    reader: Reader,
    fanout: FanOut,
    path: str,
    *,
    exact: bool = False,
    failed: bool = False,
    pages: Pages | None = None,
) -> sinks.Changes:
    """`pages` gives the rows, if they are neither all nor the failed ones."""
    with _as_source_error():
        sinks.check_target(path)
        targets.check_export(reader, fanout, path)
    read: Callable[[FanOut], Iterator[list[Row]]] = reader.failed_rows if failed else reader.rows
    return _write(reader, fanout, path, pages or partial(read, fanout), exact)


def _write(reader: Reader, fanout: FanOut, path: str, pages: Pages, exact: bool) -> sinks.Changes:
    reader.codec.has_masked = False
    batched = fanout.shape.records is not None
    changes = sinks.write_results(
        path,
        pages,
        layout_of(fanout),
        batched=batched,
        exact=exact,
        result_type=reader.result_type(fanout),
    )
    changes.masked = reader.codec.has_masked
    return changes
