"""Paying only for what is left: a retry of 10 failures, and a rerun under `reuse`. Runs only when named."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import FANFOLD, Job, environment, expect, fanfold
from bench.workloads import LIGHT_FLOW, labelled, light_job

DEFAULT = False
FAILURES = 10
SAVE = "    save: out.jsonl\n"


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(1_000_000, quick=100_000)
    title = f"Retrying {FAILURES} failures among {count:,} items"
    yield bench.within(title, retry(bench, count, save=False), retry(bench, FAILURES, save=False), times=1.5)
    jobs = retry(bench, count, save=True), retry(bench, FAILURES, save=True), export(bench, count)
    yield Figure(f"{title}, with `save`", "s", bench.seconds(*jobs))

    light = light_job(bench.items(count), count)
    for key, words in [("", "no key"), ("    key: item.id\n", "a key")]:
        title = f"{count:,} items, 1% of them new, under `reuse` with {words}"
        yield bench.against(title, rerun(bench, count, key), light, share=0.5)


def run_first(folder: Path, flow: str, items: Path, exit_code: int) -> None:
    (folder / "flow.yaml").write_text(flow)
    command = [FANFOLD, "run", "flow.yaml", "-i", f"items={items}"]
    first = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, check=False)
    expect(f"exit code of the first run ({first.stderr[-200:]!r})", first.returncode, exit_code)


def retry(bench: Bench, count: int, *, save: bool) -> Job:
    """The failures are spread evenly, and an edit of the workflow mends them."""
    flow = LIGHT_FLOW if save else LIGHT_FLOW.replace(SAVE, "")

    def prepare(folder: Path) -> None:
        faulty = flow.replace("item.id * 2", f"item.id * 2 if item.id % {count // FAILURES} else item.missing")
        run_first(folder, faulty, bench.items(count), 1)
        (folder / "flow.yaml").write_text(flow)

    check = labelled(count) if save else None
    return fanfold("retry", name=f"among {count:,}", items=count, prepare=prepare, check=check)


def export(bench: Bench, count: int) -> Job:
    """What rewriting the file costs by itself."""

    def prepare(folder: Path) -> None:
        run_first(folder, LIGHT_FLOW.replace(SAVE, ""), bench.items(count), 0)

    arguments = ["results", "-o", "out.jsonl"]
    return fanfold(*arguments, name="results -o alone", items=count, prepare=prepare, check=labelled(count))


def rerun(bench: Bench, count: int, key: str) -> Job:
    old = count - count // 100

    def prepare(folder: Path) -> None:
        run_first(folder, f"{LIGHT_FLOW}    reuse: true\n{key}", bench.items(old), 0)
        (folder / "out.jsonl").unlink()

    def check(folder: Path) -> None:
        (counts,) = json.loads((folder / "stdout").read_text())["fanouts"]
        expect("new and reused items", (counts["success"], counts["skipped"]), (count - old, old))
        labelled(count)(folder)

    command = [FANFOLD, "run", "flow.yaml", "-i", f"items={bench.items(count)}", "--json"]
    return Job(name="rerun", command=command, items=count, prepare=prepare, check=check)
