"""Files of other formats under the server, and the real `kestra` client."""

import io
from itertools import pairwise

import kestra
import pytest
import requests
from support import files_holding, wait_until, write

ORDERS = """
    id: orders
    namespace: shop.eu
    inputs:
      - {id: count, type: INT, defaults: 1}
      - {id: rush, type: BOOLEAN, defaults: false}
      - {id: tags, type: ARRAY, itemType: STRING, required: false}
      - {id: note, type: STRING, required: false}
      - {id: list, type: FILE, required: false}
    tasks:
      - id: say
        type: io.kestra.plugin.core.log.Log
        message: "{{ inputs.count + 1 }} {{ inputs.rush }} {{ inputs.tags }} {{ inputs.note }}"
      - id: show
        type: io.kestra.plugin.core.log.Log
        runIf: "{{ inputs.list is not null }}"
        message: "file: {{ read(inputs.list) }}"
      - {id: limit, type: io.kestra.plugin.core.execution.Fail, condition: "{{ inputs.count > 9 }}"}
    outputs: [{id: twice, type: INT, value: "{{ inputs.count * 2 }}"}]
"""
TRIGGERED = """
    id: pinged
    namespace: shop.eu
    triggers: [TRIGGER]
    tasks: [{id: say, type: io.kestra.plugin.core.log.Log, message: hello}]
    outputs: [{id: seen, type: JSON, value: "{{ trigger }}"}]
"""


@pytest.fixture
def api(serve, monkeypatch):
    served = serve(ORDERS)
    monkeypatch.setenv("KESTRA_HOSTNAME", str(served.base_url).rstrip("/"))
    monkeypatch.setenv("KESTRA_API_TOKEN", served.token)
    return served


@pytest.mark.parametrize("tenant", [None, "main"])
def test_the_kestra_client_runs_a_flow_and_gets_its_log(api, tenant):
    client = kestra.Flow(poll_interval=0.02, tenant=tenant, labels_from_inputs=True)
    ended = client.execute(
        "shop.eu", "orders", {"count": 2, "rush": True, "tags": ["a", "b"], "note": ["x"], "by": "me"}
    )
    assert (ended.status, """Z INFO 3 true ["a","b"] ['x']\n""" in ended.log) == ("SUCCESS", True), ended.log
    execution = client.check_status(ended.execution_id).json()
    assert (execution["namespace"], execution["flowId"], execution["outputs"]) == ("shop.eu", "orders", {"twice": 4})
    assert (execution["inputs"]["count"], {"key": "by", "value": "me"} in execution["labels"]) == (2, True)


@pytest.mark.parametrize(("part", "name"), [("files", "list"), ("list", "today.txt")])
def test_the_kestra_client_names_a_file_input_by_its_part_or_its_file_name(api, part, name):
    ended = kestra.Flow(poll_interval=0.02).execute(
        "shop.eu", "orders", {part: (name, io.BytesIO(b"tea"), "text/plain")}
    )
    assert "INFO file: tea" in ended.log


def test_the_kestra_client_hears_of_failures_and_refusals(api, monkeypatch):
    client = kestra.Flow(poll_interval=0.02)
    assert client.execute("shop.eu", "orders", {"count": 10}).status == "FAILED"
    for flow, inputs, status in [
        ("order", {}, "404"),
        ("orders", {"count": "x"}, "422"),
        ("orders", {"list": "flow.yaml"}, "422"),
    ]:
        with pytest.raises(requests.HTTPError, match=status):
            client.execute("shop.eu", flow, inputs)
    monkeypatch.delenv("KESTRA_API_TOKEN")
    with pytest.raises(Exception, match="Authentication required"):
        kestra.Flow().execute("shop.eu", "orders")


def test_a_kestra_webhook_needs_its_key_and_never_shows_it(serve):
    api = serve(
        TRIGGERED.replace("TRIGGER", "{id: hook, type: io.kestra.plugin.core.trigger.Webhook, key: k3y-of-hook}")
    )
    url = "/api/v1/executions/webhook/shop.eu/pinged/"
    assert api.anonymous.post(f"{url}guess").status_code == 404
    execution = api.anonymous.put(f"{url}k3y-of-hook?a=1", json={"n": [1]}).json()
    seen = api.ended(execution["id"])["outputs"]["seen"]
    assert (seen["body"], seen["parameters"]) == ({"n": [1]}, {"a": ["1"]})
    assert "k3y-of-hook" not in api.get("/api/workflows").text


@pytest.mark.parametrize("key", ["k3y-of-hook", "a-k3y-of-more-than-sixteen", "\"{{ secret('HOOK') }}\""])
def test_a_webhooks_credentials_are_not_stored_as_data(key, serve, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HOOK", "h00k-9")
    sent = "h00k-9" if "{" in key else key
    flow = "id: f\nnamespace: n\ntasks: [{id: a, type: ~log.Log, message: '{{ trigger.body }}'}]\n"
    flow += f"triggers: [{{id: hook, type: ~trigger.Webhook, key: {key}}}]"
    api = serve(flow.replace("~", "io.kestra.plugin.core."))
    headers = {"Authorization": "Bearer sh0rt-1", "X-Gitlab-Token": "sh0rt-2", "X-Hook-Key": "f3a9c1d27be04e55a1b2"}
    reply = api.anonymous.post(f"/api/v1/executions/webhook/n/f/{sent}?token=sh0rt-3", headers=headers, json="the body")
    assert api.ended(reply.json()["id"])["state"] == "success" and files_holding(home, "the body")
    for secret in (sent, "sh0rt-", headers["X-Hook-Key"]):
        wait_until(lambda secret=secret: not files_holding(home, secret), f"the removal of {secret}")


def test_a_kestra_schedule_fires_in_its_zone(serve):
    schedule = (
        "type: io.kestra.plugin.core.trigger.Schedule, cron: '* * * * * *', withSeconds: true, timezone: Asia/Tokyo"
    )
    first, second, *_ = (
        each["seen"] for each in serve(TRIGGERED.replace("TRIGGER", f"{{id: s, {schedule}}}")).outputs(2)
    )
    assert (first["next"], second["previous"], first["date"][-6:]) == (second["date"], first["date"], "+09:00")


def test_a_digdag_schedule_gives_each_run_its_session(serve, server):
    write(
        "beat.dig",
        f"""
        schedule:
          seconds_interval>: 1
        +call:
          http>: {server.url}/${{session_unixtime}}/${{who}}
        """,
    )
    serve(ORDERS, options={"params": ["who=me"]})  # the option reaches only the format that has it
    wait_until(lambda: len(server.paths) >= 2)
    sessions = sorted(int(path.split("/")[1]) for path in server.paths)
    assert {later - earlier for earlier, later in pairwise(sessions)} == {1}
    assert server.paths[0].endswith("/me")


def test_a_kdeps_client_gets_every_refusal_in_its_own_envelope(serve):
    web = serve("""
        apiVersion: kdeps.io/v1
        kind: Workflow
        metadata: {name: twice, version: "2.0", targetActionId: reply}
        settings:
          apiServer: {portNum: 16395, maxBodyBytes: 100, routes: [{path: /twice, methods: [POST]}]}
        resources:
          - {actionId: reply, name: reply, apiResponse: {success: true, response: {n: "{{ get('n') * 2 }}"}}}
    """).anonymous
    assert web.post("/twice", json={"n": 4}).json()["data"] == {"n": 8}
    assert web.get("/health").json()["workflow"] == {"name": "twice", "version": "2.0"}
    replies = [
        web.post("/twice", content="{"),
        web.post("/twice", content="1" * 101),
        web.get("/twice"),
        web.get("/nothing"),
    ]
    assert [(each.status_code, each.json()["success"]) for each in replies] == [
        (n, False) for n in (400, 413, 405, 404)
    ]
