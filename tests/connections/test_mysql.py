import datetime as dt
import json
from decimal import Decimal

import pytest
from connections.contract import WithoutArrays
from support import wait_until

pytestmark = pytest.mark.servers

OTHERS = "from information_schema.processlist where db = database() and id <> connection_id()"


@pytest.fixture
def on(mariadb):
    return mariadb.url + "?ssl_mode=disabled"


class TestMariaDB(WithoutArrays):
    numbers = "select n from (select cast(seq as signed) as n from seq_1_to_{}) as numbers"


def test_columns_keep_their_types(run, on):
    run("sql", on=on, query="create table t (price decimal(30, 2), at timestamp, day date, data blob, text text)")
    noon = dt.datetime(2031, 3, 4, 12, tzinfo=dt.timezone(dt.timedelta(hours=-5)))
    values = [Decimal("12345678901234567.89"), noon, noon.date(), b"\0\xff'", "🌳\\'"]
    output = run("sql", on=on, query=("insert into t values ($1, $2, $3, $4, $5); select * from t", values))
    assert list(output["rows"][0].values()) == [values[0], dt.datetime(2031, 3, 4, 19), *values[2:]]


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES"])
def test_data_stays_data_in_either_mode(run, on, mode):
    query = f"set sql_mode = '{mode}'; select $1 as text", ["\\' or 1 -- \n"]
    assert run("sql", on=on, query=query)["rows"] == [{"text": "\\' or 1 -- \n"}]


@pytest.mark.parametrize(
    "written",
    [
        'select "{{ vars.x }}"',
        "select date '{{ vars.x }}'",
        "select 1 # it's\n, '{{ vars.x }}'",
        "select 'it\\'s', '{{ vars.x }}'",
        "select 5--{{ vars.x }}",
        "select 1 /* /* */ , '{{ vars.x }}' -- */",
    ],
)
def test_text_that_mysql_would_quote_otherwise_is_refused(flow, on, monkeypatch, written):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", on)
    steps = json.dumps([{"sql": {"query": written, "on": "shop"}}])
    run = flow("vars: {x: 'a\\'}\nsteps: " + steps)
    assert run.state == "failed" and "on MySQL" in run.error


def test_the_authors_escapes_keep_their_meaning(run, on):
    assert run("sql", on=on, query=r"select 'a\n\\' as text")["rows"] == [{"text": "a\n\\"}]


def test_no_step_sees_the_session_of_another(run, on):
    for query in ("set time_zone = '+09:00'", "select @a := 1", "create temporary table t (n int)", "begin"):
        run("sql", on=on, query=query)
    output = run("sql", on=on, query="select @a as a, @@time_zone as zone, @@in_transaction as open")
    assert output["rows"] == [{"a": None, "zone": "+02:00", "open": 0}]
    assert run.failure("sql", on=on, query="select * from t").status == 1146


def test_a_connection_is_kept_and_replaced_once_the_server_closed_it(run, mariadb, on):
    [first], [second] = (run("sql", on=on, query="select connection_id() as id")["rows"] for _ in range(2))
    assert first == second
    mariadb.query(f"kill {first['id']}")
    wait_until(lambda: not mariadb.query(f"select 1 {OTHERS}"))
    assert run("sql", on=on, query="select 1")["count"] == 1


def test_cancellation_reaches_the_server(run, mariadb, on):
    attempt = run.start("sql", on=on, query="select sleep(600)")
    wait_until(lambda: mariadb.query(f"select 1 {OTHERS} and state = 'User sleep'"))
    assert attempt.cancel().result() == "cancelled"
    wait_until(lambda: not mariadb.query(f"select 1 {OTHERS} and state = 'User sleep'"))


def test_an_endless_result_is_not_read_to_its_end(run, on):
    assert run("sql", on=on, query="select seq from seq_1_to_99999999999", max_rows=1)["rows"] == [{"seq": 1}]


def test_a_wrong_password_is_not_tried_again_or_shown(run, mariadb):
    failure = run.failure("sql", on=mariadb.url, password="w@r/ong", query="select 1")
    assert "Access denied" in str(failure) and "w@r" not in str(failure) and not failure.retryable


def test_required_tls_is_never_given_up(run, mariadb):
    assert "SSL" in str(run.failure("sql", on=mariadb.url + "?ssl_mode=required", query="select 1"))


def test_zero_dates_come_as_text(run, mariadb):
    mariadb.query("create table t (d date, part date, at datetime, ts timestamp)")
    mariadb.query("insert into t values ('0000-00-00', '2031-00-04', '0000-00-00 00:00:00', '0000-00-00 00:00:00')")
    row = {"d": "0000-00-00", "part": "2031-00-04", "at": "0000-00-00 00:00:00", "ts": "0000-00-00 00:00:00"}
    assert run("sql", on=mariadb.url, query="select * from t")["rows"] == [row]
