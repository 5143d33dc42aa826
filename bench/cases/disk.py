"""Requests and commands on a slow disk: 5 and 20 ms are added to each sync. It needs a C compiler and Linux."""

import subprocess
from collections.abc import Iterator
from dataclasses import replace

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job, script
from bench.workloads import HTTP_AT_ONCE, fetched, http_job, loopback_server, process_job

# Preloaded, so that SQLite's own syncs are slow too.
SLOW_SYNC = """
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { usleep(DELAY); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(DELAY); return syscall(SYS_fdatasync, file); }
"""
DELAYS_MS = (5, 20)


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(20_000, quick=3_000)
    items = bench.items(count)
    with loopback_server() as server:
        bare = script(
            "bare aiohttp", "http_aiohttp.py", items, server, str(HTTP_AT_ONCE), items=count, check=fetched(count)
        )
        for delay_ms, share in zip(DELAYS_MS, (0.6, 0), strict=True):
            title = f"{count:,} requests of 20 ms, {HTTP_AT_ONCE} at once, with {delay_ms} ms added to each sync"
            figure = bench.against(title, slowed(bench, http_job(items, count, server), delay_ms), bare, share=share)
            yield figure if share else replace(figure, targets=[])

    job = process_job(bench.numbers(1_000), 1_000)
    yield Figure("1,000 commands, 8 at once", "s", bench.seconds(job, *(slowed(bench, job, ms) for ms in DELAYS_MS)))


def slowed(bench: Bench, job: Job, delay_ms: int) -> Job:
    library = bench.folder / f"slow-sync-{delay_ms}.so"
    command = ["cc", "-shared", "-fPIC", f"-DDELAY={delay_ms * 1000}", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=SLOW_SYNC, text=True, check=True)
    return replace(job, name=f"{job.name}, +{delay_ms} ms", env={"LD_PRELOAD": str(library)})
