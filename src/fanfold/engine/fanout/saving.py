"""A fan-out's rows to a file, for `save` and for `results -o`."""

import asyncio
import os
from collections.abc import Callable, Iterator

import msgspec

from fanfold import sinks, sources
from fanfold.engine.replay import ReplayState
from fanfold.errors import SourceError, UsageError
from fanfold.journal import FanOut, Journal, Part, Reader
from fanfold.plan import Save, Step
from fanfold.storage.files import resolve
from fanfold.storage.uris import is_uri
from fanfold.tasks.threads import Threads
from fanfold.templates import HOST
from fanfold.values import File, Row, Scope


def layout_of(fanout: FanOut) -> sources.Layout:
    return msgspec.convert(fanout.shape.layout, sources.Layout)


async def target_of(to: Save, step: Step, fanout: FanOut, replay: ReplayState, scope: Scope) -> str:
    """Settled before any item starts. Saving elsewhere is no edit of the fan-out."""
    own = msgspec.structs.replace(step, digest=to.digest, version=0, reads=to.reads)
    latest = replay.latest
    target = resolve(replay.decide(replay.prefix + step.id, Part.SAVE_PATH, own, to.path, scope), scope[HOST].folder)
    replay.latest = latest
    if not is_uri(target):
        _check_writable(target)
    elif fanout.has_work:
        await asyncio.to_thread(_check_writable, target)
    _check_not_source(replay.run.journal, fanout, target)
    return target


async def save(to: Save, fanout: FanOut, target: str, path: str, replay: ReplayState) -> None:
    journal = replay.run.journal
    name = journal.roots.shorten(target)
    saved = [name, fanout.id, fanout.tally.revision, *fanout.tally.counts]
    if replay.recall_marker(path, Part.SAVED) == saved and not _was_lost(target, journal):
        return
    if replay.cancelling:
        raise asyncio.CancelledError

    def write() -> sinks.Changes:
        with Reader(journal.path) as reader:  # without a vault, so secrets are masked
            return export_rows(reader, fanout, target, exact=to.exact)

    await journal.committed()
    async with Threads() as thread:
        changes = await thread.submit(write)
    replay.mark(path, Part.SAVED, saved)
    notices = changes.notices(os.path.basename(target))
    if replay.fanout:  # the summary lists only the files of the outermost fan-outs
        for notice in notices:
            replay.log("warning", path, notice)
    else:
        journal.metadata.altered = journal.metadata.altered | {name: notices}
        journal.metadata.saved = list(dict.fromkeys([*journal.metadata.saved, name]))


def _was_lost(target: str, journal: Journal) -> bool:
    """With the machine that saved it."""
    return journal.metadata.moves > 0 and not is_uri(target) and not os.path.exists(target)


def _check_writable(path: str) -> None:
    try:
        sinks.check_target(path)
    except UsageError as error:
        raise SourceError(str(error)) from None


def _check_not_source(reader: Reader, fanout: FanOut, path: str) -> None:
    if is_uri(path):
        is_source = path in _source_files(reader, fanout)
    else:
        existing = filter(os.path.exists, _source_files(reader, fanout)) if os.path.exists(path) else ()
        is_source = any(os.path.samefile(source, path) for source in existing)
    if is_source:
        raise SourceError(f"{path} is part of the source, and results never replace that. Choose another name.")


def export_rows(
    reader: Reader,
    fanout: FanOut,
    path: str,
    *,
    exact: bool = False,
    failed: bool = False,
    pages: Callable[[], Iterator[list[Row]]] | None = None,
) -> sinks.Changes:
    """`pages` gives the rows, if they are neither all nor the failed ones."""
    _check_writable(path)
    _check_not_source(reader, fanout, path)
    read: Callable[[FanOut], Iterator[list[Row]]] = reader.failed_rows if failed else reader.rows
    batched = fanout.shape.records is not None
    changes = sinks.write_results(
        path,
        pages or (lambda: read(fanout)),
        layout_of(fanout),
        batched=batched,
        exact=exact,
        result_type=reader.result_type(fanout),
    )
    changes.masked = reader.codec.has_masked
    return changes


def _source_files(reader: Reader, fanout: FanOut) -> Iterator[str]:
    if fanout.shape.file:
        yield reader.roots.expand(fanout.shape.file)
    if fanout.shape.parts:
        yield from map(reader.roots.expand, reader.stored_list(fanout.shape.parts))
    for item in reader.items(fanout, 0, fanout.total):
        for record in [item] if fanout.shape.records is None else item:
            if not isinstance(record, File):
                return
            yield record.path
