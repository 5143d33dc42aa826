"""An item log that grows while its items run: by a stream's records, and by the items that others have found.

Which keys are in it is worked out from the log itself, so that is all that a crash has to leave.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

import msgspec

from fanfold.engine.fanout.identities import inherit_appended
from fanfold.engine.fanout.sinking import sink_keys
from fanfold.engine.replay import ReplayState
from fanfold.errors import DataError, Halt, SourceError
from fanfold.journal import FanOut, StoredList
from fanfold.journal.digest_set import DigestSet
from fanfold.journal.digests import digest_bytes
from fanfold.journal.writer import CHUNK_ROWS
from fanfold.plan import Each, Sink
from fanfold.values import File, Scope, key_bytes, loaded, to_text

MAX_ITEMS = 1_000_000


class GrowingLog:
    def __init__(
        self,
        each: Each,
        fanout: FanOut,
        parent: ReplayState,
        scope: Scope,
        sink: Sink | None,
        grown: Callable[[int], None],
    ) -> None:
        """`grown` is told how many items have been added."""
        self.each, self.fanout, self.journal = each, fanout, parent.run.journal
        self._scope, self._grown = dict(scope), grown
        self._sink = None if each.skip else sink
        self._max_items: int = each.max_items(scope) if each.max_items else MAX_ITEMS
        self._sample = parent.run.settings.sample if fanout.shape.sample_of is not None else None
        self._unwritten: list[Any] = []  # found items. They are counted in the total, and part of the next commit
        self._names: DigestSet | None = None
        self._found_names: DigestSet | None = None
        self._sink_keys: DigestSet | None = None
        self._content = msgspec.msgpack.Encoder(order="sorted", enc_hook=self._path_of).encode
        self.journal.before_commit.append(self.flush)

    def close(self) -> None:
        self.journal.before_commit.remove(self.flush)
        for digests in filter(None, (self._names, self._found_names, self._sink_keys)):
            digests.close()
        self.flush()

    # Items that were found

    def add_found(self, found: list[Any]) -> None:
        """All or none. Raises DataError for a fault of the item that found them, and Halt past `max_items`."""
        fanout, codec = self.fanout, self.journal.codec
        if self.each.source.batching:
            raise DataError("no item can be added to a fan-out that has 'batch'.", kind="more")
        found = codec.unpack(codec.pack(found))
        try:
            new = self._new(list(map(self.name_of if self.each.source.key else self.content_of, found)), found)
        except SourceError as error:
            raise DataError(f"an item that it found {error.reason}", kind="more") from None
        if new and self._sample:
            if fanout.shape.sample_is != "minimum":
                self.journal.reshape(fanout, sample_is="minimum")
            new = dict(islice(new.items(), max(0, self._sample - fanout.total)))
        if not new:
            return
        if fanout.total + len(new) > self._max_items:
            raise Halt(
                f"{fanout.shape.address} would have more than max_items, {self._max_items:,}. If it is no runaway, "
                "raise max_items and continue with `resume --update`, or by the same command with --resume."
            )
        if self._sink and (repeat := self.claim_sink_keys(list(new.values()))):
            raise DataError(f"an item that it found {repeat[1]}", kind="more")
        self.names.update(new)
        if self._found_names:
            self._found_names.update(new)
        self._unwritten += new.values()
        fanout.tally.found += len(new)
        self.journal.count_appended(fanout, len(new))
        if len(self._unwritten) >= CHUNK_ROWS:
            self.flush()
        self._grown(len(new))

    def flush(self) -> None:
        if not self._unwritten:
            return
        items, self._unwritten = self._unwritten, []
        fanout, journal, start = self.fanout, self.journal, self.fanout.total - len(items)
        if fanout.shape.borrowed:
            journal.reshape(fanout, items=journal.copy_list(fanout.shape.items), borrowed=False)
        self.note_size(journal.extend(StoredList(journal, fanout.shape.items, 0, start), items), len(items))
        if fanout.tally.reading or fanout.shape.once:  # a pipe that has ended may be given again
            journal.extend(self._found_spans, [[start, fanout.total]])
        inherit_appended(self.each, fanout, start, journal, self._scope)

    @cached_property
    def _found_spans(self) -> StoredList:
        if self.fanout.shape.found is not None:
            return self.journal.stored_list(self.fanout.shape.found)
        spans = self.journal.new_list()
        self.journal.reshape(self.fanout, found=spans.id)
        return spans

    # Items that were read

    def append(self, items: list[Any], *, seal: bool) -> int:
        """Gives the bytes that they took. If one cannot be stored, those before it are."""
        self.flush()
        stored = StoredList(self.journal, self.fanout.shape.items, 0, start := self.fanout.total)
        try:
            if self._names and not self.each.source.key:
                self._names.update(list(map(self.name_of, items)))
            return self.journal.extend(stored, items, seal=seal)
        finally:
            self.publish(len(stored) - start)

    def publish(self, count: int) -> None:
        """So many more items have been written to the log."""
        if count:
            self.journal.count_appended(self.fanout, count)
            inherit_appended(self.each, self.fanout, self.fanout.total - count, self.journal, self._scope)
            self._grown(count)

    def take_new(self, names: list[bytes], items: list[Any]) -> list[Any]:
        """Those that are not in the log, each once. The caller appends them."""
        self.names.update(new := self._new(names, items))
        return list(new.values())

    def not_found(self, records: list[Any]) -> list[Any]:
        """Those that no item has found. No stored record is among the others, or the find would have been dropped."""
        if self._found_names is None:
            self.flush()
            found = chain.from_iterable(self.journal.items(self.fanout, *span) for span in self._found_spans)
            self._found_names = _filled(map(self.content_of, found))
        names = list(map(self.content_of, records))
        known = self._found_names.among(names)
        return [record for record, name in zip(records, names, strict=True) if name not in known]

    def items_read(self) -> Iterator[Any]:
        """Those in the log now that no item has found."""
        fanout = self.fanout
        found = self.journal.stored_list(fanout.shape.found) if fanout.shape.found is not None else []
        self.flush()
        edges = chain([0], chain.from_iterable(found), [fanout.total])
        return chain.from_iterable(self.journal.items(fanout, *span) for span in zip(edges, edges, strict=True))

    def note_size(self, size: int, count: int) -> None:
        """The window and the pages of results are sized by the average item."""
        if count and size // count > 2 * self.fanout.shape.item_bytes:
            self.journal.reshape(self.fanout, item_bytes=size // count)

    # Identity

    def name_of(self, item: Any) -> bytes:
        """By its key, else by its content. A file's content is its path."""
        if key := self.each.source.key:
            self._scope[self.each.name], self._scope["index"] = item, self.fanout.total
            try:
                text = to_text(key(self._scope))
            except DataError as error:
                raise SourceError(f"has no key: {error}") from None
            if not text:
                raise SourceError("has an empty key. Every item needs one of its own.")
            return _digest(key_bytes(text))
        return self.content_of(item)

    def content_of(self, item: Any) -> bytes:
        try:
            return _digest(self._content(item))
        except (TypeError, ValueError, OverflowError):  # such as a map with numbers as keys
            return _digest(self.journal.codec.pack(loaded(item), seal=False))

    @property
    def names(self) -> DigestSet:
        if self._names is None:
            self._names = _filled(map(self.name_of, self.journal.items(self.fanout, 0, self.fanout.total)))
        return self._names

    def claim_sink_keys(self, records: list[Any]) -> tuple[int, str] | None:
        """The place of the first record whose row would replace another's in the table, and the complaint."""
        if not (sink := self._sink):
            return None
        if self._sink_keys is None:
            self.flush()
            stored = self.journal.stored_list(self.fanout.shape.records or self.fanout.shape.items)
            self._sink_keys = _filled(_digest(key_bytes(key.compared)) for key in sink_keys(sink, stored))
        keys = sink.keys_of(records)
        digests = [_digest(key_bytes(key.compared)) for key in keys]
        taken = self._sink_keys.among(digests)
        for key, digest in zip(keys, digests, strict=True):
            if digest in taken:
                return key.place, (
                    f"has the same key to upsert by as an earlier one, {key.text!r}, so one result would replace the "
                    "other. Upsert by more columns, or give a 'key', which drops repeats."
                )
            taken.add(digest)
        self._sink_keys.update(digests)
        return None

    def _new(self, names: list[bytes], items: list[Any]) -> dict[bytes, Any]:
        known = self.names.among(names)
        new: dict[bytes, Any] = {}
        for place, name in enumerate(names):
            if name not in known and name not in new:
                new[name] = items[place]
        return new

    def _path_of(self, value: Any) -> Any:
        if not isinstance(value, File):
            raise TypeError
        return msgspec.msgpack.Ext(0, self.journal.roots.shorten(value.path).encode(errors="surrogateescape"))


def _filled(digests: Iterable[bytes]) -> DigestSet:
    filled, rest = DigestSet(), iter(digests)
    while some := list(islice(rest, CHUNK_ROWS)):
        filled.update(some)
    return filled


def _digest(data: bytes) -> bytes:
    """What is short stands for itself, which is quicker."""
    return data if len(data) <= 32 else digest_bytes(data)
