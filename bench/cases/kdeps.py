"""A request of 1,000 HTTP items to a KDeps workflow that `fanfold run` serves, against bare aiohttp."""

import asyncio
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import aiohttp
import uvloop

from bench.cases.server import bare, timed
from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import FANFOLD, BenchError, environment
from bench.workloads import HTTP_AT_ONCE, loopback_server

COUNT = 1000
WORKFLOW = """
settings: {apiServer: {portNum: %d}}
resources:
  - id: fetch
    items: "{{input.items}}"
    concurrency: %d
    config: {url: "%s/items/{{item}}"}
  - id: gather
    config: {data: "{{map(fetch, .data)}}"}
"""


def measure(bench: Bench) -> Iterator[Figure]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with loopback_server() as backend, tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        Path(folder, "workflow.yaml").write_text(WORKFLOW % (port, HTTP_AT_ONCE, backend))
        command = [FANFOLD, "run", "workflow.yaml"]
        with subprocess.Popen(command, cwd=folder, env=environment(), stderr=subprocess.DEVNULL) as server:
            try:
                best = uvloop.run(best_times(server, f"http://127.0.0.1:{port}", backend, 3 * bench.repeats))
            finally:
                server.terminate()
    ratio = Target(best["Fanfold"] / best["bare aiohttp"], "times bare aiohttp", 1.25, at_most=True)
    yield Figure(f"A KDeps request of {COUNT:,} items of 20 ms, {HTTP_AT_ONCE} at once", "ms", best, [ratio])


async def processed(session: aiohttp.ClientSession, url: str, count: int) -> list[object]:
    async with session.post(f"{url}/process", json={"items": [*range(count)]}, raise_for_status=True) as reply:
        return (await reply.json())["data"]


async def best_times(server: subprocess.Popen, url: str, backend: str, rounds: int) -> dict[str, float]:
    async with aiohttp.ClientSession() as session:
        while server.poll() is None:
            with suppress(aiohttp.ClientConnectorError):
                await processed(session, url, 1)  # the first request pays for imports
                break
            await asyncio.sleep(0.05)
        else:
            raise BenchError(f"the server exited with status {server.returncode}")
        turns = [
            (await timed(processed, session, url, COUNT), await timed(bare, session, backend, COUNT))
            for _ in range(rounds)
        ]
    return {"Fanfold": min(ours for ours, _ in turns), "bare aiohttp": min(theirs for _, theirs in turns)}
