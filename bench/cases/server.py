"""Requests to `fanfold serve`: of many HTTP items, of one item, from 50 clients at once, and of a million records."""

import asyncio
import io
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
import uvloop

from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import FANFOLD, BenchError, environment, expect
from bench.workloads import HTTP_AT_ONCE, loopback_server

CLIENTS = 50
FLOW = """
id: fetch
inputs: {items: json}
triggers:
  - webhook: /fetch
    wait: true
    inputs: {items: "{{ trigger.body.items }}"}
steps:
  - id: rows
    each: "{{ inputs.items }}"
    concurrency: AT_ONCE
    steps:
      - id: get
        http: "BACKEND/items/{{ item }}"
    result: "{{ steps.get.json }}"
outputs: {rows: "{{ steps.rows.results }}"}
"""
LARGE = """
id: fetch
inputs: {rows: json}
triggers: [{webhook: /fetch, wait: true, max_body: 64MB, inputs: {rows: "{{ trigger.body }}"}}]
steps: [{id: rows, each: "{{ inputs.rows }}", steps: [{set: "{{ item.name }}-{{ item.id }}"}]}]
outputs: {rows: "{{ steps.rows.results }}"}
"""

Fetch = Callable[[aiohttp.ClientSession, str, int], Awaitable[list[object]]]


def measure(bench: Bench) -> Iterator[Figure]:
    with loopback_server() as backend, serving(bench, FLOW, backend) as (url, process):
        best = uvloop.run(take_turns(served, url, backend, 1000, 3 * bench.repeats, min))
        ratio = Target(best["Fanfold"] / best["bare aiohttp"], "times bare aiohttp", 1.25, at_most=True)
        yield Figure(f"A request of 1,000 items of 20 ms, {HTTP_AT_ONCE} at once", "ms", best, [ratio])

        usual = uvloop.run(take_turns(served, url, backend, 1, 30 * bench.repeats, statistics.median))
        added = Target(usual["Fanfold"] - usual["bare aiohttp"], "ms added", 20, at_most=True)
        yield Figure("A request of one item of 20 ms (median)", "ms", usual, [added])

        seconds = bench.size(60, quick=8)
        answered, failed, memory = uvloop.run(crowd(url, process, seconds))
        first, last = memory.values()
        failures = Target(failed, f"of {answered + failed:,} requests failed", 0, at_most=True)
        growth = Target(last / first, "times the memory of the first half", 1.25, at_most=True)
        yield Figure(f"{CLIENTS} clients at once for {seconds} s", "MB", memory, [failures, growth])

    count = bench.size(1_000_000, quick=300_000)
    with serving(bench, LARGE, "") as (url, process):
        peak = uvloop.run(large_request(url, process, count))
        yield Figure(
            f"A request of {count:,} records", "MB", {"Fanfold": peak}, [Target(peak, "MB", 150, at_most=True)]
        )


async def large_request(url: str, process: psutil.Process, count: int) -> float:
    """The server's peak memory, from the request's first byte to the reply's last."""

    async def ask() -> None:
        body = json.dumps([{"id": id, "name": f"item{id}"} for id in range(count)]).encode()
        async with aiohttp.request("POST", f"{url}/fetch", data=io.BytesIO(body), raise_for_status=True) as reply:
            expect("rows", (await reply.json())["outputs"]["rows"], [f"item{id}-{id}" for id in range(count)])

    asking, peak = asyncio.create_task(ask()), 0
    while not (await asyncio.wait([asking], timeout=0.01))[0]:
        peak = max(peak, process.memory_info().rss)
    await asking
    return peak / 1e6


@contextmanager
def serving(bench: Bench, flow: str, backend: str) -> Iterator[tuple[str, psutil.Process]]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as name, Path(name, "log").open("w") as log:
        Path(name, "fetch.yaml").write_text(flow.replace("AT_ONCE", str(HTTP_AT_ONCE)).replace("BACKEND", backend))
        command = [FANFOLD, "serve", "fetch.yaml", "--port", "0"]
        with subprocess.Popen(command, cwd=name, env=environment(), stderr=log) as server:
            try:
                while not (found := re.search(r" at (http://\S+)", said := Path(log.name).read_text())):
                    if server.poll() is not None:
                        raise BenchError(said)
                    time.sleep(0.05)
                yield found[1], psutil.Process(server.pid)
            finally:
                server.terminate()


async def served(session: aiohttp.ClientSession, url: str, count: int) -> list[object]:
    async with session.post(f"{url}/fetch", json={"items": [*range(count)]}, raise_for_status=True) as reply:
        return (await reply.json())["outputs"]["rows"]


async def bare(_: aiohttp.ClientSession, backend: str, count: int) -> list[object]:
    """Like a run, it starts without connections. It is not charged for starting Python."""
    rows, waiting = [None] * count, iter(range(count))

    async def work() -> None:
        for index in waiting:
            async with session.get(f"{backend}/items/{index}") as reply:
                rows[index] = await reply.json()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=HTTP_AT_ONCE)) as session:
        await asyncio.gather(*(work() for _ in range(min(count, HTTP_AT_ONCE))))
    return rows


async def timed(fetch: Fetch, session: aiohttp.ClientSession, url: str, count: int) -> float:
    started = time.perf_counter()
    rows = await fetch(session, url, count)
    milliseconds = 1000 * (time.perf_counter() - started)
    expect("rows", rows, [{"path": f"/items/{index}"} for index in range(count)])
    return milliseconds


async def take_turns(ours: Fetch, url: str, backend: str, count: int, rounds: int, pick: Callable) -> dict[str, float]:
    async with aiohttp.ClientSession() as session:
        await ours(session, url, 1)  # the first request pays for imports
        times = [
            (await timed(ours, session, url, count), await timed(bare, session, backend, count)) for _ in range(rounds)
        ]
    return dict(zip(("Fanfold", "bare aiohttp"), map(pick, zip(*times, strict=True)), strict=True))


async def crowd(url: str, process: psutil.Process, seconds: float) -> tuple[int, int, dict[str, float]]:
    """The requests that were answered and that failed, and the server's peak memory in each half of the time."""
    outcomes, samples, end = [], [], time.monotonic() + seconds

    async def client() -> None:
        while time.monotonic() < end:
            (outcome,) = await asyncio.gather(timed(served, session, url, 5), return_exceptions=True)
            outcomes.append(isinstance(outcome, float))

    async with aiohttp.ClientSession() as session:
        clients = asyncio.gather(*(client() for _ in range(CLIENTS)))
        while not (await asyncio.wait([clients], timeout=0.25))[0]:
            samples.append(process.memory_info().rss / 1e6)
    half = len(samples) // 2
    return sum(outcomes), outcomes.count(False), {"first half": max(samples[:half]), "second half": max(samples[half:])}
