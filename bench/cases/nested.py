"""Inner fan-outs of three items, against the same items in one fan-out."""

import json
from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job, fanfold
from bench.workloads import saved

DOUBLE = {"set": "{{ item * 2 }}"}
INNER = {"each": "{{ [3 * item, 3 * item + 1, 3 * item + 2] }}", "steps": [DOUBLE]}


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(50_000, quick=10_000)
    nested = job("nested", count, INNER, lambda n: [6 * n, 6 * n + 2, 6 * n + 4], result="{{ result.results }}")
    flat = job("flat", 3 * count, DOUBLE, lambda n: 2 * n)
    yield bench.within(f"{count:,} inner fan-outs of three", nested, flat, times=3)


def job(name: str, count: int, step: dict, wanted, **keys: str) -> Job:
    flow = {"steps": [{"each": {"range": count}, "steps": [step], "save": "out.jsonl", **keys}]}
    files = {"flow.json": json.dumps(flow)}
    return fanfold("run", "flow.json", name=name, items=count, files=files, check=saved(count, wanted))
