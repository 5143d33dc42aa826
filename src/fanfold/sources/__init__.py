"""Readers and batching. Everything here streams; a format's code is imported at first use."""

from fanfold.sources.batches import Cutter, batches_by_bytes, batches_by_partitions, batches_by_rows, write_batch
from fanfold.sources.estimate import estimate_total
from fanfold.sources.files import AUTO, FORMATS, HIDDEN, guess_format, is_pipe, read_file
from fanfold.sources.globs import read_glob, read_rows
from fanfold.sources.source import Layout, Source, read_iterable, read_product

__all__ = [
    "AUTO",
    "FORMATS",
    "HIDDEN",
    "Cutter",
    "Layout",
    "Source",
    "batches_by_bytes",
    "batches_by_partitions",
    "batches_by_rows",
    "estimate_total",
    "guess_format",
    "is_pipe",
    "read_file",
    "read_glob",
    "read_iterable",
    "read_product",
    "read_rows",
    "write_batch",
]
