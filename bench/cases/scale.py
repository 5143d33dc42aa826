"""Python functions on threads, on local workers and on Dask."""

import socket
import subprocess
import sys
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from bench.figures import RATE, Figure, Target
from bench.harness import Bench
from bench.jobs import Job, expect, fanfold, script

WORK = """
import time
def spin(n): return sum(range(1_000_000))
def brief(n): return sum(range(%d))
def nap(n): time.sleep(0.01)
def wait(n): time.sleep(0.02)
def nothing(n): pass
"""
BRIEF_SECONDS = 0.00013


@cache
def files() -> dict[str, str]:
    """`brief` is sized on this machine."""
    seconds = min(timeit.repeat("sum(range(10_000))", number=20, repeat=20)) / 20
    return {"work.py": WORK % round(10_000 * BRIEF_SECONDS / seconds)}


def job(bench: Bench, name: str, function: str, count: int, *flags: str) -> Job:
    action = ["--python", f"work.py:{function}", "-o", "out.jsonl"]
    return fanfold("each", bench.numbers(count), *action, *flags, name=name, items=count, files=files())


def pool(bench: Bench, name: str, function: str, count: int, *size: str) -> Job:
    def done(folder):
        expect("results", (folder / "out.jsonl").read_text().count("\n"), count)

    return script(name, "pool_map.py", *size, function, bench.numbers(count), items=count, check=done, files=files())


def dask_map(address: str, count: int, seconds: float) -> Job:
    def done(folder):
        expect("results", int((folder / "stdout").read_text()), count)

    return script("Client.map", "dask_map.py", address, str(count), str(seconds), items=count, check=done)


def measure(bench: Bench) -> Iterator[Figure]:
    yield from on_this_machine(bench)
    with cluster(bench, workers=2) as address:
        yield from on_dask(bench, address)


def on_this_machine(bench: Bench) -> Iterator[Figure]:
    count = bench.size(600, quick=100)
    rates = bench.rates(*(job(bench, f"--workers {n}", "spin", count, "--workers", str(n)) for n in (1, 2)))
    speedup = Target(rates["--workers 2"] / rates["--workers 1"], "times one worker", 1.8)
    yield Figure(f"{count:,} items that compute", RATE, rates, [speedup])

    count = bench.size(200_000, quick=20_000)
    yield bench.against(
        f"{count:,} items of 0.13 ms on two workers",
        job(bench, "Fanfold", "brief", count, "--workers", "2"),
        pool(bench, "Pool(2).map", "brief", count, "processes", "2"),
        share=0.8,
    )
    yield bench.against(
        f"{count:,} items that wait 20 ms, 500 at once",
        job(bench, "Fanfold", "wait", count, "-j", "500"),
        pool(bench, "ThreadPoolExecutor.map", "wait", count, "threads", "500"),
        share=0.9,
    )
    idle = (
        job(bench, "Fanfold", "nothing", count),
        pool(bench, "ThreadPoolExecutor.map", "nothing", count, "threads", "8"),
    )
    yield Figure(f"{count:,} items that do nothing, on 8 threads", RATE, bench.rates(*idle))
    empty = job(bench, "Fanfold", "nothing", count, "--workers", "2")
    yield ceiling("with local workers", bench.rates(empty)[empty.name])


def on_dask(bench: Bench, address: str) -> Iterator[Figure]:
    count = bench.size(3_000, quick=500)
    yield bench.against(
        f"{count:,} items of 10 ms on Dask",
        job(bench, "Fanfold", "nap", count, "--cluster", address),
        dask_map(address, count, 0.01),
        share=0.8,
    )
    # `Client.map` gets fewer items, or it would take minutes. Its rate does not rise with more.
    count = bench.size(100_000, quick=10_000)
    rates = bench.rates(
        job(bench, "Fanfold", "nothing", count, "--cluster", address), dask_map(address, count // 10, 0)
    )
    times = Target(rates["Fanfold"] / rates["Client.map"], "times Client.map", 10)
    yield Figure(f"{count:,} items that do nothing, on Dask", RATE, rates, [times])
    yield ceiling("on Dask", rates["Fanfold"])


def ceiling(where: str, rate: float) -> Figure:
    """A lower bound, since the workers take their share of this machine's cores."""
    return Figure(f"The coordinator's ceiling {where}", "calls/s", {"Fanfold": rate})


@contextmanager
def cluster(bench: Bench, workers: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"tcp://127.0.0.1:{spare.getsockname()[1]}"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "1", "--local-directory", "."]
    with ExitStack() as running:
        for arguments in (["scheduler", "--host", address], *[worker] * workers):
            command = [sys.executable, "-m", "dask", *arguments, *quiet]
            process = running.enter_context(subprocess.Popen(command, cwd=bench.folder, stderr=subprocess.DEVNULL))
            running.callback(process.kill)
        wait = f"import distributed; distributed.Client({address!r}).wait_for_workers({workers})"
        subprocess.run([sys.executable, "-c", wait], check=True, timeout=60)
        yield address
