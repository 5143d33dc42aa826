"""A step that reads its source again. Each item that was there before keeps its idempotency keys."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b

from fanfold.errors import DataError
from fanfold.journal import FanOut, Journal
from fanfold.journal.identities import Carry, Identity, carry_over, index_items, is_indexed
from fanfold.plan import Each
from fanfold.values import File, Scope, loaded, to_text


def inherit(each: Each, earlier: FanOut, fanout: FanOut, carry: Carry, journal: Journal, scope: Scope) -> None:
    journal.retire_fanout(earlier.id)
    lineage = earlier.shape.lineage or earlier.id
    if not is_indexed(journal, lineage):
        index_items(journal, earlier, _identities(each, earlier, journal, scope))
    index_items(journal, fanout, _identities(each, fanout, journal, scope))
    carry_over(journal, fanout, carry)
    journal.revise(fanout, journal.round)


def _identities(each: Each, fanout: FanOut, journal: Journal, outer: Scope) -> Iterator[Identity]:
    """An item is known by its key, a file by its path, and anything else by its content."""
    scope = dict(outer)
    for index, item in enumerate(journal.items(fanout, 0, fanout.total)):
        name = content = _digest(journal.codec.pack(loaded(item)))
        if isinstance(item, File):
            name = _digest(journal.roots.shorten(item.path).encode(errors="surrogateescape"))
        if each.source.key:
            scope["index"], scope[each.name] = index, item
            with suppress(DataError):  # an earlier item may lack what today's key reads
                name = _digest(to_text(each.source.key(scope)).encode())
        yield name, content


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
