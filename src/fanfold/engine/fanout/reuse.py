"""Taking an item's result from an earlier run. A record is found by the item's key, and holds for its content."""

from array import array
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import blake2b
from typing import Any

from fanfold.engine.replay import ReplayState
from fanfold.errors import JournalError
from fanfold.journal import FanOut, ReuseRecords, repeats
from fanfold.journal.codec import WITH_FOUND
from fanfold.journal.paths import Roots
from fanfold.plan import Each, Reuse
from fanfold.storage.files import content_identity
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, Scope, files_in, loaded, to_text

Identity = tuple[bytes, bytes]


class Reuser:
    def __init__(self, each: Each, reuse: Reuse, fanout: FanOut, parent: ReplayState, scope: Scope) -> None:
        run = parent.run
        if run.reuse is None:
            run.reuse = run.resources.enter_context(ReuseRecords(run.folder.home))
            run.resources.callback(run.journal.before_commit.remove, run.reuse.commit)
            run.journal.before_commit.append(run.reuse.commit)  # so that a finished item is never without its record
            run.journal.before_sync.append(run.reuse.sync)
        self._records, self._run_id, self._codec = (
            run.reuse,
            run.folder.id,
            run.journal.codec_with(None, run.journal.vault),
        )
        # A result outlives its run, but moves with its project.
        self._result_codec = run.journal.codec_with(
            Roots(run.folder.home, None, run.journal.roots.project), run.journal.vault
        )
        self._each, self._reuse = each, reuse
        self._again = fanout.tally.chosen_only
        self._space = self._hash([reuse.name, reuse.within(scope)])
        self._body = self._hash([self._settle(reuse.files), reuse.body(scope)])
        # Equal items are told apart by how many came before. Keys have been checked to differ.
        self._nth = array("I", [0]) * fanout.total if not each.source.key else None
        if self._nth and len(self._nth) > 1:
            for index, nth in repeats(self._names(run.journal.items(fanout, 0, len(self._nth)))):
                self._nth[index] = nth

    def identify(self, scope: Scope) -> Identity:
        item, key = scope[self._each.name], self._each.source.key
        content = self._content(item)
        name = to_text(key(scope)).encode() if key else _path(item) or content
        if self._nth and scope["index"] < len(self._nth) and (nth := self._nth[scope["index"]]):
            name += b"\0%d" % nth
        if self._reuse.reads_index:
            content += self._codec.pack(scope["index"])
        return _digest(self._space + name), _digest(self._body + content)

    def find(self, identity: Identity, added: list[Any]) -> bytes | None:
        """The items that were found along with the result go into `added`."""
        found = None if self._again else self._records.find(identity[0])
        if found is None:
            return None
        content, run_id, fragile, result = found
        if run_id == self._run_id or (content != identity[1] and not self._reuse.by_key_alone):
            return None  # equal items of one run stay separate
        try:  # a file that the result names may have gone with a pruned run
            if not (fragile or result.startswith(WITH_FOUND)):
                return bytes(result)
            value, items = self._result_codec.unpack_with_found(result)
            if not all(map(_is_kept, files_in([value, items]))):
                return None
            added += items
            return self._result_codec.pack(value)
        except JournalError:  # it holds a secret that this run does not have
            return None

    def keep(self, identity: Identity, result: Any, found: list[Any]) -> None:
        packed = self._result_codec.pack_with_found(loaded(result), loaded(found))
        self._records.keep(*identity, self._run_id, self._result_codec.extended, packed)

    def _content(self, item: Any) -> bytes:
        if isinstance(item, File):
            return self._codec.pack(content_identity(item), 1 << 40)
        return self._codec.pack(loaded(item) if self._each.source.batching else item)

    def _names(self, items: Iterator[Any]) -> Iterator[int]:
        return (hash(_path(item) or self._content(item)) for item in items)

    def _settle(self, files: Callable[[], dict[str, Any]]) -> list[bytes]:
        """The states of files that the body may read or write. What a run does to them is no change."""

        def state_of(path: str) -> bytes:
            return self._hash(files().get(path))

        return [
            self._records.before_runs(self._hash(["file", self._reuse.name, path]), partial(state_of, path))
            for path in files()
        ]

    def _hash(self, value: Any) -> bytes:
        return _digest(self._codec.pack(loaded(value), 1 << 40))


def _is_kept(file: File) -> bool:
    return isinstance(file, RemoteFile) or file.exists()


def _path(item: Any) -> bytes | None:
    return item.path.encode(errors="replace") if isinstance(item, File) else None


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
