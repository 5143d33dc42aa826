"""Each task, source, writer, feature, interface and awkward input beside its floor. Runs only when named."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from bench.cases.llm import provider
from bench.figures import Figure, number
from bench.harness import Bench
from bench.jobs import BenchError, Job
from bench.matrix.cells import CELLS
from bench.matrix.pairs import installed_in, pair
from bench.workloads import loopback_server

DEFAULT = False
OPTIONS = ("cells", "items", "beside")
COLUMNS = ("CPU s", "floor", "wall s", "floor", "MB", "floor")


@dataclass(frozen=True)
class Ranking(Figure):
    """The values are ratios, the worst first; `measured` has each cell's `COLUMNS`."""

    measured: dict[str, list[float]] | None = None

    def __str__(self) -> str:
        rows = {"": ["ratio", *COLUMNS]}
        rows |= {name: [*map(number, [self.values[name], *row])] for name, row in self.measured.items()}
        lines = (f"  {name:<24}" + "".join(f"{cell:>9}" for cell in row) for name, row in rows.items())
        return "\n".join([self.title, *lines])


def measure(
    bench: Bench, cells: Sequence[str] | None, items: Sequence[int] | None, beside: Path | None
) -> Iterator[Figure]:
    chosen = [cell for cell in CELLS if any(fnmatch(cell.name, pattern) for pattern in cells or ["*"])]
    if not chosen:
        raise BenchError(f"no such cell. Cells: {', '.join(cell.name for cell in CELLS)}.")
    broken, done = [], set()
    with loopback_server(0) as server, provider() as models:
        for size in items or [1, 10_000, 1_000_000][: 2 if bench.quick else 3]:
            measured = {}
            for cell in chosen:
                if (cell.name, count := min(size, cell.most)) in done:
                    continue
                done.add((cell.name, count))
                print(f"{cell.name}, {count:,} items", file=sys.stderr)
                try:
                    ours, floor = pair(bench, cell, count, server, models)
                    other = installed_in(beside, ours) if beside else floor
                    measured[cell.name + f" ({count:,})" * (count < size)] = best(bench, ours, other)
                except BenchError as error:
                    if beside and f" in {beside}: " in str(error):  # a feature that it lacks
                        print(f"{cell.name} is left out, since it fails in {beside}", file=sys.stderr)
                    else:
                        broken.append(str(error))
            measured = dict(sorted(measured.items(), key=lambda entry: entry[1][1] / entry[1][0]))
            ratios = {name: ours / floor for name, (ours, floor, *_) in measured.items()}
            yield Ranking(f"{size:,} item{'s' * (size > 1)}, by CPU time", "times the floor", ratios, measured=measured)
    if broken:
        raise BenchError("\n".join(broken))


def best(bench: Bench, *jobs: Job) -> list[float]:
    rounds = [
        [value for both in zip(*(cost(bench, job) for job in jobs), strict=True) for value in both]
        for _ in range(bench.repeats)
    ]
    return [min(column) for column in zip(*rounds, strict=True)]


def cost(bench: Bench, job: Job) -> tuple[float, float, float]:
    """CPU seconds (user and system, with the job's children), wall seconds and peak memory."""
    timing = bench.time(job)
    return timing.processor_seconds, timing.seconds, timing.peak_mb
