import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from real.postgres import free_port
from support import wait_until, write

EXAMPLE = Path(__file__).parents[2] / "examples/kdeps"
SHOP = """
apiVersion: kdeps.io/v1
kind: Workflow
metadata: {name: shop, version: 1.2.0, targetActionId: reply}
settings:
  apiServer:
    maxBodyBytes: 2000
    routes:
      - {path: /orders/:id, methods: [GET, POST]}
      - {path: /files/*, methods: [POST]}
resources:
  - actionId: stored
    validations: {methods: [POST], routes: [/files/*]}
    items: "{{ctx.files}}"
    exec: {command: cat, args: ["{{item.path}}"]}
  - actionId: reply
    requires: [stored]
    validations:
      check: ["get('X-Shop') != 'closed'"]
      error: {code: 409, message: "{{get('x-shop')}} today"}
      rules: [{field: limit, type: integer, max: 9}]
      params: [id, limit, fail, note]
    apiResponse:
      success: "{{!get('fail')}}"
      statusCode: "{{get('fail') ? 402 : 201}}"
      headers: {X-Order: "{{get('id')}}"}
      response: >-
        {{[request.method, get('limit'), get('hidden'), note, request.headers['x-SHOP'], map(stored, .stdout)]}}
"""


@pytest.fixture
def shop(serve):
    return serve(SHOP).anonymous


def test_the_target_sets_the_status_the_headers_and_the_data(shop):
    reply = shop.get("/orders/17?limit=5&hidden=1", headers={"X-Shop": "open"})
    body = reply.json()
    assert (reply.status_code, reply.headers["X-Order"]) == (201, "17")
    assert body == {"success": True, "data": ["GET", "5", None, None, "open", []], "meta": body["meta"]}
    assert body["meta"]["requestID"] == reply.headers["Fanfold-Run"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", body["meta"]["timestamp"])
    assert shop.get("/health").json() == {"status": "ok", "workflow": {"name": "shop", "version": "1.2.0"}}


def test_uploads_are_the_files_and_a_form_is_the_body(shop):
    reply = shop.post("/files/a/b", files=[("f", ("../a.txt", b"one")), ("f", ("b.txt", b"two"))], data={"note": "hi"})
    assert reply.json()["data"][3:] == ["hi", None, ["one", "two"]]


def test_a_request_cannot_name_a_file(serve):
    client = serve("resources: [{id: r, config: {data: '{{ctx.files}}'}}]")
    assert client.anonymous.post("/process", json={"files": "flow.yaml"}).json()["data"] == []
    for given in ({"json": {"inputs": {"files": "*.yaml"}}}, {"files": {"files": (None, "*.yaml")}}):
        refused = client.post("/api/workflows/flow/runs", **given)
        assert (refused.status_code, "takes a file" in refused.text) == (422, True)


def test_each_kind_of_failure_has_its_status_and_code_and_the_server_goes_on(shop):
    as_json = {"Content-Type": "application/json"}
    replies = [
        shop.get("/orders/1", headers={"X-Shop": "closed"}),
        shop.get("/orders/1?limit=10"),
        shop.post("/orders/1", json={"fail": True}),
        shop.post("/orders/1", content='{"a": ', headers=as_json),
        shop.post("/orders/1", json=[1]),
        shop.post("/orders/1", json={"a": "x" * 3000}),
        shop.delete("/orders/1"),
        shop.get("/other"),
    ]
    assert [(reply.status_code, reply.json()["error"]["code"]) for reply in replies] == [
        (409, "PREFLIGHT_FAILED"),
        (400, "VALIDATION_ERROR"),
        (402, "RESOURCE_FAILED"),
        (400, "BAD_REQUEST"),
        (400, "BAD_REQUEST"),
        (413, "REQUEST_TOO_LARGE"),
        (405, "METHOD_NOT_ALLOWED"),
        (404, "NOT_FOUND"),
    ]
    first = replies[0].json()
    assert first["error"] == {"code": "PREFLIGHT_FAILED", "message": "closed today", "resourceId": "reply"}
    assert (first["success"], first["meta"]["path"], first["meta"]["method"]) == (False, "/orders/1", "GET")
    assert shop.post("/orders/1").status_code == 201


def test_the_cause_of_an_error_is_not_told_to_the_client(serve):
    reply = serve("resources: [{id: r, config: {command: 'echo inner detail >&2; false'}}]").anonymous.post("/process")
    assert (reply.status_code, "inner detail" in reply.text) == (500, False)


def test_a_set_value_does_not_outlive_its_request(serve):
    client = serve("resources: [{id: r, before: [\"set('n', (n ?? 0) + 1)\"], config: {data: '{{n}}'}}]").anonymous
    assert [client.post("/process").json()["data"] for _ in range(2)] == [1, 1]


def test_fanfold_run_serves_the_example(cli):
    port, request = free_port(), json.loads((EXAMPLE / "request.json").read_text())
    write("workflow.yaml", f"settings: {{apiServer: {{portNum: {port}}}}}\n{(EXAMPLE / 'workflow.yaml').read_text()}")
    with subprocess.Popen(
        [sys.executable, EXAMPLE / "stations.py", "0"], stdout=subprocess.PIPE, text=True
    ) as stations:
        try:
            serving = cli.start("run", "workflow.yaml", env={"STATIONS_URL": stations.stdout.readline().strip()})
            wait_until(lambda: "serving" in serving.stderr, "the server")
            reply = httpx.post(f"http://127.0.0.1:{port}/process", json=request, trust_env=False, timeout=45)
        finally:
            stations.kill()
    assert reply.json()["data"] == {
        "stations": [
            {"station": "harbour", "millimetres": 17, "dryDays": 2},
            {"station": "ridge", "millimetres": 54, "dryDays": 1},
            {"station": "orchard", "millimetres": 7, "dryDays": 3},
        ],
        "millimetres": 78,
        "unanswered": ["lighthouse"],
    }


def test_a_form_holds_only_text_so_its_fields_are_read_by_their_rules_types(serve):
    rules = "[{field: n, type: integer, max: 9, message: one digit}, {field: on, type: boolean}]"
    client = serve(f"resources: [{{id: r, validations: {{rules: {rules}}}, config: {{data: 1}}}}]").anonymous
    assert client.post("/process", data={"n": "9", "on": "true"}).status_code == 200
    assert client.post("/process", files={"n": (None, "9")}).status_code == 200
    assert client.post("/process", json={"n": "9"}).status_code == 400
    errors = client.post("/process", data={"n": "10"}).json()["error"]["details"]["errors"]
    assert errors == [{"field": "n", "type": "integer", "message": "one digit"}]


def test_get_prefers_the_query_and_input_the_headers_to_the_body(serve):
    response = "{{[get('a'), get('b'), input('a'), input('b'), get('c'), request.query, request.path, info('IP')]}}"
    resource = {"id": "r", "validations": {"headers": ["A", "B"]}, "config": {"data": response}}
    client = serve(f"resources: [{json.dumps(resource)}]").anonymous
    reply = client.post("/process?a=query", json={"a": "body", "b": "body"}, headers=dict.fromkeys("abc", "header"))
    assert reply.json()["data"] == ["query", "body", "query", "header", None, {"a": "query"}, "/process", "127.0.0.1"]


@pytest.mark.parametrize(
    ("resource", "status", "told"),
    [
        ("validations: {check: [false]}", 400, {"code": "PREFLIGHT_FAILED"}),
        ("validations: {expr: ['n > 1']}", 400, {"code": "VALIDATION_ERROR", "message": "Input validation failed"}),
        ("apiResponse: {success: false}", 500, {"message": "API response indicated failure"}),
        ("validations: {methods: [GET]}", 500, {"code": "INTERNAL_ERROR", "message": "Internal server error"}),
    ],
)
def test_a_failure_has_a_default_status(serve, resource, status, told):
    reply = serve(f"resources: [{{id: r, {resource}}}]").anonymous.post("/process", json={"n": 1})
    assert (reply.status_code, reply.json()["error"].items() >= told.items()) == (status, True)


def test_data_that_is_json_text_is_parsed(serve):
    client = serve("resources: [{id: r, config: {data: '{{text}}'}}]").anonymous
    assert [client.post("/process", json={"text": text}).json()["data"] for text in ("[1]", "[1")] == [[1], "[1"]


def test_a_foreign_host_or_origin_is_refused_unless_the_origin_is_listed(serve):
    client = serve("""
        settings: {apiServer: {cors: {allowOrigins: ["https://shop.example", "*"]}}}
        resources: [{id: r, config: {data: 1}}]
    """)
    other = {"Origin": "https://other.example"}
    asked = [{}, {"Origin": "https://shop.example"}, other, {"Host": "other.example"}]
    assert [client.anonymous.post("/process", headers=each).status_code for each in asked] == [200, 200, 403, 403]
    assert client.post("/process", headers=other).status_code == 200
