"""The table of cells. Unless it counts batches, each gives every item the result `<name>-<id>`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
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
    words: Sequence[str] = ()  # that end the command line, or the arguments of a program in programs.py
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
KV = body({"kv": {"set": "{{ item.name }}", "value": LABEL}}, {"kv": {"get": "{{ item.name }}"}})
ECHOED, EMBEDDED = "{{ (result.text | fromjson).echo }}", "{{ item.name }}-{{ result.vector[0] | int }}"
ASK = body({"llm": LABEL}, result=ECHOED, concurrency=500)
EMBED = body({"embed": LABEL}, result=EMBEDDED)
# The source has the first hundred items. Each finds one more, and itself again.
MORE = "[{'id': item.id + 100, 'name': 'item' ~ (item.id + 100)}, item] if item.id + 100 < COUNT else []"
BATCHES = {"rows": 100, "bytes": 4000, "partitions": 8}
TABLES = ("csv", "tsv", "parquet", "xlsx")
DATABASES = ("sqlite", "duckdb")
CALL_ASYNC = ("--python", "functions.py:label_async")


def everywhere(name: str, floor: str = "async", options: Mapping[str, Any] = {}, **rest: Any) -> list[Cell]:
    """An async function under these options: in a workflow, on the command line and from Python."""
    on_step = {key: value for key, value in options.items() if key == "cache"}
    on_run = {key: value for key, value in options.items() if key == "state_store"}
    each = {key: value for key, value in options.items() if key not in on_step | on_run}
    cell = partial(Cell, floor=floor, **{"most": 100_000, **rest})
    return [
        cell(f"{name}-run", each=body({"python": CALL_ASYNC[1], **on_step}, **each), words=flags(on_run)),
        cell(f"{name}-each", via="each", words=[*CALL_ASYNC, *flags(options)]),
        cell(f"{name}-python", via="python", words=["each", json.dumps(options)]),
    ]


def flags(options: Mapping[str, Any]) -> list[str]:
    return [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]


def program(name: str, floor: str = "async", **rest: Any) -> Cell:
    words = [name.replace("-", "_")]
    return Cell(f"python-{name}", floor, via="python", words=words, **{"most": 100_000, **rest})


CELLS = [
    Cell("task-set"),
    Cell("task-run", "run", ECHO, most=10_000),
    Cell("task-http", "http", FETCH, most=100_000),
    Cell("task-python", "python", body({"python": "functions.py:label"}), most=100_000),
    Cell("task-async", "async", body({"python": "functions.py:label_async"}), most=100_000),
    Cell("task-sql", "sql", SELECT, most=10_000),
    Cell("task-log", "log", body({"log": "saw {{ item.name }}"}, result=LABEL)),
    Cell("task-sleep", "sleep", body({"sleep": 0}, result=LABEL)),
    Cell("task-kv", "kv", KV, most=100_000),
    Cell("task-llm", "llm", ASK, most=20_000),
    Cell("task-embed", "embed", EMBED, most=20_000),
    *(Cell(f"source-{suffix}", source=suffix) for suffix in (*TABLES, "json", "jsonl.gz", "ion", "sql")),
    Cell("source-lines", "number", numbered("item"), source="txt"),
    Cell("source-range", "number", numbered("item"), source="range"),
    Cell("source-glob", "stem", numbered("item.stem | int"), source="glob", most=100_000),
    Cell("source-product", "number", numbered("item.n"), source="product", most=100_000),
    Cell("source-parts", source="parts"),
    *(Cell(f"writer-{suffix}", output=suffix) for suffix in (*TABLES, *DATABASES)),
    *(Cell(f"batch-{mode}", mode, COUNT | {"batch": {mode: size}}) for mode, size in BATCHES.items()),
    *(
        Cell(f"batch-{mode}-file", f"{mode}-file", COUNT_FILE | {"batch": {mode: size}})
        for mode, size in BATCHES.items()
    ),
    Cell("nested", "nested", NESTED, most=100_000),
    Cell("call", "label", CALL),
    Cell("via-each-o", "async", via="each", words=CALL_ASYNC, most=100_000),
    Cell("via-each-stdout", "async", via="each", words=CALL_ASYNC, output="stdout", most=100_000),
    Cell("via-python", "async", via="python", words=["each", "{}"], most=100_000),
    Cell("via-serve", via="serve", source="json", output="stdout"),
    *everywhere("stream", options={"stream": True}),
    *everywhere("stream-key", "unseen", {"stream": True, "key": "item.id"}),
    *everywhere("more", "crawl", {"more": MORE}, source="seeds"),
    *everywhere("per", "locked", {"per": "item.id % 1000", "per_concurrency": 1}),
    *everywhere("quota", options={"rate": "10000000/s", "quota": "shared"}),
    *everywhere("cache", "cached", {"cache": True}),
    *everywhere("reuse", "cached", {"reuse": True}),
    *everywhere("state-store", options={"state_store": "state"}),
    *everywhere("rows", source="parts"),
    *everywhere("table", output="sqlite"),
    Cell("dry-run-run", "echo", ECHO, words=["--dry-run"], output="commands"),
    Cell("dry-run-each", "echo", via="each", words=["--dry-run", "--", "/bin/echo", LABEL], output="commands"),
    Cell("each-llm", "llm", via="each", words=["--llm", LABEL, "-j500", "--result", ECHOED], most=20_000),
    Cell("each-embed", "embed", via="each", words=["--embed", LABEL, "--result", EMBEDDED], most=20_000),
    program("step", "python"),
    program("step-async"),
    program("nested", "nested", most=10_000),
    program("llm", "llm", most=20_000),
    program("start", output="stdout"),
    program("start-async", output="stdout"),
    program("values", output="stdout"),
    *(program(f"to-{library}", output=library) for library in ("pandas", "polars", "arrow")),
    program("from-pandas", source="pandas"),
    Cell("input-wide", shape="wide", most=10_000),
    Cell("input-wide-csv", shape="wide", source="csv", output="csv", most=10_000),
    Cell("input-1mb", shape="1mb", most=200),
    Cell("input-unicode", shape="unicode"),
    Cell("input-unicode-csv", shape="unicode", source="csv", output="csv"),
    Cell("input-failures", "check", CHECK),
    Cell("input-slow-head", "slow", body({"sleep": "1s", "when": "index == 0"}, result=LABEL)),
    Cell("input-ten-steps", "ten", TEN_STEPS),
]
