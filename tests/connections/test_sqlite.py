import datetime as dt
from decimal import Decimal

import pytest
from connections.contract import WithoutArrays
from tasks.harness import until


class TestSQLite(WithoutArrays):
    typed = "select ? as yes, ? + 0.25 as half, ? as data, strftime('%Y', ?) + 0 as y, ? as nil"

    @pytest.fixture(params=["delete"])
    def on(self, run, request):
        run("sql", on="sqlite:shop.db", query=f"pragma journal_mode = {request.param}; vacuum")
        return "sqlite:shop.db"

    @pytest.mark.parametrize("on", ["wal"], indirect=True)
    def test_a_source_streams_in_wal_mode(self, stream, on):
        chunks = stream(on=on, query=self.numbers.format(10**15)).chunks
        assert len(next(chunks)) == 1000
        chunks.close()

    def test_writers_take_turns(self, run, on):
        run("sql", on=on, query="create table t as select 0 as n")
        for attempt in [run.start("sql", on=on, query="select n from t; update t set n = n + 1") for _ in range(30)]:
            attempt.result()
        assert run("sql", on=on, query="select n from t")["rows"] == [{"n": 30}]

    def test_a_cancelled_change_is_undone(self, run, on):
        attempt = run.start("sql", on=on, query=f"create table t (n int); {self.numbers.format(10**15)} where n < 0")
        until((run.folder / "shop.db-journal").exists)
        assert attempt.cancel().result() == "cancelled"
        assert "no such table" in str(run.failure("sql", on=on, query="select * from t"))


def test_no_digit_is_lost(run):
    values = [Decimal("12345678901234567.89"), 1 << 70, Decimal("1.50"), dt.datetime(2031, 3, 4, 10, tzinfo=dt.UTC)]
    [row] = run("sql", on="sqlite:", query=("select $1 a, $2 b, $3 c, datetime($4) d", values))["rows"]
    assert row == {"a": "12345678901234567.89", "b": str(1 << 70), "c": 1.5, "d": "2031-03-04 10:00:00"}


def test_reading_a_missing_file_names_it_and_makes_none(run):
    assert "no database" in str(run.failure("sql", on="shpo.sqlite", query="select * from t"))
    assert not (run.folder / "shpo.sqlite").exists()


def test_another_kind_of_file_is_named(run):
    (run.folder / "shop.db").write_text("id,name\n" * 100)
    assert "shop.db: file is not a database" in str(run.failure("sql", on="sqlite:shop.db", query="select * from t"))


@pytest.mark.parametrize("on", ["sqlite::memory:", "duckdb::memory:"])
def test_a_database_of_the_run_outlasts_its_process(run, on):
    run("sql", on=on, query="create table t as select 1 as n")
    run.close()
    resumed = type(run)(run.folder)
    try:
        assert resumed("sql", on=on, query="select n from t")["count"] == 1
    finally:
        resumed.close()
