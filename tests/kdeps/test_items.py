import json
from pathlib import Path

import pytest
from support import Reply, counts, crash, lines, write

import fanfold

ITEMS = "{{input.items}}"


def fetch(server, **more):
    return {"id": "fetch", "items": ITEMS, "config": {"url": server.url + "/{{item}}"}, **more}


def test_items_run_side_by_side_and_keep_their_order(server, cli):
    write("workflow.yaml", f"resources: {json.dumps([fetch(server)])}")
    gate = server.hold()
    running = cli.start("run", "workflow.yaml", "-i", f"items={list(range(20))}")
    gate.wait(8)
    gate.release()
    assert [entry["data"]["path"] for entry in running.wait().json["data"]] == [f"/{n}" for n in range(20)]
    assert server.peak == 8


def test_a_failed_item_keeps_its_place_and_a_skipped_one_has_none(server, once):
    server.reply("/b", Reply(404, {"why": "gone"}))
    summary = {"ok": "{{map(fetch, .success)}}", "bad": "{{fetch[1]}}", "last": "{{fetch[-1:][0].data.path}}"}
    run = once(fetch(server, skip="{{item == 'c'}}"), {"id": "sum-up", "config": {"data": summary}}, items=list("cabd"))
    found = run.outputs["data"]
    assert (found["ok"], found["last"]) == ([True, False, True], "/d")
    assert found["bad"].items() >= {"statusCode": 404, "data": {"why": "gone"}, "item": "b"}.items()
    assert "404" in found["bad"]["error"]
    assert (run.state, counts(run.status())) == ("warning", {"success": 2, "failed": 1, "skipped": 1})


def test_retry_runs_only_the_failed_item_and_rewrites_the_reply(server, once):
    server.reply("/b", lambda request: 500 if request.nth == 1 else {})
    run = once(fetch(server), {"id": "ok", "config": {"data": "{{count(fetch, .success)}}"}}, items=list("abc"))
    assert run.outputs["data"] == 2
    assert fanfold.retry(run).outputs["data"] == 3
    assert server.repeated() == {"/b"}


def test_one_resource_iterates_over_the_results_of_another(data):
    assert data(
        {"id": "first", "items": ITEMS, "config": {"data": "{{item * 2}}"}},
        {"id": "second", "dependsOn": ["first"], "items": "{{first}}", "config": {"data": "{{item.data + 1}}"}},
        items=[1, 2],
    ) == [{"success": True, "data": 3}, {"success": True, "data": 5}]


def test_a_list_of_items_splices_one_level(data):
    entries = data(
        {"id": "r", "items": ["x", "input.items", "{{input.one}}"], "config": {"data": "{{item}}"}},
        items=[1, [2]],
        one={},
    )
    assert [entry["data"] for entry in entries] == ["x", 1, [2], {}]


def test_no_items_give_an_empty_list(server, data):
    assert data(fetch(server), items=[]) == []


@pytest.mark.parametrize(("body", "message"), [({}, "is required"), ({"items": "abc"}, "must be a list, not text")])
def test_items_that_are_missing_or_no_list_refuse_the_request(server, once, body, message):
    error = once(fetch(server), **body).outputs["error"]
    assert (error["code"], error["resourceId"]) == ("VALIDATION_ERROR", "fetch")
    assert error["details"]["errors"][0]["message"] == f"field 'items' {message}"


def test_a_skip_that_reads_no_item_is_tested_before_the_items(server, data):
    last = {"id": "last", "config": {"data": "{{[fetch]}}"}}
    assert data(fetch(server, skip="input.dry"), last, dry=True) == [None]


def test_a_check_that_reads_the_item_fails_only_that_item(server, data):
    check = {"check": ["item > 0"], "error": {"message": "{{item}} is too small"}}
    entries = data(fetch(server, validations=check), items=[1, -1])
    assert entries[1] == {"success": False, "error": "-1 is too small", "item": -1}
    assert server.paths == ["/1"]


ROOMS = """
resources:
  - id: rooms
    items: "{{input.rooms}}"
    config: {data: "{{item.name}}"}
    resources:
      - id: lamp-works
        items: "{{item.lamps}}"
        skip: "{{item == 'spare'}}"
        config: {command: test, args: ["{{parent.item.name}}/{{item}}", "!=", "hall/broken"]}
        ON_ERROR
      - id: note
        config: {data: "{{item.name}} has {{count(lamp-works, .success)}}"}
"""


def test_inner_resources_run_for_each_outer_item(data):
    rooms = [
        {"name": "hall", "lamps": ["tall", "broken"]},
        {"name": "den", "lamps": ["broken", "spare"]},
        {"name": "loft"},
    ]
    hall, den, loft = data(ROOMS.replace("ON_ERROR", ""), rooms=rooms)
    assert [room["note"]["data"] for room in (hall, den)] == ["hall has 1", "den has 1"]
    assert [(room["success"], room["data"]) for room in (hall, den, loft)] == [
        (False, "hall"),
        (True, "den"),
        (False, "loft"),
    ]
    assert [entry["command"] for entry in den["lamp-works"]] == ["test den/broken != hall/broken"]
    assert "'item.lamps' is required" in loft["lamp-works"]["error"]


def test_an_inner_resource_can_fail_the_request(once):
    run = once(ROOMS.replace("ON_ERROR", "onError: {action: fail}"), rooms=[{"name": "hall", "lamps": ["broken"]}])
    assert (run.state, run.outputs["error"]["code"]) == ("failed", "INTERNAL_ERROR")


def test_on_error_fail_starts_no_more_items(server, once):
    server.reply("/b", 500)
    run = once(fetch(server, concurrency=1, onError={}), items=list("abcd"))
    assert run.outputs["error"] == {"code": "INTERNAL_ERROR", "message": "Internal server error", "resourceId": "fetch"}
    assert counts(run.status()) == {"success": 1, "failed": 1, "pending": 2}


def test_on_error_applies_only_when_its_condition_holds(server, data):
    server.reply("/a", 404)
    server.reply("/b", 500)
    rescue = {"action": "continue", "when": ["error.message contains '404'"], "fallback": {"body": "no {{item}}"}}
    missing, broken = data(fetch(server, onError=rescue), items=list("ab"))
    assert (missing["body"], missing["success"], missing["item"], broken["statusCode"]) == ("no a", False, "a", 500)


def test_on_error_retries_each_item_and_runs_its_expressions_after_the_last_failure(server, data):
    server.reply("/a", lambda request: 500 if request.nth < 3 else {})
    server.reply("/b", 500)
    retry = {"action": "retry", "maxRetries": 3, "retryDelay": "1ms", "expr": ["set('lost', (lost ?? '') + item)"]}
    report = {"id": "report", "config": {"data": "{{[map(fetch, .success), lost]}}"}}
    assert data(fetch(server, onError=retry), report, items=list("ab")) == [[True, False], "b"]
    assert server.hits == {"/a": 3, "/b": 3}


@pytest.mark.parametrize(
    ("on_error", "output"),
    [
        ({"fallback": "spare"}, "spare"),
        ({}, {"exitCode": 3, "_error": {"message": "exited with status 3", "handled": True}}),
    ],
)
def test_outside_items_an_error_fails_the_request_unless_it_is_continued(once, on_error, output):
    broken = {"actionId": "broken", "exec": {"command": "exit 3"}}
    assert once(broken).state == "failed"
    run = once(broken | {"onError": {"action": "continue", **on_error}})
    found = run.outputs["data"]
    assert (run.state, found if isinstance(found, str) else {key: found[key] for key in output}) == ("warning", output)


def test_a_resume_keeps_set_values_and_repeats_only_the_request_in_flight(server, cli):
    resources = [
        fetch(
            server,
            before=["set('total', (total ?? 0) + item)", "set('twice', item * 2, 'item')"],
            apiResponse={"response": "{{twice}}"},
        ),
        {"id": "report", "config": {"data": "{{[map(fetch, .data), total, twice]}}"}},
    ]
    write("workflow.yaml", f"resources: {json.dumps(resources)}")
    crash(cli.start("run", "workflow.yaml", "-i", "items=[1, 2, 3, 4]"), server.hold("/3"))
    Path("workflow.yaml").unlink()
    assert cli.run("resume").json["data"] == [[2, 4, 6, 8], 10, None]
    assert (server.paths, server.peak <= 2) == (["/1", "/2", "/3", "/3", "/4"], True)


def test_files_are_the_matches_of_a_glob(cli):
    write("in/b.txt", "two\n"), write("in/a b.txt", "one\n")
    copy = {"command": "cp", "args": ["{{item.path}}", "{{item.path}}.{{item.size}}"]}
    write("workflow.yaml", f"resources: {json.dumps([{'id': 'copy', 'items': '{{ctx.files}}', 'config': copy}])}")
    cli.run("run", "workflow.yaml", "-i", "files=in/*.txt")
    assert (lines("in/a b.txt.4"), lines("in/b.txt.4")) == (["one"], ["two"])
    assert cli.run("run", "workflow.yaml", "-i", 'files=[{"path": "in/b.txt"}]').json["data"] == []


def test_outside_items_on_error_retries_and_then_fails_the_request(once):
    def flaky(tries):
        command = {"command": f"echo >> tries{tries}; test $(wc -l < tries{tries}) = 3"}
        return {"actionId": "r", "exec": command, "onError": {"action": "retry", "maxRetries": tries}}

    assert [once(flaky(tries)).state for tries in (None, 2, 3)] == ["failed", "failed", "success"]
    assert [len(lines(f"tries{tries}")) for tries in (None, 2, 3)] == [1, 2, 3]


def test_on_error_fail_makes_a_bad_status_fail_the_request(server, once):
    server.reply(".*", 404)
    assert once({"actionId": "r", "httpClient": {"url": server.url}, "onError": {"action": "fail"}}).state == "failed"


def test_a_fallback_stands_in_for_a_response_that_cannot_be_made(data):
    broken = {"id": "broken", "config": {"data": "{{1 / 0}}"}, "onError": {"action": "continue", "fallback": "spare"}}
    assert data(broken) == "spare"
    assert data(broken | {"items": [1]}) == ["spare"]


def test_a_null_result_keeps_its_place(data):
    assert data({"id": "idle", "items": [1, 2]}) == [None, None]


def test_a_retry_after_an_edit_repeats_no_request_that_succeeded(server, home):
    text = f"""
        resources:
          - actionId: each
            items: [a, b]
            before: [{{httpClient: {{url: "{server.url}/{{{{ item }}}}", method: POST}}}}]
            exec: {{command: PROGRAM}}
        """
    run = fanfold.run(write("workflow.yaml", text.replace("PROGRAM", "'false'")))
    write("workflow.yaml", text.replace("PROGRAM", "'true'"))
    assert (run.state, fanfold.retry(run).state, sorted(server.paths)) == ("warning", "success", ["/a", "/b"])
