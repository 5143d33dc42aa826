"""Python functions on local workers and on Dask."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.figures import RATE, Figure, Target
from bench.harness import Bench
from bench.jobs import Job, expect, fanfold, script

WORK = """
import time
def spin(n): return sum(range(1_000_000))
def nap(n): time.sleep(0.01)
def nothing(n): pass
"""


def job(bench: Bench, name: str, function: str, count: int, *flags: str) -> Job:
    action = ["--python", f"work.py:{function}", "-o", "out.jsonl"]
    return fanfold("each", bench.numbers(count), *action, *flags, name=name, items=count, files={"work.py": WORK})


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(600, quick=100)
    rates = bench.rates(*(job(bench, f"--workers {n}", "spin", count, "--workers", str(n)) for n in (1, 2)))
    speedup = Target(rates["--workers 2"] / rates["--workers 1"], "times one worker", 1.8)
    yield Figure(f"{count:,} items that compute", RATE, rates, [speedup])

    count = bench.size(20_000, quick=2_000)
    yield from ceiling(bench, "with local workers", job(bench, "Fanfold", "nothing", count, "--workers", "2"))
    with cluster(bench, workers=2) as address:
        count = bench.size(3_000, quick=500)

        def done(folder):
            expect("results", int((folder / "stdout").read_text()), count)

        mapped = script("Client.map", "dask_map.py", address, str(count), items=count, check=done)
        yield bench.against(
            f"{count:,} items of 10 ms on Dask",
            job(bench, "Fanfold", "nap", count, "--cluster", address),
            mapped,
            share=0.8,
        )
        count = bench.size(10_000, quick=1_000)
        yield from ceiling(bench, "on Dask", job(bench, "Fanfold", "nothing", count, "--cluster", address, "-j", "256"))


def ceiling(bench: Bench, where: str, empty: Job) -> Iterator[Figure]:
    """A lower bound, since the workers take their share of this machine's cores."""
    rate = bench.rates(empty)[empty.name]
    yield Figure(f"The coordinator's ceiling {where}", "effects/s", {empty.name: rate})
    yield Figure(f"What that keeps busy {where}", "cores", {f"items of {s} s": rate * s for s in (1, 10)})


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
