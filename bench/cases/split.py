"""Splitting a 1 GB file into batches by bytes and by partitions, against `cp`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job, expect

SPLIT = """
import sys
from fanfold.sources.ranges import split_file
spans = list(split_file(sys.argv[1], **{sys.argv[2]: int(sys.argv[3])}))
print(len(spans), sum(stop - start for start, stop in spans))
"""
LINE_BYTES, BATCHES = 100, 100


def measure(bench: Bench) -> Iterator[Figure]:
    lines = bench.size(10_000_000, quick=3_000_000)
    size = lines * LINE_BYTES
    source = bench.file(f"lines-{lines}.txt", (f"{n:0{LINE_BYTES - 1}}" for n in range(lines)))

    def copied(folder: Path) -> None:
        expect("bytes copied", (folder / "copy").stat().st_size, size)

    def covered(folder: Path) -> None:
        expect("batches and bytes", (folder / "stdout").read_text(), f"{BATCHES} {size}\n")

    copy = Job(name="cp", command=["cp", source, "copy"], items=lines, check=copied)
    for by, number in (("bytes", size // BATCHES), ("partitions", BATCHES)):
        command = [sys.executable, "-c", SPLIT, source, by, str(number)]
        job = Job(name="Fanfold", command=command, items=lines, check=covered)
        yield bench.within(f"Split {size / 1e9:g} GB by {by}", job, copy, times=3)
