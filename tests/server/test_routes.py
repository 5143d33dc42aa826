"""The routes of workflows, and the guard."""

import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import files_holding, wait_until

from fanfold.server import bodies

ECHO = """
    id: echo
    triggers:
      - {id: any, webhook: /shops/*, wait: true, method: [get, post], max_body: 4KB}
      - {id: one, webhook: "/shops/:shop/orders", wait: true, labels: {via: hook}}
      - {id: open, webhook: /open, public: true, origins: ["https://app.example"]}
      - {id: star, webhook: /star, origins: ["*"]}
    steps: [{id: say, log: "{{ trigger.headers }}"}]
    outputs: {seen: "{{ trigger }}"}
"""
SLOW = """
    id: slow
    inputs: {items: json}
    triggers:
      - {webhook: /slow, wait: true, inputs: {items: "{{ trigger.body.items }}"}}
    steps:
      - id: rows
        each: "{{ inputs.items }}"
        steps: [{id: get, http: "{{ env('SERVER') }}/{{ item }}"}]
"""


def seen(reply):
    return reply.raise_for_status().json()["outputs"]["seen"]


def test_a_run_sees_its_request_and_the_most_exact_route_gets_it(serve):
    web = serve(ECHO).anonymous
    reply = web.post("/shops/caf%C3%A9/orders?tag=a&tag=b", json={"n": 1}, headers={"X-Trace": "t1"})
    request = seen(reply)
    assert request.pop("headers")["x-trace"] == "t1"
    assert request == {
        "id": "one",
        "method": "POST",
        "path": "/shops/café/orders",
        "params": {"shop": "café"},
        "query": {"tag": ["a", "b"]},
        "body": {"n": 1},
        "files": [],
        "ip": "127.0.0.1",
    }
    assert (reply.json()["labels"], reply.headers["Fanfold-Run"]) == ({"via": "hook"}, reply.json()["run"])
    assert seen(web.get("/shops/a/b/c"))["id"] == "any"


@pytest.mark.parametrize(
    ("kind", "content", "body"),
    [
        ("application/x-www-form-urlencoded", '{"a": "b=c"}', {"a": "b=c"}),
        ("application/x-www-form-urlencoded", "a=1&b=x&b=y", {"a": "1", "b": ["x", "y"]}),
        ("text/plain", "[not json", "[not json"),
        ("application/json", "", None),
    ],
)
def test_a_body_is_read_for_what_it_is(serve, kind, content, body):
    assert seen(serve(ECHO).post("/shops/a", content=content, headers={"Content-Type": kind}))["body"] == body


def test_an_upload_to_a_route_can_be_a_source(serve):
    web = serve("""
        inputs: {table: file}
        triggers: [{webhook: /in, wait: true, inputs: {table: "{{ trigger.files[0].file }}"}}]
        steps: [{id: rows, each: "{{ inputs.table }}", steps: [{id: n, set: "{{ item.n }}"}]}]
        outputs: {rows: "{{ steps.rows.results }}"}
    """)
    assert web.post("/in", files={"f": ("t.csv", b"n\n1\n2\n")}).json()["outputs"] == {"rows": ["1", "2"]}


def test_bad_requests_get_their_status_and_the_server_goes_on(serve, server):
    web, as_json = serve(ECHO, SLOW).anonymous, {"Content-Type": "application/json"}
    for reply, status, message in [
        (web.post("/slow", content="{'items'", headers=as_json), 400, "not valid JSON"),
        (web.post("/slow", content=b'{"items": "\xff"}', headers=as_json), 400, "not valid JSON"),
        (web.post("/slow", content="[" * 100_000, headers=as_json), 400, "not valid JSON"),
        (web.post("/slow", json={"item": []}), 400, "has no field 'items'"),
        (web.post("/slow", json={"items": 5}), 400, "not a number"),
        (web.post("/slow", content="x", headers={"Content-Type": "multipart/form-data"}), 400, "boundary"),
        (web.post("/slow", content="x", headers={"Content-Encoding": "gzip"}), 415, "compressed"),
        (web.post("/shops/a", content="x" * 5000), 413, "4,096 bytes"),
        (web.post("/shops/a", content=iter([b"x" * 3000] * 2)), 413, "4,096 bytes"),
        (web.get("/slow"), 405, "takes POST"),
        (web.post("/fast"), 404, "no route /fast"),
    ]:
        assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
    server.reply("/2", 404)
    assert [web.post("/slow", json={"items": [n]}).status_code for n in (1, 2)] == [200, 500]


def test_overload_gets_429_and_passes(serve, server, monkeypatch):
    api, gate = serve(SLOW, runs=2), server.hold()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(api.post, "/slow", json={"items": [n]}) for n in range(2)]
        gate.wait(2)
        refused = api.post("/slow", json={"items": [9]})
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert api.get("/health").json()["status"] == "ok"
        gate.release()
        assert [each.result().status_code for each in waiting] == [200, 200]
    wait_until(lambda: not len(api.service.active_runs))
    monkeypatch.setattr(bodies, "HELD_BYTES", 100)
    assert api.post("/slow", json={"items": [1], "more": "x" * 100}).status_code == 429
    assert api.post("/slow", json={"items": [1]}).status_code == 200
    assert len(api.runs()) == 3


def test_all_but_routes_and_health_need_the_token(serve):
    api = serve(ECHO)
    for path in ("/api/runs", "/api/workflows", "/api/runs/x/logs", "/api/v1/executions/x", "/openapi.json"):
        assert api.anonymous.get(path).status_code == 401
        assert api.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert api.anonymous.post("/api/workflows/echo/runs").status_code == 401
    assert api.anonymous.get("/health").json() == {"status": "ok", "workflow": {"name": "echo", "version": None}}
    assert api.anonymous.post("/open").status_code == 202


def test_a_server_that_others_can_reach_opens_only_public_routes(serve):
    api = serve(ECHO, names=("flows.example",))
    assert api.anonymous.post("/shops/a").status_code == 401
    assert api.post("/shops/a", headers={"Host": "flows.example"}).status_code == 200
    assert api.anonymous.post("/open").status_code == 202


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_a_request_through_a_proxy_opens_only_public_routes(serve, header):
    api, proxied = serve(ECHO), {header: "203.0.113.9"}
    assert api.anonymous.post("/shops/a", headers=proxied).status_code == 401
    assert api.post("/shops/a", headers=proxied).status_code == 200
    assert api.anonymous.post("/open", headers=proxied).status_code == 202


def test_a_request_in_the_http_version_of_a_proxy_needs_the_token(serve):
    url = serve(ECHO).base_url
    with socket.create_connection((url.host, url.port)) as proxy:
        proxy.sendall(f"GET /shops/a HTTP/1.0\r\nHost: {url.host}:{url.port}\r\n\r\n".encode())
        assert proxy.makefile().readline().split()[1] == "401"


def test_a_foreign_host_or_origin_is_refused(serve):
    api = serve(ECHO)
    for headers in ({"Host": "other.example"}, {"Origin": "https://other.example"}, {"Origin": "null"}):
        assert [api.get(path, headers=headers).status_code for path in ("/api/runs", "/shops/a")] == [403, 403]
    assert api.get("/shops/a", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert api.runs() == []
    assert api.get("/api/runs", headers={"Origin": str(api.base_url).rstrip("/")}).status_code == 200


def test_a_route_admits_the_origins_that_it_lists(serve):
    api, page = serve(ECHO), {"Origin": "https://app.example"}
    asked = api.anonymous.options("/open", headers=page | {"Access-Control-Request-Method": "POST"})
    assert (asked.status_code, asked.headers["Access-Control-Allow-Origin"]) == (204, page["Origin"])
    assert api.runs() == []
    assert api.anonymous.post("/open", headers=page).headers["Access-Control-Allow-Origin"] == page["Origin"]
    assert [client.post("/star", headers=page).status_code for client in (api.anonymous, api)] == [403, 202]


def test_credentials_in_a_request_are_not_stored(serve, home):
    api = serve(ECHO)
    headers = {
        "Authorization": "Basic c2VjcmV0LW51bWJlci0x",
        "X-Api-Key": "long-key-number-two",
        "Cookie": "s=long-cookie-number-3",
    }
    request = seen(api.anonymous.post("/shops/a?access_token=long-token-number-four", headers=headers))
    assert (request["headers"]["authorization"], request["query"]) == ("Basic ***", {"access_token": ["***"]})
    assert api.anonymous.post("/shops/a", headers=headers).headers["Fanfold-Masked"] == "true"
    assert "authorization" not in seen(api.post("/shops/a"))["headers"]
    for secret in (
        "c2VjcmV0LW51bWJlci0x",
        "long-key-number-two",
        "long-cookie-number-3",
        "long-token-number-four",
        api.token,
    ):
        assert not files_holding(home, secret)


def test_the_token_is_made_once_for_its_owner_alone(spawn, home):
    first, second = spawn(token=""), spawn(token="")
    assert first.token == second.token
    assert (second.runs(), stat.S_IMODE((home / "token").stat().st_mode)) == ([], 0o600)
    assert first.token not in first.process.stderr


def test_the_example_prices_an_order(serve):
    web = serve(path=str(Path(__file__).parents[2] / "examples/serve")).anonymous
    order = {"lines": [{"sku": "tea", "count": 2}, {"sku": "mug", "count": 1}]}
    assert web.post("/orders", json=order).json()["outputs"] == {"cents": 2100}
