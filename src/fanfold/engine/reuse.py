"""Taking an item's result from an earlier run. A record is found by the item's key, and holds for its content."""

from hashlib import blake2b
from typing import Any

from fanfold.engine.cursor import Cursor
from fanfold.errors import JournalError
from fanfold.journal import FanOut, ReuseRecords
from fanfold.plan import Each, Reuse
from fanfold.values import File, Scope, files_in, loaded, to_text

Identity = tuple[bytes, bytes]


class Reuser:
    def __init__(self, each: Each, reuse: Reuse, fanout: FanOut, parent: Cursor, scope: Scope) -> None:
        run = parent.run
        if run.reuse is None:
            run.reuse = run.resources.enter_context(ReuseRecords(run.folder.home))
            run.journal.before_commit = run.reuse.commit  # so that a finished item is never without its record
        self._records, self._run_id, self._codec = run.reuse, run.folder.id, run.journal.codec
        self._each, self._reuse = each, reuse
        self._again = fanout.tally.chosen_only
        self._space = self._hash([reuse.name, reuse.within(scope)])
        self._body = self._hash(reuse.body(scope))

    def identify(self, scope: Scope) -> Identity:
        item, key, pack = scope[self._each.name], self._each.key, self._codec.pack
        content = pack(loaded(item) if self._each.batching else item)
        name = (
            to_text(key(scope)).encode()
            if key
            else bytes(item.path, errors="replace", encoding="utf-8")
            if type(item) is File
            else content
        )
        if self._reuse.reads_index:
            content += pack(scope["index"])
        return blake2b(self._space + name, digest_size=16).digest(), blake2b(
            self._body + content, digest_size=16
        ).digest()

    def find(self, identity: Identity) -> bytes | None:
        found = None if self._again else self._records.find(identity[0])
        if found is None:
            return None
        content, run_id, fragile, result = found
        if run_id == self._run_id or (content != identity[1] and not self._reuse.by_key_alone):
            return None  # equal items of one run stay separate
        try:  # a file that the result names may have gone with a pruned run
            return result if not fragile or all(map(File.exists, files_in(self._codec.unpack(result)))) else None
        except JournalError:  # it holds a secret that this run does not have
            return None

    def keep(self, identity: Identity, result: Any) -> None:
        packed = self._codec.pack(loaded(result))
        self._records.keep(*identity, self._run_id, self._codec.extended, packed)

    def _hash(self, value: Any) -> bytes:
        return blake2b(self._codec.pack(loaded(value), 1 << 40), digest_size=16).digest()
