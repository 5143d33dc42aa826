"""A cell at one size as two jobs, Fanfold's and the floor's, which must pass the same check."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from bench.harness import Bench
from bench.jobs import FANFOLD, Job, expect
from bench.matrix import inputs
from bench.matrix.cells import CHILD, DATABASES, Cell
from fanfold.sources import read_file

HERE = Path(__file__).parent
PRINTED = ("stdout", "commands", "pandas", "polars", "arrow")


def pair(bench: Bench, cell: Cell, count: int, server: str, provider: str) -> tuple[Job, Job]:
    source = inputs.source(bench, cell.source, cell.shape, count)
    files = {
        "flow.json": json.dumps(workflow(cell, source, count, server)).replace("COUNT", str(count)),
        "child.json": json.dumps(CHILD),
        **{name: (HERE / name).read_text() for name in ("functions.py", "programs.py")},
    }
    words = [word.replace("COUNT", str(count)) for word in cell.words]
    place = source / "*" if cell.source == "parts" else source
    floor = [sys.executable, HERE / "floor.py", cell.floor, source, cell.output, str(count), server]
    match cell.via:
        case "run":
            ours = [FANFOLD, "run", "flow.json", *words]
        case "each":
            ours = [FANFOLD, "each", place, *["--rows"] * (cell.source == "parts"), *saving(cell.output), *words]
        case "python":
            ours = [sys.executable, "programs.py", place, cell.output, *words]
        case _:
            client = [sys.executable, HERE / "client.py", source]
            ours = [*client, FANFOLD, "serve", "flow.json", "--port", "0"]
            floor = [*client, sys.executable, HERE / "floor_server.py"]
    env = {"FANFOLD_LLM_URL": f"{provider}/v1", "FANFOLD_LLM_MODEL": "gpt-4o-mini"}
    job = partial(Job, items=count, check=partial(check, cell, count), env=env)
    return job(name=f"{cell.name} (Fanfold)", command=ours, files=files), job(
        name=f"{cell.name} (floor)", command=floor
    )


def saving(output: str) -> list[str]:
    if output in DATABASES:
        return ["--into", "labels", "--into-on", f"{output}:out.{output}", "--upsert", "id"]
    return [] if output in PRINTED else ["-o", f"out.{output}"]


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
        "product": {"product": {"n": f"{{{{ range({count}) | list }}}}", "kind": ["plain"]}},
        "parts": {"glob": f"{source}/*", "rows": True},
        "glob": {"glob": f"{source}/*"},
        "sql": {"sql": f"SELECT range AS id, 'item' || range AS name FROM range({count})"},
    }.get(cell.source, {"file": str(source)})
    table = {"table": "labels", "on": f"{cell.output}:out.{cell.output}", "upsert": "id"}
    save = {} if cell.output in PRINTED else {"save": table if cell.output in DATABASES else f"out.{cell.output}"}
    return {
        "inputs": {"server": {"type": "string", "default": server}},
        "steps": [{"id": "rows", "each": items, **cell.each, **save}],
    }


def check(cell: Cell, count: int, folder: Path) -> None:
    found = results(folder, cell.output)
    if "batch" in cell.each:
        expect("rows in batches", sum(found), count)
        return
    if cell.floor == "crawl":  # items join in the order in which their finders end
        found = iter(sorted(found, key=lambda label: (len(label), label)))
    failing = 3 if cell.floor == "check" else 0
    wanted = (None if n % 10 < failing else f"{inputs.name(cell.shape, n)}-{n}" for n in range(count))
    for row, (result, label) in enumerate(zip_longest(found, wanted, fillvalue="no row"), 1):
        expect(f"row {row}", result, label)
    if cell.floor == "log":
        expect("logged lines", (folder / "stderr").read_text().count("saw item"), count)


def results(folder: Path, output: str) -> Iterator[Any]:
    if output == "commands":
        yield from re.findall(r"/bin/echo (\S+)", (folder / "stdout").read_text())
    elif output in PRINTED:
        yield from (folder / "stdout").read_text().splitlines()
    elif output in DATABASES:
        with closing(import_module(output.replace("sqlite", "sqlite3")).connect(folder / f"out.{output}")) as database:
            yield from (result for (result,) in database.execute("SELECT result FROM labels ORDER BY id").fetchall())
    elif output == "jsonl":  # a batch's line may be longer than a source's record may
        with (folder / "out.jsonl").open("rb") as lines:
            yield from (json.loads(line)["result"] for line in lines)
    else:
        yield from (row["result"] for row in chain.from_iterable(read_file(folder / f"out.{output}").chunks))
