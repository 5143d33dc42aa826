"""The work that Fanfold, the baselines and the peers all do, and the checks of its results."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.jobs import HERE, Check, Job, expect, fanfold

HTTP_AT_ONCE = 100
PROCESSES_AT_ONCE = 8

LIGHT_FLOW = """
id: light
inputs:
  items: {type: file}
steps:
  - id: rows
    each: "{{ inputs.items }}"
    steps:
      - id: double
        set: "{{ item.id * 2 }}"
      - id: label
        set: "{{ item.name }}-{{ steps.double }}"
    save: out.jsonl
"""


def saved(count: int, wanted: Callable[[int], Any], pick: Callable[[Any], Any] = lambda result: result) -> Check:
    """`out.jsonl` has `count` rows in input order, and the result of row n is `wanted(n)`."""

    def check(folder: Path) -> None:
        rows = 0
        with (folder / "out.jsonl").open(encoding="utf-8") as lines:
            for rows, line in enumerate(lines, 1):
                expect(f"row {rows}", pick(json.loads(line)["result"]), wanted(rows - 1))
        expect("rows", rows, count)

    return check


def labelled(count: int) -> Check:
    return saved(count, lambda n: f"item{n}-{n * 2}")


def fetched(count: int) -> Check:
    return saved(count, lambda n: {"path": f"/items/{n}"}, lambda result: result["json"])


def echoed(count: int) -> Check:
    """Each number was printed once, in any order, as `xargs` keeps none."""
    return lambda folder: expect("printed", sorted(map(int, (folder / "stdout").read_text().split())), [*range(count)])


def light_job(items: Path, count: int) -> Job:
    files = {"light.yaml": LIGHT_FLOW}
    return fanfold("run", "light.yaml", "-i", f"items={items}", items=count, files=files, check=labelled(count))


def http_job(items: Path, count: int, server: str) -> Job:
    action = ["--http", server + "/items/{{ item.id }}", "-o", "out.jsonl"]
    return fanfold("each", items, "-j", str(HTTP_AT_ONCE), *action, items=count, check=fetched(count))


def process_job(numbers: Path, count: int) -> Job:
    action = ["--", "/bin/echo", "{{ item }}"]
    return fanfold("each", numbers, "-j", str(PROCESSES_AT_ONCE), *action, items=count, check=echoed(count))


@contextmanager
def loopback_server(delay_seconds: float = 0.02) -> Iterator[str]:
    """The address of a server that answers any GET with `{"path": ...}` after the delay."""
    command = [sys.executable, HERE / "loopback.py", str(delay_seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
