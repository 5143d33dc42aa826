"""Requests that take 20 ms or no time, 100 at once, against bare aiohttp."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import script
from bench.workloads import HTTP_AT_ONCE, fetched, http_job, loopback_server


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(30_000, quick=5_000)
    items = bench.items(count)
    for delay_seconds, taking, share in ((0.02, "of 20 ms", 0.95), (0, "that are answered at once", 0.9)):
        with loopback_server(delay_seconds) as server:
            arguments = [items, server, str(HTTP_AT_ONCE)]
            bare = script("bare aiohttp", "http_aiohttp.py", *arguments, items=count, check=fetched(count))
            title = f"{count:,} requests {taking}, {HTTP_AT_ONCE} at once"
            yield bench.against(title, http_job(items, count, server), bare, share=share)
