"""The td operators, against the loopback Treasure Data server."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from real.treasure import APIKEY, CUT_BODY, CUT_GZIP, CUT_ROWS, CUT_VALUE, DROP, FAIL
from support import counts, files_holding, lines, wait_until, write

import fanfold
from fanfold.errors import Failure, WorkflowError

NAMES = ["Ada", "Bo", "Cy"]
FAILS_ONCE = "test -e seen || { touch seen; exit 1; }"


def each(*keys: str, body: str = "{echo>: '${td.each.name}'}") -> str:
    own = "".join(f"  {key}\n" for key in keys)
    return f"_export: {{td: {{database: shop}}}}\n+buyers:\n  td_for_each>: buyers.sql\n{own}  _do: {body}\n"


def test_each_row_runs_the_body_and_the_key_is_kept_nowhere(cli, td, home):
    write("main.dig", each(body="{+greet: {echo>: 'buyer ${td.each.id} is ${td.each.name}'}}"))
    log = cli.run("run", "main.dig").stderr
    assert [line for line in log.splitlines() if "+greet" in line] == [
        f"+buyers[{index}].+greet: buyer {index + 1} is {name}" for index, name in enumerate(NAMES)
    ]
    assert {call.headers["Authorization"] for call in td.calls} == {f"TD1 {APIKEY}"}
    assert APIKEY not in log
    assert files_holding(home, APIKEY) == []


@pytest.mark.parametrize(
    ("keys", "engine", "fields"),
    [
        ((), "presto", {}),
        (("priority: -2", "job_retry: '3'"), "presto", {"priority": "-2", "retry_limit": "3"}),
        (("engine: presto", "priority: 2"), "presto", {"priority": "2"}),
        (("presto_pool_name: p", "hive_pool_name: h"), "presto", {"pool_name": "p"}),
        (("engine: hive", "presto_pool_name: p", "hive_pool_name: h"), "hive", {"pool_name": "h"}),
        (("engine: hive", "pool_name: any"), "hive", {"pool_name": "any"}),
        (("engine_version: v1", "hive_engine_version: v2"), "presto", {"engine_version": "v1"}),
        (("engine: hive", "engine_version: v1"), "hive", {"engine_version": "v1"}),
        (("engine: ${'hi' + 've'}", "engine_version: v1", "hive_engine_version: v2"), "hive", {"engine_version": "v2"}),
    ],
)
def test_options_arrive_on_the_wire(dig, td, keys, engine, fields):
    dig(each(*keys), session="2031-03-04")
    (call,) = td.called("job/issue")
    usual = {
        "query": Path("buyers.sql").read_text(),
        "priority": "0",
        "retry_limit": "0",
        "scheduled_time": "1930348800",
    }
    assert call.path == f"job/issue/{engine}/shop"
    assert call.fields == usual | fields | {"domain_key": call.fields["domain_key"]}


def test_a_secret_beats_a_key_which_beats_a_variable_which_beats_the_td_map(dig, td, monkeypatch):
    write("buyers.sql", "select 'x' as name")
    for name in ("variable", "key", "secret"):
        td.sql(f'create schema "{name}"')
    dig(each(), params=["database=variable"])
    dig(each("database: ' key '"), params=["database=variable"])
    monkeypatch.setenv("FANFOLD_SECRET_TD_DATABASE", "secret")
    dig(each("database: key"))
    assert [job.database for job in td.jobs.values()] == ["variable", "key", "secret"]


def test_endpoint_and_use_ssl_choose_the_address(dig, td, server, monkeypatch):
    server.reply(".*", 400)
    dig(each(f"endpoint: {server.url.removeprefix('http://')}"), "failed")
    assert server.paths == ["/v3/job/issue/presto/shop"]
    monkeypatch.setattr("fanfold.tasks.sql.treasure.client.TRIES", 1)
    assert f"https://{td.endpoint}/v3/" in dig(each("use_ssl: true"), "failed").error


def test_the_service_itself_over_https_is_the_default(dig, monkeypatch):
    monkeypatch.delenv("TD_API_SERVER")

    async def instead_of_sending(options, context):
        raise Failure(f"{options.url}", retryable=False)

    monkeypatch.setattr("fanfold.tasks.http.perform", instead_of_sending)
    monkeypatch.setenv("FANFOLD_SECRET_TD_APIKEY", APIKEY)
    write("buyers.sql", "select 1")
    assert dig(each(), "failed").error.endswith("https://api.treasuredata.com/v3/job/issue/presto/shop")


@pytest.mark.parametrize(("keys", "at_once"), [((), 1), (("_parallel: true",), 3), (("_parallel: {limit: 2}",), 2)])
def test_rows_run_one_at_a_time_unless_parallel(dig, td, server, keys, at_once):
    gate = server.hold()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(dig, each(*keys, body=f"{{http>: '{server.url}/${{td.each.id}}'}}"))
        try:
            gate.wait(at_once)
        finally:
            gate.release()
    assert (running.result().run.counts.success, server.peak) == (3, at_once)


def test_the_key_and_the_endpoint_may_come_from_td_conf(dig, td, home, monkeypatch):
    monkeypatch.delenv("FANFOLD_SECRET_TD_APIKEY")
    with pytest.raises(fanfold.UsageError, match=r"main.dig:3: the secret 'td.apikey' is not set.*--td-on"):
        dig(each())
    assert td.calls == []
    write(home.parent / "td.conf", f"[account]\n  # mine\n  apikey = {APIKEY}\n  endpoint = http://{td.endpoint}\n")
    assert dig(each("use_ssl: true") + "+end: {echo>: false}").said == [*NAMES, "false"]
    assert files_holding(home, APIKEY) == []


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("engine: spark", "engine: 'spark' is not known"),
        ("priority: 3", "priority: 3 is not between -2"),
        ("job_retry: -1", "job_retry: -1 is not a whole number"),
        ("use_ssl: maybe", "use_ssl: 'maybe' is neither true nor false"),
        ("database: ' '", "database: it takes text"),
        ("endpoint: a b", "endpoint: write it as HOST or HOST:PORT"),
        ("_parallel: 4", "_parallel: '4' is neither"),
    ],
)
def test_a_bad_option_is_refused_with_its_line(dig, td, key, message):
    with pytest.raises(WorkflowError, match=f"main.dig:4: {message}"):
        dig(each(key))


def test_a_missing_query_file_or_database_fails_clearly(dig, td):
    with pytest.raises(WorkflowError, match=r"main\.dig:3: there is no file buyer\.sql\. Did you mean 'buyers\.sql'"):
        dig(each().replace("buyers.sql", "buyer.sql"))
    assert "main.dig:3: database: it is required" in dig(each().replace("database", "other"), "failed").error
    error = dig(each("database: gone"), "failed").error
    assert error.startswith("main.dig:3: ")
    assert "Database 'gone' does not exist" in error


def test_outputs_are_seen_in_the_body_and_afterwards_even_without_rows(dig, td):
    end = "+end:\n  echo>: ${[td.last_job_id, td.last_job, td.database, td.each]}"
    ran = dig(each(body="{echo>: '${td.last_job_id} ${task_name}'}") + end)
    assert ran.said[2:] == ["501 +main+buyers^sub+td-for-each-2", '["501",{"id":"501","num_records":3},"shop",null]']
    write("buyers.sql", "select 1 as id where false")
    assert dig(each() + end).said == ['["502",{"id":"502","num_records":0},"shop",null]']


def test_cells_keep_their_types_and_a_nested_row_merges_with_the_outer_one(dig, td):
    write("buyers.sql", "select 9007199254740993 as big, 0.1::double as f, true as b, [1] as l, 'outer' as gone")
    inner = "{td_for_each>: {data: 'select null as gone, 1 as n'}, _do: {echo>: '${td.each} ${td.each.gone == null}'}}"
    assert dig(each(body=inner)).said == ['{"big":9007199254740993,"f":0.1,"b":true,"l":[1],"n":1} true']


def test_a_cell_stays_text_in_a_template_a_shell_and_a_query(dig, td):
    cell = """${1+1} it's "$(touch made)"; --"""
    td.sql(f"delete from shop.buyers; insert into shop.buyers values (1, $cell${cell}$cell$)")
    write("again.sql", "select '${td.each.name}' as name ${clause}")
    body = """
    _export: {clause: "where '${td.each.name}' <> ''"}
    +sh: {sh>: "echo ${td.each.name}"}
    +td: {td>: again.sql, store_last_results: true}
    +echo: {echo>: "${td.last_results.name}"}"""
    assert dig(each(body=body)).said == [cell, cell]
    write("again.sql", "select\n${td.each.name}")
    assert "again.sql:2: in `${td.each.name}`: outside quotes in SQL" in dig(each(body=body), "failed").error


def test_data_is_escaped_for_hive(dig, td):
    write("buyers.sql", r"select 'it\'s' as a, '${v}' as name")
    dig(each("engine: hive"), params=[r"v=\' or 1"])
    assert td.issued[0]["query"] == r"select 'it\047s' as a, '\\\047 or 1' as name"


@pytest.mark.parametrize(
    ("start", "fault"),
    [
        *(("job/issue", fault) for fault in (DROP, 429, 503)),
        *(("job/status", fault) for fault in (DROP, 500)),
        *(("job/result", fault) for fault in (CUT_BODY, CUT_GZIP, CUT_VALUE, CUT_ROWS)),
    ],
)
def test_passing_trouble_neither_issues_a_second_job_nor_loses_rows(dig, td, start, fault):
    td.fault(start, fault)
    assert dig(each()).said == NAMES
    assert len(td.jobs) == 1


def test_a_result_that_is_always_cut_off_starts_no_child(dig, td):
    td.fault("job/result", *[CUT_ROWS] * 20)
    ran = dig(each(), "failed")
    assert ran.said == []
    assert "it has 2 of 3 rows" in ran.error


def test_a_failed_job_fails_the_task_and_a_retry_issues_a_new_one(dig, td):
    td.fault("job/issue", FAIL)
    assert "started job 501\nthe cluster ran out of memory" in dig(each(), "failed").error
    td.fault("job/issue", FAIL)
    assert dig(each("_retry: 1")).said == NAMES
    assert len({fields["domain_key"] for fields in td.issued}) == 3


def test_a_retry_after_a_failed_child_reruns_the_stored_rows(dig, td):
    dig(each("_retry: 1", body=f"{{sh>: 'echo ${{td.each.id}} >> log; test ${{td.each.id}} != 2 || {FAILS_ONCE}'}}"))
    assert lines("log") == ["1", "2", "1", "2", "3"]
    assert (len(td.jobs), len(td.called("job/result"))) == (1, 1)


def test_a_group_retry_asks_again(dig, td):
    dig("_retry: 1\n" + each() + f"+flaky: {{sh>: '{FAILS_ONCE}'}}")
    assert len(td.jobs) == 2


def test_fanfold_retry_runs_only_the_rows_that_did_not_succeed(dig, td):
    body = f"{{sh>: 'echo ${{td.each.id}} >> log; test ${{td.each.id}} != 2 || {FAILS_ONCE}'}}"
    assert fanfold.retry(dig(each(body=body), "failed").run).state == "success"
    assert (lines("log"), len(td.jobs)) == (["1", "2", "2", "3"], 1)


def test_a_resume_adopts_the_job_and_then_keeps_its_rows_and_its_files(cli, td, server):
    write("main.dig", each(body=f"{{http>: '{server.url}/${{td.each.id}}/${{session_uuid}}'}}"))
    td.hold()
    run = cli.start("run", "main.dig")
    wait_until(lambda: td.called("job/status"))
    run.kill()
    td.release()
    gate = server.hold("/2/.*")
    run = cli.start("resume")
    gate.wait()
    run.kill()
    gate.release()
    Path("main.dig").unlink()
    Path("buyers.sql").unlink()
    assert counts(cli.json("resume")) == {"success": 3}
    assert [path[1] for path in server.paths] == ["1", "2", "2", "3"]
    assert len({path[3:] for path in server.paths}) == len(td.jobs) == len(td.called("job/result")) == 1


def test_cancelling_kills_the_job(cli, td):
    td.hold()
    run = cli.start("run", write("main.dig", each()))
    wait_until(lambda: td.called("job/status"))
    cli.run("cancel")
    run.wait(1)
    assert td.jobs["501"].status == "killed"


def test_there_is_no_ceiling_on_tasks(dig, td):
    write("buyers.sql", "select range as id from range(5000)")
    ran = dig(each("_parallel: true", body="{+a: {echo>: 'a${td.each.id}'}, +b: {echo>: 'b${td.each.id}'}}"))
    assert len(set(ran.said)) == 10_000


def test_td_downloads_stores_and_exports(dig, td, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_PASS", "p/ssword")
    write("queries/odd.sql", "select '' as empty, null as nothing, 'a,\"b' as text")
    ran = dig("""
        _export: {td: {database: shop}, name: odd, store_last_results: true}
        +a: {td>: "queries/${name}.sql", download_file: out/odd.csv, result_url: "ftp://me:${secret:pass}@host/x"}
        +b: {td>: buyers.sql, preview: true}
        +show: {echo>: "${td.last_results}"}
        """)
    assert Path("out/odd.csv").read_bytes() == b'empty,nothing,text\r\n"",,"a,""b"\r\n'
    assert ran.said == ['{"id":1,"name":"Ada"}']
    assert "id,name\n1,Ada\n2,Bo\n3,Cy" in "\n".join(line.text for line in ran.run.logs())
    assert td.issued[0]["result"] == "ftp://me:p%2Fssword@host/x"
    assert td.issued[1]["query"].splitlines()[2:6:3] == ["-- workflow_name: main", "-- task_name: +main+b"]


def test_a_result_url_may_be_json_in_which_data_stays_text(dig, td):
    url = """{"type": "rest", "authorization": "${secret:td.apikey}", "table": "${name}", "page_size": ${size}}"""
    text = f"_export: {{size: 5}}\n+a:\n  td>: buyers.sql\n  database: shop\n  result_url: '{url}'"
    dig(text, params=['name=a", "type": "s3'])
    wanted = {"type": "rest", "authorization": APIKEY, "table": 'a", "type": "s3', "page_size": 5}
    assert json.loads(td.issued[0]["result"]) == wanted


def test_a_download_that_cannot_be_written_leaves_no_draft(dig, td):
    Path("out/taken.csv").mkdir(parents=True)
    ran = dig("+a: {td>: buyers.sql, database: shop, download_file: out/taken.csv}", "failed")
    assert "cannot write" in ran.error
    assert [path.name for path in Path("out").iterdir()] == ["taken.csv"]


def test_td_and_td_ddl_write_tables(dig, td):
    dig("""
        _export: {td: {database: shop}}
        +ddl: {td_ddl>: , create_databases: [shop, other], drop_tables: [absent], empty_tables: '["other.blank"]'}
        +create: {td>: buyers.sql, create_table: copy}
        +insert: {td>: , query: select * from copy, insert_into: other.log}
        +rename: {td_ddl>: , rename_tables: [{from: copy, to: buyers}]}
        """)
    assert td.sql("select name from other.log order by id") == [(name,) for name in NAMES]
    assert td.sql("show tables from other") + td.sql("show tables from shop") == [("blank",), ("log",), ("buyers",)]
    workflow = "+a: {td_ddl>: , database: shop, rename_tables: [{from: gone, to: buyers}]}"
    assert "there is no table shop.gone" in dig(workflow, "failed").error


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("td>: buyers.sql, insert_into: a, download_file: b", "download_file: it cannot go with insert_into"),
        ("td>: buyers.sql, download_file: ../rows.csv", "../rows.csv lies outside the project"),
        ("td>: buyers.sql, download_file: x/../buyers.sql", "the rows would replace it"),
        ("td>: buyers.sql, download_file: buyers.sql/rows.csv", "cannot write"),
        ("td_ddl>: , rename_tables: [a]", "rename_tables: each entry is a map of 'from' and 'to'"),
        ("td_ddl>: , drop_tables: [a.b.c]", "drop_tables: 'a.b.c' is not a name like table"),
    ],
)
def test_a_target_that_cannot_be_written_fails_the_task(dig, td, keys, message):
    assert message in dig(f"+a: {{database: shop, {keys}}}", "failed").error


def test_the_query_may_be_a_default_in_the_td_map(dig, td):
    text = "_export: {td: {database: shop, query: select 7 as n}}\n+a: {td_for_each>: , _do: {echo>: '${td.each}'}}"
    assert dig(text).said == ['{"n":7}']


def test_hive_writes_where_the_query_marks_it(dig, td):
    write("q.sql", "with a as (select 1)\n-- DIGDAG_INSERT_LINE\nselect * from a")
    dig("+a: {td>: q.sql, database: shop, engine: hive, create_table: t}", "failed")  # the server speaks no Hive
    assert td.called("table/create/shop/t/log")
    assert td.issued[0]["query"].endswith("with a as (select 1)\nINSERT OVERWRITE TABLE `t`\nselect * from a")


def test_parallel_calls_of_one_workflow_each_get_their_own_rows(dig, td):
    write("one.dig", each().replace("buyers.sql", "{data: 'select ${i} as name'}"))
    calls = "".join(f"+c{i}: {{_export: {{i: {i}}}, call>: one}}\n" for i in range(8))
    assert sorted(dig("_parallel: true\n" + calls).said) == list("01234567")
