"""Triggers with conditions, triggers that follow other runs, and answering a pause."""

import base64

import pytest
from support import files_holding, wait_until, write

import fanfold

CORE = "io.kestra.plugin.core"


def kestra(id, rest):
    text = f"id: {id}\nnamespace: shop\n{rest}".replace("type: .", f"type: {CORE}.")
    write(f"{id}.yaml", text if "tasks:" in rest else f"{text}\ntasks: [{{id: a, type: {CORE}.debug.Return}}]")


def test_a_workflow_follows_each_run_of_another_once_even_across_a_kill(home, spawn, serve):
    first = write("first.yaml", "inputs: {n: int}\nsteps: [{assert: inputs.n < 9}]\noutputs: {n: '{{ inputs.n }}'}")
    second = """
        triggers: [{after: first, when: trigger.outputs.n != 2}]
        steps: [{log: hello}]
        outputs: {saw: "{{ trigger.outputs.n }}"}
    """
    write("flow.yaml", second)
    client = spawn(".")

    def followers():
        return [each for each in fanfold.runs() if each["workflow"] == "flow" and each["state"] == "success"]

    wait_until(lambda: fanfold.run(first, {"n": 0}) and followers())  # it follows from when it first looks
    client.process.kill()
    for n in (9, 2, 3):
        fanfold.run(first, {"n": n})
    serve()
    seen = wait_until(
        lambda: 3 in (all := [fanfold.get(each["run"]).outputs.get("saw") for each in followers()]) and all
    )
    assert [n for n in seen if n] == [3]


def test_a_flow_trigger_sees_the_execution_that_meets_its_conditions(home, serve):
    kestra("up", "outputs: [{id: n, type: INT, value: 7}]")
    for id, states in (("on_success", "[SUCCESS]"), ("on_failure", "[FAILED]")):
        kestra(
            id,
            f"""
inputs: [{{id: n, type: INT}}]
outputs: [{{id: saw, type: STRING, value: "{{{{ trigger.flowId }}}} {{{{ trigger.state }}}} {{{{ inputs.n }}}}"}}]
triggers:
  - id: t
    type: .trigger.Flow
    inputs: {{n: "{{{{ trigger.outputs.n }}}}"}}
    preconditions: {{id: p, flows: [{{namespace: shop, flowId: up}}]}}
    conditions: [{{type: .condition.ExecutionStatus, in: {states}}}]
""",
        )
    client = serve()
    run = wait_until(lambda: fanfold.run("up.yaml") and client.runs(workflow="on_success"))[0]["run"]
    assert (client.ended(run)["outputs"], client.runs(workflow="on_failure")) == ({"saw": "up SUCCESS 7"}, [])


def test_a_webhook_takes_its_key_from_a_secret_and_starts_a_run_only_on_its_condition(home, serve, monkeypatch):
    monkeypatch.setenv("SECRET_HOOK", base64.b64encode(b"open-sesame").decode())
    kestra(
        "hook",
        """
outputs: [{id: n, type: INT, value: "{{ trigger.body.n }}"}]
triggers:
  - {id: unset, type: .trigger.Webhook, key: "{{ secret('NONE') }}"}
  - id: t
    type: .trigger.Webhook
    key: "{{ secret('HOOK') }}"
    wait: true
    returnOutputs: true
    conditions: [{type: .condition.Expression, expression: "{{ trigger.body.n > 1 }}"}]
""",
    )
    client, path = serve().anonymous, "/api/v1/executions/webhook/shop/hook/"
    replies = [
        client.post(path + key, json={"n": n}) for key, n in (("wrong", 2), ("open-sesame", 1), ("open-sesame", 2))
    ]
    assert ([each.status_code for each in replies], replies[2].json()) == ([404, 204, 200], {"n": 2})
    assert (len(fanfold.runs()), files_holding(home, "open-sesame")) == (1, [])


def test_a_schedule_skips_the_times_that_its_condition_rules_out(serve):
    client = serve("""
        triggers: [{every: 100ms, when: "trigger.date.microsecond == 300000"}]
        steps: [{log: hello}]
        outputs: {at: "{{ trigger.date.microsecond }}"}
    """)
    assert client.outputs(1)[0] == {"at": 300000}


@pytest.mark.parametrize("way", ["native", "kestra"])
def test_a_pause_is_answered_over_http(home, serve, way):
    kestra(
        "ask",
        """
outputs: [{id: n, type: INT, value: "{{ outputs.p.onResume.n }}"}]
tasks: [{id: p, type: .flow.Pause, onResume: [{id: n, type: INT, max: 5}]}]
""",
    )
    client = serve()
    run = client.post("/api/v1/executions/shop/ask").json()["id"]
    [pause] = wait_until(lambda: client.json(f"/api/runs/{run}/pauses")["pauses"])
    assert client.json(f"/api/v1/executions/{run}")["state"]["current"] == "PAUSED"

    def answer(n):
        if way == "kestra":
            return client.post(f"/api/v1/executions/{run}/resume", files={"n": (None, str(n))})
        return client.post(f"/api/runs/{run}/continue", json={"pause": pause["id"], "inputs": {"n": n}})

    refused = answer(6)
    assert (refused.status_code, "at most 5" in refused.text) == (422, True)
    answer(5).raise_for_status()
    assert client.ended(run)["outputs"] == {"n": 5}
