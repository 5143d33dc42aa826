"""A request's long arrays stay on disk, and read like any other."""

import json
import tracemalloc

import pytest

from fanfold.server.service import large_json

FLOW = """
    id: rows
    inputs: {rows: json}
    triggers:
      - {webhook: /bare, wait: true, inputs: {rows: "{{ trigger.body }}"}}
      - {id: nested, webhook: /nested, wait: true, inputs: {rows: "{{ trigger.body.data.rows }}"}}
    steps: [{id: r, each: "{{ inputs.rows }}", steps: [{set: "{{ item.n }}"}]}]
    outputs: {all: "{{ steps.r.results }}", last: "{{ inputs.rows[-1].n }}", count: "{{ inputs.rows | length }}"}
"""
NUMBERS = [*map(str, range(2500)), "12345678901234567.89"]
ROWS = "[" + ", ".join(f'{{"n": {number}}}' for number in NUMBERS) + "]"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/bare", " ROWS "),
        ("/nested", '{"a": 1, "data": {"rows": ROWS, "other": ROWS}}'),
        ("/nested", '{"a": NaN, "data": {"rows": ROWS}}'),
        ("/api/workflows/rows/runs?wait=true", '{"inputs": {"rows": ROWS}}'),
    ],
)
@pytest.mark.parametrize("threshold", [100, 1 << 20])
def test_a_long_array_gives_the_same_run_as_a_short_one(serve, monkeypatch, path, body, threshold):
    monkeypatch.setattr(large_json, "LARGE_BYTES", threshold)
    reply = serve(FLOW).post(path, content=body.replace("ROWS", ROWS))
    outputs = json.loads(reply.text, parse_float=str, parse_int=str)["outputs"]
    assert outputs == {"all": NUMBERS, "last": NUMBERS[-1], "count": "2501"}


def test_a_fault_in_a_long_array_is_refused_and_leaves_no_run(serve, monkeypatch):
    monkeypatch.setattr(large_json, "LARGE_BYTES", 100)
    api = serve(FLOW)
    reply = api.post("/bare", content=ROWS[:-1], headers={"Content-Type": "application/json"})
    assert (reply.status_code, "not valid JSON" in reply.text, api.runs()) == (400, True, [])


def test_the_records_of_a_long_array_are_never_all_in_memory(serve):
    api = serve(FLOW.replace('each: "{{ inputs.rows }}"', "each: [{n: 1}]"))
    api.post("/bare", content=ROWS)  # for its imports
    body = json.dumps([{"n": n} for n in range(150_000)]).encode()
    tracemalloc.start()
    try:
        assert api.post("/bare", content=body).json()["outputs"]["count"] == 150_000
        assert tracemalloc.get_traced_memory()[1] < 5 * len(body)  # parsed whole, they take 16 times that
    finally:
        tracemalloc.stop()
