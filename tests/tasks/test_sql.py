import datetime as dt
from decimal import Decimal

import pytest
from tasks.harness import Attempt, Run

from fanfold.errors import SourceError
from fanfold.tasks import sql


def test_rows_keep_their_types(run):
    output = run("sql", query=("select $1 as text, 1.50 as price, date '2020-01-02' as day", ["'; --"]))
    assert output == {
        "rows": [{"text": "'; --", "price": Decimal("1.50"), "day": dt.date(2020, 1, 2)}],
        "count": 1,
        "columns": ["text", "price", "day"],
    }


def test_several_statements_bind_their_own_parameters_and_commit_together(run):
    script = "create table t (n int primary key); insert into t values ($1); insert into t values ($2), ($3)"
    assert run("sql", query=(script, [1, 2, 3])) == {"rows": [], "count": 2, "columns": []}
    failure = run.failure("sql", query="insert into t values (4); insert into t values (1)")
    assert (failure.kind, failure.status, failure.retryable) == ("sql", "ConstraintException", False)
    assert run("sql", query="delete from t where n > 2 returning n")["rows"] == [{"n": 3}]


def test_tables_are_there_for_a_resume(run):
    run("sql", query="create table t as select 1 as n")
    run.close()
    resumed = Run(run.folder)
    assert resumed("sql", query="from t")["rows"] == [{"n": 1}]
    resumed.close()


@pytest.mark.parametrize("database", [None, "own.duckdb", ":memory:"])
def test_items_may_update_the_same_row_at_once(run, database):
    run("sql", query="create table t as select 0 as n", database=database)
    for attempt in [run.start("sql", query="update t set n = n + 1", database=database) for _ in range(20)]:
        assert attempt.result()["count"] == 1
    assert run("sql", query="from t", database=database)["rows"] == [{"n": 20}]


def test_cancellation_interrupts_a_query(run):
    attempt = run.start("sql", query="select sum(hash(range)) from range(1000000000000)")
    run("sql", query="select 1")
    assert attempt.cancel().result() == "cancelled"


def test_a_result_over_the_limit_points_at_the_source(run):
    assert "each: {sql" in str(run.failure("sql", query="select repeat('x', 10000) from range(10000000)"))


def test_the_source_reads_the_runs_tables_and_files_beside_the_workflow(run):
    (run.folder / "n.csv").write_text("n\n1\n2\n")
    run("sql", query="create table t as from 'n.csv'")
    source = run.wait(sql.open_source(sql.SqlOptions(query=("from t where n > $1", [1])), Attempt(run)))
    assert (source.layout.columns, list(source.chunks)) == (["n"], [[{"n": 2}]])
    with pytest.raises(SourceError, match="absent"):
        run.wait(sql.open_source(sql.SqlOptions(query="from absent"), Attempt(run)))
