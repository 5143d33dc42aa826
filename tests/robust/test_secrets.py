"""A secret is sent, echoed, printed and put in an error, in every format. Then everything is searched for it."""

import base64
import sys
from pathlib import Path

import pytest
from robust.jobs import Job, digibee
from support import Reply, crash, files_holding, wait_until, write

import fanfold
from fanfold.formats.credentials import written_credentials
from fanfold.journal import Vault
from fanfold.web.rendering import report

MARK = "Mk7qZ4marked"
SECRET = f"{MARK}/+={MARK}"
NATIVE_STEPS = """
                  - {id: echo, http: {url: "URL/echo?k={{ KEY }}", headers: {X-Key: "{{ KEY }}"}}}
                  - {id: print, run: "echo {{ KEY }}; echo {{ steps.echo.json.key }} >&2"}
                  - log: "{{ steps.echo.text }} {{ steps.print.stdout }}"
                  - {assert: "KEY | int > 0", allow_failure: true}
                  - {sql: "select cast({{ KEY }} as int)", allow_failure: true}
                  - {python: {source: "print(k); raise ValueError(k)", kwargs: {k: "{{ KEY }}"}}, allow_failure: true}
                  - http: URL/hold
                  - {http: {url: "URL/refuse?k={{ KEY }}", headers: {X-Key: "{{ KEY }}"}}, when: "ROW == '1'"}
                  - set: "{{ steps.echo.json }} {{ KEY }}"
"""


def native(key, inputs="{}"):
    head = f"""
            inputs: {inputs}
            steps:
              - id: rows
                each: ["0", "1"]
                reuse: true
                save: out.csv
                steps:"""
    return {"flow.yaml": head + NATIVE_STEPS.replace("KEY", key).replace("ROW", "item")}


def kestra(key, inputs="[]"):
    text = """
        id: flow
        namespace: secrets
        inputs: INPUTS
        tasks:
          - id: rows
            type: io.kestra.plugin.core.flow.ForEach
            values: [x]
            tasks:
              - {id: echo, type: io.kestra.plugin.core.http.Request, uri: "URL/echo?k={{ KEY }}",
                 headers: {X-Key: "{{ KEY }}"}}
              - {id: print, type: io.kestra.plugin.scripts.shell.Commands, commands: ["echo {{ KEY }}"]}
              - {id: log, type: io.kestra.plugin.core.log.Log, message: "{{ outputs.echo.x.body }} {{ KEY }}"}
              - {id: label, type: io.kestra.plugin.core.execution.Labels, labels: {key: "{{ KEY }}"}}
              - {id: number, type: io.kestra.plugin.core.debug.Return, format: "{{ KEY | number }}", allowFailure: true}
              - {id: call, type: io.kestra.plugin.core.flow.Subflow, namespace: secrets, flowId: child,
                 inputs: {k: "{{ KEY }}"}, labels: {k: "{{ KEY }}"}}
              - {id: hold, type: io.kestra.plugin.core.http.Request, uri: URL/hold}
              - {id: refuse, type: io.kestra.plugin.core.http.Request, uri: "URL/refuse?k={{ KEY }}",
                 headers: {X-Key: "{{ KEY }}"}}
    """
    child = """
        id: child
        namespace: secrets
        inputs: [{id: k, type: STRING}]
        tasks:
          - id: script
            type: io.kestra.plugin.scripts.shell.Script
            inputFiles: {key.txt: "{{ inputs.k }}"}
            script: "cat key.txt; echo {{ inputs.k }}"
        outputs: [{id: k, type: STRING, value: "{{ inputs.k }}"}]
    """
    return {"flow.yaml": text.replace("KEY", key).replace("INPUTS", inputs), "child.yaml": child}


def rest(path, key):
    params = {"url": f"URL/{path}?k={key}", "operation": "GET", "headers": f'{{"X-Key": "{key}"}}'}
    return "rest-connector-v2", {**params, "stopOnClientError": True}


def pipeline(key):
    log = ("log-connector", {"logLevel": "INFO", "message": "{{ message.$ }} " + key})
    return {"flow.json": digibee(rest("echo", key), log, rest("hold", "-"), rest("refuse", key))}


ROWS = ("-i", 'message={"rows": [1]}')
JOBS = {
    "native": Job(native("secret('key')"), 2),
    "native, as a value": Job(native("inputs.key", "{key: secret}"), 2, ("-i", f"key={SECRET}")),
    "kestra": Job(kestra("secret('key')"), 1),
    "kestra, in base64": Job(kestra("secret('CODED')"), 1),
    "kestra, as a value": Job(kestra("inputs.key", "[{id: key, type: SECRET}]"), 1, ("-i", f"key={SECRET}")),
    "digdag": Job(
        {
            "flow.dig": """
                +rows:
                  loop>: 1
                  _do:
                    +echo: {http>: "URL/echo?k=${secret:key}", headers: [{X-Key: "${secret:key}"}], store_content: true}
                    +print: {sh>: "echo ${secret:key} $K", _env: {K: "${secret:key}"}}
                    +log: {echo>: "${http.last_content}"}
                    +python: {py>: tasks.show, _env: {K: "${secret:key}"}}
                    +refuse: {http>: "URL/refuse?k=${secret:key}", headers: [{X-Key: "${secret:key}"}]}
                    _error: {echo>: "${error.message}"}
            """,
            "tasks.py": """
                import os, urllib.request, digdag
                def show():
                    print(digdag.env.params)
                    digdag.env.store({"kept": os.environ["K"]})
                    urllib.request.urlopen("URL/hold")
            """,
        },
        1,
    ),
    "kdeps": Job(
        {
            "workflow.yaml": """
                resources:
                  - id: rows
                    items: [1]
                    config: {url: "URL/echo?k={{env('API_TOKEN')}}", headers: {X-Key: "{{env('API_TOKEN')}}"}}
                    resources:
                      - {id: print, config: {command: "echo {{env('API_TOKEN')}}"}}
                      - {id: hold, dependsOn: [print], config: {url: URL/hold}}
                      - {id: refuse, dependsOn: [hold],
                         config: {url: "URL/refuse", headers: {X-Key: "{{env('API_TOKEN')}}"}}}
                  - {id: last, dependsOn: [rows], config: {data: "{{int(env('API_TOKEN'))}}"}}
            """
        },
        1,
        ("-i", "a=1"),
    ),
    "digibee": Job(pipeline("{{ account.shop.key }}"), 1, ROWS),
    "eccenca": Job(
        {
            "flow.yaml": "steps: [{id: rows, start_workflow_per_entity: {entities: [1], workflow: child}}]",
            "child.yaml": "inputs: {row: json}\nsteps:"
            + NATIVE_STEPS.replace("KEY", "secret('key')").replace("ROW", "inputs.row.value"),
        },
        1,
    ),
}
SOURCES = {
    "kestra, in base64": {"SECRET_CODED": base64.b64encode(SECRET.encode()).decode()},
    "kdeps": {"API_TOKEN": SECRET},
    "digibee": {"FANFOLD_SECRET_ACCOUNT_SHOP_KEY": SECRET},
}


@pytest.mark.parametrize("name", JOBS)
def test_a_secret_is_nowhere_after_a_kill_a_resume_and_every_export(cli, server, home, tmp_path, name):
    as_value, temporary = "as a value" in name, tmp_path / "temporary"
    temporary.mkdir()
    env = {"TMPDIR": str(temporary), **({} if as_value else SOURCES.get(name, {"FANFOLD_SECRET_KEY": SECRET}))}
    server.reply("/echo.*", lambda request: {"key": request.headers["X-Key"], "path": request.path})
    server.reply("/refuse.*", lambda request: Reply(400, f"no such key: {request.headers['X-Key']}"))

    def leaks():
        found = files_holding(tmp_path, MARK)  # the home, the work, and all that the commands printed
        return [str(path.relative_to(tmp_path)) for path in found if not (as_value and path.name == "secrets.json")]

    gate = server.hold("/hold.*")
    running = cli.start(*JOBS[name].write(Path(), server.url), env=env)
    wait_until(lambda: gate.held or running.popen.poll() is not None)
    assert gate.held, running.stderr
    running.kill()
    wait_until(lambda: not cli.processes(), "the children to end")
    gate.release()
    after_kill = leaks()
    cli.run("resume", "--json", env=env, code=None)
    cli.run("report", "-o", "report.html")
    assert "***" in cli.run("logs").stdout
    run = fanfold.get()
    run.save("export.csv")
    assert MARK not in repr([run.status(), list(run.results()), fanfold.runs()])
    assert {request.headers["X-Key"] for request in server.requests if "/refuse" in request.path} == {SECRET}
    assert (after_kill, leaks()) == ([], [])


HOLD = 'python -c \\"import sys, urllib.request as r; r.urlopen(sys.argv[1])\\" URL/hold'.replace(
    "python", sys.executable
)
KESTRA = "id: a\nnamespace: b\ntasks:\n- {id: c, type: io.kestra.plugin.scripts."
IN_FLIGHT = {
    "standard input": 'steps: [{run: {command: "HOLD", stdin: "{{ secret(\'key\') }}"}}]',
    "kestra input file": KESTRA + 'shell.Commands, commands: ["HOLD"], inputFiles: {key: "{{ secret(\'key\') }}"}}',
    "kestra python script": KESTRA
    + """python.Script, script: "import urllib.request as r; key = '{{ secret('key') }}'; r.urlopen('URL/hold')"}""",
}


@pytest.mark.parametrize("name", IN_FLIGHT)
def test_a_file_that_held_a_secret_for_a_killed_command_is_gone_once_the_run_has_succeeded(cli, server, home, name):
    env, job = {"FANFOLD_SECRET_KEY": SECRET}, Job({"flow.yaml": IN_FLIGHT[name].replace("HOLD", HOLD)}, 1)
    gate = server.hold()
    crash(cli.start(*job.write(Path(), server.url), env=env), gate)
    cli.run("resume", env=env)
    assert files_holding(home, MARK) == []


LONG = f"{MARK}  0123456789abcdefghijklmnopqrstuvwxyz" * 8


@pytest.mark.parametrize(
    "step",
    [
        "run: printf '%0180d%s' 0 \"$FANFOLD_SECRET_KEY\" >&2; exit 1",
        "run: printf 'x%1980s%s' '' \"$FANFOLD_SECRET_KEY\" >&2; exit 1",
        """http: {url: "{{ env('SERVER') }}/refuse", headers: {X-Key: "{{ secret('key') }}"}}""",
        """set: "{{ secret('key') | fromjson }}\"""",
        """set: "{{ secret('key') | int }}\"""",
        """python: {source: "int(k)", kwargs: {k: "{{ secret('key') }}"}}""",
        """sql: "select cast({{ secret('key') }} as int)\"""",
    ],
)
def test_a_secret_that_a_message_cuts_short_is_masked(flow, server, home, monkeypatch, step):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", LONG)
    server.reply("/refuse", lambda request: Reply(400, f"no such key: {request.headers['X-Key']}"))
    run = flow(f"steps:\n- each: [1]\n  steps:\n  - {step}")
    assert run.state == "failed"
    assert not files_holding(home, MARK)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("got https://hooks.example/T0/ab...", "got ***..."),
        ("'https://hooks.example/T0' is not a number", "'***' is not a number"),
        ("LINE 1: ...T0/abcdef123' as int", "LINE 1: ...***' as int"),
        ("GET https://hooks.example/other and wait... done", "GET https://hooks.example/other and wait... done"),
    ],
)
def test_a_piece_of_a_secret_is_masked_only_at_a_cut(text, masked):
    assert Vault({"hook": "https://hooks.example/T0/abcdef123"}).mask(text) == masked


def test_a_password_in_a_url_is_masked_as_basic_authentication_too(flow, server, home):
    server.reply("/echo", lambda request: {"got": request.headers["Authorization"]})
    run = flow(f"steps: [{{each: [1], steps: [{{http: '{server.url.replace('//', '//me:p%40ss-word@')}/echo'}}]}}]")
    assert next(run.results()).result["json"] == {"got": "Basic ***"}
    assert not files_holding(home, base64.b64encode(b"me:p@ss-word").decode())


KEY = "AIzaSyD-9tSrke72PouQMnMX-a7eZSW0jk"


@pytest.mark.parametrize(
    "step",
    [
        f"http: URL/?key={KEY}",
        f"http: {{url: URL, headers: {{X-Auth-Key: {KEY}}}}}",
        f"http: {{url: URL, headers: {{Ocp-Apim-Subscription-Key: {KEY}}}}}",
        f"""http: {{url: URL, body: '{{"password":"{KEY}"}}'}}""",
        f"http: {{url: URL, json: {{login: {{password: {KEY}}}}}}}",
        f"http: {{url: URL, form: {{client_secret: {KEY}}}}}",
        f"run: [echo, -H, 'Authorization: Bearer {KEY}']",
        f'''run: "echo -H 'Authorization: Bearer {KEY}' x"''',
        f"run: echo --api-key={KEY}",
        f"run: PGPASSWORD={KEY} true",
    ],
)
def test_a_credential_that_is_written_out_is_not_kept(flow, server, home, step):
    assert flow(f"steps:\n- {step.replace('URL', server.url)}").state == "success"
    assert not files_holding(home, KEY)


@pytest.mark.parametrize(
    "written",
    [
        {"SKIP_PASSWORD": "true", "USE_SECRET": "False", "MAX_SECRET": "1000", "page_token": "first"},
        {"key": "name", "sort_key": "created_at", "Idempotency-Key": "9f1c2b7e4a6d48e0b3a5"},
        {"key": ["exports/2027-01-02/part1.csv", "customerAddressLine1", "order-2027-01-02-000123"]},
        {"command": """curl -H "Authorization: Bearer $TOKEN"; PASSWORD=$(cat p) x --private-key=./id.pem"""},
        {"command": "echo 'password: is wrong again'", "body": '{"password": "{{ item.password }}"}'},
    ],
)
def test_ordinary_values_are_not_taken_for_credentials(written):
    assert list(written_credentials(written)) == []


@pytest.mark.parametrize(
    "command",
    [
        "curl -u bob:PW x",
        "curl -s \\\n  --user 'bob:PW' x",
        "curl --user=bob:PW x",
        ["curl", "-u", "bob:PW", "{{ item }}"],
        ["tool", "--password", "PW"],
        'tool --api-token "PW" {{ item }}',
        "mysql -u root -pPW shop",
        "sshpass -p PW ssh host",
        "psql postgresql://bob:PW@host/shop -c 'select 1'",
    ],
)
def test_a_credential_among_a_commands_arguments_is_found(command):
    assert set(written_credentials({"command": command})) == {"PW"}


@pytest.mark.parametrize(
    "command",
    [
        "docker run -u root:root x",
        "sort -u a.txt; mkdir -p out; mysql -p shop",
        'tool --password "$PW" --token $(cat t) --api-key {{ secret("k") }} -u bob:$PW',
        "tool --password --verbose --token-file t.txt --no-password shop --page-token abcdefghijkl",
        "psql postgresql://bob:$PW@host/shop",
    ],
)
def test_other_arguments_are_no_credentials(command):
    assert list(written_credentials({"command": command})) == []


ASK = """steps: [{each: [a], steps: [{http: "API/refuse"}]}]"""
SHELL = """steps: [{each: [a], steps: [{run: 'sh -c ": ; exit 1" x COMMAND'}]}]"""
WAYS_IN = {
    "an input": ("inputs: {api: string}\n" + ASK.replace("API", "{{ inputs.api }}"), {"api": "LOGIN"}),
    "a default": ("inputs: {api: {default: 'LOGIN'}}\n" + ASK.replace("API", "{{ inputs.api }}"), {}),
    "a default that is not used": ("inputs: {api: {default: 'LOGIN'}}\n" + ASK.replace("API", "URL"), {"api": "x"}),
    "a secret's default": ("inputs: {pin: {type: secret, default: PW}}\n" + ASK.replace("API", "URL"), {}),
    "a token": (
        "inputs: {api_token: string}\n" + ASK.replace("API/refuse", "URL/refuse?t={{ inputs.api_token }}"),
        {"api_token": "PW"},
    ),
    "a variable": (ASK.replace("API/refuse", "URL/refuse?t={{ env('MY_API_KEY') }}"), {}),
    "a variable's URL": (ASK.replace("API", "{{ env('MY_URL') }}"), {}),
    "a login": (SHELL.replace("COMMAND", "-u bob:PW"), {}),
    "an option": (SHELL.replace("COMMAND", "--password PW"), {}),
    "a source's URL": ("steps: [{each: 'LOGIN/refuse.csv', steps: [{set: 1}]}]", {}),
    "digdag": ('+a: {echo>: "${db.password}"}\n+b: {sh>: "exit 1"}', {"db.password": "PW"}),
    "kestra": (
        "id: a\nnamespace: b\ninputs: [{id: api, type: STRING}]\n"
        "tasks: [{id: c, type: io.kestra.plugin.core.execution.Fail, errorMessage: '{{ inputs.api }}'}]",
        {"api": "LOGIN"},
    ),
}


@pytest.mark.parametrize("password", ["hunter2pw", f"{MARK}-and-long"])
@pytest.mark.parametrize("way", WAYS_IN)
def test_no_credential_is_in_the_journal_or_a_report(server, home, monkeypatch, way, password):
    def filled(text):
        return text.replace("LOGIN", server.url.replace("//", "//bob:PW@")).replace("PW", password)

    server.reply("/refuse.*", 400)
    monkeypatch.setenv("MY_API_KEY", password)
    monkeypatch.setenv("MY_URL", filled("LOGIN"))
    text, inputs = WAYS_IN[way]
    path = write("flow.dig" if way == "digdag" else "flow.yaml", filled(text).replace(" URL", f" {server.url}"))
    write(path, Path(path).read_text().replace('"URL', f'"{server.url}'))
    run = fanfold.run(path, {name: filled(value) for name, value in inputs.items()})
    assert (run.state, fanfold.retry().state) == ("failed", "failed")
    assert {path.name for path in files_holding(home, password)} <= {"secrets.json"}
    assert password not in report(run)


def test_a_credential_in_a_cell_is_stored_as_it_is_and_masked_in_a_report(home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "in-a-note")
    run = fanfold.each(write("users.csv", "name,password,note\nann,hunter2pw,in-a-note\n"), lambda row: str(row))
    assert next(run.results()).item == {"name": "ann", "password": "hunter2pw", "note": "in-a-note"}
    assert [word in report(run) for word in ("ann", "hunter2pw", "in-a-note")] == [True, False, False]


def test_every_way_out_says_that_a_long_secret_is_masked(cli, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", SECRET)
    ran = cli.run("each", "-", "-q", "--", "echo", "{{ secret('key') }}", stdin="a\n")
    assert ran.stdout == "***\n"
    for result in (ran, cli.run("results"), cli.run("results", "-o", "out.csv")):
        assert "*** where a value held the text of a secret" in result.stderr
    with pytest.warns(UserWarning, match="text of a secret"):
        assert next(fanfold.get().results()).result["stdout"] == "***\n"


def test_data_is_never_altered_for_a_short_secret_and_only_logs_and_reports_mask_it(cli, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_DB", "admin")
    ran = cli.run("each", "-", "--", "echo", "{{ item }}", stdin="badminton@x.org\n")
    assert ran.stdout == cli.results()[0]["result"]["stdout"] == "badminton@x.org\n"
    assert "***" not in ran.stderr
    assert "badminton" not in cli.run("logs").stdout + report(fanfold.get())


def test_a_new_short_secret_changes_no_input_and_repeats_no_effect(flow, server):
    text = """
        inputs: {user: string}
        steps:
          - each: [1]
            steps:
              - {id: who, http: "{{ env('SERVER') }}/who/{{ inputs.user }}"}
              - {id: charge, http: "{{ env('SERVER') }}/charge/{{ steps.who.json.path[5:] }}"}
              - {id: last, http: "{{ env('SERVER') }}/last/{{ inputs.user }}", auth: {bearer: PASSWORD}}
    """
    server.reply("/last/.*", lambda request: 400 if request.nth == 1 else 200)
    flow(text.replace("PASSWORD", "postgres"), {"user": "postgres"})
    write("flow.yaml", text.replace("PASSWORD", "s3cret"))
    assert fanfold.retry().state == "success"
    assert server.paths == ["/who/postgres", "/charge/postgres", "/last/postgres", "/last/postgres"]


def test_a_parameter_of_digdag_is_a_secret_and_a_new_one_reaches_a_resume(cli, server, home):
    dig = write("flow.dig", f"+a: {{http>: '{server.url}/a', headers: [{{X-Key: '${{db.password}}'}}]}}")
    gate = server.hold("/a")
    crash(cli.start("run", dig, "-p", "db.password=hunter2pw"), gate)
    assert {path.name for path in files_holding(home, "hunter2pw")} == {"secrets.json"}
    cli.run("run", dig, "-p", "db.password=hunter3pw", "--resume")
    assert ([request.headers["X-Key"] for request in server.requests], len(fanfold.runs())) == (
        ["hunter2pw", "hunter3pw"],
        1,
    )
    assert files_holding(home, "hunter") == []
