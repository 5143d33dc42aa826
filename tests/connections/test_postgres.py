import asyncio
import datetime as dt
from decimal import Decimal

import psutil
import pytest
from connections.contract import Contract
from support import files_holding, wait_until, write
from tasks.harness import Attempt

from fanfold.tasks import sql

pytestmark = pytest.mark.servers

OURS = "from pg_stat_activity where datname = current_database() and application_name = 'fanfold'"


@pytest.fixture
def on(postgres):
    return postgres.url


class TestPostgres(Contract):
    pass


def test_columns_keep_their_types_in_a_workflow(flow, on, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", on)
    outputs = flow("""
        id: types
        steps:
          - id: query
            sql:
              "on": shop
              query: >
                select 1.50 as price, timestamptz '2031-03-04 10:00+00' as at, interval '1 day' as span,
                  array[1, 2] as list, {{ {'a': [1]} }}::jsonb as map, inet '10.0.0.1' as ip, int4range(1, 3) as within,
                  '00000000-0000-0000-0000-000000000001'::uuid as id, 2 = any({{ [1, 2] }}) as among
        outputs:
          row: "{{ steps.query.rows[0] }}"
    """).outputs
    assert outputs["row"] == {
        "price": Decimal("1.50"),
        "at": dt.datetime(2031, 3, 4, 10, tzinfo=dt.UTC),
        "span": dt.timedelta(days=1),
        "list": [1, 2],
        "map": {"a": [1]},
        "ip": "10.0.0.1",
        "within": "[1,3)",
        "id": "00000000-0000-0000-0000-000000000001",
        "among": True,
    }


def test_several_statements_commit_together(run, postgres, on):
    script = "create table t (n int primary key); insert into t values (:n), (:n::int + 1)"
    assert run("sql", on=on, query=script, parameters={"n": 1})["count"] == 2
    failure = run.failure("sql", on=on, query=["insert into t values (3)", "insert into t values (1)"])
    assert (failure.status, failure.retryable) == ("23505", False)
    run("sql", on=on, query="delete from t where n = 2; vacuum t")
    assert postgres.query("table t") == [(1,)]


def test_a_source_may_follow_changes_and_commits_them_at_its_end(stream, postgres, on):
    source = stream(on=on, query="create table t as select 1 as n; update t set n = 2 returning n")
    assert list(source.chunks) == [[{"n": 2}]]
    assert postgres.query("table t") == [(2,)]


def test_statements_that_bind_nothing_get_literals(run, on):
    run("sql", on=on, query=("create view v as select $1::text as t", ["5% '; \\"]))
    assert run("sql", on=on, query="table v")["rows"] == [{"t": "5% '; \\"}]


def test_a_question_mark_beside_numbered_parameters_is_the_operator(run, on):
    assert run("sql", on=on, query="select $1::jsonb ? 'a' as has", parameters=[{"a": 1}])["rows"] == [{"has": True}]


def test_a_value_of_no_known_type_asks_for_a_cast(run, on):
    assert "::text" in str(run.failure("sql", on=on, query=("select $1 is null", ["a"])))


def test_the_pool_is_bounded_and_closed_with_the_run(run, postgres, on):
    query = "select pg_backend_pid() as pid from pg_sleep(0.01)"
    attempts = [run.start("sql", on=on, query=query, pool_size=3) for _ in range(30)]
    assert len({attempt.result()["rows"][0]["pid"] for attempt in attempts}) <= 3
    run.close()
    wait_until(lambda: not postgres.query(f"select 1 {OURS}"))


def test_no_step_sees_the_session_of_another(run, on):
    run("sql", on=on, query="set timezone = 'Asia/Tokyo'; create temp table t (n int)")
    run("sql", on=on, query="begin; create table t (n int)")
    output = run("sql", on=on, query="select current_setting('timezone') as zone, to_regclass('t') as t")
    assert output["rows"] == [{"zone": "UTC", "t": None}]


def test_a_connection_that_the_server_closed_is_replaced(run, postgres, on):
    run("sql", on=on, query="select 1")
    assert postgres.query(f"select pg_terminate_backend(pid, 20000) {OURS}") == [(True,)]
    assert run("sql", on=on, query="select 1")["count"] == 1


@pytest.mark.parametrize("call", [sql.perform, sql.open_source])
def test_cancellation_reaches_the_server(run, postgres, on, call):
    work = call(sql.SqlOptions(on=on, query="select pg_sleep(600)"), Attempt(run))
    future = asyncio.run_coroutine_threadsafe(work, run.loop)
    wait_until(lambda: postgres.query(f"select 1 {OURS} and wait_event = 'PgSleep'"))
    future.cancel()
    wait_until(lambda: not postgres.query(f"select 1 {OURS} and state <> 'idle'"))
    assert run("sql", on=on, query="select 1")["count"] == 1


def test_a_result_over_the_limit_is_not_read_to_its_end(run, on):
    assert run.failure("sql", on=on, query="select repeat('x', 10000), generate_series(1, 1e9)").kind == "size"


def test_a_million_rows_take_flat_memory(stream, on):
    count, sizes = 0, []
    before = psutil.Process().memory_info().rss
    for chunk in stream(on=on, query="select generate_series(1, 1000000) as n, repeat('x', 200) as text").chunks:
        count += len(chunk)
        sizes.append(psutil.Process().memory_info().rss)
    assert count == 1_000_000 and max(sizes) - before < 80 << 20


def test_the_password_option_needs_no_encoding(run, postgres, on):
    bare = on.replace(f":{postgres.password}", "")
    assert run("sql", on=bare, password=postgres.password, query="select 1")["count"] == 1
    failure = run.failure("sql", on=bare, password="w@r/ong", query="select 1")
    assert str(failure) == f'cannot connect to {bare}: password authentication failed for user "tester"'
    assert not failure.retryable


def test_a_fan_out_reads_and_writes_and_stores_no_password(cli, postgres, on):
    postgres.query("create table squares (n int, square int check (n <> 7))")
    write(
        "flow.yaml",
        """
        id: squares
        steps:
          - id: all
            each: {sql: "select generate_series(1, 50) as n", "on": shop}
            steps:
              - id: store
                sql: {query: "insert into squares values ({{ item.n }}, {{ item.n ** 2 }})", "on": shop}
        """,
    )
    result = cli.run("run", "flow.yaml", env={"FANFOLD_CONNECTION_SHOP": on}, code=1)
    assert postgres.query("select count(*), max(square) from squares") == [(49, 2500)]
    assert "violates check constraint" in result.stderr and postgres.password not in result.stderr
    assert not files_holding(cli.home, postgres.password)
