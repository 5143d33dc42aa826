"""The operators that reach beyond queries: mail, PostgreSQL, stored params, containers, loads and exports."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from support import Reply, files_holding, wait_until, write

import fanfold
from fanfold.errors import WorkflowError
from fanfold.tasks.sql import connection


def test_mail_renders_its_file_and_keeps_data_as_text(dig, smtp):
    write("body.html", "<p>${who} of ${team}</p>")
    write("out/report.csv", "a\n")
    dig(
        f"""
        _export:
          mail: {{host: 127.0.0.1, port: {smtp.port}, from: shop@example.com, team: sales}}
          readers: [a@example.com, b@example.com]
        +send:
          mail>: body.html
          html: true
          subject: For ${{who}}
          to: ${{readers}}
          bcc: [c@example.com]
          attach_files: [{{path: out/report.csv, filename: today.csv}}]
        """,
        params=["who=<Ann>\nBcc: eve"],
    )
    (message,) = smtp.messages
    assert smtp.envelopes[0].rcpt_tos == ["a@example.com", "b@example.com", "c@example.com"]
    assert message["Subject"] == "For <Ann> Bcc: eve"
    assert message.get_body().get_content().splitlines() == ["<p>&lt;Ann&gt;", "Bcc: eve of sales</p>"]
    assert [part.get_filename() for part in message.iter_attachments()] == ["today.csv"]


def test_mail_takes_the_server_from_the_configuration(dig, smtp, monkeypatch):
    task = "+send: {mail>: {data: hello}, to: a@example.com, subject: Hi}"
    assert "there is no SMTP server" in dig(task, "failed").error
    assert "knows no SMTP server" in fanfold.api.prepare("main.dig").plan.notices[0]
    settings = {"host": "127.0.0.1", "port": smtp.port, "from": "shop@example.com"}
    monkeypatch.setenv("DIGDAG_CONFIG", "\n".join(f"config.mail.{key}={value}" for key, value in settings.items()))
    dig(task)
    assert smtp.messages[0]["From"] == "shop@example.com"
    assert "outside the project" in dig(task[:-1] + ", attach_files: [{path: ../x}]}", "failed").error


def test_params_outlast_a_run_and_a_missing_one_is_empty(dig):
    dig("+set:\n  param_set>:\n  last: ${1 + 1}\n  other: 7")
    ran = dig("+get: {param_get>: , last: a, other: b, none: c}\n+say:\n  echo>: ${JSON.stringify([a, b, c])}")
    assert ran.said == ['["2","7",""]']


@pytest.fixture
def pg(postgres, monkeypatch):
    """The export that points `pg>` at the server."""
    on = connection.parse(postgres.url)
    host, port = on.host.split(":")
    monkeypatch.setenv("FANFOLD_SECRET_PG_PASSWORD", postgres.password)
    return f"_export: {{pg: {{host: {host}, port: {port}, user: {on.user}, database: {on.path}, schema: shop}}}}\n"


@pytest.mark.servers
def test_pg_writes_stores_and_downloads(dig, pg, postgres, home):
    postgres.query("create schema shop")
    write("people.sql", "select * from (values (1, 'o''hara'), (2, null)) t(id, name)")
    tasks = """
+make: {pg>: people.sql, create_table: people}
+all: {pg>: {data: select * from people order by id}, store_last_results: all}
+each:
  for_each>: {row: "${pg.last_results}"}
  _do:
    pg>: {data: "select ${row.id} + 10, '${row.name}'"}
    insert_into: people
+first: {pg>: {data: select name from people where id = 11}, store_last_results: first}
+say:
  echo>: ${pg.last_results.name}
+file: {pg>: {data: select * from people where id < 3 order by id}, download_file: out.csv}
"""
    assert dig(pg + tasks).said == ["o'hara"]
    assert Path("out.csv").read_bytes() == b"id,name\r\n1,o'hara\r\n2,\r\n"
    assert files_holding(home, postgres.password) == []
    reading = "+a: {pg>: {data: delete from people returning id}, store_last_results: all}"
    assert "read-only" in dig(pg + reading, "failed").error


@pytest.mark.servers
def test_pg_does_not_repeat_a_statement_that_committed_as_the_run_was_killed(cli, pg, postgres):
    postgres.query("create schema shop; create table shop.paid (id int); create table shop.go (id int)")
    # A deferred trigger holds the commit, which the server finishes after its client has gone.
    postgres.query(
        """create function shop.hold() returns trigger language plpgsql as $$ begin
        while not exists (select from shop.go) loop perform pg_sleep(0.02); end loop; return null; end $$;
        create constraint trigger hold after insert on shop.paid initially deferred
        for each row execute function shop.hold()"""
    )
    run = cli.start("run", write("main.dig", pg + "+pay: {pg>: {data: insert into paid values (1)}}"))
    wait_until(lambda: postgres.query("select 1 from pg_stat_activity where wait_event = 'PgSleep'"))
    run.kill()
    postgres.query("insert into shop.go values (1)")
    wait_until(lambda: postgres.query("select 1 from shop.paid"))
    cli.run("resume")
    assert len(postgres.query("select 1 from shop.paid")) == 1


def test_scripts_run_in_their_container(dig, engine):
    write("tasks.py", "import digdag\ndef count(n):\n    digdag.env.store(twice=n * 2)")
    ran = dig(
        f"""
        _export:
          docker: {{image: "python:3", pull_always: true, run_options: [--network=none], build: [touch built]}}
        +count: {{py>: tasks.count, n: 4, python: {sys.executable}}}
        +say:
          sh>: echo $twice ${{twice}}
        """
    )
    assert ran.said == ["8 8"]
    assert {"--pull=always", "--network=none", "python:3"} <= set(engine.options())
    assert os.path.exists("built")
    chosen = dig('+a: {sh>: ls, docker: {image: "${image}"}}', "failed", params=["image=x"])
    assert "--trust-data +main+a" in chosen.error


def test_without_an_engine_a_container_needs_local_scripts(dig, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    text = "_export: {docker: {image: alpine}}\n+a: {sh>: echo here}"
    with pytest.raises(WorkflowError, match=r"main\.dig:2: sh> needs the image alpine.*--local-scripts"):
        dig(text)
    assert dig(text, local_scripts=True).said == ["here"]


def test_a_result_goes_to_a_connection_with_its_secrets(dig, td, monkeypatch, home):
    td.connections["sheets"] = 31
    monkeypatch.setenv("FANFOLD_SECRET_SHEET_KEY", 'k"ey-of-the-sheet')
    dig(
        """
        _export: {td: {database: shop}}
        +query:
          td>: buyers.sql
          result_connection: sheets
          result_settings:
            key: ${secret:sheet.key}
            header: true
        +again:
          td_result_export>:
          job_id: ${td.last_job_id}
          result_connection: sheets
          result_settings: {mode: append}
        """
    )
    first, second = td.issued
    assert first["result_connection_id"] == second["result_connection_id"] == "31"
    assert json.loads(first["result_connection_settings"]) == {"key": 'k"ey-of-the-sheet', "header": True}
    assert len(td.called("job/result_export/501")) == 1
    assert files_holding(home, "ey-of-the-sheet") == []


def test_a_load_is_a_file_a_map_or_a_saved_source_and_data_adds_no_key(dig, td):
    write("load.yml", "in:\n  path: /logs/${day}\n  size: ${1 + 1}\n  tag: '${database}'\n  mode: ${day}")
    dig(
        """
        _export: {td: {database: shop}}
        +file: {td_load>: load.yml, table: logs}
        +map: {td_load>: , table: shop.other, config: {in: {type: s3}}}
        +saved: {td_load>: nightly}
        """,
        params=["day=a\n  evil: 1"],
        session="2031-03-04",
    )
    file, map, saved = td.issued
    assert file["config"] == {"in": {"path": "/logs/a\n  evil: 1", "size": 2, "tag": "shop", "mode": "a\n  evil: 1"}}
    assert (file["table"], map["table"], map["config"]) == ("logs", "other", {"in": {"type": "s3"}})
    assert saved["scheduled_time"] == "1930348800"
    assert len(td.called("bulk_loads/nightly/jobs")) == 1
    with pytest.raises(WorkflowError, match="cannot go with --td-on"):
        dig("+saved: {td_load>: nightly}", td_on=":memory:")


def test_a_load_is_not_issued_again_after_a_kill(cli, td):
    td.hold()
    run = cli.start("run", write("main.dig", "+saved: {td_load>: nightly}"))
    wait_until(lambda: td.called("job/status"))
    run.kill()
    td.release()
    cli.run("resume")
    assert len(td.jobs) == 1


def test_saved_queries_and_table_exports(dig, td, monkeypatch):
    td.saved |= {"daily": "select 5 as n", "77": "select 6 as n"}
    monkeypatch.setenv("FANFOLD_SECRET_AWS_ACCESS_KEY_ID", "the-key-id")
    monkeypatch.setenv("FANFOLD_SECRET_AWS_S3_SECRET_ACCESS_KEY", "the-secret-key")
    ran = dig(
        """
        +name: {td_run>: daily, store_last_results: true}
        +a: {echo>: "${td.last_results.n}"}
        +id: {td_run>: 77, store_last_results: true}
        +b: {echo>: "${td.last_results.n}"}
        +export:
          {td_table_export>: , table: shop.buyers, file_format: jsonl.gz, from: 0, to: "1970-01-01 10:00:00 +0900",
           s3_bucket: lake, s3_path_prefix: out}
        """
    )
    assert ran.said == ["5", "6"]
    assert td.issued[2].items() >= {"to": "3600", "bucket": "lake", "secret_access_key": "the-secret-key"}.items()


def test_waiting_ends_when_the_query_or_the_table_says_so(dig, td):
    td.sql("create sequence shop.polls")
    dig(
        """
        _export: {td: {database: shop}, interval: 0s}
        +query: {td_wait>: {data: "select nextval('polls') >= 3"}}
        +table: {td_wait_table>: buyers, rows: 3}
        +exists: {td_wait_table>: buyers}
        """
    )
    assert (len(td.jobs), len(td.called("table/list/shop"))) == (4, 2)


def test_a_query_file_sees_the_td_map_and_trino_is_an_engine(dig, td):
    write("q.sql", "select '${database} ${engine}' as said")
    tasks = '+a: {td>: q.sql, store_last_results: true}\n+b: {echo>: "${td.last_results.said} ${typeof database}"}'
    assert dig("_export: {td: {database: shop, engine: trino}}\n" + tasks).said == ["shop trino undefined"]
    assert td.jobs["501"].engine == "trino"


def test_http_call_runs_the_workflow_that_it_is_sent(dig, server):
    server.reply("/json", Reply(200, {"+a": {"echo>": "hi ${who}"}}, {"Content-Type": "application/json"}))
    server.reply("/text", Reply(200, "+a: {echo>: yaml}", {"Content-Type": "text/plain"}))
    assert dig(f"+call: {{http_call>: {server.url}/json}}", params=["who=Ann"]).said == ["hi Ann"]
    assert "text/plain" in dig(f"+call: {{http_call>: {server.url}/text}}", "failed").error
    assert dig(f"+call: {{http_call>: {server.url}/text, content_type_override: application/x-yaml}}").said == ["yaml"]


@pytest.mark.servers
def test_rb_calls_methods_with_their_variables_and_runs_their_subtasks(dig):
    write(
        "tasks/shop.rb",
        """
        class Shop
          def initialize(name)
            @name = name
          end

          def plan(count, unit: "kg")
            Digdag.env.store(total: count * 2)
            count.times { |n| Digdag.env.add_subtask(Shop, :show, text: "#{@name} #{n} #{unit} $" + "{1}") }
          end

          def show(text)
            puts text
          end
        end

        def broken(**all)
          raise ArgumentError, "no #{all[:name]}"
        end
        """,
    )
    start = "_export: {name: tea, rb: {require: tasks/shop}}\n"
    ran = dig(start + '+a: {rb>: Shop.plan, count: 2}\n+b: {echo>: "${total}"}')
    assert ran.said == ["tea 0 kg ${1}", "tea 1 kg ${1}", "4"]
    assert "ArgumentError: no tea" in dig(start + "+a: {rb>: broken}", "failed").error
    assert "needs 'count'" in dig(start + "+a: {rb>: Shop.plan}", "failed").error


@pytest.mark.servers
def test_s3_wait_ends_when_exactly_that_key_is_there(dig, bucket, monkeypatch):
    for name, value in {
        "S3_ENDPOINT": bucket.endpoint,
        "ACCESS_KEY_ID": "the-id",
        "SECRET_ACCESS_KEY": "the-key",
    }.items():
        monkeypatch.setenv(f"FANFOLD_SECRET_AWS_{name}", value)
    bucket.put("in/ready.tmp")
    wait = f"+a:\n  s3_wait>: {bucket.name}/in/ready\n  timeout: 50ms\n"
    show = "+b:\n  echo>: ${s3.last_object && s3.last_object.metadata['Content-Length']}"
    assert "was not there after" in dig(wait, "failed").error
    assert dig(wait + "  continue_on_timeout: true\n" + show).said == [""]
    bucket.put("in/ready", "four")
    assert dig(wait + show).said == ["4"]


def test_a_retry_after_an_edit_repeats_no_effect_that_succeeded(dig, td, smtp, server):
    write("child.dig", f"+a: {{http>: {server.url}/child}}")
    text = f"""
        _export: {{td: {{database: shop}}, mail: {{host: 127.0.0.1, port: {smtp.port}, from: a@example.com}}}}
        +rows:
          td_for_each>: buyers.sql
          _do:
            +say: {{echo>: WORD}}
            +load: {{td_load>: nightly}}
            +mail: {{mail>: {{data: hi}}, subject: Hi, to: b@example.com}}
            +need: {{require>: child}}
            +last: {{sh>: "COMMAND"}}
          _parallel: true
        """
    run = dig(text.replace("COMMAND", "false"), "failed").run
    write("main.dig", text.replace("COMMAND", "true").replace("WORD", "edited"))
    assert fanfold.retry(run).state == "success"
    assert (len(td.jobs), len(smtp.envelopes), server.paths) == (4, 3, ["/child"])


def test_slack_posts_its_template_with_data_as_text_and_only_warns_if_that_fails(dig, server, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HOOK", f"{server.url}/hook")
    write("good.yml", "channel: ${channel}\ntext: <!here> ${said}")
    text = "_export: {slack: {webhook_url: '${secret:hook}', channel: ops}}\n+a: {slack>: good.yml}\n+b: {echo>: on}"
    dig(text, params=["said=<!channel>\nchannel: all"])
    (payload,) = parse_qs(server.requests[0].body.decode())["payload"]
    assert json.loads(payload) == {"channel": "ops", "text": "<!here> &lt;!channel&gt;\nchannel: all"}
    server.reply("/hook", Reply(404, "no_service"))
    assert dig(text, "warning", params=["said=x"]).said == ["on"]
    assert "unknown variable 'said'" in dig(text, "failed").error
