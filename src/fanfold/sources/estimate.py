"""How many records a source has, told from its start."""

from fanfold.errors import SourceError
from fanfold.sources.source import Source

_ENOUGH_RECORDS = 20_000
_ENOUGH_BYTES = 2 << 20


def estimate_total(source: Source, taken: int) -> int | None:
    """`taken` is the number of records in the chunks that have been read. This reads on, and those records are lost.

    It is exact for a short file and for Parquet, and None for a source of unknown size, such as a pipe.
    """
    extent = source.extent
    if extent.total is not None or not extent.size:
        return extent.total
    position = extent.position()
    try:
        for chunk in source.chunks:
            # A reader is ahead of its records. When it has to move on, they have caught up with where it was.
            has_enough = taken >= _ENOUGH_RECORDS or position >= _ENOUGH_BYTES
            if has_enough and taken and extent.position() > position > 0:
                return round(taken * extent.size / position)
            taken, position = taken + len(chunk), extent.position()
    except SourceError:
        return None
    return taken
