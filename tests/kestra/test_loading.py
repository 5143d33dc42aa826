import base64
import datetime as dt
from dataclasses import replace
from pathlib import Path

import pytest
from support import files_holding, write

import fanfold
from fanfold import api
from fanfold.api.workflows import prepare
from fanfold.plan import Route, Schedule

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

NOTHING = "tasks: [{id: a, type: .debug.Return}]\n"
SHOW = 'tasks: [{id: show, type: .log.Log, message: "{{ inputs }}"}]'


def test_check_lists_every_unsupported_type_with_its_line(cli):
    save("fine", NOTHING, "flows/fine.yaml")
    save(
        "mixed",
        """
        tasks:
          - id: dir
            type: .flow.Template
            tasks:
              - id: clone
                type: ~git.Push
          - id: slip
            type: .log.Logg
        errors:
          - id: page
            type: ~pagerduty.PagerDutyAlert
        triggers:
          - id: queue
            type: ~kafka.Trigger
        """,
        "flows/mixed.yml",
    )
    result = cli.run("check", "flows", code=2)
    report = result.stdout + result.stderr
    for line, type in ((5, "Template"), (8, "git.Push"), (10, "Logg"), (13, "PagerDuty")):
        assert any(f"flows/mixed.yml:{line}: " in text and type in text for text in report.splitlines()), report
    assert "Did you mean 'io.kestra.plugin.core.log.Log'?" in report
    assert "fine.yaml" in report


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("tasks: [{id: a, type: .log.Log, mesage: x}]", "main.yaml:3: unknown key 'mesage'.*Did you mean 'message'"),
        (NOTHING + "label: {}", "main.yaml:4: unknown key 'label'"),
        ('tasks: [{id: a, type: .log.Log, message: "{{ 1 | uper }}"}]', "main.yaml:3: .*'upper'"),
        ('tasks: [{id: a, type: .log.Log, message: "{{ raed(1) }}"}]', "main.yaml:3: .*'read'"),
        ("tasks: [{id: a, type: .debug.Return}, {id: a, type: .debug.Return}]", "the id 'a' is taken"),
        (
            "tasks: [{id: a, type: .flow.Subflow, namespace: shop.ops, flowId: mian}]",
            "no flow shop.ops/mian.*shop.ops/main",
        ),
        ("tasks: [{id: a, type: .flow.Dag, tasks: [{task: {id: b, type: .debug.Return}, dependsOn: [b]}]}]", "cycle"),
        ("tasks: [{id: a, type: .flow.Dag, tasks: [{task: {id: b, type: .debug.Return}, dependsOn: [c]}]}]", "on 'c'"),
        ("tasks: [{id: a, type: .flow.Sleep, duration: soon}]", "duration: 'soon' is not a duration"),
        ("tasks: [{id: a, type: .storage.Split, from: x}]", "needs one of 'rows'"),
        ("tasks: [7]", "a task must be a map"),
        ("tasks: 7", "'tasks' must be a list"),
        ("description: none", "needs 'tasks'"),
        (NOTHING + "labels: {system.from: me}", "'system.from' is reserved"),
        (NOTHING + "inputs: [{id: a, type: INTEGER}]", "'INTEGER' is not known"),
        (NOTHING + "inputs: [{id: a, type: INT, defaults: x}]", "defaults: 'x' is not a whole number"),
        (NOTHING + "inputs: [{id: a, type: INT}, {id: a, type: INT}]", "there are two inputs 'a'"),
        (NOTHING + "inputs: [{id: a, type: STRING, validator: '('}]", "bad regular expression"),
        ("tasks: [{id: a b, type: .debug.Return}]", "'a b' is not valid"),
        ("tasks: [{id: a, type: .http.Request, uri: x, body: a, formData: {}}]", "both `body` and `formData`"),
        ("tasks: [{id: a, type: ~scripts.shell.Commands, commands: [{echo a: b}]}]", "a command must be text"),
        ("tasks: [{id: a, type: ~serdes.csv.CsvToIon, from: x, charset: klingon}]", "not a known charset"),
        ("tasks: [{id: a, type: ~serdes.csv.CsvToIon, from: x, fieldSeparator: ab}]", "it is one character"),
        ("tasks: [{id: a, type: ~jdbc.duckdb.Query, sql: x, url: 'duckdb:a'}]", "must start with jdbc:duckdb:"),
        ("tasks: [{id: a, type: .flow.Loop, values: 5, tasks: []}]", "a list, a map or a storage URI"),
        (NOTHING + "triggers: [{id: t, type: .trigger.Webhook, key: a/b}]", "key cannot hold"),
        (NOTHING + "retry: {type: constant}", "needs 'interval'"),
        (NOTHING + "triggers: [{id: t, type: .trigger.Schedule, cron: 61 * * * *}]", "cron: .* is not valid"),
    ],
)
def test_a_faulty_flow_is_refused(text, reason):
    with pytest.raises(fanfold.WorkflowError, match=reason):
        fanfold.check(save("main", text))


def test_subflows_are_found_under_flows_and_other_files_need_not_be_valid():
    write("broken.yaml", "id: [")
    save("child", "tasks: [{id: a, type: .log.Log, message: found}]", "lib/deep/any-name.yml")
    save("child", NOTHING, "lib/.backup/child.yml")
    call = "tasks: [{id: a, type: .flow.Subflow, namespace: shop.ops, flowId: child}]"
    assert said(call, flows="lib") == ["found"]


@pytest.mark.parametrize(
    ("declared", "given", "printed"),
    [
        ("STRING", "007", '"007"'),
        ("INT, min: 1, max: 7", "7", "7"),
        ("EMAIL", "a@example.com", '"a@example.com"'),
        ("FLOAT", "2", "2.0"),
        ("BOOLEAN", "TRUE", "true"),
        ("BOOL", "false", "false"),
        ("DATE, after: 2024-01-01", "2024-03-01", '"2024-03-01"'),
        ("TIME", "08:30", '"08:30:00"'),
        ("DATETIME", "2024-03-01T09:00:00+01:00", '"2024-03-01T08:00:00Z"'),
        ("DURATION", "PT5S", '"PT5S"'),
        ("JSON", '{"a": [1]}', '{"a":[1]}'),
        ("YAML", "a: [1]", '{"a":[1]}'),
        ("SELECT, values: [a], allowCustomValue: true", "b", '"b"'),
        ("MULTISELECT, values: [a, b]", '["b"]', '["b"]'),
        ("ARRAY, itemType: INT", '["1", 2]', "[1,2]"),
        ("STRING, required: false", None, "null"),
        ("INT, defaults: 5", None, "5"),
        ('STRING, defaults: "{{ flow.id }}"', None, '"main"'),
    ],
)
def test_inputs_get_their_types(declared, given, printed):
    text = f"inputs: [{{id: a.b, type: {declared}}}]\n{SHOW}"
    assert said(text, {} if given is None else {"a.b": given}) == [f'{{"a":{{"b":{printed}}}}}']


@pytest.mark.parametrize(
    ("declared", "given", "reason"),
    [
        ("INT", None, "it is required"),
        ("INT", "1.5", "not a whole number"),
        ("INT, max: 3", "4", "at most 3"),
        ("STRING, validator: '[a-z]+'", "a1", "does not match"),
        ("STRING, validator: '(?<word>[a-z]+)'", "a1", "does not match"),
        ("DATE", "soon", "not a date"),
        ("YAML", "a: [", "bad YAML"),
        ("EMAIL", "nobody", "not an email address"),
        ("DATETIME", "2024-03-01T08:00:00", "not a time with a zone"),
        ("DATE, before: 2024-01-01", "2024-03-01", "at most 2024-01-01"),
        ("JSON", "{a", "not JSON"),
        ("ENUM, values: [red]", "rde", "Did you mean 'red'"),
        ("ARRAY, itemType: INT", '["x"]', "not a whole number"),
        ("FILE", "missing.csv", "No such file"),
    ],
)
def test_a_bad_input_starts_no_run(declared, given, reason):
    with pytest.raises(fanfold.UsageError, match=f"input 'a'.*{reason}"):
        run(f"inputs: [{{id: a, type: {declared}}}]\n{SHOW}", {} if given is None else {"a": given})


def test_an_input_is_dropped_when_its_condition_is_false():
    text = f"""
        inputs:
          - {{id: ship, type: BOOLEAN}}
          - {{id: city, type: STRING, dependsOn: {{inputs: [ship], condition: "{{{{ inputs.ship }}}}"}}}}
        {SHOW}
    """
    assert said(text, {"ship": False}) == ['{"ship":false}']
    assert "input 'city' of 'main': it is required" in run(text, {"ship": True}).error


def test_an_output_of_the_wrong_type_fails_the_run():
    ended = run(NOTHING + 'outputs: [{id: n, type: INT, value: "{{ flow.id }}"}]')
    assert "main.yaml:4: output 'n': 'main' is not a whole number" in ended.error


def test_secrets_reach_no_log_and_no_file(home, monkeypatch, server):
    monkeypatch.setenv("SECRET_TOKEN", base64.b64encode(b"from-the-environment").decode())
    text = f"""
        inputs: [{{id: pin, type: SECRET}}]
        tasks:
          - {{id: show, type: .log.Log, message: "{{{{ secret('token') }}}} {{{{ inputs.pin }}}}"}}
          - id: get
            type: .http.Request
            uri: {server.url}
            options: {{basicAuthUser: me, basicAuthPassword: written-in-the-flow}}
          - {{id: off, type: ~jdbc.postgresql.Query, disabled: true, password: of-an-unused-task}}
    """
    assert said(text, {"pin": "given-as-an-input"}) == ["*** ***"]
    assert (
        server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:written-in-the-flow").decode()
    )
    for secret in ("from-the-environment", "given-as-an-input", "written-in-the-flow", "of-an-unused-task"):
        assert files_holding(home, secret) == []


@pytest.mark.parametrize(
    "text",
    [
        "variables: {api_token: MARKED}\n" + NOTHING,
        "pluginDefaults: [{type: ~aws.s3, values: {secretKeyId: MARKED}}]\n" + NOTHING,
        "pluginDefaults: [{type: ~jdbc, values: {url: 'jdbc:postgresql://db/x?user=a&password=MARKED'}}]\n" + NOTHING,
        "pluginDefaults: [{type: ~azure, values: {connectionString: 'AccountName=a;AccountKey=MARKED'}}]\n" + NOTHING,
        """pluginDefaults: [{type: ~gcp, values: {serviceAccount: '{"a": "PRIVATE KEY-----MARKED"}'}}]\n""" + NOTHING,
        "inputs: [{id: pin, type: SECRET, defaults: MARKED}]\n" + SHOW,
        "tasks: [{id: a, type: ~scripts.shell.Script, env: {DB_PASSWORD: MARKED}, script: echo $DB_PASSWORD}]",
        "tasks: [{id: a, type: ~scripts.shell.Script, env: {DB: 'mysql://me:MARKED@db/x'}, script: echo $DB}]",
        "tasks: [{id: a, type: .flow.Subflow, namespace: shop.ops, flowId: child, inputs: {pin: MARKED}}]",
    ],
)
def test_a_credential_that_is_written_out_is_in_no_file_and_no_revision(home, text):
    save("child", f"inputs: [{{id: pin, type: SECRET}}]\n{SHOW}")
    said(text.replace("MARKED", "written-out-1234"))
    assert files_holding(home, "written-out-1234") == []


def test_a_secret_that_is_not_base64_is_named_without_its_value(monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "plain text!")
    ended = run("""tasks: [{id: a, type: .log.Log, message: "{{ secret('token') }}"}]""")
    assert "the variable SECRET_TOKEN does not hold text in base64" in ended.error
    assert "plain text" not in ended.error


def test_a_file_input_defaults_to_a_file_beside_the_flow():
    write("flows/rows.txt", "beside")
    text = """
        inputs: [{id: file, type: FILE, defaults: rows.txt, extension: .csv}]
        tasks: [{id: a, type: .log.Log, message: "{{ read(inputs.file) }} {{ inputs.file | substringAfterLast('/') }}"}]
    """
    assert logs(fanfold.run(save("main", text, "flows/main.yaml"))) == ["beside rows.txt.csv"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"options": {"first_iteration": "2"}}, "is 0 or 1"), ({"trust_data": ["eahc"]}, "Did you mean 'each'")],
)
def test_a_bad_option_is_refused(options, reason):
    save("child", NOTHING)
    with pytest.raises(fanfold.UsageError, match=reason):
        run("tasks: [{id: each, type: .flow.ForEachItem, items: x, namespace: shop.ops, flowId: child}]", **options)


@pytest.mark.parametrize(
    "change",
    [
        "{'rows.txt': '../../journal.db'}",
        "{'rows.txt': '%2E%2E/%2E%2E/journal.db'}",
        "{'rows.txt': '%2Fnowhere'}",
        "{'/executions/': '/executions/other-'}",
        "{'kestra://': 'file://'}",
        "{'rows.txt': 'missing.txt'}",
    ],
)
def test_no_uri_reaches_outside_the_storage(change):
    ended = run(
        f"""
        inputs: [{{id: file, type: FILE}}]
        tasks: [{{id: a, type: .log.Log, message: "{{{{ read(inputs.file | replace({change})) }}}}"}}]
        """,
        {"file": write("rows.txt", "a\n")},
    )
    assert (ended.state, logs(ended)) == ("failed", [])
    assert "storage" in ended.error


def test_only_the_author_can_name_a_file_beside_the_flow():
    write("sql/note.txt", "beside")
    text = """
        inputs: [{id: path, type: STRING, defaults: sql/note.txt}]
        tasks:
          - {id: a, type: .log.Log, message: "{{ read('sql/note.txt') }} {{ fileSize('sql/note.txt') }}"}
          - {id: b, type: .log.Log, message: "{{ read(inputs.path) }}"}
    """
    assert logs(ended := run(text)) == ["beside 6"]
    assert "'sql/note.txt' is not a storage URI" in ended.error


def test_items_that_are_no_storage_uri_are_named():
    save("child", NOTHING)
    ended = run("tasks: [{id: a, type: .flow.ForEachItem, items: rows.csv, namespace: shop.ops, flowId: child}]")
    assert "main.yaml:3: items: 'rows.csv' is not a storage URI" in ended.error


TRIGGERED = """
    tasks: [{id: show, type: .log.Log, message: "{{ trigger }} {{ labels.by ?? '' }}"}]
    triggers:
      - {id: daily, type: .trigger.Schedule, cron: "@daily", timezone: Europe/Oslo, lateMaximumDelay: PT1H}
      - {id: hook, type: .trigger.Webhook, key: open-sesame, labels: {by: web}}
      - {id: off, type: .trigger.Webhook, key: other, disabled: true}
"""


def test_triggers_load_and_a_manual_run_ignores_them():
    daily, hook = (each for each in prepare(save("main", TRIGGERED)).plan.triggers if not each.disabled)
    assert isinstance(daily, Schedule)
    assert (daily.cron, str(daily.timezone), daily.late_seconds, daily.catch_up) == (
        "0 0 * * *",
        "Europe/Oslo",
        3600,
        "all",
    )
    assert isinstance(hook, Route)
    assert hook.path == "/api/v1/executions/webhook/shop.ops/main/open-sesame"
    assert said(TRIGGERED) == ["{} "]


@pytest.mark.parametrize(
    ("trigger", "seen"),
    [
        (
            {"id": "daily", "date": dt.datetime(2030, 1, 2, tzinfo=dt.UTC)},
            '{"date":"2030-01-02T00:00:00Z","next":null,"previous":null} ',
        ),
        (
            {"id": "hook", "body": [1], "headers": {"a": "b"}, "query": {"q": ["1"]}},
            '{"body":[1],"headers":{"a":["b"]},"parameters":{"q":["1"]}} web',
        ),
    ],
)
def test_a_triggered_run_sees_the_shape_that_kestra_gives(trigger, seen):
    assert logs(fanfold.run(replace(prepare(save("main", TRIGGERED)), trigger=trigger))) == [seen]


def test_the_example_runs(cli):
    example = Path(__file__).parents[2] / "examples" / "kestra" / "restock.yaml"
    assert cli.json("run", example)["outputs"] == {"units": 61}


def test_yes_is_refused_from_a_person_but_is_false_from_a_flow():
    declared = f"inputs: [{{id: ok, type: BOOLEAN}}]\n{SHOW}"
    with pytest.raises(fanfold.UsageError, match="input 'ok': write true or false, not 'yes'"):
        run(declared, {"ok": "yes"})
    save("child", declared)
    call = "{id: c, type: .flow.Subflow, namespace: shop.ops, flowId: child, inputs: {ok: 'yes'}}"
    assert said(f"tasks: [{call}]") == ['{"ok":false}']


def test_a_flow_that_only_a_template_could_name_does_not_block_through_its_own_child():
    save("bad", "tasks: [{id: t, type: ~no.Such}]")
    save("middle", "tasks: [{id: t, type: .flow.Subflow, namespace: shop.ops, flowId: bad}]")
    save("good", "tasks: [{id: t, type: .log.Log, message: hi}]")
    flow = """
        inputs: [{id: x, type: STRING}]
        tasks: [{id: t, type: .flow.Subflow, namespace: shop.ops, flowId: "{{ inputs.x }}"}]
        """
    assert run(flow, {"x": "good"}).state == "success"
    assert "the flow shop.ops/middle cannot run" in run(flow, {"x": "middle"}).error


@pytest.mark.parametrize(
    ("written", "advice"),
    [("taskrun.value", "`parent.taskrun.value`"), ("outputs.a.value", "`currentEachOutput(outputs.a).value`")],
)
def test_a_common_mistake_in_a_loop_is_explained(written, advice):
    flow = f"""
        tasks:
          - id: each
            type: .flow.ForEach
            values: [x]
            tasks:
              - {{id: a, type: .debug.Return, format: a}}
              - {{id: b, type: .flow.Sequential, tasks: [{{id: c, type: .log.Log, message: "{{{{ {written} }}}}"}}]}}
        """
    assert advice in run(flow).error
    assert run(flow.replace(written, advice.strip("`"))).state == "success"


def test_a_trigger_for_only_some_changes_of_files_never_fires():
    trigger = "{id: t, type: ~aws.s3.Trigger, bucket: b, action: NONE, on: CREATE}"
    path = save("main", f"tasks: [{{id: a, type: .log.Log, message: a}}]\ntriggers: [{trigger}]")
    assert "never fires: `on` takes" in api.inspect_file(path).notices[0]


def test_an_invalid_value_is_the_same_obstacle_in_every_file():
    paths = [save(id, "tasks: [{id: a, type: .flow.Sleep, duration: soon}]") for id in "ab"]
    assert len({api.inspect_file(path).obstacles[0].kind for path in paths}) == 1


def test_a_name_that_no_task_or_input_has_is_pointed_out():
    text = """
        inputs: [{id: day.first, type: STRING}]
        tasks:
          - {id: get-it, type: .debug.Return, format: "{{ inputs.day.first }} {{ inputs.maybe ?? outputs.later }}"}
          - {id: later, type: .log.Log, message: ["{{ inputs.dey }}", "{{ outputs.get-it.value }}"]}
    """
    input, task = api.inspect_file(save("main", text)).notices
    assert input.endswith("there is no input 'dey', so a template that needs it fails. Did you mean 'day'?")
    assert task.endswith("A hyphen subtracts, so write outputs['get-it'].")


def test_a_missing_file_that_is_rendered_is_reported_once_with_the_option_that_finds_it():
    report = api.inspect_file(save("main", """tasks: [{id: a, type: .log.Log, message: "{{ render(read('q')) }}"}]"""))
    assert "use --namespace-files" in report.obstacles[0].reason
    assert not report.notices
