"""Sources, batches and result files. Everything here streams; a format's code is imported at first use."""

from fanfold.items.batches import batches_by_bytes, batches_by_partitions, batches_by_rows, write_batch
from fanfold.items.files import FORMATS, guess_format, read_file
from fanfold.items.results import check_target, result_lines, write_results
from fanfold.items.source import Layout, Source, read_glob, read_iterable

__all__ = [
    "FORMATS",
    "Layout",
    "Source",
    "batches_by_bytes",
    "batches_by_partitions",
    "batches_by_rows",
    "check_target",
    "guess_format",
    "read_file",
    "read_glob",
    "read_iterable",
    "result_lines",
    "write_batch",
    "write_results",
]
