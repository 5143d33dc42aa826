"""Digdag's td_for_each> with an echo> body, on DuckDB: serial and parallel against Huey, and its memory."""

from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job, expect, fanfold

WORKFLOW = """
+users:
  td_for_each>: users.sql
  _parallel: ${parallel}
  _do:
    +greet:
      echo>: hello ${td.each.name}, number ${td.each.id}
"""
QUERY = "SELECT range AS id, 'user' || range AS name FROM range(${count})"


def job(count: int, *, parallel: bool) -> Job:
    def check(folder: Path) -> None:
        with (folder / "stderr").open(encoding="utf-8") as log:
            expect("greetings", sum(": hello user" in line for line in log), count)

    params = ["-p", f"count={count}", "-p", f"parallel={parallel}"]
    files = {"users.dig": WORKFLOW, "users.sql": QUERY}
    return fanfold("run", "users.dig", "--td-on", ":memory:", *params, items=count, files=files, check=check)


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=50_000)
    for name, parallel in (("serial", False), ("parallel", True)):
        yield bench.against_huey(f"td_for_each>, {count:,} rows, {name}", job(count, parallel=parallel), times=15)
    yield bench.flat_memory("td_for_each>, peak memory", [job(rows, parallel=True) for rows in (count, 10 * count)])
