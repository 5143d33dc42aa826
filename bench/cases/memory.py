"""Peak resident memory at 100,000, 1 million and 10 million light items."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.workloads import light_job


def measure(bench: Bench) -> Iterator[Figure]:
    counts = [100_000, 1_000_000] if bench.quick else [100_000, 1_000_000, 10_000_000]
    yield bench.flat_memory("Peak memory", [light_job(bench.items(count), count) for count in counts])
