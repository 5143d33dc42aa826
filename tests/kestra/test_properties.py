"""The rarer properties of flows, tasks and triggers, and the tasks around dbt, git and workbooks."""

import datetime as dt
import json
import os
import subprocess
from pathlib import Path

import duckdb
import openpyxl
import pytest
from support import write

from fanfold import api
from fanfold.errors import UsageError

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

SAY = "tasks: [{id: say, type: .log.Log, message: ran}]"


def test_a_flow_whose_tasks_are_all_disabled_does_nothing():
    assert said("tasks: [{id: a, type: .log.Log, message: a, disabled: true}]") == []


def test_a_shell_script_may_be_a_whole_namespace_file():
    write("a.sh", "echo 'a  b' | tr a c")
    flow = """
        tasks:
          - {id: a, type: ~scripts.shell.Script, script: "{{ read('a.sh') }}"}
          - {id: b, type: ~scripts.shell.Commands, commands: [cd ., "{{ read('a.sh') }}"]}
    """
    assert said(flow) == ["c  b"] * 2


def test_a_check_stops_a_run_before_its_tasks():
    flow = f"""
        inputs: [{{id: n, type: INT}}]
        checks:
          - {{condition: "{{{{ inputs.n < 3 }}}}", message: too many}}
          - {{when: "{{{{ false }}}}", behavior: CREATE_EXECUTION}}
        {SAY}
    """
    assert said(flow, {"n": 2}) == ["ran"]
    assert "too many" in (ended := run(flow, {"n": 3})).error
    assert logs(ended) == []


def test_a_file_input_must_have_an_allowed_extension():
    flow = f"inputs: [{{id: f, type: FILE, allowedFileExtensions: [.csv]}}]\n{SAY}"
    assert said(flow, {"f": write("a.CSV", "1")}) == ["ran"]
    with pytest.raises(UsageError, match=r"must end in \.csv"):
        run(flow, {"f": write("a.txt", "1")})


def test_a_part_of_a_secret_is_masked_and_env_has_a_default(monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_DB", '{"password": "plover-quince"}')
    monkeypatch.setenv("KESTRA_ZONE", "eu")
    message = "{{ secret('db', subkey='password') | length }} {{ secret('db', subkey='password') }}"
    [line] = said(f"""tasks: [{{id: a, type: .log.Log, message: "{message} {{{{ env('zone') ~ env('no', 1) }}}}"}}]""")
    assert line.startswith("13 ") and line.endswith(" eu1") and "plover" not in line


def trigger(text):
    return api.prepare(save("main", f"{SAY}\ntriggers: [{{id: t, {text}}}]")).plan


def test_when_chooses_among_the_days_of_a_schedule():
    [daily] = trigger("""type: .trigger.Schedule, cron: 0 0 * * *, when: "{{ isWeekend(trigger.date) }}" """).triggers
    dates = [dt.datetime(2030, 1, day, tzinfo=dt.UTC) for day in range(1, 8)]
    assert [date.day for date in dates if daily.when({"trigger": {"date": date}})] == [5, 6]
    [notice] = trigger("""type: .trigger.Schedule, cron: 0 0 * * *, when: "{{ isPublicHoliday(1) }}" """).notices
    assert "never fires" in notice


@pytest.mark.parametrize(
    "wanted",
    [
        """states: [FAILED], when: "{{ flow.namespace == 'eu' }}" """,
        """dependsOn: [{states: [FAILED], when: "{{ namespace | startsWith('e') }}"}]""",
        "mode: ANY, dependsOn: [{namespace: eu, flowId: load, states: [FAILED]}, {flowId: other}]",
    ],
)
def test_a_flow_trigger_sees_the_execution_that_has_ended(wanted):
    def fires(namespace, state):
        ended = {"run": "r", "name": f"{namespace}/load", "workflow": "load", "labels": {}, "outputs": {}}
        return bool(after.when({"trigger": ended | {"state": state}}))

    [after] = trigger(f"type: .trigger.Flow, {wanted}").triggers
    assert [fires("eu", "failed"), fires("us", "failed"), fires("eu", "success")] == [True, False, False]


@pytest.mark.parametrize(("status", "state"), [(404, "success"), (200, "failed"), (500, "failed")])
def test_only_the_allowed_response_codes_pass(server, status, state):
    server.reply(".*", status)
    options = "{allowFailed: true, allowedResponseCodes: [404]}"
    assert run(f"tasks: [{{id: a, type: .http.Request, uri: '{server.url}', options: {options}}}]").state == state


def test_a_form_sends_a_file_under_another_name(server):
    server.reply(".*", 200)
    said(f"""
        tasks:
          - {{id: a, type: .storage.Write, content: abc}}
          - {{id: b, type: .http.Request, uri: '{server.url}', method: POST, contentType: multipart/form-data,
             formData: {{f: {{name: b.csv, content: "{{{{ outputs.a.uri }}}}"}}}}}}
    """)
    assert b'filename="b.csv"' in server.requests[0].body and b"\r\nabc\r\n" in server.requests[0].body


def test_parquet_and_workbooks_convert_to_and_from_ion():
    duckdb.sql("copy (select 1.5 as n, '=1+1' as text, '007' as code) to 'a.parquet'")
    book = openpyxl.Workbook()
    book.active.append(["skipped"])
    for row in (["n"], [1], [2]):
        (book["Two"] if "Two" in book else book.create_sheet("Two")).append(row)
    book.save("a.xlsx")
    flow = """
        inputs: [{id: table, type: FILE}, {id: book, type: FILE}]
        tasks:
          - {id: a, type: ~serdes.parquet.ParquetToIon, from: "{{ inputs.table }}"}
          - {id: b, type: ~serdes.excel.IonToExcel, from: {A: "{{ outputs.a.uri }}", B: "{{ outputs.a.uri }}"}}
          - {id: c, type: ~serdes.excel.ExcelToIon, from: "{{ outputs.b.uri }}"}
          - {id: d, type: ~serdes.csv.IonToCsv, from: "{{ outputs.c.uris.B }}", quoteMode: NON_NUMERIC}
          - {id: e, type: ~serdes.excel.ExcelToIon, from: "{{ inputs.book }}", sheetsTitle: [Two]}
          - {id: say, type: .log.Log, message: "{{ read(outputs.d.uri) }}{{ read(outputs.e.uris.Two) }}"}
    """
    assert said(flow, {"table": "a.parquet", "book": "a.xlsx"}) == ['"n","text","code"\n1.5,"=1+1",007\n{n:1}\n{n:2}']


@pytest.fixture
def program(monkeypatch):
    def install(name, script):
        os.chmod(write(f"bin/{name}", f"#!/bin/sh\n{script}"), 0o755)

    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    return install


def test_dbt_gets_its_profile_and_the_manifest_of_the_last_run(program):
    program(
        "dbt",
        """cat profiles.yml; echo; mkdir -p "$DBT_PROJECT_DIR/target"; cd "$DBT_PROJECT_DIR/target"
        cat manifest.json 2>/dev/null || echo none; echo '{"run": 1}' >manifest.json""",
    )
    flow = """
        tasks:
          - id: dbt
            type: ~dbt.cli.DbtCLI
            projectDir: shop
            profiles: "target: '{{ flow.id }}'"
            commands: [dbt build]
            loadManifest: &place {key: manifest.json, namespace: shop.ops}
            storeManifest: *place
          - {id: say, type: .log.Log, message: "{{ outputs.dbt.outputFiles | keys }}"}
    """
    assert "\n".join(said(flow)) == """target: 'main'\nnone\n["manifest.json"]"""
    assert '{"run":1}' in "".join(said(flow))


def test_gcloud_gets_its_key_and_terraform_stops_at_a_failure(program):
    program("gcloud", 'echo "$CLOUDSDK_CORE_PROJECT $(wc -c <"$GOOGLE_APPLICATION_CREDENTIALS")"')
    program("terraform", 'echo "$1"; [ "$1" = init ]')
    ended = run("""
        tasks:
          - {id: a, type: ~gcp.cli.GCloudCLI, projectId: shop, serviceAccount: the-whole-key, commands: [gcloud]}
          - {id: b, type: ~terraform.cli.TerraformCLI, beforeCommands: [terraform init],
             commands: [terraform plan, terraform apply]}
    """)
    assert (ended.state, " ".join(logs(ended)).split()) == ("failed", ["shop", "13", "init", "plan"])


def test_a_folder_of_a_repository_becomes_namespace_files():
    write("repository/dbt/models/a.sql", "select 1")
    write("repository/dbt/old.txt", "x")
    os.symlink(Path(write("private.txt", "x")).absolute(), "repository/dbt/link")
    commands = "git init -qb main && git add . && git -c user.name=a -c user.email=a@b.test commit -qm a"
    subprocess.run(commands, shell=True, cwd="repository", check=True)
    flow = f"""
        tasks:
          - {{id: a, type: ~git.SyncNamespaceFiles, url: "file://{Path("repository").absolute()}", gitDirectory: dbt}}
          - {{id: b, type: .namespace.DeleteFiles, namespace: shop.ops, files: ['*.txt']}}
    """
    with pytest.raises(UsageError, match="SyncNamespaceFiles could replace files"):
        run(flow)
    write("files/kept.md", "x")
    said(flow, options={"namespace_files": str(Path("files").absolute())})
    assert sorted(str(path) for path in Path("files").rglob("*")) == [
        "files/kept.md",
        "files/models",
        "files/models/a.sql",
    ]


def test_an_agent_without_tools_asks_once(server):
    server.reply(".*", {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]})
    provider = json.dumps({"type": "io.kestra.plugin.ai.provider.LocalAI", "modelName": "m", "baseUrl": server.url})
    flow = f"""
        tasks:
          - {{id: a, type: ~ai.agent.AIAgent, provider: {provider}, systemMessage: be brief, prompt: hi}}
          - {{id: say, type: .log.Log, message: "{{{{ outputs.a.textOutput }}}}"}}
    """
    assert said(flow) == ["hello"]
    assert [each["content"] for each in server.requests[0].json["messages"]] == ["be brief", "hi"]


def test_a_failure_is_reported_to_slack_and_telegram(server):
    server.reply(".*", {"ok": True})
    ended = run(
        f"""
        inputs: [{{id: x, type: STRING}}]
        tasks: [{{id: a, type: .execution.Fail}}]
        errors:
          - {{id: b, type: ~notifications.slack.SlackExecution, url: '{server.url}/hook', channel: '#ops'}}
          - {{id: c, type: ~telegram.TelegramSend, endpointOverride: '{server.url}', token: '12:the-token',
             channel: '7', parseMode: HTML, payload: '<b>{{{{ inputs.x }}}}</b>'}}
        """,
        {"x": "<i>"},
    )
    slack, telegram = server.requests
    assert slack.json == {"text": f"*[shop.ops] main: FAILED*\nExecution: {ended.id}", "channel": "#ops"}
    assert telegram.path == "/bot12:the-token/sendMessage"
    assert telegram.json == {"chat_id": "7", "text": "<b>&lt;i&gt;</b>", "parse_mode": "HTML"}
