"""DBOS, Prefect and GNU parallel with their defaults. Runs only when named, and installs them in .servers/."""

from collections.abc import Iterator
from pathlib import Path

from bench import peers
from bench.figures import RATE, Figure
from bench.harness import Bench
from bench.jobs import Job, expect, script
from bench.workloads import (
    HTTP_AT_ONCE,
    PROCESSES_AT_ONCE,
    echoed,
    fetched,
    http_job,
    labelled,
    light_job,
    loopback_server,
    process_job,
)

DEFAULT = False
LIGHT_AT_ONCE = 8  # Fanfold's default


def measure(bench: Bench) -> Iterator[Figure]:
    # All get the same small input, so their start counts for much. The first figure shows how long it is.
    one = light_job(bench.items(1), 1)
    yield Figure("One light item", "s", bench.seconds(one, *like(one, "light", bench.items(1), LIGHT_AT_ONCE)))

    count = bench.size(2_000, quick=100)
    items, numbers = bench.items(count), bench.numbers(count)
    job = light_job(items, count)
    yield Figure(f"{count:,} light items", RATE, bench.rates(job, *like(job, "light", items, LIGHT_AT_ONCE)))

    with loopback_server() as server:
        job = http_job(items, count, server)
        rates = bench.rates(job, *like(job, "http", items, HTTP_AT_ONCE, server))
    yield Figure(f"{count:,} requests of 20 ms, {HTTP_AT_ONCE} at once", RATE, rates)

    job = process_job(numbers, count)
    rates = bench.rates(job, gnu_parallel(numbers, count), *like(job, "process", numbers, PROCESSES_AT_ONCE))
    yield Figure(f"{count:,} processes, {PROCESSES_AT_ONCE} at once", RATE, rates)


def like(job: Job, workload: str, source: Path, at_once: int, server: str = "") -> list[Job]:
    """The same work as Fanfold's `job`, by each peer that is a Python library."""
    check = {"light": labelled, "http": fetched, "process": echoed}[workload](job.items)
    shared = {"python": peers.python(), "env": peers.ENVIRONMENT, "items": job.items, "check": check}
    return [
        script(f"{name} {version}", f"peer_{name.lower()}.py", workload, source, str(at_once), server, **shared)
        for name, version in peers.VERSIONS.items()
    ]


def gnu_parallel(numbers: Path, count: int) -> Job:
    def check(folder: Path) -> None:
        echoed(count)(folder)
        expect("logged jobs", len((folder / "jobs.log").read_text().splitlines()[1:]), count)

    command = [peers.parallel(), f"-j{PROCESSES_AT_ONCE}", "--joblog", "jobs.log", "/bin/echo"]
    return Job(name="GNU parallel", command=command, stdin=numbers, env=peers.ENVIRONMENT, items=count, check=check)
