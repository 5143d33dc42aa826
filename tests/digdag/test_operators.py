import pytest
from support import Reply, files_holding, write

import fanfold

TASKS = """
import time
import digdag
from digdag import env

def keep(i):
    time.sleep(0.3 if i == 0 else 0)
    env.store(v=i, seen={f"k{i}": i})

def put(value):
    env.store(v=value)

class Report:
    def __init__(self, n):
        self.n = n
    def run(self, words, absent="default"):
        print(self.n + 1, words[1], absent)
    def every(self, **variables):
        print(variables["session_id"])

def spawn():
    env.export(hidden="child only")
    env.add_subtask(put, value="${1+}")
    env.add_subtask({"echo>": "${hidden} ${v} ${task_name}"})

def stop():
    env.store(go=False)

def leaves():
    raise SystemExit(0)

def misspells():
    env.add_subtask({"ech>": "x"})

def broken():
    raise KeyError("oops")
"""


@pytest.fixture(autouse=True)
def _tasks(home):
    write("lib/tasks.py", TASKS)


@pytest.mark.parametrize(
    ("parallel", "seen"), [("false", ["", "0", "01", "012"]), ("true", [""] * 4), ("{limit: 2}", ["", "", "01", "01"])]
)
def test_an_item_sees_its_own_stored_params_and_those_of_earlier_waves(dig, parallel, seen):
    ran = dig(f"""
        _export: {{seen: {{}}}}
        +loop:
          loop>: 4
          _parallel: {parallel}
          _do:
            +before: {{echo>: "before ${{i}}:${{Object.values(seen).join('')}}"}}
            +keep: {{py>: lib.tasks.keep}}
            +own: {{echo>: "own ${{i}}:${{v}}"}}
        +end: {{echo>: "${{v}} ${{seen}}"}}
        """)
    assert sorted(ran.said[:-1]) == [*(f"before {i}:{seen[i]}" for i in range(4)), *(f"own {i}:{i}" for i in range(4))]
    assert ran.said[-1] == '3 {"k0":0,"k1":1,"k2":2,"k3":3}'


def test_after_parallel_branches_the_last_in_the_file_wins(dig):
    ran = dig("""
        _export: {v: exported}
        +both:
          _parallel: true
          +a: {value: a, py>: lib.tasks.put}
          +b: {value: b, py>: lib.tasks.put}
          +c: {_after: [+a], echo>: "${v}"}
        +end: {echo>: "${v}"}
        """)
    assert ran.said == ["a", "b"]


def test_python_arguments_come_from_variables_with_their_types(dig):
    ran = dig("_export: {n: 1, words: [a, b]}\n+a: {py>: lib.tasks.Report}\n+b: {py>: lib.tasks.Report.every}")
    assert ran.said == ["2 b default", "1"]


def test_generated_subtasks_run_as_children(dig):
    ran = dig("+a: {py>: lib.tasks.spawn}\n+b: {echo>: '${v} ${typeof hidden}'}")
    assert ran.said == ["child only ${1+} +main+a^sub+subtask1", "${1+} undefined"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", "KeyError: 'oops'"),
        ("put", "put needs 'value'"),
        ("nothing", "'nothing'"),
        ("leaves", "ended the process before it returned"),
        ("misspells", "unknown operator ech>"),
    ],
)
def test_a_python_fault_fails_the_task(dig, name, message):
    assert message in dig(f"+a: {{py>: lib.tasks.{name}}}", "failed").error


def test_data_cannot_choose_the_function(dig):
    assert "data cannot choose" in dig("+a: {py>: 'lib.tasks.${name}'}", "failed", params=["name=stop"]).error


def test_a_condition_is_decided_once_although_its_body_changes_it(dig):
    body = "{loop>: 3, _do: {+stop: {py>: lib.tasks.stop}, +say: {echo>: '${i} ${go}'}}}"
    assert dig(f"_export: {{go: true}}\n+a: {{if>: '${{go}}', _do: {body}}}").said == ["0 false", "1 false", "2 false"]


def test_the_places_of_secrets_win_in_order(dig, home, monkeypatch):
    folder = home.parent / "digdag"
    monkeypatch.setenv("TD_API_KEY", "place-6")
    for place, arrange in {
        6: lambda: None,
        5: lambda: write(folder / "secrets/td.apikey", "place-5\n"),
        4: lambda: write(folder / "config", "secrets.td.apikey = place-4"),
        3: lambda: monkeypatch.setenv("DIGDAG_CONFIG", "secrets.td.apikey = place-3"),
        2: lambda: write(home.parent / "td.conf", "apikey = place-2"),
        1: lambda: monkeypatch.setenv("FANFOLD_SECRET_TD_APIKEY", "place-1"),
    }.items():
        arrange()
        assert dig("+a:\n  sh>: echo ${secret:td.apikey} | cut -d- -f2").said == [str(place)]


def test_a_config_file_takes_the_place_of_the_usual_one(dig, home):
    write(home.parent / "digdag/config", "params.usual = 1")
    config = write("own.properties", "params.a = own\nparams.b = own\nsecrets.k = four")
    workflow = "+a:\n  sh>: echo ${a} ${b} ${typeof usual}; test ${secret:k} = fo''ur"
    assert dig(workflow, config=config, params=["b=p"]).said == ["own p undefined"]


def test_written_credentials_reach_the_server_but_no_record(dig, server, home):
    write("keys.yml", "api_key: included-long-key")
    server.reply(".*", lambda request: 400 if len(server.requests) == 1 else dict(request.headers))
    ran = dig(
        f"""
        _export:
          !include : keys.yml
        +ask:
          _secrets: {{token: elsewhere}}
          http>: {server.url}
          headers: [Authorization: Bearer written-long-token, X-Key: "${{api_key}}"]
          store_content: true
        +say: {{echo>: "${{api_key}} elsewhere"}}
        """,
        "failed",
    )
    again = fanfold.retry(ran.run)
    sent = server.requests[1].headers
    assert (again.state, sent["Authorization"], sent["X-Key"]) == (
        "success",
        "Bearer written-long-token",
        "included-long-key",
    )
    assert [line.text for line in again.logs()][-1] == "*** elsewhere"
    assert files_holding(home, "written-long-token") + files_holding(home, "included-long-key") == []
    assert fanfold.retry(again).state == "success"


def test_a_password_from_a_secret_is_kept_nowhere_even_by_a_failed_run(dig, server, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_USER", "someone")
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_PASSWORD", "sesame")
    server.reply(".*", lambda request: Reply(400, dict(request.headers)))
    dig(f"+a: {{http>: '{server.url}'}}", "failed")
    assert files_holding(home, server.requests[0].headers["Authorization"].removeprefix("Basic ")) == []


def test_secrets_may_give_the_url_and_the_authorization(dig, server, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_URI", server.url + "/hook")
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_AUTHORIZATION", "Key open-up")
    server.reply("/hook", Reply(302, headers={"Location": "/moved"}))
    dig("+a: {http>: }")
    assert dig("+a: {http>: , follow_redirects: false}\n+b: {echo>: '${http.last_status}'}").said == ["302"]
    assert (server.paths, server.requests[0].headers["Authorization"]) == (["/hook", "/moved", "/hook"], "Key open-up")


def test_a_script_gets_variables_and_secrets_in_its_environment(dig, home):
    write(home.parent / "digdag/config", "# mine\nsecrets.prod.token = hunter\\\n   2-long-token\nparams.a.b: c")
    ran = dig("""
        +a:
          _secrets: {api: prod}
          shell: [bash, -eu]
          _env: {TOKEN: "${secret:api.token}"}
          sh>: echo "$a" $TOKEN; test "$TOKEN" = ${secret:api.token}; printf %s $TOKEN | wc -c
        """)
    assert [line.strip() for line in ran.said] == ['{"b":"c"} ***', "18"]
    assert files_holding(home, "hunter2-long-token") == []
    assert "the secret 'n1' is not set" in dig("+a:\n  sh>: echo ${secret:n${1}}", "failed").error


def test_another_interpreters_script_holds_no_data(dig):
    workflow = "+a:\n  shell: [cat]\n  sh>: text ${v} ${1 + 1}"
    assert dig("_export: {v: mine}\n" + workflow).said == ["text mine 2"]
    assert "Pass it in _env" in dig(workflow, "failed", params=["v=data"]).error


def test_http_sends_its_options_and_stores_the_reply(dig, server, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_USER", "someone")
    monkeypatch.setenv("FANFOLD_SECRET_HTTP_PASSWORD", "sesame")
    server.reply("/json.*", Reply(201, {"id": 7}))
    ran = dig(
        """
        _export: {http: {method: POST}}
        +json:
          http>: ${url}/json/${v}
          query: {q: "${v}"}
          headers: [X-One: "${v}"]
          content: {name: "${v}", n: 1}
          store_content: true
        +show: {echo>: "${http.last_status} ${JSON.parse(http.last_content).id}"}
        +form:
          http>: ${url}/form
          query: a=${v}&b=${encodeURIComponent(v)}
          content: {a: "${v}"}
          content_format: form
        +text:
          http>: ${url}/text
          content: '{"name": "${v}", "n": ${1 + 1}}'
          content_type: application/json
        """,
        params=[f"url={server.url}", 'v=a&"b'],
    )
    json, form, text = server.requests
    assert ran.said == ["201 7"]
    assert (json.method, json.path, json.json) == ("POST", "/json/a%26%22b?q=a%26%22b", {"name": 'a&"b', "n": 1})
    assert (json.headers["X-One"], json.headers["Authorization"]) == ('a&"b', "Basic c29tZW9uZTpzZXNhbWU=")
    assert (form.path, form.body) == ("/form?a=a%26%22b&b=a%26%22b", b"a=a%26%22b")
    assert text.json == {"name": 'a&"b', "n": 2}


@pytest.mark.parametrize(
    ("method", "status", "state"),
    [("GET", 503, "success"), ("POST", 429, "success"), ("POST", 503, "failed"), ("GET", 404, "failed")],
)
def test_http_retries_only_what_is_safe(dig, server, method, status, state):
    server.reply(".*", lambda request: status if request.nth == 1 else 200)
    dig(f"+a: {{http>: '{server.url}/', method: {method}}}", state)
    assert len(server.requests) == (2 if state == "success" else 1)
