"""The patterns of KDeps' batch-processing guide, each on a workflow of the same shape."""

import json

import pytest
from support import Reply, counts, lines, write

import fanfold
from fanfold.errors import WorkflowError

FERRIES = """
apiVersion: kdeps.io/v1
kind: Workflow
metadata: {name: ferries, targetActionId: answer}
settings: {apiServer: {routes: [{path: /process, methods: [POST]}]}}
resources:
  - actionId: look-up
    requires: []
    items: ["{{input.items}}"]
    httpClient:
      url: "{{env('SERVER')}}/lines/{{item.port}}/{{item.line}}"
      headers: {Accept: application/json}
      timeout: 10s
  - actionId: put-in-words
    requires: [look-up]
    items: ["{{get('look-up')}}"]
    exec:
      command: echo
      args: ["{{default(safe(item, 'data.boat'), 'none')}} seats {{default(safe(item, 'data.seats'), 0)}}"]
  - actionId: never-needed
    requires: [put-in-words]
    exec: {command: sh, args: [-c, "echo {{len(get('put-in-words'))}} '{{json(get('put-in-words'))}}' > ran"]}
  - actionId: answer
    requires: [put-in-words]
    apiResponse:
      headers: {Content-Type: application/json}
      response: {asked: "{{len(input.items)}}", lines: "{{get('put-in-words')}}"}
"""


def test_a_served_batch_is_fetched_transformed_and_summed_up(server, serve):
    server.reply("/lines/oban/1", {"boat": "Heron", "seats": 40})
    server.reply("/lines/oban/2", 404)
    items = [{"port": "oban", "line": 1}, {"port": "oban", "line": 2}]
    reply = serve(FERRIES).anonymous.post("/process", json={"items": items})
    summary = reply.json()["data"]
    assert (reply.status_code, reply.headers["Content-Type"], summary["asked"]) == (200, "application/json", 2)
    assert [entry["stdout"] for entry in summary["lines"]] == ["Heron seats 40\n", "none seats 0\n"]
    assert not lines("ran")


def test_a_filter_written_as_text_keeps_the_results_that_succeeded(server, once):
    server.reply("/2", Reply(503, "down"))
    run = once(
        {"id": "ask-all", "items": "{{input.rows}}", "config": {"url": server.url + "/{{item.id}}"}},
        {"id": "kept", "dependsOn": ["ask-all"], "config": {"data": "{{filter(ask-all, 'success == true')}}"}},
        rows=[{"id": 1}, {"id": 2}, {"id": 3}],
    )
    assert [entry["data"]["path"] for entry in run.outputs["data"]] == ["/1", "/3"]


def test_depends_on_holds_a_resource_back_until_all_items_of_the_other_have_ended(data):
    def noting(id, delay):
        return {"id": id, "items": [1, 2], "config": {"command": f"sleep {delay}; echo {id} >> order"}}

    data(noting("late", 0) | {"dependsOn": ["early"]}, noting("early", 0.05))
    assert lines("order") == ["early", "early", "late", "late"]


def test_a_field_of_the_item_skips_it(once):
    resource = {"id": "r", "items": "input.jobs", "skip": "{{item.stage == 'done'}}", "config": {"data": "item.n"}}
    run = once(resource, jobs=[{"n": 1, "stage": "done"}, {"n": 2, "stage": "open"}, {"n": 3}])
    assert [entry["data"] for entry in run.outputs["data"]] == [2, 3]
    assert (run.state, counts(run.status())) == ("success", {"success": 2, "skipped": 1})


@pytest.mark.parametrize(("model_key", "name"), [({}, "llama3.2:1b"), ({"model": "tiny"}, "tiny")])
def test_a_prompt_is_asked_for_each_item(model, data, model_key, name):
    resource = {"id": "r", "items": "{{input.topics}}", "config": {"prompt": "Define {{item}}", **model_key}}
    entries = data(resource, topics=["tide", {"word": "ebb"}])
    assert [entry["message"]["content"] for entry in entries] == ["DEFINE TIDE", 'DEFINE {"WORD":"EBB"}']
    assert {request.json["model"] for request in model.requests} == {name}


def test_a_file_has_its_name_path_type_and_size(cli):
    write("workflow.yaml", "resources: [{id: r, config: {data: '{{[ctx.files, input]}}'}}]")
    (file,), body = cli.run("run", "workflow.yaml", "-i", f"files={write('a b.csv', 'n')}").json["data"]
    assert (lines(file.pop("path")), file, body) == (["n"], {"name": "a b.csv", "mimeType": "text/csv", "size": 1}, {})
    assert "no file matches *.png" in cli.run("run", "workflow.yaml", "-i", "files=*.png", code=2).stderr


def test_the_inner_loop_reads_the_field_items_of_the_outer_item(data):
    inner = {"id": "each-book", "items": "{{item.items}}", "config": {"data": "{{parent.item.name}}:{{item}}"}}
    shelves = {"id": "each-shelf", "items": "{{input.shelves}}", "resources": [inner]}
    last = {"id": "last", "config": {"data": "{{[map(each-shelf, map(.each-book, .data)), each-book]}}"}}
    found = data(shelves, last, shelves=[{"name": "a", "items": [1, 2]}, {"name": "b", "items": []}])
    assert found == [[["a:1", "a:2"], []], None]


def test_an_inner_list_without_its_key_is_refused_with_a_hint(home):
    write("workflow.yaml", "resources:\n- id: outer\n  items: [1]\n  - id: inner\n")
    with pytest.raises(WorkflowError, match=r"workflow\.yaml:4: .*needs a key above it"):
        fanfold.check("workflow.yaml")


def test_a_large_list_keeps_its_order_through_two_resources(data):
    first = {"id": "first", "items": "{{input.numbers}}", "config": {"data": "{{item + 1}}"}}
    second = {"id": "second", "items": "{{first}}", "config": {"data": "{{item.data * 2}}"}}
    entries = data(first, second, numbers=list(range(5000)))
    assert [entry["data"] for entry in entries] == list(range(2, 10_001, 2))


def test_concurrency_sets_the_window(server, cli):
    resource = {"actionId": "r", "items": "input.items", "concurrency": 3, "httpClient": {"url": server.url}}
    write("workflow.yaml", f"resources: {json.dumps([resource])}")
    gate, running = server.hold(), cli.start("run", "workflow.yaml", "-i", f"items={list(range(9))}")
    gate.wait(3)
    gate.release()
    assert (len(running.wait().json["data"]), server.peak) == (9, 3)
