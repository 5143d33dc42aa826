import datetime as dt

import pytest
from connections.contract import Contract
from real.postgres import free_port

from fanfold import sources


class TestDuckDB(Contract):
    @pytest.fixture
    def on(self):
        return "shop.duckdb"


def test_a_bare_url_is_a_new_database_each_time(run):
    for _ in range(2):
        assert run("sql", on="duckdb:", query="create table t as select 1 as n; from t")["count"] == 1


def test_a_list_of_queries_is_one_transaction(run):
    run("sql", query="create table t (n int primary key)")
    insert = {"query": "insert into t values (?)", "parameters": [1]}
    run.failure("sql", query=[insert, ("insert into t values ($1)", [1])])
    assert run("sql", query=[insert, "from t"])["rows"] == [{"n": 1}]


def test_statements_commit_one_by_one_if_asked(run):
    run.failure("sql", query="create table t as select 1 as n; select error('no')", transaction=False)
    assert run("sql", query="from t")["count"] == 1


def test_max_rows_does_not_undo_a_change(run):
    run("sql", query="create table t (n int); insert into t from range(5) returning n", max_rows=1)
    assert run("sql", query="from t")["count"] == 5


def test_relative_paths_are_beside_the_workflow(run, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    run("sql", query="copy (select 'a' similar to 'a' as known) to 'it''s.csv' (header)")
    run("sql", query="attach 'side.duckdb' as side; create table side.t as from 'it''s.csv'; detach side")
    assert run("sql", on="side.duckdb", query="export database 'dump'; from t")["rows"] == [{"known": True}]
    assert (run.folder / "dump/schema.sql").exists() and not list(elsewhere.iterdir())


@pytest.mark.parametrize("on", [None, "duckdb:"])
def test_the_web_is_read_without_httpfs(run, server, monkeypatch, on):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for n in (1, 2):
        server.reply("/n.csv", f"n\n{n}\n")
        query = "INSTALL httpfs; LOAD httpfs; from read_csv($1)", [f"{server.url}/n.csv"]
        assert run("sql", on=on, query=query)["rows"] == [{"n": n}]
    server.reply("/gone.csv", 404)
    failure = run.failure("sql", on=on, query=f"from '{server.url}/gone.csv'")
    assert "gone.csv" in str(failure) and "fsspec" not in str(failure)


def test_an_unreachable_url_is_one_line(run, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"127.0.0.1:{free_port()}"
    failure = run.failure("sql", query=f"from 'http://{address}/n.csv'")
    assert address in str(failure) and "\n" not in str(failure) and failure.retryable


def test_parquet_is_read_from_a_server_that_sends_no_ranges(run, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    run("sql", query="copy (select hash(range) from range(100000)) to 'n.parquet'")
    server.reply("/n.parquet", (run.folder / "n.parquet").read_bytes())
    assert run("sql", query=f"select count(distinct #1) as n from '{server.url}/n.parquet'")["rows"] == [{"n": 100000}]


def test_an_interval_with_months_comes_as_text(run):
    query = "select $1 as n, unnest([interval 14 month, interval 1 day, null]) as n; -- end", [7]
    assert [row["n_1"] for row in run("sql", query=query)["rows"]] == ["1 year 2 months", dt.timedelta(days=1), None]


def test_what_no_date_of_pythons_holds_comes_as_text(run):
    query = """select 'infinity'::date as a, '-infinity'::timestamp as b, 'infinity'::timestamptz as c,
        date '9999-12-31' as last, null::date as nil, '2031-03-04 00:00:00.000000001'::timestamp_ns as nanos,
        '2031-03-04'::timestamp_ns as whole, [[last, a], null] as list, {'at': [{'to': a}], 'n': 1} as struct,
        null::struct(d date) as no_struct, map {'k': interval 1 month} as map, (1, a) as pair"""
    assert run("sql", query=query)["rows"] == [
        {"a": "infinity", "b": "-infinity", "c": "infinity", "last": dt.date.max, "nil": None}
        | {"nanos": "2031-03-04 00:00:00.000000001", "whole": dt.datetime(2031, 3, 4)}
        | {"list": [[dt.date.max, "infinity"], None], "struct": {"at": [{"to": "infinity"}], "n": 1}}
        | {"no_struct": None, "map": {"k": "1 month"}, "pair": (1, "infinity")}
    ]


def test_a_query_with_dates_runs_once(run):
    query = "create sequence s; select nextval('s') as n, current_date as today"
    assert run("sql", query=query)["rows"][0]["n"] == 1


def test_a_change_that_may_return_infinity_is_refused_and_undone(run):
    run("sql", query="create table t (d date)")
    assert "::varchar" in str(run.failure("sql", query="insert into t values ('infinity') returning d"))
    assert run("sql", query="insert into t values ('infinity') returning d::varchar as d")["rows"] == [
        {"d": "infinity"}
    ]
    assert run("sql", query="from t")["count"] == 1


def test_infinity_survives_a_parquet_file(run, tmp_path):
    run("sql", query=f"copy (select unnest(['infinity', '9999-12-31']::date[]) as d) to '{tmp_path}/a.parquet'")
    source = sources.read_file(tmp_path / "a.parquet")
    assert (source.layout.types, list(source.chunks)) == (["DATE"], [[{"d": "infinity"}, {"d": dt.date.max}]])


def test_a_query_whose_type_changes_stays_exact(run):
    for value, found in [("1", 1), ("2", 2), ("'infinity'::date", "infinity")]:
        run("sql", query=f"create or replace table t as select {value} as v")
        assert run("sql", query="from t")["rows"] == [{"v": found}]
