"""Streams, crawls and limits by key against plain light items; a stream's delay; `--sample` and `--dry-run`."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import FANFOLD, Job, environment, expect, fanfold
from bench.workloads import LIGHT_FLOW, labelled, light_job

# Item n finds 2n + 1, 2n + 2 and its parent, so the items come in the order of their ids, and a third are repeats.
MORE = """more: >-
      [{{'id': 2 * item.id + 1, 'name': 'item' ~ (2 * item.id + 1)}},
      {{'id': 2 * item.id + 2, 'name': 'item' ~ (2 * item.id + 2)}}, item]
      if item.id < {parents} else []"""
STAMP = (
    "import time\n\ndef stamp(item):\n    with open('stamps', 'w') as fifo:\n        print(time.time(), file=fifo)\n"
)


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(300_001, quick=50_001)
    plain = replace(light_job(bench.items(count), count), name="plain")
    for title, items, keys in [
        ("streamed", bench.items(count), "stream: true"),
        ("streamed with a key", bench.items(count), "stream: true\n    key: item.id"),
        ("crawled", bench.items(1), MORE.format(parents=count // 2)),
        ("limited by key", bench.items(count), "per: item.id % 1000\n    per_concurrency: 1"),
    ]:
        files = {"light.yaml": f"{LIGHT_FLOW}    {keys}\n"}
        job = fanfold("run", "light.yaml", "-i", f"items={items}", items=count, files=files, check=labelled(count))
        yield bench.against(f"{count:,} light items, {title}", job, plain, share=0.5)

    first, later = min(_delays(bench) for _ in range(bench.repeats))
    yield Figure(
        "From a line of a pipe to its item's start",
        "ms",
        {"the first, with the start": first, "later ones, the median": later},
        [Target(first, "ms for the first", 300, at_most=True), Target(later, "ms for a later one", 20, at_most=True)],
    )

    rows = bench.size(5_000_000, quick=200_000)
    for title, job_on in [("--sample 3", _sample), ("The first line of --dry-run", _dry_run)]:
        large, small = job_on(bench.items(rows), f"{rows:,} rows"), job_on(bench.items(5), "5 rows")
        yield bench.within(title, large, small, times=2, repeats=3 * bench.repeats)


def _sample(items: Path, name: str) -> Job:
    return fanfold("each", items, "--sample", "3", "--", "echo", "{{ item.id }}", items=3, name=name)


def _dry_run(items: Path, name: str) -> Job:
    script = '"$0" each "$1" --dry-run -- echo "{{ item.id }}" | head -n 1'
    return Job(
        name=name,
        command=["sh", "-c", script, FANFOLD, items],
        items=1,
        check=lambda folder: expect("printed", (folder / "stdout").read_text(), "echo 0\n"),
    )


def _delays(bench: Bench) -> tuple[float, float]:
    """In milliseconds. The function writes the time of its start to a named pipe."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder, delays = Path(name), []
        (folder / "stamp.py").write_text(STAMP)
        os.mkfifo(folder / "stamps")
        command = [FANFOLD, "each", "-", "--stream", "-q", "-o", "out.jsonl", "--python", "stamp.py:stamp"]
        sent = time.time()
        with subprocess.Popen(command, cwd=folder, env=environment(), stdin=subprocess.PIPE, bufsize=0) as running:
            for number in range(21):
                running.stdin.write(b"%d\n" % number)
                delays.append(1000 * (float((folder / "stamps").read_text()) - sent))
                time.sleep(0.03)
                sent = time.time()
        expect("exit code", running.returncode, 0)
    return delays[0], statistics.median(delays[1:])
