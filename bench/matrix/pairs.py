"""A cell at one size as two jobs, Fanfold's and the floor's, which must pass the same check."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from bench.harness import Bench
from bench.jobs import FANFOLD, Job, expect
from bench.matrix import inputs
from bench.matrix.cells import CHILD, Cell
from fanfold.sources import read_file

HERE = Path(__file__).parent
FROM_PYTHON = "import sys, fanfold, functions; fanfold.each(sys.argv[1], functions.label_async).save('out.jsonl')"


def pair(bench: Bench, cell: Cell, count: int, server: str) -> tuple[Job, Job]:
    source = inputs.source(bench, cell.source, cell.shape, count)
    files = {
        "flow.json": json.dumps(workflow(cell, source, count, server)),
        "child.json": json.dumps(CHILD),
        "functions.py": (HERE / "functions.py").read_text(),
    }
    floor = [sys.executable, HERE / "floor.py", cell.floor, source, cell.output, str(count), server]
    match cell.via:
        case "run":
            ours = [FANFOLD, "run", "flow.json"]
        case "each":
            output = [] if cell.output == "stdout" else ["-o", f"out.{cell.output}"]
            ours = [FANFOLD, "each", source, "--python", "functions.py:label_async", *output]
        case "python":
            ours = [sys.executable, "-c", FROM_PYTHON, source]
        case _:
            client = [sys.executable, HERE / "client.py", source]
            ours = [*client, FANFOLD, "serve", "flow.json", "--port", "0"]
            floor = [*client, sys.executable, HERE / "floor_server.py"]
    job = partial(Job, items=count, check=partial(check, cell, count))
    return job(name=f"{cell.name} (Fanfold)", command=ours, files=files), job(
        name=f"{cell.name} (floor)", command=floor
    )


def installed_in(environment: Path, job: Job) -> Job:
    """The same job, run by the Fanfold of another virtual environment."""
    programs = {FANFOLD: environment / "bin/fanfold", sys.executable: environment / "bin/python"}
    return replace(job, name=f"{job.name} in {environment}", command=[programs.get(word, word) for word in job.command])


def workflow(cell: Cell, source: Path, count: int, server: str) -> dict[str, Any]:
    if cell.via == "serve":
        route = {"webhook": "/rows", "wait": True, "max_body": "64MB", "inputs": {"rows": "{{ trigger.body }}"}}
        return {
            "inputs": {"rows": {"type": "json"}},
            "triggers": [route],
            "steps": [{"id": "rows", "each": "{{ inputs.rows }}", **cell.each}],
            "outputs": {"rows": "{{ steps.rows.results }}"},
        }
    items = {
        "range": {"range": count},
        "glob": {"glob": f"{source}/*"},
        "sql": {"sql": f"SELECT range AS id, 'item' || range AS name FROM range({count})"},
    }.get(cell.source, {"file": str(source)})
    return {
        "inputs": {"server": {"type": "string", "default": server}},
        "steps": [{"id": "rows", "each": items, **cell.each, "save": f"out.{cell.output}"}],
    }


def check(cell: Cell, count: int, folder: Path) -> None:
    found = results(folder, cell.output)
    if "batch" in cell.each:
        expect("rows in batches", sum(found), count)
        return
    failing = 3 if cell.floor == "check" else 0
    wanted = (None if n % 10 < failing else f"{inputs.name(cell.shape, n)}-{n}" for n in range(count))
    for row, (result, label) in enumerate(zip_longest(found, wanted, fillvalue="no row"), 1):
        expect(f"row {row}", result, label)
    if cell.floor == "log":
        expect("logged lines", (folder / "stderr").read_text().count("saw item"), count)


def results(folder: Path, output: str) -> Iterator[Any]:
    if output == "stdout":
        yield from (folder / "stdout").read_text().splitlines()
    elif output == "jsonl":  # a batch's line may be longer than a source's record may
        with (folder / "out.jsonl").open("rb") as lines:
            yield from (json.loads(line)["result"] for line in lines)
    else:
        yield from (row["result"] for row in chain.from_iterable(read_file(folder / f"out.{output}").chunks))
