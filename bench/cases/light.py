"""Two steps without effects, JSON Lines in and out, against Huey and a bare script."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.workloads import light_job


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=50_000)
    yield bench.against_huey(f"{count:,} light items", light_job(bench.items(count), count), times=60)
