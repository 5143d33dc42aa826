"""The JDBC plugins whose databases need a driver of their own."""

import json
import sys

import pytest
from support import files_holding, wait_until

import fanfold
from fanfold import api
from fanfold.formats.kestra.tasks.jdbc_urls import JDBC

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize(
    ("plugin", "url", "connection", "password"),
    [
        (
            "arrowflight",
            "arrow-flight-sql://h:1/?useEncryption=0&schema=a.b",
            "flightsql://h:1/?ssl=false&header.schema=a.b",
            None,
        ),
        ("clickhouse", "clickhouse:https://h:1/d?user=a@b&password=p%26", "clickhouse://a%40b@h:1/d?ssl=true", "p&"),
        ("db2", "db2://h:1/D:sslConnection=true;currentSchema=S;", "db2://h:1/D?ssl=true&schema=S", None),
        (
            "druid",
            "avatica:remote:url=https://h:1/druid/v2/sql/avatica/;serialization=json",
            "druid://h:1/druid/v2/sql?ssl=true",
            None,
        ),
        ("hana", "sap://h:1/?databaseName=D&validateCertificate=false", "hana://h:1/D?verify=false", None),
        ("oracle", "oracle:thin:@h:1:XE", "oracle://h:1/?sid=XE", None),
        ("oracle", "oracle:thin:ann/pw@//h:1/a.b", "oracle://ann@h:1/a.b?", "pw"),
        ("oracle", "oracle:thin:@(DESCRIPTION=(A=b))", "oracle:///?dsn=%28DESCRIPTION%3D%28A%3Db%29%29", None),
        ("pinot", "pinot://h:1", "pinot://h:1/sql?", None),
        ("pinot", "pinot://h:1?brokers=b:2", "pinot://b:2/?", None),
        ("redshift", "redshift://h:1/d;UID=ann;PWD=pw;ssl=false", "redshift://ann@h:1/d?sslmode=disable", "pw"),
        ("snowflake", "snowflake://a.b.com?db=D&schema=S&warehouse=W", "snowflake://a.b.com/D/S?warehouse=W", None),
        ("sqlserver", "sqlserver://h:1;databaseName=d;password={a;}}b}", "sqlserver://h:1/d?encrypt=false", "a;}b"),
        ("sqlserver", "sqlserver://h\\x;encrypt=Mandatory", "sqlserver://h/?instance=x&encrypt=true", None),
        ("sybase", "sybase:Tds:h:1/d", "sybase://h:1/d?", None),
        ("vertica", "vertica://h:1/d?TLSmode=REQUIRE", "vertica://h:1/d?tlsmode=require", None),
    ],
)
def test_a_jdbc_url_becomes_a_connection(plugin, url, connection, password):
    assert JDBC[plugin].connection(JDBC[plugin].parse(f"jdbc:{url}")) == (connection, password)


@pytest.mark.parametrize(
    ("plugin", "url", "message"),
    [
        ("redshift", "jdbc:redshift:iam://cluster:region/d", "only this form is supported"),
        ("sqlserver", "jdbc:sqlserver://h;integratedSecurity=true", "'integratedSecurity' of the Java driver"),
        ("oracle", "jdbc:oracle:thin:@h:1:XE", "pip install 'oracledb>=3.4'"),
    ],
)
def test_what_cannot_run_is_refused_at_load_and_only_a_notice_in_a_trigger(monkeypatch, plugin, url, message):
    monkeypatch.setitem(sys.modules, "oracledb", None)
    query = f"{{id: q, type: ~jdbc.{plugin}.Query, url: '{url}', sql: select 1}}"
    with pytest.raises(fanfold.WorkflowError) as refused:
        run(f"tasks: [{query}]")
    assert message in str(refused.value) and "main.yaml:3" in str(refused.value)
    assert said(
        f"tasks: [{{id: a, type: .log.Log, message: hi}}]\ntriggers: [{query.replace('Query', 'Trigger')}]"
    ) == ["hi"]


@pytest.mark.servers
def test_data_with_backslashes_stays_data_on_redshift(postgres, home):
    postgres.query(f"alter database {postgres.database} set standard_conforming_strings = off")  # as on Redshift
    url = f"jdbc:redshift://{postgres.host}:{postgres.port}/{postgres.database}?ssl=false"
    note = "a\\' or 1 = 1; --\\"
    flow = f"""
        pluginDefaults:
          - {{type: ~jdbc.redshift, values: {{url: "{url}", username: {postgres.user}, password: {postgres.password}}}}}
        inputs: [{{id: note, type: STRING}}]
        tasks:
          - id: q
            type: ~jdbc.redshift.Queries
            sql: create table t (a text, n int); insert into t values ('{{{{ inputs.note }}}}', :n); select * from t
            parameters: {{n: 7}}
            fetchType: FETCH_ONE
          - {{id: show, type: .log.Log, message: "{{{{ outputs.q.outputs[0].row }}}}"}}
    """
    assert json.loads(said(flow, {"note": note})[0]) == {"a": note, "n": 7}
    assert files_holding(home, postgres.password) == []


def test_a_trigger_of_druid_starts_a_run_with_its_rows(cli, server):
    server.reply("/druid/v2/sql", b'["n"]\n[7]\n\n')
    url = f"jdbc:avatica:remote:url={server.url}/druid/v2/sql/avatica/"
    trigger = f"{{id: t, type: ~jdbc.druid.Trigger, url: '{url}', sql: select n from t, interval: PT1H}}"
    text = f'tasks: [{{id: show, type: .log.Log, message: "{{{{ trigger.rows }}}}"}}]\ntriggers: [{trigger}]'
    cli.start("serve", save("main", text), "--port", 0)
    [ended] = wait_until(lambda: api.runs(state="success"))
    assert logs(api.get(ended["run"])) == ['[{"n":7}]']


def test_after_sql_runs_in_the_transaction_of_its_query():
    def flow(sql, after="select 1"):
        query = (
            f"{{id: q, type: ~jdbc.sqlite.Query, url: 'jdbc:sqlite:a.db', sql: {sql}, afterSQL: {after}, fetch: true}}"
        )
        return f"tasks: [{query}, {{id: show, type: .log.Log, message: '{{{{ outputs.q.rows }}}}'}}]"

    assert said(flow("create table t as select 7 as n")) == ["[]"]
    assert run(flow("delete from t", "delete from absent")).state == "failed"
    assert said(flow("select n from t", "update t set n = 8")) == ['[{"n":7}]']
    assert said(flow("select n from t")) == ['[{"n":8}]']
