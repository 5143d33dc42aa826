"""The JSON API."""

import io
import json
from pathlib import Path

import openpyxl
import pytest
from support import counts, files_holding, wait_until, write

import fanfold
from fanfold.server import shapes

FETCH = """
    id: fetch
    inputs: {ids: json}
    steps:
      - id: rows
        each: "{{ inputs.ids }}"
        concurrency: 2
        steps:
          - log: "at {{ item }}"
            id: say
          - id: get
            http: "{{ env('SERVER') }}/{{ item }}"
        result: "{{ steps.get.json.path }}"
    outputs: {paths: "{{ steps.rows.results }}"}
"""
TYPED = """
    id: typed
    inputs:
      table: {type: file, required: false}
      count: {type: int, default: 1}
      extra: {type: json, required: false}
      note: {type: string, required: false}
      password: {type: secret, required: false}
    steps:
      - id: rows
        each: "{{ inputs.table or [] }}"
        steps: [{id: name, set: "{{ item.name }}"}]
    outputs:
      names: "{{ steps.rows.results }}"
      given: "{{ inputs }}"
"""


def start(api, ids, **query):
    return api.post("/api/workflows/fetch/runs", json={"inputs": {"ids": ids}}, params=query)


def test_a_run_is_started_at_once_and_followed_to_its_outputs(serve, server):
    api, gate = serve(FETCH), server.hold()
    started = start(api, [1, 2, 3], label="team=a")
    assert (started.status_code, started.json()["state"]) == (202, "running")
    gate.wait(2)
    assert api.json(started.headers["Location"] + "/items")["items"][2]["state"] == "pending"
    gate.release()
    status = api.ended(started.json()["run"])
    assert status["outputs"] == {"paths": ["/1", "/2", "/3"]}
    assert status["labels"] == {"team": "a"}


def test_items_and_logs_come_in_pages(serve, server):
    server.reply("/(3|7|8)", 404)
    api = serve(FETCH)
    run = f"/api/runs/{start(api, [*range(10)], wait=True).json()['run']}"

    first = api.json(f"{run}/items", limit=6)
    second = api.json(f"{run}/items", limit=6, start=first["next"])
    assert [row["item"] for row in first["items"] + second["items"]] == [*range(10)]
    assert (first["total"], second["next"]) == (10, None)
    assert api.json(f"{run}/items", start=99)["items"] == []

    failed = api.json(f"{run}/items", failed=True, limit=2)
    assert ([row["index"] for row in failed["items"]], failed["next"], failed["total"]) == ([3, 7], 8, 3)

    some = api.json(f"{run}/logs", limit=4)
    rest = api.json(f"{run}/logs", after=some["after"])
    texts = [line["text"] for line in some["logs"] + rest["logs"]]
    assert sorted(text for text in texts if text.startswith("at ")) == [f"at {n}" for n in range(10)]
    assert [line["text"] for line in api.json(f"{run}/logs", item=5)["logs"]] == ["at 5"]


def test_results_are_downloaded_in_each_format_and_leave_no_file_behind(serve, server, home):
    api = serve(FETCH)
    results = f"/api/runs/{start(api, [1, 2], wait=True).json()['run']}/results"
    assert [json.loads(line)["result"] for line in api.get(results).text.splitlines()] == ["/1", "/2"]
    assert api.get(results, params={"format": "csv"}).text.splitlines()[1] == "1,/1,success,"
    sheet = openpyxl.load_workbook(io.BytesIO(api.get(results, params={"format": "xlsx"}).content)).active
    assert sheet["B3"].value == "/2"
    assert api.get(results, params={"format": "../x"}).status_code == 422
    assert "Did you mean 'rows'" in api.get(results, params={"step": "row"}).json()["error"]
    wait_until(lambda: not list(home.glob("runs/*/download-*")))


def test_a_cancelled_run_is_resumed(serve, server):
    api, gate = serve(FETCH), server.hold("/[3-9]")
    run = start(api, [1, 2, 3, 4, 5]).json()["run"]
    gate.wait(2)
    assert api.post(f"/api/runs/{run}/resume").status_code == 409
    assert api.post(f"/api/runs/{run}/cancel").json()["state"] == "cancelled"
    gate.release()
    assert counts(api.post(f"/api/runs/{run}/resume?wait=true").json()) == {"success": 5}
    assert server.repeated() == {"/3", "/4"}


def test_retry_takes_a_cause_or_a_condition(serve, server):
    server.reply("/(1|2)", 404)
    server.reply("/3", 403)
    api = serve(FETCH)
    retry = f"/api/runs/{start(api, [1, 2, 3, 4], wait=True).json()['run']}/retry?wait=true"
    server.reply(".*", lambda request: {"path": request.path})
    assert counts(api.post(retry, content='{"cause": 1}').json()) == {"success": 3, "failed": 1}
    assert api.post(retry).json()["state"] == "success"
    api.post(retry, json={"where": "item == 4"}).raise_for_status()
    assert dict(server.hits) == {"/1": 2, "/2": 2, "/3": 2, "/4": 2}


@pytest.mark.parametrize("where", ["read('flow.yaml')", "[1] | select('gt', 0) and env('SERVER')", "secret('a')"])
def test_a_condition_from_a_request_sees_only_its_row(serve, server, where):
    api = serve(FETCH)
    refused = api.post(f"/api/runs/{start(api, [1], wait=True).json()['run']}/retry", json={"where": where})
    assert (refused.status_code, "sees only its row" in refused.text) == (422, True)
    assert server.paths == ["/1"]


def test_runs_of_the_command_line_are_listed_too(serve, server):
    api = serve(FETCH, TYPED)
    outside = fanfold.run("flow2.yaml", labels={"by": "hand"})
    inside = [start(api, [n], wait=True).json()["run"] for n in range(3)]
    assert [each["run"] for each in api.runs()] == [outside.id, *inside]
    assert [each["run"] for each in api.runs(label="by=hand")] == [outside.id]
    page = api.json("/api/runs", workflow="fetch", limit=2)
    assert [each["run"] for each in api.json("/api/runs", workflow="fetch", start=page["next"])["runs"]] == inside[:1]


def test_a_form_gives_files_and_fields_of_their_inputs_types(serve, home):
    form = {"count": "3", "extra": '{"a": [1]}', "note": "007", "password": "hunter-two-and-three"}
    files = {"table": ("../../people.csv", b"name\nAda\nBo\n")}
    outputs = serve(TYPED).post("/api/workflows/typed/runs?wait=true", data=form, files=files).json()["outputs"]
    table = Path(outputs["given"].pop("table"))
    assert outputs == {
        "names": ["Ada", "Bo"],
        "given": {"count": 3, "extra": {"a": [1]}, "note": "007", "password": "***"},
    }
    assert (table.name, table.is_relative_to(home / "runs")) == ("people.csv", True)
    assert not files_holding(home, "hunter-two-and-three")


def test_a_request_cannot_name_a_file_of_the_server(serve):
    api, url = serve(TYPED), "/api/workflows/typed/runs?wait=true"
    path = write("private.csv", "name\nnobody\n")
    for body in ({"json": {"inputs": {"table": path}}}, {"data": {"table": path}}, {"data": {"table": f"@{path}"}}):
        refused = api.post(url, **body)
        assert (refused.status_code, "takes a file" in refused.text) == (422, True)
    assert api.runs() == []
    assert api.post(url, data={"note": f"@{path}"}).json()["outputs"]["given"]["note"] == f"@{path}"


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("workflows/fetch/runs", '{"inputs": ', 400, "not valid JSON"),
        ("workflows/fetch/runs", "[1]", 422, "valid dictionary"),
        ("workflows/fetch/runs", '{"ids": [1]}', 422, "under 'inputs'"),
        ("workflows/fetch/runs", "", 422, "input 'ids' of 'fetch': it is required"),
        ("workflows/fetch/runs", '{"inputs": {"id": 1}}', 422, "Did you mean 'ids'?"),
        ("workflows/fetch/runs", '{"inputs": {"ids": []}, "rate": "fast"}', 422, "is not a rate"),
        ("workflows/fetc/runs", "", 404, "Did you mean 'fetch'?"),
        ("runs/nothing/cancel", "", 404, "there is no run 'nothing'"),
        ("runs", "", 405, "Method Not Allowed"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_no_run(serve, home, path, body, status, message):
    refused = serve(FETCH).post(f"/api/{path}", content=body, headers={"Content-Type": "application/json"})
    assert refused.status_code == status
    assert message in refused.json()["error"]
    assert not list(home.glob("runs/*/"))


def test_openapi_describes_every_call(serve):
    paths = serve(FETCH).json("/openapi.json")["paths"]
    actions = ("items", "logs", "results", "cancel", "resume", "retry")
    assert paths.keys() >= {"/api/runs", "/api/workflows/{name}/runs", *(f"/api/runs/{{run}}/{a}" for a in actions)}
    assert "multipart/form-data" in paths["/api/workflows/{name}/runs"]["post"]["requestBody"]["content"]


def test_a_status_has_the_fields_and_types_that_openapi_describes():
    status = fanfold.each([0, 1], lambda n: 1 / n, progress=False).status()
    assert shapes.Status.model_validate(status, strict=True).fanouts[0].causes[0].count == 1
