"""One item, against the start of an interpreter that imports asyncio, json and sqlite3."""

import sys
from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job
from bench.workloads import light_job, process_job


def measure(bench: Bench) -> Iterator[Figure]:
    command = [sys.executable, "-c", "import asyncio, json, sqlite3"]
    start = Job(name="Python's start", command=command, items=0, check=lambda _: None)  # its exit code is its work
    repeats = 5 * bench.repeats  # short timings are noisy, and cheap
    yield bench.within("One light item", light_job(bench.items(1), 1), start, times=4, repeats=repeats)
    yield bench.within("One process", process_job(bench.numbers(1), 1), start, times=4, repeats=repeats)
