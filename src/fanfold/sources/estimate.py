"""How many records a source has, told from its start."""

from contextlib import suppress

from fanfold.errors import SourceError
from fanfold.sources.source import Source

_ENOUGH_RECORDS = 20_000
_ENOUGH_BYTES = 2 << 20


def estimate_total(source: Source, taken: int) -> tuple[int, bool]:
    """`taken` is the number of records in the chunks that have been read. This reads on, and those records are lost.

    The source's extent must be known. Also gives whether the number is exact, as for a short file and for Parquet.
    """
    extent = source.extent
    if extent.total is not None:
        return extent.total, True
    position = extent.position()
    with suppress(SourceError):
        for chunk in source.chunks:
            # A reader is ahead of its records. When it has to move on, they have caught up with where it was.
            has_enough = taken >= _ENOUGH_RECORDS or position >= _ENOUGH_BYTES
            if has_enough and taken and extent.position() > position > 0:
                break
            taken, position = taken + len(chunk), extent.position()
        else:
            return taken, True
    return max(taken, round(taken * extent.size / (position or extent.size))), False
