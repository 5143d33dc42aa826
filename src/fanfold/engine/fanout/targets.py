"""Where results may go. They never replace a file that the run reads, or that another step saves, or that has changed
since the run wrote it."""

import os
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import file_digest
from itertools import chain, count
from typing import TypedDict

from fanfold.engine.execution import Execution
from fanfold.errors import UsageError
from fanfold.journal import FanOut, Journal, Reader
from fanfold.storage.remote_file import RemoteFile
from fanfold.storage.store import Missing
from fanfold.storage.uris import is_uri
from fanfold.values import File, files_in

ANY = "any"  # as a stamp: a file that was there before the run is what `save` is meant to replace
KEPT = "kept"  # which no file has


class Claim(TypedDict):
    """Of a file that the run saves."""

    fanout: str  # the identity of the one that does
    stamp: str | None  # of what it has written there


def refuse_replacing(target: str, read: Iterable[str]) -> None:
    """`read` are paths, URIs and globs."""
    if (identity := _identity(target)) is not None and identity in map(_identity, _expanded(read)):
        raise UsageError(f"the run reads {target}, and results never replace that. Choose another name.")


def claim(run: Execution, fanout: FanOut, target: str, named: Iterable[str]) -> None:
    """Before any item starts. `named` are the files that the fan-out and the steps before it are seen to read."""
    journal = run.journal
    earlier = _claim_of(journal, target)
    _refuse_sharing(earlier, fanout, target)
    if not (earlier and earlier["stamp"]) and not _is_listed(journal, target):
        opened = [target] if was_read(run, target) else []
        others = (_sources(journal, each) for each in journal.outermost_fanouts() if _may_hold(run, each, target))
        own = _sources(journal, fanout)
        refuse_replacing(target, chain(named, opened, _inputs(journal), own, chain.from_iterable(others)))
    run.files_to_save.add(_real(target))
    if earlier is None:
        journal.metadata.write(_entry(journal, target), Claim(fanout=fanout.shape.identity, stamp=None))


def check_export(reader: Reader, fanout: FanOut, target: str) -> None:
    """For a file that the user asks for afterwards."""
    earlier = _claim_of(reader, target)
    if earlier and earlier["stamp"] and (stamp := stamp_of(target)):
        _refuse_sharing(earlier, fanout, target)
        if stamp != earlier["stamp"]:
            raise UsageError(f"{target} has changed since the run saved it. Choose another name, or remove it first.")
        return
    sources = (_sources(reader, each) for each in [fanout, *reader.outermost_fanouts()])
    named = map(reader.roots.expand, reader.metadata.files_named)
    refuse_replacing(target, chain(named, _inputs(reader), chain.from_iterable(sources)))


def candidates(run: Execution, target: str) -> Iterator[tuple[str, str | None]]:
    """The target and then names beside it, each with the stamp that a file there must have to be replaced."""
    earlier = _claim_of(run.journal, target)
    if earlier and earlier["stamp"]:
        yield target, earlier["stamp"]
    elif was_read(run, target) or _changed_since_format_1(run, target):
        yield target, None
    else:
        yield target, ANY
    stem, suffix = os.path.splitext(target)
    for number in count(1):
        beside = f"{stem}-{run.folder.id.rpartition('-')[2]}{f'-{number}' if number > 1 else ''}{suffix}"
        earlier = _claim_of(run.journal, beside)
        yield beside, earlier["stamp"] if earlier else None


def was_read(run: Execution, target: str) -> bool:
    return _real(target) in run.files_opened


def may_replace(place: str, expected: str | None) -> bool:
    """It blocks."""
    return expected == ANY or stamp_of(place) in (None, expected)


def note_written(run: Execution, fanout: FanOut, target: str, place: str, stamp: str | None) -> None:
    run.files_to_save.discard(_real(target))
    if place != target and not ((earlier := _claim_of(run.journal, target)) and earlier["stamp"]):
        run.journal.metadata.write(_entry(run.journal, target), Claim(fanout=fanout.shape.identity, stamp=KEPT))
    run.journal.metadata.write(_entry(run.journal, place), Claim(fanout=fanout.shape.identity, stamp=stamp))


def note_rewritten(journal: Journal, fanout: FanOut, place: str) -> None:
    journal.metadata.write(_entry(journal, place), Claim(fanout=fanout.shape.identity, stamp=stamp_of(place)))


def stamp_of(place: str) -> str | None:
    """Of its content, since copying a project changes the times of its files. None if there is no file. It blocks."""
    with suppress(FileNotFoundError, Missing):
        if is_uri(place):
            return RemoteFile.find(place).version
        with open(place, "rb") as file:
            return file_digest(file, "sha256").hexdigest()
    return None


def _changed_since_format_1(run: Execution, target: str) -> bool:
    """That kept no stamp, so the time tells."""
    last_active = time.time() - (time.monotonic() - run.last_active)
    return _is_listed(run.journal, target) and os.path.exists(target) and os.path.getmtime(target) > last_active + 0.1


def _is_listed(reader: Reader, target: str) -> bool:
    return target in map(reader.roots.expand, reader.metadata.saved)


def _refuse_sharing(earlier: Claim | None, fanout: FanOut, target: str) -> None:
    if earlier and earlier["fanout"] != fanout.shape.identity:
        raise UsageError(
            f"{earlier['fanout']} saves {target} too, and only the last rows would be left. Give each its own name."
        )


def _claim_of(reader: Reader, target: str) -> Claim | None:
    found: Claim | None = reader.metadata.read(_entry(reader, target))
    return found


def _entry(reader: Reader, target: str) -> str:
    project, real = _real(reader.roots.expand("")), _real(target)
    return f"save:{real.removeprefix(project + '/')!a}"


def _real(place: str) -> str:
    return place if is_uri(place) else os.path.realpath(place)


def _identity(place: str) -> object:
    """The same through any link. None if there is no such file."""
    if is_uri(place):
        return place
    with suppress(OSError, ValueError):
        status = os.stat(place)
        return status.st_dev, status.st_ino
    return None


def _expanded(patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        yield pattern
        if ("*" in pattern or "?" in pattern or "[" in pattern) and not is_uri(pattern):
            from glob import iglob

            yield from iglob(pattern, recursive=True)


def _inputs(reader: Reader) -> Iterator[str]:
    yield from map(reader.roots.expand, reader.metadata.workflow_files)
    yield from (file.path for file in files_in(reader.metadata.inputs))


def _may_hold(run: Execution, fanout: FanOut, target: str) -> bool:
    """Spares each item that saves a file of its own a walk over the files of all the others."""
    if fanout.id not in run.source_files:
        run.source_files[fanout.id] = array("q", sorted(map(hash, map(_identity, _sources(run.journal, fanout)))))
    hashes, wanted = run.source_files[fanout.id], hash(_identity(target))
    return (at := bisect_left(hashes, wanted)) < len(hashes) and hashes[at] == wanted


def _sources(reader: Reader, fanout: FanOut) -> Iterator[str]:
    if fanout.shape.file:
        yield reader.roots.expand(fanout.shape.file)
    if fanout.shape.parts:
        yield from map(reader.roots.expand, reader.stored_list(fanout.shape.parts))
    for item in reader.items(fanout, 0, fanout.total):
        for record in [item] if fanout.shape.records is None else item:
            if not isinstance(record, File):
                return
            yield record.path
