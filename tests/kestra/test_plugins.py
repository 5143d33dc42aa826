"""The KV store, messages, chat, JSONata, files as databases, and a user's own function."""

from pathlib import Path

import pytest
from support import Reply, crash, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

X = "inputs: [{id: x, type: STRING}]"


def test_values_outlast_a_run_and_keep_their_types():
    run("""
        tasks:
          - {id: a, type: .kv.Set, key: n, value: "{{ 1 + 1 }}", namespace: shop}
          - {id: b, type: .kv.Set, key: text, value: "{{ '007' }}"}
          - {id: c, type: .kv.Set, key: time, value: "2030-01-31T08:00:00Z", kvType: DATETIME}
          - {id: d, type: .kv.Set, key: map, value: '{"$date": 1}', kvType: JSON}
    """)
    assert said("""
        tasks:
          - {id: get, type: .kv.Get, key: text}
          - {id: none, type: .kv.Get, key: n}
          - {id: delete, type: .kv.Delete, key: text}
          - {id: keys, type: .kv.GetKeys, prefix: t}
          - {id: a, type: .log.Log, message: "{{ [outputs.get, outputs.none, outputs.delete, outputs.keys] }}"}
          - {id: b, type: .log.Log, message: "{{ [kv('n') + 1, kv('time'), kv('map'), kv('no', null, false)] }}"}
    """) == [
        '[{"value":"007"},{"value":null},{"deleted":true},{"keys":["time"]}]',
        '[3,"2030-01-31T08:00:00Z",{"$date":1},null]',
    ]


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("type: .kv.Set, key: k, value: 2, overwrite: false", "has a value already"),
        ("type: .kv.Get, key: no, errorOnMissing: true", "there is no key"),
        ("""type: .log.Log, message: "{{ kv('no') }}" """, "there is no key"),
        ("""type: .kv.Set, key: k, value: "{{ flow.id }}", kvType: NUMBER""", "value: "),
    ],
)
def test_the_store_refuses(task, reason):
    assert reason in str(run(f"tasks: [{{id: a, type: .kv.Set, key: k, value: 1}}, {{id: b, {task}}}]").error)


def test_a_counter_in_the_store_goes_up_once_despite_a_kill(cli, server):
    text = f"""
        tasks:
          - {{id: add, type: .kv.Set, key: n, value: "{{{{ (kv('n', errorOnMissing=false) ?? 0) + 1 }}}}"}}
          - {{id: wait, type: .http.Request, uri: "{server.url}"}}
    """
    crash(cli.start("run", save("main", text)), server.hold())
    cli.run("resume")
    assert said("""tasks: [{id: a, type: .log.Log, message: "{{ kv('n') }}"}]""") == ["1"]


def test_data_stays_text_in_a_slack_message(server):
    value = '{"channel": "#other", "text": "x"}'
    said(
        f"""
        {X}
        pluginDefaults: [{{type: ~slack, values: {{url: "{server.url}/hook"}}}}]
        tasks:
          - {{id: a, type: ~slack.notifications.SlackIncomingWebhook, messageText: "{{{{ inputs.x }}}}"}}
          - {{id: b, type: ~notifications.slack.SlackIncomingWebhook, payload: '{{"text": "{{{{ inputs.x }}}}"}}'}}
          - {{id: c, type: ~slack.SlackIncomingWebhook, messageText: "**Done**, see [it](http://x)"}}
        """,
        {"x": value},
    )
    assert [each.json for each in server.requests] == [{"text": value}] * 2 + [{"text": "*Done*, see <http://x|it>"}]


def test_mail_has_its_recipients_and_attachment_and_data_stays_text(smtp):
    said(
        f"""
        {X}
        tasks:
          - {{id: w, type: .storage.Write, content: "a,b"}}
          - id: mail
            type: ~email.MailSend
            host: 127.0.0.1
            port: {smtp.port}
            transportStrategy: SMTP
            from: shop@example.com
            to: a@example.com; b@example.com
            subject: "{{{{ inputs.x }}}}"
            htmlTextContent: "<p>{{{{ inputs.x }}}}</p>"
            attachments: [{{name: r.csv, uri: "{{{{ outputs.w.uri }}}}", contentType: text/csv}}]
        """,
        {"x": "<b>\nBcc: c@example.com"},
    )
    [message], [envelope] = smtp.messages, smtp.envelopes
    assert (envelope.rcpt_tos, message["Bcc"]) == (["a@example.com", "b@example.com"], None)
    assert message.get_body().get_content().startswith("<p>&lt;b&gt;")
    assert [(part.get_filename(), part.get_content()) for part in message.iter_attachments()] == [("r.csv", "a,b")]


def test_chat_completions_have_kestras_shapes(server, monkeypatch):
    choice = {"message": {"content": '{"n": 1}'}, "finish_reason": "stop"}
    server.reply(".*", {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    seen = said(f"""
        pluginDefaults: [{{type: ~ai.provider.Ollama, values: {{endpoint: "{server.url}"}}}}]
        tasks:
          - {{id: a, type: ~openai.ChatCompletion, apiKey: the-key, model: m, prompt: hi, messages: [{{role: system, content: s}}]}}
          - id: b
            type: ~ai.completion.ChatCompletion
            provider: {{type: ~ai.provider.Ollama, modelName: m}}
            configuration: {{responseFormat: {{type: JSON}}}}
            messages: [{{type: USER, content: JSON please}}]
          - id: show
            type: .log.Log
            message: "{{{{ outputs.a.choices[0].message.content }}}} {{{{ outputs.b.jsonOutput.n }}}} {{{{ outputs.b.tokenUsage.totalTokenCount }}}}"
    """)  # noqa: E501
    assert (seen, server.paths) == (['{"n": 1} 1 5'], ["/v1/chat/completions"] * 2)
    assert server.requests[0].headers["Authorization"] == "Bearer the-key"
    assert server.requests[0].json["messages"] == [
        {"role": "system", "content": "s"},
        {"role": "user", "content": "hi"},
    ]


def test_records_are_transformed_filtered_and_deduplicated():
    rows = '{id:1,lines:[{sku:"a",fee:1.50},{sku:"b",fee:2}]}\n{id:2,lines:[{sku:"a",fee:0.123456789012345678901}]}'
    seen = said(
        """
        inputs: [{id: f, type: FILE}]
        tasks:
          - {id: t, type: ~transform.jsonata.TransformItems, from: "{{ inputs.f }}", expression: lines}
          - {id: d, type: .storage.DeduplicateItems, from: "{{ outputs.t.uri }}", expr: "{{ sku }}"}
          - {id: f, type: .storage.FilterItems, from: "{{ outputs.t.uri }}", filterCondition: "{{ fee > 1 }}"}
          - {id: v, type: ~transform.jsonata.TransformValue, from: '{"a": [1, 2]}', expression: '{"sum": $sum(a)}'}
          - {id: a, type: .log.Log, message: "{{ outputs.t.processedItemsTotal }} {{ outputs.v.value.sum }}"}
          - {id: b, type: .log.Log, message: ["{{ read(outputs.d.uri) }}{{ read(outputs.f.uri) }}"]}
        """,
        {"f": write("rows.ion", rows)},
    )
    assert seen[0] == "3 3"
    assert seen[1].split() == [
        *('{sku:"b",fee:2}', '{sku:"a",fee:0.123456789012345678901}'),
        *('{sku:"a",fee:1.50}', '{sku:"b",fee:2}'),
    ]


def test_jsonata_is_a_filter_of_native_workflows(flow):
    ended = flow("""
        steps: [{id: a, set: "{{ {'n': [1, 2.5]} | jsonata('$sum(n)') }}"}, {id: b, set: "{{ 1 | jsonata('x') }}"}]
        outputs: {all: "{{ [steps.a, steps.b] }}"}
    """)
    assert ended.outputs == {"all": [3.5, None]}
    assert "JSONata" in str(flow("""steps: [{set: "{{ 1 | jsonata('$f := function($n){1 + $f($n)}') }}"}]""").error)
    with pytest.raises(fanfold.WorkflowError, match="JSONata expression is not valid"):
        run("tasks: [{id: v, type: ~transform.jsonata.TransformValue, from: '1', expression: 'a +* ('}]")


@pytest.mark.parametrize(("database", "key"), [("sqlite", "sqliteFile"), ("duckdb", "databaseUri")])
def test_a_database_travels_as_a_stored_file(database, key):
    assert said(f"""
        tasks:
          - {{id: rows, type: .storage.Write, content: '{{b:"x",a:1}} {{a:2}}'}}
          - {{id: make, type: ~jdbc.{database}.Queries, sql: "create table t (a int, b text)", outputDbFile: true}}
          - id: fill
            type: ~jdbc.{database}.Batch
            {key}: "{{{{ outputs.make.databaseUri }}}}"
            from: "{{{{ outputs.rows.uri }}}}"
            table: t
            outputDbFile: true
          - id: ask
            type: ~jdbc.{database}.Queries
            {key}: "{{{{ outputs.fill.databaseUri }}}}"
            sql: select * from t order by a; delete from t; select count(*) as n from t
            fetchType: FETCH
          - {{id: show, type: .log.Log, message: "{{{{ outputs.fill.updatedCount }}}} {{{{ outputs.ask.outputs }}}}"}}
    """) == ['2 [{"size":2,"rows":[{"a":1,"b":"x"},{"a":2,"b":null}]},{"size":1,"rows":[{"n":0}]}]']


def test_newer_options_of_a_request(server):
    server.reply(".*", Reply(404, "gone"))
    options = "{allowFailed: true, auth: {type: BEARER, token: t0ken}, timeout: {readIdleTimeout: PT9S}}"
    seen = said(f"""
        tasks:
          - {{id: r, type: .http.Download, uri: "{server.url}/a", params: {{q: a b}}, saveAs: x.txt, options: {options}}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.r.code }}}} {{{{ outputs.r.uri | split('/') | last }}}}"}}
    """)  # noqa: E501
    assert (seen, server.requests[0].headers["Authorization"]) == (["404 x.txt"], "Bearer t0ken")
    assert server.paths in (["/a?q=a+b"], ["/a?q=a%20b"])


@pytest.mark.parametrize(
    ("limits", "state", "passes"),
    [
        ("maxIterations: 9}", "success", 3),
        ("maxIterations: 2}", "success", 2),
        ("maxIterations: 2}, failOnMaxReached: true", "failed", 2),
    ],
)
def test_a_loop_ends_on_its_condition_or_at_its_limit(limits, state, passes):
    ended = run(f"""
        tasks:
          - {{id: until, type: .flow.LoopUntil, checkFrequency: {{interval: PT0.001S, {limits},
              condition: "{{{{ outputs.n.value == '3' }}}}", tasks: [
                {{id: n, type: .debug.Return, format: "{{{{ outputs.until.iterationCount }}}}"}},
                {{id: say, type: .log.Log, message: "{{{{ outputs.n.value }}}}"}}]}}
    """)
    assert (ended.state, logs(ended)) == (state, ["1", "2", "3"][:passes])


@pytest.mark.parametrize(("condition", "state"), [("false", "success"), ("true", "failed")])
def test_tasks_after_the_execution_see_its_state_and_cannot_change_it(condition, state):
    ended = run(f"""
        tasks: [{{id: a, type: .execution.Fail, condition: "{condition}"}}]
        afterExecution: [{{id: b, type: .log.Log, message: "{{{{ execution.state }}}}"}}, {{id: c, type: .execution.Fail}}]
    """)  # noqa: E501
    assert (ended.state, logs(ended)) == (state, [state.upper()])


def test_what_cannot_affect_a_manual_run_is_a_notice(cli):
    text = """
        extend: {title: A blueprint}
        tasks: [{id: a, type: .log.Log, message: "{{ 2 isIn [1, 2] }}", assets: {inputs: [{id: t}]}}]
        triggers: [{id: queue, type: ~kafka.Trigger, topic: t}]
    """
    assert said(text) == ["true"]
    report = cli.run("check", "main.yaml")
    assert "main.yaml:5: trigger 'queue' never fires" in report.stdout + report.stderr
    assert "main.yaml:4: assets has no effect" in report.stdout + report.stderr


def test_a_function_stands_in_for_a_vendors_task_and_exchanges_files():
    def load(properties):
        Path("out.txt").write_text(Path(properties["from"]).read_text().upper() + properties["table"])
        return {"uri": Path("out.txt"), "rows": properties["limit"]}

    text = """
        tasks:
          - {id: w, type: .storage.Write, content: abc}
          - {id: load, type: ~gcp.bigquery.Load, from: "{{ outputs.w.uri }}", table: "{{ flow.id }}", limit: 5}
          - {id: show, type: .log.Log, message: "{{ read(outputs.load.uri) }} {{ outputs.load.rows }}"}
    """
    write("flows/out.txt", "not the function's")
    ended = fanfold.run(save("main", text, "flows/main.yaml"), implement={"io.kestra.plugin.gcp.bigquery.Load": load})
    assert logs(ended) == ["ABCmain 5"]


def test_check_names_the_tasks_that_may_need_trust(cli):
    text = """
        inputs: [{id: x, type: STRING}]
        tasks:
          - {id: quoted, type: ~jdbc.duckdb.Query, sql: "select '{{ inputs.x }}' from {{ inputs.x }}"}
          - {id: whole, type: ~jdbc.duckdb.Query, sql: "{{ inputs.x }}"}
    """
    report = cli.run("check", save("main", text))
    assert "add: --trust-data whole\n" in report.stdout + report.stderr


def test_a_task_without_outputs_has_an_empty_map():
    assert said("""
        tasks:
          - {id: each, type: .flow.ForEach, values: [a], tasks: [{id: r, type: .debug.Return}]}
          - {id: log, type: .log.Log, message: x}
          - {id: show, type: .log.Log, message: "{{ outputs.each }} {{ outputs.log }}"}
    """) == ["x", "{} {}"]


def test_a_retry_after_an_edit_runs_only_what_the_edit_changes(server):
    def text(name, verdict):
        return f"""
            tasks:
              - id: each
                type: .flow.ForEach
                values: [a]
                tasks:
                  - {{id: name, type: .debug.Return, format: {name}}}
                  - {{id: id, type: .debug.Return, format: "{{{{ uuid() }}}}"}}
                  - {{id: pay, type: .http.Request, uri: "{server.url}/pay/{{{{ outputs.id.a.value }}}}"}}
                  - {{id: greet, type: .http.Request, uri: "{server.url}/{{{{ outputs.name.a.value }}}}"}}
                  - {{id: check, type: .execution.Fail, condition: "{verdict}"}}
        """

    ended = run(text("old", "true"))
    save("main", text("new", "false"))
    assert fanfold.retry(ended.id).state == "success"
    assert [path.split("/")[1] for path in server.paths] == ["pay", "old", "new"]
