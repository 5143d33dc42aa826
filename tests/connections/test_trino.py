import datetime as dt
from decimal import Decimal

import pytest
from connections.contract import Contract
from support import wait_until

pytestmark = [pytest.mark.servers, pytest.mark.timeout(400)]


@pytest.fixture
def on(trino):
    return trino.url()


class TestTrino(Contract):
    numbers = "select n from unnest(sequence(1, {})) as t(n) order by n"


def test_columns_keep_their_types(run, on):
    query = """select 1.50 as price, date '2031-03-04' as day, map(array['a'], array[1]) as map,
        array[cast(row(1, 'b') as row(x int, y varchar))] as named, row(1, 2) as unnamed"""
    assert run("sql", on=on, query=query)["rows"] == [
        {
            "price": Decimal("1.50"),
            "day": dt.date(2031, 3, 4),
            "map": {"a": 1},
            "named": [{"x": 1, "y": "b"}],
            "unnamed": [1, 2],
        }
    ]


def test_a_change_gives_its_count(run, trino):
    script = "create table t (n int); insert into t values ($1), ($2);", [1, 2]
    assert run("sql", on=trino.url("memory/default"), query=script) == {"rows": [], "count": 2, "columns": []}
    assert trino.query("select sum(n) from memory.default.t") == [[3]]


def test_a_list_of_queries_is_one_transaction(run, trino, on):
    assert run("sql", on=on, query=["select 1", "select count(*) as n from region"])["rows"] == [{"n": 5}]
    failure = run.failure("sql", on=trino.url("memory/default"), query=["create table u (n int)", "select 1"])
    assert (failure.status, failure.retryable) == ("AUTOCOMMIT_WRITE_CONFLICT", False)


def test_settings_reach_the_session_and_end_with_the_step(run, on):
    on += "?timezone=Asia/Tokyo&session.query_priority=3"
    assert run("sql", on=on, query="use tpch.sf1; select current_schema as s")["rows"] == [{"s": "sf1"}]
    assert run("sql", on=on, query="select current_schema s, current_timezone() z")["rows"] == [
        {"s": "tiny", "z": "Asia/Tokyo"}
    ]
    assert run("sql", on=on, query="show session like 'query_priority'")["rows"][0]["Value"] == "3"


def test_cancellation_reaches_the_server(run, trino, on):
    query = "select max(comment) from tpch.sf1000.lineitem"
    state = f"select state, error_code from system.runtime.queries where query = '{query}'"
    attempt = run.start("sql", on=on, query=query)
    wait_until(lambda: trino.query(state) == [["RUNNING", None]])
    assert attempt.cancel().result() == "cancelled"
    wait_until(lambda: trino.query(state) == [["FAILED", "USER_CANCELED"]])


def test_a_large_table_streams(stream, on):
    assert sum(map(len, stream(on=on, query="select orderkey from lineitem").chunks)) == 60175
