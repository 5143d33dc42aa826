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


@pytest.mark.parametrize(
    ("literal", "type"),
    [
        ("1 year 2 mons 3 days", "interval"),
        ("-1 mons", "interval"),
        ("infinity", "timestamptz"),
        ("-infinity", "date"),
        ("0044-03-15 BC", "date"),
        ("24:00:00", "time"),
        ("NaN", "numeric"),
        ("-Infinity", "numeric"),
    ],
)
def test_what_no_value_holds_comes_as_text_and_can_be_passed_on(run, on, literal, type):
    [row] = run("sql", on=on, query=f"select '{literal}'::{type} as one, array['{literal}'::{type}] as list")["rows"]
    assert row == {"one": literal, "list": [literal]}
    assert run("sql", on=on, query=(f"select '{literal}'::{type} = $1 as same", [row["one"]]))["rows"][0]["same"]


def test_jsonb_keeps_its_digits(run, on):
    text = '{"a": 12345678901234567.89, "b": 0.5}'
    [row] = run("sql", on=on, query=f"select '{text}'::jsonb as map")["rows"]
    assert run("sql", on=on, query=("select $1::jsonb::text as text", [row["map"]]))["rows"] == [{"text": text}]


class TestPgBouncer(Contract):
    @pytest.fixture
    def on(self, pgbouncer):
        return pgbouncer.url

    @pytest.mark.parametrize("options", [{}, {"transaction": False}])
    @pytest.mark.parametrize("ending", ["select n from t", "select 1 / 0"])
    def test_no_step_sees_the_session_of_another(self, run, postgres, on, options, ending):
        postgres.query("create schema side; create table side.t as select 1 as n; create table t as select 0 as n")
        marks = "set search_path = side; create temp table u (n int); prepare p as select 1; select pg_advisory_lock(1)"
        plain = "select n, to_regclass('u') as u, (select count(*) from pg_prepared_statements) as p from t"
        marking = [run.start("sql", on=on, query=f"{marks}; {ending}", **options) for _ in range(5)]
        others = [run.start("sql", on=on, query=plain) for _ in range(30)]
        for attempt in marking:
            if "/" in ending:
                assert attempt.future.exception(30).status == "22012"
            else:
                assert attempt.result()["rows"] == [{"n": 1}]
        others += [run.start("sql", on=on, query=plain) for _ in range(10)]
        assert [attempt.result()["rows"] for attempt in others] == [[{"n": 0, "u": None, "p": 0}]] * 40
        assert not postgres.query("select 1 from pg_locks where locktype = 'advisory'")

    def test_empty_results_have_their_own_columns(self, run, on):
        attempts = [run.start("sql", on=on, query=f"select 1 as c{n} where false") for n in range(60)]
        assert [attempt.result()["columns"] for attempt in attempts] == [[f"c{n}"] for n in range(60)]

    def test_statements_commit_one_by_one_if_asked(self, run, postgres, on):
        run.failure("sql", on=on, query="set timezone = 'UTC'; create table t (n int); select 1 / 0", transaction=False)
        assert postgres.query("table t") == []

    def test_a_setting_that_would_outlast_the_step_is_refused(self, run, on):
        assert "SET LOCAL" in str(run.failure("sql", on=on, query="set search_path = side; vacuum"))
        run("sql", on=on, query="begin; set local search_path = side; commit; vacuum pg_am")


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
