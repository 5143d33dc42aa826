"""A run in a state store: a log of numbered records, each put only if its number is free.

That one condition fences. A new owner takes the next number, which is the very one that the old owner would write to,
and such a record is never deleted.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from fanfold.replication.pages import Block
from fanfold.replication.place import StateStore, in_parallel
from fanfold.storage.store import Missing

LARGE_BLOCKS_AT_ONCE = 6
_LOOKS = 5  # at a log that its owner is compacting


class Snapshot(msgspec.Struct, frozen=True):
    after: int = 0  # it has all that the records up to this one changed
    blocks: tuple[str, ...] = ()
    size: int = 0  # of these, as they are stored


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The last one says how the run stands. One without pages is a claim, a heartbeat or a release."""

    number: int = 0
    owner: str = ""  # its disk's id, and a random part
    lease_seconds: float = 0  # how long the owner may be silent. 0 once it has let go
    disk: str = ""  # the id of the one that made the last commit, and has all the run's files
    fences: tuple[int, ...] = ()  # the records that took the run from an owner who had not let go
    snapshot: Snapshot = Snapshot()
    database_bytes: int = 0
    published: int = 0  # how many of the journal's shared records the store has for other runs
    blocks: tuple[str, ...] = ()  # of a large commit, the pages that come before `pages`
    pages: bytes = b""


class Head(NamedTuple):
    record: Record
    written: float  # by the store's clock

    @property
    def is_live(self) -> bool:
        """As far as this machine's clock agrees with the store's."""
        return self.record.lease_seconds > max(0, time.time() - self.written)


class RunLog:
    def __init__(self, store: StateStore, run: str) -> None:
        self.store, self.run = store, run

    def key(self, name: str) -> str:
        return f"runs/{self.run}/{name}"

    def record_key(self, number: int) -> str:
        return self.key(f"log/{number:012}")

    def head(self) -> Head:
        for _ in range(_LOOKS):
            if entries := self.store.entries(self.key("log/")):
                try:
                    return Head(self._record(entries[-1].key), entries[-1].modified.timestamp())
                except Missing:
                    continue
        raise Missing(f"{self.store.place} has no run {self.run}. Has it been pruned?")

    def append(self, record: Record) -> bool:
        """Whether its number was free."""
        return self.store.create(self.record_key(record.number), msgspec.msgpack.encode(record))

    def write_database(self, last: Record, path: Path) -> None:
        with path.open("wb") as file:
            for block in self._blocks(last):
                block.write(file.fileno())
            file.truncate(last.database_bytes)

    def _blocks(self, last: Record) -> Iterator[Block]:
        def with_pages(key: str) -> tuple[Record, Block | None]:
            record = self._record(key)
            return record, Block.unpack(record.pages) if record.pages else None

        yield from self._stored_blocks(last.snapshot.blocks)
        keys = map(self.record_key, range(last.snapshot.after + 1, last.number + 1))
        for record, block in in_parallel(with_pages, keys):
            yield from self._stored_blocks(record.blocks)
            if block:
                yield block

    def _stored_blocks(self, names: tuple[str, ...]) -> Iterator[Block]:
        return in_parallel(lambda name: Block.unpack(self.store.get(self.key(name))), names, LARGE_BLOCKS_AT_ONCE)

    def _record(self, key: str) -> Record:
        return msgspec.msgpack.decode(self.store.get(key), type=Record)

    def delete_compacted(self, last: Record) -> None:
        """The records and blocks that its snapshot has replaced. A block's name starts with a record's number."""
        fences = set(map(self.record_key, last.fences))
        keys = [*self.store.keys(self.key("log/")), *self.store.keys(self.key("pages/"))]
        old = (key for key in keys if int(key.rpartition("/")[2][:12]) <= last.snapshot.after)
        self.store.delete(key for key in old if key not in fences)

    def delete(self) -> None:
        self.store.delete(self.store.keys(self.key("")))
