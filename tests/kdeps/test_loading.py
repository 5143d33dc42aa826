import json
import re

import pytest
from support import lines, write

import fanfold
from fanfold import api
from fanfold.errors import WorkflowError
from fanfold.formats import workflow_files

HEAD = "apiVersion: kdeps.io/v1\nkind: Workflow\nmetadata: {name: tally, version: 2.1.0, targetActionId: last}\n"


def saying(id, *requires):
    return {"actionId": id, "requires": requires, "exec": {"command": f"echo {id} >> said"}}


def test_only_what_the_target_requires_runs_once_each_and_depth_first(once):
    resources = [saying("unused"), saying("last", "b", "a"), saying("a", "base"), saying("b", "base"), saying("base")]
    once(f"{HEAD}resources: {json.dumps(resources)}")
    assert lines("said") == ["base", "b", "a", "last"]


def test_page_resources_run_side_by_side_and_wait_for_the_ids_that_they_name(server, cli):
    resources = [{"id": id, "config": {"url": f"{server.url}/{id}"}} for id in ("left-side", "right")]
    resources.append({"id": "both", "config": {"data": "{{left-side.data.path + http.responseBody('right').path}}"}})
    write("workflow.yaml", f"resources: {json.dumps(resources)}")
    gate, running = server.hold(), cli.start("run", "workflow.yaml", "--body", write("body.json", "{}"))
    gate.wait(2)
    gate.release()
    assert running.wait().json["data"] == "/left-side/right"


WRAPPED = """
apiVersion: kdeps.io/v1
kind: Resource
metadata: {actionId: last, name: Last, requires: [double]}
run:
  restrictToHttpMethods: [POST]
  restrictToRoutes: [/process]
  skipCondition: ["get('n') == 0"]
  preflightCheck:
    validations: ["get('n') < 100"]
    error: {code: 422, message: too large}
  validation:
    required: [n]
    fields: {n: {type: integer}}
  exprBefore: ["set('a', 1)"]
  expr: ["set('a', a + 1)"]
  exprAfter: ["set('b', a)"]
  apiResponse:
    response: {twice: "get('double').data", b: "get('b')", version: "info('version')"}
    meta: {statusCode: 201}
"""


def test_wrapped_resources_and_older_names_load_from_the_folder(once):
    write("resources/last.yml", WRAPPED)
    write("resources/double.yaml", "actionId: double\napiResponse: {response: '{{n * 2}}'}")
    assert once(HEAD, n=4).outputs["data"] == {"twice": 8, "b": 2, "version": "2.1.0"}
    codes = [once(HEAD, n=n).outputs["error"]["code"] for n in (400, 1.5, 0)]
    assert codes == ["PREFLIGHT_FAILED", "VALIDATION_ERROR", "INTERNAL_ERROR"]
    assert workflow_files(api.prepare("workflow.yaml").plan.entry.folder)[0].name == "workflow.yaml"


@pytest.mark.parametrize(
    ("settings", "resource", "port"),
    [
        ("{}", "{id: last, config: {data: 1}}", 16395),
        ("{}", "{actionId: last}", None),
        ("{apiServer: {portNum: 7001}}", "{actionId: last}", 7001),
        ("{apiServerMode: true, portNum: 7002}", "{actionId: last}", 7002),
        ("{apiServerMode: false, apiServer: {portNum: 7003}}", "{actionId: last}", None),
    ],
)
def test_a_workflow_is_served_if_it_has_a_server_or_is_a_page(home, settings, resource, port):
    write("workflow.yaml", f"{HEAD}settings: {settings}\nresources: [{resource}]")
    assert api.prepare("workflow.yaml").plan.serves_on == port
    assert api.prepare("workflow.yaml", options={"body": "body.json"}).plan.serves_on is None


def test_settings_without_effect_load_with_a_notice(home):
    settings = "{hostIp: 0.0.0.0, agentSettings: {timezone: UTC}, apiServer: {cors: {maxAge: 1h}}}"
    write("workflow.yaml", f"{HEAD}settings: {settings}\nresources: [{{actionId: last}}]")
    notices = api.prepare("workflow.yaml").plan.notices
    assert [re.search(r"'(\w+)'", notice)[1] for notice in notices] == ["timezone", "maxAge", "hostIp"]


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        ("{id: b, dependsOn: [frist]}", "no resource 'frist' here. Did you mean 'first'?"),
        ("{id: first}", "two resources have the id 'first'"),
        ("{id: b, dependsOn: [b]}", "cycle: b -> b"),
        ("{id: b, itmes: []}", "Did you mean 'items'?"),
        ("{config: {data: 1}}", "needs an 'actionId', or an 'id'"),
        ("{id: b, config: {model: m}}", "exactly one of"),
        ("{id: b, config: {url: u, command: c}}", "exactly one of"),
        ("{id: b, config: {url: 'ftp://x'}}", "does not start with http"),
        ("{id: b, config: {command: c, timeout: soon}}", "not a duration"),
        ("{id: b, config: {command: '{{input.program}}', args: [x]}}", "--trust-data"),
        ("{id: b, exec: {command: c}, python: {script: s}}", "Keep one action"),
        ("{id: b, python: {scriptFile: '{{f}}'}}", "data cannot choose the script"),
        ("{id: b, loop: {}}", "'loop' is a part of KDeps that Fanfold does not support"),
        ("{id: b, chat: {prompt: p, tools: [t]}}", "'tools' is a part of KDeps"),
        ("{id: b, onError: {action: contine}}", "Did you mean 'continue'?"),
        ("{id: b, skip: '{{a}} == 1'}", "always true"),
        ("{id: b, resources: [{id: c}]}", "needs 'items'"),
        ("{id: b, validations: {rules: [{field: f, type: text}]}}", "'text' is not known"),
        ("{id: b, validations: {rules: [{field: f, pattern: '('}]}}", "bad regular expression"),
        ("{id: b, concurrency: 2}", "so it needs 'items'"),
        ("{id: 'a b'}", "may hold only letters"),
        ("{id: b, actionId: c}", "Keep one of them"),
        ("{id: b, items: [1], resources: [{id: c, dependsOn: [b]}]}", "cannot wait for it"),
        ("{id: b, before: [{exec: {command: c}, chat: {prompt: p}}]}", "a map with one action"),
        ("{id: b, python: {args: []}}", "either 'script' or 'scriptFile'"),
        ("{id: b, sql: {connectionName: c}}", "either 'query' or 'queries'"),
        ("{id: b, sql: {connectionName: c, queries: []}}", "Add 'transaction: true'"),
        ("{id: b, apiResponse: {statusCode: 99}}", "not an HTTP status"),
        ("{id: b, agent: {}}", "'agent' is a part of KDeps"),
        ("{id: b, component: {}}", "'component' is a part of KDeps"),
        ("5", "must be a map"),
    ],
)
def test_a_bad_resource_is_refused_with_its_line(home, resource, message):
    write("workflow.yaml", f"resources:\n  - {{id: first}}\n  - {resource}\n")
    with pytest.raises(WorkflowError, match=f"workflow.yaml:{1 if resource == '5' else 3}: .*{re.escape(message)}"):
        fanfold.check("workflow.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("apiVersion: kdeps.io/v1\nkind: Resource", "Run the workflow.yaml above its folder"),
        (HEAD, "there are no resources"),
        (HEAD + "resources: [{id: lost}]", "no resource 'last'. Did you mean 'lost'?"),
        (HEAD + "resources: [{id: last}]\nsettings: {webServer: {}}", "'webServer' is a part of KDeps"),
        (HEAD + "resources: [{id: last}]\nsettings: {session: {}}", "'session' is a part of KDeps"),
        (HEAD + "resources: [{id: last}]\nsettings: {apiServer: {portNum: 70000}}", "over 65535"),
        (HEAD + "resources: [{id: last}]\nsettings: {apiServer: {routes: [{path: a}]}}", "starts with a slash"),
    ],
)
def test_a_bad_workflow_is_refused_with_its_line(home, text, message):
    with pytest.raises(WorkflowError, match=rf"workflow.yaml:\d: .*{re.escape(message)}"):
        fanfold.check(write("workflow.yaml", text))


def test_a_route_is_private_takes_posts_and_10_mib_unless_it_says_otherwise(home):
    routes = "[{path: /a}, {path: /b, methods: [get], public: true}]"
    write("workflow.yaml", f"{HEAD}settings: {{apiServer: {{routes: {routes}}}}}\nresources: [{{actionId: last}}]")
    found = [(each.methods, each.public, each.max_body_bytes) for each in api.prepare("workflow.yaml").plan.triggers]
    assert found == [(("POST",), False, 10 << 20), (("GET",), True, 10 << 20)]


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"type": "integer", "min": 1}, 1, [0, 1.5, True, "1"]),
        ({"type": "number", "max": 2}, 1.5, [3]),
        ({"type": "string", "minLength": 2, "maxLength": 3, "pattern": "^a"}, "ab", ["a", "abcd", "bb"]),
        ({"type": "array", "minItems": 1, "maxItems": 1}, [0], [[], [1, 2], {}]),
        ({"type": "boolean"}, False, [0]),
        ({"type": "object"}, {}, [[]]),
        ({"enum": [1, "a"]}, "a", [True]),
        ({"type": "email"}, "a@b.example", ["a@b"]),
        ({"type": "url"}, "https://b.example/c", ["b.example"]),
        ({"type": "uuid"}, "0a1b2c3d-0000-4000-8000-00000000abcd", ["0a1b"]),
        ({"type": "date"}, "2031-02-28", ["2031-02-30", 5]),
    ],
)
def test_rules_report_every_field_that_breaks_them(once, rule, good, bad):
    body = {"good": good, **{f"bad{n}": value for n, value in enumerate(bad)}}
    rules = [{"field": name, **rule} for name in (*body, "absent")]
    errors = once({"id": "r", "validations": {"rules": rules}}, **body).outputs["error"]["details"]["errors"]
    assert [error["field"] for error in errors] == list(body)[1:]


def test_run_once_prints_the_reply_and_exits_with_1_on_a_failure(cli):
    write("workflow.yaml", "resources: [{id: r, validations: {required: [a]}, config: {data: '{{input}}'}}]")
    write("body.json", '{"a": 1, "b": 2}')
    status = cli.json("run", "workflow.yaml", "--body", "body.json", "-i", "b=[3]", "-i", "c=text")
    assert status["outputs"]["data"] == {"a": 1, "b": [3], "c": "text"}
    assert cli.run("run", "workflow.yaml", "-i", "a=", code=1).json["error"]["code"] == "VALIDATION_ERROR"
    assert (
        "must hold a JSON object" in cli.run("run", "workflow.yaml", "--body", write("list.json", "[]"), code=2).stderr
    )
