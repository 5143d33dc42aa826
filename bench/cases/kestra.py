"""Kestra's ForEachItem: a subflow for each row against Huey, its memory, and splitting a large file against `cp`."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import FANFOLD, Job, environment, expect, fanfold

PARENT = """
id: parent
namespace: bench
inputs: [{id: file, type: FILE}]
tasks:
  - id: each
    type: io.kestra.plugin.core.flow.ForEachItem
    items: "{{ inputs.file }}"
    batch: {BATCH}
    namespace: bench
    flowId: child
    inputs: {data: "{{ taskrun.items }}"}
"""
CHILD = """
id: child
namespace: bench
inputs: [{id: data, type: FILE}]
tasks: [{id: show, type: io.kestra.plugin.core.log.Log, message: "{{ SHOWN }}"}]
"""
ROW = '{"id": 1234567, "name": "a row of a hundred bytes, with its line end", "note": "................."}'


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=20_000)
    yield bench.against_huey(f"ForEachItem over {count:,} rows", rows_job(bench, count), times=25)
    yield bench.flat_memory("ForEachItem's peak memory", [rows_job(bench, size) for size in (count, count * 10)])

    megabytes = bench.size(1000, quick=100)
    large = bench.file(f"rows-{megabytes}MB.jsonl", ["\n".join([ROW] * 10_000)] * megabytes)
    size = large.stat().st_size
    # The run's own copy of the file is on disk before its first child starts, and so is the baseline's.
    copy = Job(
        name="cp and sync",
        command=["sh", "-c", 'cp "$0" copy && sync copy', large],
        items=1,
        check=lambda folder: expect("bytes", (folder / "copy").stat().st_size, size),
    )
    for by, batch in (("bytes", f"bytes: {size // 10}"), ("partitions", "partitions: 10")):
        job = fanfold("run", "parent.yaml", "-i", f"file={large}", items=10, files=flows(batch, "inputs.data"))
        yield bench.within(f"Storing and splitting {megabytes:,} MB by {by}", job, copy, times=3)


def flows(batch: str, shown: str) -> dict[str, str]:
    return {"parent.yaml": PARENT.replace("BATCH", batch), "child.yaml": CHILD.replace("SHOWN", shown)}


def rows_job(bench: Bench, count: int) -> Job:
    def check(folder: Path) -> None:
        logs = subprocess.run([FANFOLD, "logs"], cwd=folder, env=environment(), stdout=subprocess.PIPE, check=True)
        expect("logged rows", logs.stdout.count(b'"name": "item'), count)

    files = flows("rows: 1", "read(inputs.data)")
    return fanfold("run", "parent.yaml", "-i", f"file={bench.items(count)}", items=count, files=files, check=check)
