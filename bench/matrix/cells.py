"""The table of cells. Unless it counts batches, each gives every item the result `<name>-<id>`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LABEL = "{{ item.name }}-{{ item.id }}"


@dataclass(frozen=True)
class Cell:
    name: str
    floor: str = "label"  # a body in floor.py
    each: Mapping[str, Any] = field(default_factory=lambda: body({"set": LABEL}))  # all but the source and `save`
    source: str = "jsonl"
    shape: str = "plain"
    output: str = "jsonl"
    via: str = "run"  # or `each`, `python` or `serve`
    most: int = 1_000_000  # items that take under a minute


def body(*steps: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
    return {"steps": steps, **keys}


def numbered(number: str) -> dict[str, Any]:
    return body({"set": "item{{ N }}-{{ N }}".replace("N", number)})


ECHO = body({"run": ["/bin/echo", LABEL]}, result="{{ result.stdout | trim }}")
FETCH = body({"http": "{{ inputs.server }}/" + LABEL}, result="{{ result.json.path[1:] }}", concurrency=100)
SELECT = body({"sql": "SELECT {{ item.name }} || '-' || {{ item.id }} AS label"}, result="{{ result.rows[0].label }}")
COUNT = body({"set": "{{ item | length }}"})
COUNT_FILE = body({"run": ["grep", "-c", "", "{{ batch.file }}"]}, result="{{ result.stdout | int }}")
NESTED = body(
    {"each": "{{ [item.name, '-', item.id] }}", "steps": [{"set": "{{ item }}"}]}, result="{{ result.results | join }}"
)
CALL = body({"call": "child", "inputs": {"row": "{{ item }}"}}, result="{{ result.label }}")
CHILD = {
    "id": "child",
    "inputs": {"row": {"type": "json"}},
    "steps": [{"id": "label", "set": "{{ inputs.row.name }}-{{ inputs.row.id }}"}],
    "outputs": {"label": "{{ steps.label }}"},
}
CHECK = body({"assert": "item.id % 10 >= 3", "message": "bad {{ item.name }}"}, result=LABEL, tolerate="100%")
TEN_STEPS = body(
    {"id": "s1", "set": "{{ item.id + 1 }}"},
    *({"id": f"s{n + 1}", "set": f"{{{{ steps.s{n} + 1 }}}}"} for n in range(1, 9)),
    {"set": "{{ item.name }}-{{ steps.s9 - 9 }}"},
)
BATCHES = {"rows": 100, "bytes": 4000, "partitions": 8}
TABLES = ("csv", "tsv", "parquet", "xlsx")

CELLS = [
    Cell("task-set"),
    Cell("task-run", "run", ECHO, most=10_000),
    Cell("task-http", "http", FETCH, most=100_000),
    Cell("task-python", "python", body({"python": "functions.py:label"}), most=100_000),
    Cell("task-async", "async", body({"python": "functions.py:label_async"}), most=100_000),
    Cell("task-sql", "sql", SELECT, most=10_000),
    Cell("task-log", "log", body({"log": "saw {{ item.name }}"}, result=LABEL)),
    Cell("task-sleep", "sleep", body({"sleep": 0}, result=LABEL)),
    *(Cell(f"source-{suffix}", source=suffix) for suffix in (*TABLES, "json", "jsonl.gz", "ion", "sql")),
    Cell("source-lines", "number", numbered("item"), source="txt"),
    Cell("source-range", "number", numbered("item"), source="range"),
    Cell("source-glob", "stem", numbered("item.stem | int"), source="glob", most=100_000),
    *(Cell(f"writer-{suffix}", output=suffix) for suffix in TABLES),
    *(Cell(f"batch-{mode}", mode, COUNT | {"batch": {mode: size}}) for mode, size in BATCHES.items()),
    *(
        Cell(f"batch-{mode}-file", f"{mode}-file", COUNT_FILE | {"batch": {mode: size}})
        for mode, size in BATCHES.items()
    ),
    Cell("nested", "nested", NESTED, most=100_000),
    Cell("call", "label", CALL),
    Cell("via-each-o", "async", via="each", most=100_000),
    Cell("via-each-stdout", "async", via="each", output="stdout", most=100_000),
    Cell("via-python", "async", via="python", most=100_000),
    Cell("via-serve", via="serve", source="json", output="stdout"),
    Cell("input-wide", shape="wide", most=10_000),
    Cell("input-wide-csv", shape="wide", source="csv", output="csv", most=10_000),
    Cell("input-1mb", shape="1mb", most=200),
    Cell("input-unicode", shape="unicode"),
    Cell("input-unicode-csv", shape="unicode", source="csv", output="csv"),
    Cell("input-failures", "check", CHECK),
    Cell("input-slow-head", "slow", body({"sleep": "1s", "when": "index == 0"}, result=LABEL)),
    Cell("input-ten-steps", "ten", TEN_STEPS),
]
