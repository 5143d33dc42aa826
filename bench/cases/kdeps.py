"""A request of 1,000 HTTP items to a served KDeps workflow, against bare aiohttp."""

from collections.abc import Iterator

import aiohttp
import uvloop

from bench.cases.server import serving, take_turns
from bench.figures import Figure, Target
from bench.harness import Bench
from bench.workloads import HTTP_AT_ONCE, loopback_server

COUNT = 1000
WORKFLOW = """
resources:
  - id: fetch
    items: "{{input.items}}"
    concurrency: AT_ONCE
    config: {url: "BACKEND/items/{{item}}"}
  - id: gather
    config: {data: "{{map(fetch, .data)}}"}
"""


def measure(bench: Bench) -> Iterator[Figure]:
    with loopback_server() as backend, serving(bench, WORKFLOW, backend) as (url, _):
        best = uvloop.run(take_turns(processed, url, backend, COUNT, 3 * bench.repeats, min))
    ratio = Target(best["Fanfold"] / best["bare aiohttp"], "times bare aiohttp", 1.25, at_most=True)
    yield Figure(f"A KDeps request of {COUNT:,} items of 20 ms, {HTTP_AT_ONCE} at once", "ms", best, [ratio])


async def processed(session: aiohttp.ClientSession, url: str, count: int) -> list[object]:
    async with session.post(f"{url}/process", json={"items": [*range(count)]}, raise_for_status=True) as reply:
        return (await reply.json())["data"]
