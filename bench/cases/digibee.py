"""A Digibee For Each whose onProcess has no effects, against Huey."""

import json
from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import expect, fanfold

_STEPS = {
    "for-each-connector": {
        "jsonPath": "$.[?(@.id >= 0)]",
        "itemIdentifier": "id",
        "parallel": True,
        "onProcess": "one",
    },
    "assert-connector-v2": {"condition": "{{ NOT(ISNULL(message.name)) }}"},
    "json-generator-connector": {"json": '{"success": true, "label": "{{ message.name }}-{{ message.id }}"}'},
}


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=50_000)
    message = bench.file(f"message-{count}.json", [json.dumps([{"id": n, "name": f"item{n}"} for n in range(count)])])
    loop, *body = ({"type": "connector", "name": name, "params": params} for name, params in _STEPS.items())
    job = fanfold(
        *("run", "pipeline.json", "-i", f"message=@{message}", "--json"),
        items=count,
        files={"pipeline.json": json.dumps({"flowSpec": {"start": [loop], "one": body}})},
        check=lambda folder: expect(
            "outputs",
            json.loads((folder / "stdout").read_text())["outputs"],
            {"total": count, "success": count, "failed": 0},
        ),
    )
    yield bench.against_huey(f"Digibee For Each, {count:,} elements", job, times=15)
