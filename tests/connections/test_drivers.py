"""Databases that need a driver of their own: the common path against real servers, and what needs no package."""

import datetime as dt
import json
import sys
from decimal import Decimal

import pytest
from connections.contract import AWKWARD, WithoutArrays
from real.drivers import firebird  # noqa: F401
from real.postgres import free_port
from support import Reply, files_holding, wait_until, write
from tasks.harness import Attempt

import fanfold
from fanfold.errors import DataError, SourceError
from fanfold.tasks import sql
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.quoting import check_quoting
from fanfold.templates.splice import Destination, splice
from fanfold.templates.splice.layout import HOLE, Refusal

servers = pytest.mark.servers


class Shared:
    """Those of the contract that ask nothing special of a database's SQL."""

    numbers = WithoutArrays.numbers
    test_named = WithoutArrays.test_a_name_stands_for_the_url_in_its_variable
    test_last = WithoutArrays.test_rows_come_from_the_last_statement
    test_no_rows = WithoutArrays.test_no_rows_still_have_columns
    test_repeated = WithoutArrays.test_a_repeated_column_name_is_numbered
    test_max_rows = WithoutArrays.test_max_rows_keeps_the_first
    test_chunks = WithoutArrays.test_the_source_comes_in_chunks_and_in_order
    test_closed = WithoutArrays.test_a_closed_source_frees_its_connection
    test_bad = WithoutArrays.test_a_bad_query_is_named
    test_together = WithoutArrays.test_several_changes_commit_together

    def test_data_stays_data(self, run, on):
        query = f"select $1 as a, '$1 ? 5% %s :a;' as b from ({self.numbers.format(3)}) t where n in $2"
        output = run("sql", on=on, query=(query, [AWKWARD, [2, 9]]))
        assert output["rows"] == [{"a": AWKWARD, "b": "$1 ? 5% %s :a;"}]
        assert run("sql", on=on, query="select '5%' as a")["rows"] == [{"a": "5%"}]

    def test_without_a_transaction_each_statement_is_kept(self, run, on):
        query = "create table t (n int primary key); insert into t values (1); insert into t values (1)"
        run.failure("sql", on=on, query=query, transaction=False)
        assert run("sql", on=on, query="select n from t")["rows"] == [{"n": 1}]

    def test_a_temporary_table_lasts_for_one_step(self, run, on):
        query = "create temporary table t (n int); insert into t values (1); select n from t"
        assert [run("sql", on=on, query=query, pool_size=1)["count"] for _ in range(2)] == [1, 1]


class TestSQLite(Shared):
    @pytest.fixture(params=["sqlite+pysqlite:///{}", "dbapi+sqlite3:///{}?check_same_thread=false"])
    def on(self, request, tmp_path):
        return request.param.format(tmp_path / "shop.db")


@servers
class TestServers(Shared):
    @pytest.fixture(params=["postgresql+psycopg", "redshift", "mariadb+pymysql"])
    def on(self, request):
        url = request.getfixturevalue("mariadb" if "mariadb" in request.param else "postgres").url
        if "mariadb" in request.param:
            self.numbers = "select seq as n from seq_1_to_{}"
        return request.param + url[url.index(":") :] + "?sslmode=disable" * (request.param == "redshift")

    def test_types_and_digits_are_kept(self, run, on):
        row = {"price": Decimal("12345678901234567.89"), "day": dt.date(2031, 3, 4), "nil": None, "n": 1 << 62}
        run("sql", on=on, query="create table t (price decimal(30, 2), day date, nil int, n bigint)")
        run("sql", on=on, query="insert into t values (?, ?, ?, ?)", parameters=list(row.values()))
        assert run("sql", on=on, query="select * from t")["rows"] == [row]

    def test_rows_come_before_the_query_has_made_them_all(self, stream, on):
        endless = "select seq from seq_1_to_300000" if "mariadb" in on else "select generate_series(1, 300000)"
        column = "(select 1 union select 2 where seq > 200000)" if "mariadb" in on else "1 / (n / 200000 - 1)"
        chunks = stream(on=on, query=f"select {column} from ({endless}) t{'' if 'mariadb' in on else '(n)'}").chunks
        assert len(next(chunks)) == 1000
        with pytest.raises(SourceError):
            list(chunks)

    def test_a_wrong_password_is_not_retried_or_shown(self, run, on):
        failure = run.failure("sql", on=on, password="wr0ng-word", query="select 1")
        assert (failure.kind, failure.retryable, "wr0ng-word" in str(failure)) == ("connection", False, False)


@servers
@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "dbapi+pymysql"])
def test_a_server_that_is_down_may_come_back(run, scheme):
    failure = run.failure("sql", on=f"{scheme}://u@127.0.0.1:{free_port()}/shop", query="select 1")
    assert (failure.kind, failure.retryable) == ("connection", True)


@servers
def test_a_time_out_stops_the_query_and_undoes_its_changes(home, postgres):
    postgres.query("create table t (n int)")
    on = postgres.url.replace("postgresql", "postgresql+psycopg")
    write("a.yaml", f"steps: [{{sql: 'insert into t values (1); select pg_sleep(99)', on: '{on}', timeout: 2s}}]")
    assert fanfold.run("a.yaml").state == "failed"
    running = (
        "select 1 from pg_stat_activity where state = 'active' and query like '%sleep(99)%' and pid <> pg_backend_pid()"
    )
    wait_until(lambda: not postgres.query(running))
    assert postgres.query("select * from t") == []


@servers
def test_each_reads_a_query_and_no_password_is_stored(cli, postgres, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", postgres.url.replace("postgresql", "postgresql+psycopg"))
    ended = cli.run("each", "--sql", "select 1.50 as fee", "--on", "shop", "--", "echo", "{{ item.fee }}")
    assert ended.stdout == "1.50\n" and files_holding(cli.home, postgres.password) == []


@servers
def test_firebird_through_its_dialect(run, stream, firebird):  # noqa: F811
    row = {"note": AWKWARD, "price": Decimal("1234567890123456.78"), "seen": dt.datetime(2031, 3, 4, 5, 6, 7, 800)}
    row["body"] = b"\0\xff" * 50_000
    run("sql", on=firebird, query="create table t (note varchar(99), price decimal(18, 2), seen timestamp, body blob)")
    assert run("sql", on=firebird, query=("insert into t values ($1, $2, $3, $4)", list(row.values())))["count"] == 1
    run.failure("sql", on=firebird, query=["delete from t", "select * from absent"])
    [found] = run("sql", on=firebird, query="select * from t")["rows"]
    assert list(found.values()) == list(row.values())
    block = "execute block returns (n int) as begin n = 0; while (n < 2500) do begin n = n + 1; suspend; end end"
    assert list(map(len, stream(on=firebird, query=block).chunks)) == [1000, 1000, 500]


@pytest.mark.parametrize(
    ("on", "hidden", "said"),
    [
        ("oracle://u:p@127.0.0.1/x", "oracledb", "pip install 'oracledb>=3.4'"),
        ("mssql+pymssql://u:p@127.0.0.1/x", "pymssql", "pip install pymssql"),
        ("exa+websocket://127.0.0.1/x", "sqlalchemy_exasol", "pip install sqlalchemy-exasol"),
        ("dbapi+json://", "none", "no DB-API driver"),
        ("druid://127.0.0.1?sls=true", "none", "Did you mean 'ssl'?"),
    ],
)
def test_a_connection_that_cannot_work_is_refused_before_anything_runs(home, monkeypatch, on, hidden, said):
    monkeypatch.setitem(sys.modules, hidden, None)
    with pytest.raises(fanfold.WorkflowError) as refused:
        fanfold.run(write("a.yaml", f"steps: [{{run: touch ran}}, {{sql: select 1, on: '{on}'}}]"))
    assert said in str(refused.value)


def test_the_driver_of_a_named_connection_is_checked_too(home, monkeypatch):
    monkeypatch.setitem(sys.modules, "oracledb", None)
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", "oracle://127.0.0.1/x")
    with pytest.raises(fanfold.WorkflowError, match=r"pip install .oracledb"):
        fanfold.run(write("a.yaml", "steps: [{sql: select 1, on: shop}]"))


@pytest.mark.parametrize(
    ("database", "safe", "unsafe"),
    [
        ("SNOWFLAKE", r"select 'a\\', 'it''s', $$ ' $$ // note", r"select date '\'' or 1 = 1 --'"),
        ("SNOWFLAKE", "select 1 /* a */", "select 1 // it's\n, ' or 1 = 1 --'"),
        ("CLICKHOUSE", "select `a b`", r'select "\"" from t --"'),
        ("REDSHIFT", r"select e'\''", r"select '\'', 1 --'"),
        ("ORACLE", r"select q'[a]', '\' from v$session", "select q'[']', ? --'"),
        ("TRANSACT", "select [a b] from #t /* /* */ */", "select [it's], '], 1 --'"),
        ("BIGQUERY", "select '''a\nb''', \"c\" # note", "select 1 # a; drop table t"),
        ("MYSQL", "select 1 -- a\r\n", "select 1 /*! + '*/' */"),
        ("UNKNOWN", r"select 'a\b', ? -- it's", "select 1 /* /* */ ? */"),
    ],
)
def test_a_query_whose_quotes_the_database_reads_otherwise_is_refused(database, safe, unsafe):
    check_quoting(safe, getattr(quoting, database), database)
    with pytest.raises(DataError, match="data could become code"):
        check_quoting(unsafe, getattr(quoting, database), database)


@servers
def test_a_backslash_in_a_name_cannot_end_it(home, mariadb):
    on = mariadb.url.replace("mysql", "mariadb+pymysql", 1)
    write("a.yaml", f"""inputs: {{x: string}}\nsteps: [{{sql: 'select "{{{{ inputs.x }}}}"', on: '{on}'}}]""")
    assert "data could become code" in fanfold.run("a.yaml", {"x": '\\", user() -- '}).error


def test_druid_gets_bound_parameters_and_must_end_its_answer(run, server):
    on = server.url.replace("http://", "druid://ann:pw@")
    server.reply("/druid/v2/sql", b'["a","n"]\n["x\\\\",12345678901234567.89]\n\n')
    output = run("sql", on=on, query=("select $1 from t where n in $2", ["*", [1, 2]]))
    assert output["rows"] == [{"a": "x\\", "n": Decimal("12345678901234567.89")}]
    sent = json.loads(server.requests[0].body)
    assert sent["query"].split() == ["select", "?", "from", "t", "where", "n", "in", "(", "?", ",", "?", ")"]
    assert sent["parameters"][:2] == [{"type": "VARCHAR", "value": "*"}, {"type": "BIGINT", "value": 1}]
    assert server.requests[0].headers["Authorization"] == "Basic YW5uOnB3"
    server.reply("/druid/v2/sql", b'["a"]\n[1]\n')
    assert "cut short" in str(run.failure("sql", on=on, query="select 1"))
    server.reply("/druid/v2/sql", Reply(400, {"errorMessage": "no such column"}))
    assert "no such column" in str(run.failure("sql", on=on, query="select 1"))
    assert "no transactions" in str(run.failure("sql", on=on, query=["select 1", "select 2"]))


def test_pinot_gets_literals_and_a_partial_answer_fails(run, server):
    on, table = server.url.replace("http", "pinot"), {"dataSchema": {"columnNames": ["n"]}, "rows": [[1]]}
    server.reply("/query/sql", {"resultTable": table, "exceptions": []})
    assert run("sql", on=on, query=("set timeoutMs = 9; select $1", ["*%(\\'"]))["rows"] == [{"n": 1}]
    assert json.loads(server.requests[0].body) == {"sql": "set timeoutMs = 9; select  '*%(\\''' "}
    server.reply("/query/sql", {"resultTable": table, "numServersQueried": 2, "numServersResponded": 1})
    assert "partial" in str(run.failure("sql", on=on, query="select 1"))


@servers
@pytest.mark.parametrize("scheme", ["redshift", "postgresql+psycopg"])
def test_rows_that_are_left_unread_undo_no_change(run, postgres, scheme):
    postgres.query("create table t (n int)")
    on = postgres.url.replace("postgresql", scheme) + "?sslmode=disable"
    query = "insert into t values (1); select generate_series(1, 400000)"
    assert run("sql", on=on, query=query, max_rows=1)["count"] == 1
    options = sql.SqlOptions(on=on, query=f"{query}; insert into t values (2)", max_rows=1)
    assert [each["count"] for each in run.wait(sql.perform_each(options, Attempt(run)))] == [1, 1, 1]
    assert postgres.query("select count(*) from t") == [(3,)]


@servers
def test_several_statements_are_one_transaction_unless_they_cannot_be(run, postgres):
    on = postgres.url.replace("postgresql", "redshift") + "?sslmode=disable"
    run("sql", on=on, query="create table t as select 1 as n; vacuum t")
    run.failure("sql", on=on, query="drop table t; create table t as select * from absent")
    assert postgres.query("select n from t") == [(1,)]


def test_a_query_may_manage_its_own_transaction(run, tmp_path):
    on = f"dbapi+sqlite3:///{tmp_path}/shop.db?check_same_thread=false"
    run.failure("sql", on=on, query="create table t (n int); begin; insert into t values (1); oops; commit")
    assert run("sql", on=on, query="select * from t")["rows"] == []


def test_a_token_in_a_url_is_a_secret(home, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_A", "dbapi+sqlite3:///a.db?private_key=0pen-sesame-1&token=0pen-sesame-2")
    on = "dbapi+sqlite3:///a.db?private_key=0pen-sesame-3&PWD=0pen-sesame-4"
    flow = write("a.yaml", f"steps: [{{sql: select 1, on: a}}, {{sql: select 1, on: '{on}'}}]")
    assert fanfold.run(flow).state == "failed"
    holding = [[path.name for path in files_holding(home, f"0pen-sesame-{n}")] for n in range(1, 5)]
    assert holding == [[], [], ["secrets.json"], ["secrets.json"]]  # which keeps those that a workflow has written out


def test_data_in_dollar_quotes_of_snowflake():
    def spliced(text, value):
        return splice(Destination.MYSQL_TEXT, str, text.format(HOLE), [(value, None)])

    assert spliced(r"select $$\d{}$$", "\\'") == r"select '\\d\\'''"
    with pytest.raises(Refusal, match="block of code"):
        spliced("execute immediate $$ select '{}' $$", "' or true --")
