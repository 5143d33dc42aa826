"""Python steps against items that do the same work, and the start of a Python program."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job, expect, script
from bench.workloads import labelled


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=5_000)
    for kind in ("plain", "async"):
        items, steps = (doubling(name, kind, count) for name in ("items", "steps"))
        yield bench.against(f"{count:,} {kind} steps, 100 to an item", steps, items, share=1)
    one = script("one item", "steps_three.py", bench.items(1), items=1, check=labelled(1))
    yield Figure("A Python program with one item of three steps", "s", bench.seconds(one))


def doubling(name: str, kind: str, count: int) -> Job:
    def check(folder) -> None:
        expect("the sum", int((folder / "stdout").read_text()), count * (count - 1))

    return script(name, "steps_doubling.py", name, kind, str(count), items=count, check=check)
