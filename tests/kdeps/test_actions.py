import json
import re
from pathlib import Path

import pytest
from llm.standin import completion
from support import Reply, files_holding, write

import fanfold
from fanfold import api
from fanfold.plan import steps_in

HOSTILE = 'a\'; touch hit; "$(touch hit)" & ../b?c=d'


def action(name, **options):
    return {"actionId": "it", name: options}


def test_a_request_gives_kdeps_output(server, data):
    server.reply(".*", Reply(201, {"id": 4}, {"X-Trace": "t"}))
    output = data(
        action("httpClient", url=server.url, method="put", headers={"X-N": "{{n}}"}, data={"n": "input.n"}), n=3
    )
    assert output.pop("headers")["X-Trace"] == "t"
    assert output == {
        "success": True,
        "statusCode": 201,
        "status": "201 Created",
        "body": '{"id": 4}',
        "data": {"id": 4},
    }
    (request,) = server.requests
    assert (request.method, request.json, request.headers["X-N"]) == ("PUT", {"n": 3}, "3")


@pytest.mark.parametrize(
    ("kind", "body", "sent"),
    [
        ("application/json", '{"q": "<{{q}}>"}', b'{"q": "<\\"&>"}'),
        ("application/x-www-form-urlencoded", {"q": "{{q}}"}, b"q=%22%26"),
        ("application/x-www-form-urlencoded", "a=1&q={{q}}", b"a=1&q=%22%26"),
    ],
)
def test_data_stays_data_in_a_url_and_a_body(server, data, kind, body, sent):
    url = server.url + "/?a={{q}}&b={{urlencode(q + ' ')}}"
    data(action("httpClient", url=url, method="POST", headers={"Content-Type": kind}, data=body), q='"&')
    assert (server.paths, server.requests[0].body) == (["/?a=%22%26&b=%22%26+"], sent)


def test_a_bad_status_or_no_answer_does_not_fail_the_request(server, nowhere, data):
    server.reply(".*", 429)
    report = {"after": ["set('seen', it.success)"], "apiResponse": {"response": "{{[it.statusCode, seen]}}"}}
    assert data(action("httpClient", url=server.url) | report) == [429, False]
    assert len(server.requests) == 1
    assert data(action("httpClient", url=nowhere)).keys() == {"success", "error"}


@pytest.mark.parametrize(
    ("status", "retry_on", "tries"), [(503, None, 3), (404, None, 1), (404, [404], 3), (503, [404], 1)]
)
def test_a_request_is_tried_again_on_the_statuses_that_it_names(server, data, status, retry_on, tries):
    server.reply(".*", status)
    retry = {"maxAttempts": 3, "backoff": "1ms", "retryOn": retry_on}
    assert data(action("httpClient", url=server.url, retry=retry))["statusCode"] == status
    assert len(server.requests) == tries


def test_credentials_are_sent_and_not_left_in_the_home(server, data, home, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-env-41d7-5e8a")
    headers = {"Authorization": "Bearer {{env('SHOP_TOKEN')}}", "X-Api-Key": "written-90c2-7b31"}
    server.reply(".*", lambda request: f"{request.headers['Authorization']} {request.headers['X-Api-Key']}")
    assert data(action("httpClient", url=server.url, headers=headers))["body"] == "Bearer *** ***"
    assert server.requests[0].headers["Authorization"] == "Bearer from-env-41d7-5e8a"
    assert not files_holding(home, "from-env-41d7-5e8a") + files_holding(home, "written-90c2-7b31")


@pytest.mark.parametrize(
    "options",
    [
        {"command": "printf", "args": ["%s", "{{text}}"]},
        {"command": "printf %s {{text}}"},
        {"command": "sh", "args": ["-c", "printf %s '{{text}}'"]},
        {"command": 'printf %s "$T"', "env": {"T": "{{text}}"}},
    ],
)
def test_data_stays_data_in_a_command(data, options):
    assert data(action("exec", **options), text=HOSTILE)["stdout"] == HOSTILE
    assert not Path("hit").exists()


def test_trust_data_lets_one_resource_run_data_as_code(home):
    write("workflow.yaml", "resources: [{id: it, config: {command: '{{script}}'}}]")
    run = fanfold.run("workflow.yaml", {"script": "echo a; echo b"}, trust_data=["it"])
    assert run.outputs["data"]["stdout"] == "a\nb\n"


def test_a_command_runs_in_the_current_folder_with_the_agents_environment(home):
    resources = json.dumps([action("exec", command="echo $UNIT {{env('UNIT')}}; pwd -P")])
    write("flows/workflow.yaml", f"settings: {{agentSettings: {{env: {{UNIT: kg}}}}}}\nresources: {resources}")
    output = fanfold.run("flows/workflow.yaml").outputs["data"]
    assert output["result"] == output["stdout"] == f"kg kg\n{Path.cwd()}\n"


def test_a_command_that_takes_too_long_says_so(data):
    (entry,) = data(action("exec", command="sleep 60", timeoutDuration="50ms") | {"items": [1]})
    assert (entry["success"], entry["timedOut"]) == (False, True)


def test_actions_before_and_after_run_around_the_main_one(data):
    def say(word):
        return {"exec": {"command": f"echo {word} >> said; cat said"}}

    response = {"apiResponse": {"response": "exec.stdout('it')"}}
    assert data({"actionId": "it", "before": [say("a")], **say("b"), "after": [say("c")], **response}) == "a\nb\n"
    assert Path("said").read_text() == "a\nb\nc\n"


def test_python_gives_a_json_object_or_else_text(data):
    script = "import json, sys\nprint(json.dumps({'text': '{{item}}', 'n': {{item.index()}}, 'args': sys.argv[1:]}))"
    entries = data(action("python", script=script, args=[5]) | {"items": "{{[text]}}"}, text=HOSTILE)
    assert entries == [{"text": HOSTILE, "n": 0, "args": ["5"]}]
    write("hello.py", "import sys; print('hello', sys.argv[1])")
    assert data(action("python", scriptFile="hello.py", args=["{{who}}"]), who="you") == "hello you\n"


def test_sql_gives_a_row_a_table_or_a_count(once, monkeypatch):
    monkeypatch.setenv("KDEPS_SQL_CONNECTIONS_MY_SHOP_CONNECTION", "duckdb:shop.duckdb")
    insert = {"query": "insert into t values (?, ?), (2, 'b'), (3, '{{text}}')", "params": [1, "input.text"]}
    queries = {
        "made": {"transaction": True, "queries": [{"query": "create table t (n int, s text)"}, insert]},
        "one": {"query": "select s from t where n = $1", "params": [3]},
        "many": {"query": "select n from t order by n", "maxRows": 2},
        "text": {"query": "select n, 'x,y' as s from t where n = 1", "format": "csv"},
    }
    run = once(
        *({"actionId": id, "sql": {"connectionName": "my-shop", **options}} for id, options in queries.items()),
        {"actionId": "reply", "apiResponse": {"response": "{{[made[1].rowsAffected, one, many, output('text')]}}"}},
        text=HOSTILE,
    )
    table = {"rowsAffected": 2, "data": [{"n": 1}, {"n": 2}], "columns": ["n"]}
    assert run.outputs["data"] == [3, {"s": HOSTILE}, table, 'n,s\n1,"x,y"\n']
    assert any("cut to 2 rows" in line.text for line in run.logs())


def test_an_unknown_connection_names_its_variable(once):
    assert "KDEPS_SQL_CONNECTIONS_MAIN_CONNECTION" in once(action("sql", connectionName="main", query="select 1")).error


def test_chat_puts_system_messages_before_the_prompt_and_copies_the_items_fields(model, data):
    scenario = [{"role": "assistant", "prompt": "later"}, {"role": "system", "prompt": "first"}]
    entries = data(action("chat", prompt="On {{item}}", scenario=scenario, maxTokens=9) | {"items": [{"n": 1}]})
    assert entries == [{"success": True, "message": {"role": "assistant", "content": "LATER"}, "n": 1}]
    sent = model.requests[0].json
    assert [message["content"] for message in sent["messages"]] == ["first", 'On {"n":1}', "later"]
    assert (sent["model"], sent["max_tokens"]) == ("llama3.2:1b", 9)


def test_a_json_response_is_cut_to_its_keys_and_bad_json_is_an_error(model, data):
    replies = ['{"mood": "calm", "other": 1}', "calm", "[1]"]
    model.reply(".*", lambda request: completion(replies[int(request.json["messages"][-1]["content"])]))
    chat = action("chat", prompt="{{item}}", jsonResponse=True, jsonResponseKeys=["mood"])
    good, *bad = data(chat | {"items": [0, 1, 2]})
    assert good == {"success": True, "mood": "calm"}
    assert [(entry["success"], "JSON" in entry["error"]) for entry in bad] == [(False, True)] * 2


def test_a_model_server_that_is_not_there_is_named_once(nowhere, once, monkeypatch):
    monkeypatch.setenv("FANFOLD_LLM_URL", nowhere)
    run = once(action("chat", prompt="{{item}}") | {"items": list("abcdefghijk")})
    assert [entry["success"] for entry in run.outputs["data"]] == [False] * 11
    assert sum("ollama serve" in line.text for line in run.logs()) == 1
    assert sum("ollama serve" in cause["message"] for cause in run.status()["fanouts"][0]["causes"]) == 1


@pytest.mark.parametrize(("follows", "status"), [({}, 200), ({"followRedirects": False}, 302)])
def test_a_redirect_is_followed_unless_that_is_turned_off(server, data, follows, status):
    server.reply("/old", Reply(302, "", {"Location": "/new"}))
    output = data(action("httpClient", url=server.url + "/old", **follows))
    assert (output["statusCode"], "data" in output, server.requests[0].method) == (status, status == 200, "GET")


@pytest.mark.parametrize("written", [{}, {"timeout": "50ms"}])
def test_a_request_that_takes_too_long_has_no_answer(server, data, monkeypatch, written):
    if not written:
        monkeypatch.setattr("fanfold.tasks.http.client.DEFAULT_TIMEOUT_SECONDS", 0.05)
    server.hold()
    output = data(action("httpClient", url=server.url, **written))
    assert (output.keys(), output["success"], "timed out" in output["error"]) == ({"success", "error"}, False, True)


@pytest.mark.parametrize(
    ("name", "options", "seconds"),
    [
        ("exec", {"command": "true"}, 30),
        ("sql", {"connectionName": "a", "query": "select 1"}, 30),
        ("python", {"script": "pass"}, 60),
        ("chat", {"prompt": "p"}, 60),
        ("chat", {"prompt": "p", "timeout": "1m30s"}, 90),
    ],
)
def test_each_action_has_its_time_limit(home, name, options, seconds):
    plan = api.prepare(write("workflow.yaml", f"resources: {json.dumps([action(name, **options)])}")).plan
    (step,) = (step for step in steps_in(plan.entry.body) if step.id == f"it:{name}")
    assert step.policy.timeout_seconds({}) == seconds


def test_the_wait_between_requests_grows_by_the_backoff_up_to_its_limit(nowhere, once):
    retry = {"maxAttempts": 5, "backoff": "2ms", "maxBackoff": "7ms"}
    waits = [line.text for line in once(action("httpClient", url=nowhere, retry=retry)).logs() if line.level == "retry"]
    assert [re.search(r"next in (\S+)s:", text)[1] for text in waits] == ["0.002", "0.004", "0.006", "0.007"]


def test_a_command_gives_kdeps_output_also_when_it_fails(data):
    write("inner/here", "")
    command = action("exec", command="sh", args=["-c", "ls; echo why >&2; exit $0", "{{item}}"], workingDir="inner")
    good, bad = data(command | {"items": [0, 4]})
    assert good == {
        "success": True,
        "exitCode": 0,
        "stdout": "here\n",
        "stderr": "why\n",
        "result": "here\n",
        "timedOut": False,
        "command": "sh -c ls; echo why >&2; exit $0 0",
    }
    assert (bad["success"], bad["exitCode"], bad["stdout"], bad["item"]) == (False, 4, "here\n", 4)


def test_a_script_that_exits_with_an_error_fails_the_request(once):
    run = once(action("python", script="raise SystemExit('no luck')"))
    assert (run.outputs["error"]["code"], "no luck" in run.error) == ("INTERNAL_ERROR", True)


def test_outputs_are_read_by_id(model, data):
    response = "[exec.stderr('e'), exec.exitCode('e'), python.stdout('p'), llm.response('c'), http.responseBody('h')]"
    model.reply("/plain", "no JSON")
    assert data(
        {"actionId": "e", "exec": {"command": "echo oh >&2"}},
        {"actionId": "p", "python": {"script": "print([1])"}},
        {"actionId": "c", "items": ["a", "b"], "chat": {"prompt": "{{item}}"}},
        {"actionId": "h", "httpClient": {"url": model.url + "/plain"}},
        {"actionId": "reply", "apiResponse": {"response": response}},
    ) == ["oh\n", 0, "[1]\n", ["A", "B"], "no JSON"]


def test_chat_passes_its_role_and_its_sampling_options(model, data):
    data(action("chat", prompt="p", role="assistant", temperature=0.25, topP=0.5))
    sent = model.requests[0].json
    assert (sent["messages"], sent["temperature"], sent["top_p"]) == (
        [{"role": "assistant", "content": "p"}],
        0.25,
        0.5,
    )


def with_database(*resources):
    return f"settings: {{sqlConnections: {{db: {{connection: shop.duckdb}}}}}}\nresources: {json.dumps(resources)}"


def test_sql_finds_its_connection_in_the_settings_and_cuts_at_1000_rows(data):
    table = data(with_database(action("sql", connectionName="db", query="select * from range(1001)")))
    assert (table["rowsAffected"], len(table["data"])) == (1000, 1000)


@pytest.mark.parametrize("on", ["duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def test_a_transaction_gives_the_output_of_every_query(data, monkeypatch, request, on):
    url = ":memory:" if on == "duckdb" else request.getfixturevalue("postgres").url
    monkeypatch.setenv("KDEPS_SQL_CONNECTIONS_DB_CONNECTION", url)
    texts = ["create table t (n int)", "insert into t values (1), (2)", "select max(n) as n from t", "delete from t"]
    outputs = data(action("sql", connectionName="db", transaction=True, queries=[{"query": text} for text in texts]))
    assert [output.get("rowsAffected", output) for output in outputs] == [0, 2, {"n": 2}, 2]


def test_a_transaction_is_undone_whole_if_one_query_fails(data):
    def sql(id, **options):
        return {"actionId": id, "sql": {"connectionName": "db", **options}, "onError": {"action": "continue"}}

    both = [{"query": "insert into t values (1)"}, {"query": "insert into t values ('one')"}]
    assert data(
        with_database(
            sql("made", query="create table t (n int)"),
            sql("undone", transaction=True, queries=both),
            sql("written", query="insert into t values (?)", params=[2]),
            sql("read", query="select n from t"),
            {"actionId": "reply", "apiResponse": {"response": "{{[undone._error.handled, written, read]}}"}},
        )
    ) == [True, {"success": True, "rowsAffected": 1, "lastInsertID": 0}, {"n": 2}]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sql", {"connectionName": "db", "query": "select ?", "params": "{{n}}"}, "'params' must be a list"),
        ("httpClient", {"url": "{{env('SERVER')}}", "headers": "{{n}}"}, "'headers' must be a map"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(server, once, name, options, message):
    assert message in once(with_database(action(name, **options)), n=1).error
