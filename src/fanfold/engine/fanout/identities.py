"""A step that reads its source again. Each item that was there before keeps its idempotency keys."""

from collections.abc import Iterator
from contextlib import suppress

from fanfold.errors import DataError
from fanfold.journal import FanOut, Journal
from fanfold.journal.digests import digest_bytes
from fanfold.journal.identities import Identity, carry_over, index_items, is_indexed
from fanfold.journal.records import Carry
from fanfold.plan import Each
from fanfold.values import File, Scope, key_bytes, loaded


def inherit(each: Each, earlier: FanOut, fanout: FanOut, carry: Carry, journal: Journal, scope: Scope) -> None:
    journal.retire_fanout(earlier.id)
    lineage = earlier.shape.lineage or earlier.id
    if not is_indexed(journal, lineage):
        index_items(journal, earlier, _identities(each, earlier, journal, scope))
    # An item that keeps its row is not walked again, and so would not add the ones that it has found.
    journal.reshape(fanout, carry="checkpoints" if carry == "rows" and earlier.tally.found else carry)
    inherit_appended(each, fanout, 0, journal, scope)
    journal.revise(fanout, journal.round)


def inherit_appended(each: Each, fanout: FanOut, start: int, journal: Journal, scope: Scope) -> None:
    if fanout.shape.lineage is not None:
        index_items(journal, fanout, _identities(each, fanout, journal, scope, start), start)
        carry_over(journal, fanout, fanout.shape.carry, start)


def _identities(each: Each, fanout: FanOut, journal: Journal, outer: Scope, start: int = 0) -> Iterator[Identity]:
    """An item is known by its key, a file by its path, and anything else by its content."""
    scope = dict(outer)
    for index, item in enumerate(journal.items(fanout, start, fanout.total), start):
        name = content = digest_bytes(journal.codec.pack(loaded(item)))
        if isinstance(item, File):
            name = digest_bytes(journal.roots.shorten(item.path).encode(errors="surrogateescape"))
        if each.source.key:
            scope["index"], scope[each.name] = index, item
            with suppress(DataError):  # an earlier item may lack what today's key reads
                name = digest_bytes(key_bytes(each.source.key(scope)))
        yield name, content
