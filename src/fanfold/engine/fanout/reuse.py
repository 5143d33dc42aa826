"""Taking an item's result from an earlier run. A record is found by the item's key, and holds for its content."""

import os
from array import array
from collections.abc import Iterator
from functools import partial
from typing import Any

from fanfold.cache import ReuseRecords
from fanfold.cache.named_files import content_of
from fanfold.engine.fanout.reuse_format_1 import Format1
from fanfold.engine.replay import ReplayState
from fanfold.errors import JournalError, SourceError
from fanfold.journal import FanOut, repeats
from fanfold.journal.codec import WITH_FOUND
from fanfold.journal.digests import DIGEST_BYTES, digest_bytes
from fanfold.journal.metadata import Project
from fanfold.journal.paths import Roots
from fanfold.plan import Each, Reuse
from fanfold.sources.globs import matches
from fanfold.storage.files import content_identity, resolve, uri_of
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, LazyList, Scope, files_in, key_bytes, loaded

Identity = tuple[bytes, bytes]  # the key, and the content: a digest of the item and the body, and one of the version


class Reuser:
    def __init__(self, each: Each, reuse: Reuse, fanout: FanOut, parent: ReplayState, scope: Scope) -> None:
        self._run = run = parent.run
        journal, home = run.journal, run.folder.home
        if run.reuse is None:
            run.reuse = run.resources.enter_context(ReuseRecords(home, journal))
            run.resources.callback(journal.before_commit.remove, run.reuse.commit)
            journal.before_commit.append(run.reuse.commit)  # so that a finished item is never without its record
            journal.before_sync.append(run.reuse.sync)
        self._records, self._run_id, self._each, self._reuse = run.reuse, run.folder.id, each, reuse
        self._codec = journal.codec_with(None, journal.vault)
        self._job, root = run.reuse.job(self._hash(reuse.name, reuse.folder), reuse.folder, journal.roots.expand(""))
        self._roots = self._codec.roots = Roots(home, None, Project(folder=root, home=None))
        self._space = self._hash(reuse.within(scope), root)
        declared = [reuse.version and reuse.version(scope), *map(self._dependency, reuse.depends_on(scope))]
        self._version = self._hash(declared, root)[:8] if any(declared) else b""
        self._body = self._hash(self._read_body(scope, root), root)
        self._format_1 = None
        if run.reuse.has_format_1 and not self._version and self._is_as_at_upgrade():
            self._format_1 = Format1(each, reuse, run, scope)
        self._step = fanout.shape.address.rpartition(".")[2]
        self._sources = run.reuse.sources.setdefault(self._step, set())
        # Equal items are told apart by how many came before. Keys have been checked to differ.
        self._nth = array("I", [0]) * fanout.total if not each.source.key else None
        if self._nth and len(self._nth) > 1:
            for index, nth in repeats(self._names(journal.items(fanout, 0, len(self._nth)))):
                self._nth[index] = nth
        # The user has rejected the results of the chosen items, and with them those of the fan-outs inside.
        self._again = fanout.tally.chosen_only or bool(parent.restarted_at)
        for index, item, _ in journal.unfinished(fanout, 0, fanout.total) if self._again else ():
            self._forget({**scope, "index": index, each.name: item})

    def identify(self, scope: Scope) -> Identity:
        item, key = scope[self._each.name], self._each.source.key
        if key or isinstance(item, File):
            name, content = key_bytes(key(scope)) if key else self._path(item) or b"", self._content(item)
        else:
            name, content = self._content(item), b""  # its key holds all of it
        if nth := self._equal_before(scope["index"]):
            name += b"\0%d" % nth
        if self._reuse.reads_index:
            content += self._codec.pack(scope["index"])
        holds_for = digest_bytes(self._body + content) if content else self._body
        return digest_bytes(self._space + name), holds_for + self._version

    def find(self, identity: Identity, scope: Scope, added: list[Any]) -> bytes | None:
        """The items that were found along with the result go into `added`."""
        found = None if self._again else self._records.find(self._job, identity[0])
        if found is None and (found := self._adopt(identity, scope)) is None:
            return None
        content, run_id, fragile, result = found
        if run_id == self._run_id:
            return None  # equal items of one run stay separate
        if content != identity[1] and not (self._reuse.by_key_alone and run_id and self._has_version(content)):
            return None
        if (fragile or result.startswith(WITH_FOUND)) and (result := self._repacked(result, added)) is None:
            return None
        if run_id not in self._sources:
            self._note_source(run_id)
        return result  # type: ignore[no-any-return]

    def start(self, identity: Identity) -> None:
        """The item is not reused."""
        self._records.item_starts(self._job, identity[0])

    def keep(self, identity: Identity, result: Any, found: list[Any]) -> None:
        packed = self._codec.pack_with_found(loaded(result), loaded(found))
        self._records.keep(self._job, *identity, self._run_id, self._codec.extended, packed)
        self._records.item_succeeded(self._job, identity[0])

    def _equal_before(self, index: int) -> int:
        return self._nth[index] if self._nth and index < len(self._nth) else 0

    def _adopt(self, identity: Identity, scope: Scope) -> Any:
        nth = self._equal_before(scope["index"])
        if self._again or not (self._format_1 and (found := self._format_1.find(scope, nth))):
            return None
        self._records.keep(self._job, *identity, *found[1:])
        return identity[1], *found[1:]

    def _forget(self, scope: Scope) -> None:
        self._records.keep(self._job, self.identify(scope)[0], b"", "", False, b"")

    def _has_version(self, content: bytes) -> bool:
        return content[DIGEST_BYTES:] == self._version

    def _repacked(self, result: bytes, added: list[Any]) -> bytes | None:
        try:
            value, items = self._codec.unpack_with_found(result)
        except JournalError:  # it holds a secret that this run does not have
            return None
        # A file that the result names may have gone with a pruned run.
        if not all(isinstance(file, RemoteFile) or file.exists() for file in files_in([value, items])):
            return None
        added += items
        return self._run.journal.codec.pack(value)

    def _note_source(self, run_id: str) -> None:
        self._sources.add(run_id)
        metadata = self._run.journal.metadata
        known = (reused := metadata.reused).get(self._step, [])
        if (span := [min([run_id, *known]), max([run_id, *known])]) != known:  # ids begin with their time
            metadata.reused = reused | {self._step: span}

    def _read_body(self, scope: Scope, root: str) -> list[Any]:
        files = []
        for pattern in self._reuse.files(scope):
            name = self._roots.shorten(pattern)
            notice = f"reuse does not compare {name}, since it has changed during an earlier run."
            say = partial(self._run.journal.log, "info", "", None, notice)
            if state := self._records.file_state(self._job, self._hash(["file", name], root), pattern, say):
                files.append([name, state])
        return [files, self._reuse.body(scope)]

    def _dependency(self, pattern: str) -> list[Any]:
        folder = self._reuse.workflow_folder
        if uri_of(pattern):
            state: Any = [content_identity(file) for file in matches(pattern, folder)]
        else:
            state = content_of(resolve(pattern, folder))
        if not state:
            raise SourceError(f"depends_on: no file matches {pattern}. For the files of a folder, write FOLDER/**.")
        return [pattern, state]

    def _is_as_at_upgrade(self) -> bool:
        """Format 1 compared less. Its records stand only for the body as it was when this format first saw it."""
        key = digest_bytes(b"format 1" + self._space)
        if (found := self._records.find(self._job, key)) is None:
            self._records.keep(self._job, key, self._body, "", False, b"")
        return found is None or found[0] == self._body or self._reuse.by_key_alone

    def _content(self, item: Any) -> bytes:
        if isinstance(item, File):
            item = content_identity(item)
        elif self._each.source.batching:
            item = loaded(item)
        return self._codec.pack(item, 1 << 40, True, None)

    def _path(self, item: Any) -> bytes | None:
        return os.fsencode(self._roots.shorten(item.path)) if isinstance(item, File) else None

    def _names(self, items: Iterator[Any]) -> Iterator[int]:
        return (hash(self._path(item) or self._content(item)) for item in items)

    def _hash(self, value: Any, root: str) -> bytes:
        return digest_bytes(self._codec.pack(self._portable(value, root), 1 << 40, seal=False))

    def _portable(self, value: Any, root: str) -> Any:
        """The same wherever the project is, and whatever its secrets are."""
        if isinstance(value, str):
            return self._run.journal.vault.named(value.replace(f"{root}/", "./"))
        if isinstance(value, dict):
            return {"map": [self._portable(pair, root) for pair in value.items()]}
        if isinstance(value, list | tuple | LazyList):
            return {"list": [self._portable(member, root) for member in value]}
        return value
