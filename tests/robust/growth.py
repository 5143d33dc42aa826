"""Processor time for each item, and peak memory, at a size and at ten times that. Each run has a process of its own.

From tests/: python -m robust.growth [ITEMS] [CASE]...
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fanfold

MOST_MEGABYTES, MOST_SLOWDOWN = 150, 2
FAN_OUTS = {
    "stream": "each: rows.jsonl, stream: true, key: item.id",
    "crawl": "each: [1], max_items: COUNT, more: '[2 * item, 2 * item + 1, 1] if 2 * item < COUNT else []'",
    "per-one-value": "each: rows.jsonl, per: item.id * 0, per_concurrency: 1",
    "per-all-values": "each: rows.jsonl, per: item.id, per_rate: 1/h",
    "table": "each: rows.jsonl, stream: true, save: {table: results, on: 'sqlite:out.db', upsert: id}",
}


async def same(number):
    return number


step, cached_step = fanfold.step(same), fanfold.step(cache=True)(same)


async def steps(number):
    return await step(number) + await step(-number)


async def cache(number):
    return await cached_step(number // 2)


async def nested(number):
    return (await fanfold.start([number, -number], same)).values()


FUNCTIONS = {"steps": (steps, 25), "cache": (cache, 25), "nested": (nested, 100)}  # with so many times fewer items


def measure(case, count):
    """Microseconds for each item, and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with open("rows.jsonl", "w") as rows:
            rows.writelines(f'{{"id": {number}}}\n' for number in range(count))
        began = time.process_time()
        if case in FUNCTIONS:
            run = fanfold.each(range(count), FUNCTIONS[case][0], concurrency=200, home="home", progress=False)
        else:
            options = FAN_OUTS[case].replace("COUNT", str(count))
            Path("flow.yaml").write_text(f"steps: [{{{options}, steps: [{{set: {{n: 1}}}}]}}]")
            run = fanfold.run("flow.yaml", home="home")
        assert run.state == "success", run.error
        micros = (time.process_time() - began) / run.counts.success * 1e6
        return micros, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main(items="500000", *cases):
    faults = 0
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in cases or [*FAN_OUTS, *FUNCTIONS]:
            count = int(items) // FUNCTIONS[case][1] if case in FUNCTIONS else int(items)
            (before, small), (after, large) = pool.map(measure, [case] * 2, [count, 10 * count])
            faults += large > MOST_MEGABYTES or after > MOST_SLOWDOWN * before
            print(
                f"{case}: {count:,} items {before:.0f} µs {small} MB; ten times {after:.0f} µs {large} MB", flush=True
            )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
