"""Writing records to a table. test_saving.py has the same from a fan-out."""

import datetime as dt
import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from fanfold.errors import Failure
from fanfold.sinks.records import Records
from fanfold.tasks.sql.tables.writer import TableWriter


@pytest.fixture
def opened(run):
    sinks = []

    async def make(*arguments):
        return TableWriter(*arguments, run.folder, run.run_folder)

    def open_(url, table="t", keys=("id",)):
        sinks.append(sink := run.wait(make(table, url, keys)))
        sink.check()
        return sink

    yield open_
    for sink in sinks:
        sink.close()


def write(sink, *pairs):
    """Gives the messages of the rejected."""
    return {
        place: str(failure)
        for place, failure in sink.write(Records(range(len(pairs)), *zip(*pairs, strict=True))).items()
    }


def test_a_missing_table_is_made_with_the_types_of_the_values(opened, database):
    noon = dt.datetime(2031, 3, 4, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))
    result = {"n": 1 << 40, "x": 0.1, "price": Decimal("12345678901234567.89"), "yes": True, "data": b"\0\\\xff'"}
    result |= {"day": noon.date(), "at": noon, "map": {"a": [1, "'"]}, 'o"d`d %s $1': "🌳\\'", "nil": None}
    sink = opened(database.url)
    assert not write(sink, ({"id": "a"}, result))
    [row] = database.query("select * from t")
    found = dict(zip(["id", *result], row, strict=True))
    assert Decimal(found.pop("price")) == result.pop("price") and str(found.pop("day")) == str(result.pop("day"))
    at = dt.datetime.fromisoformat(str(found.pop("at")))
    assert (at if at.tzinfo else at.replace(tzinfo=dt.UTC)) == result.pop("at")
    assert found | {"map": json.loads(found["map"]) if isinstance(found["map"], str) else found["map"]} == {
        "id": "a",
        **result,
    }


@pytest.mark.parametrize("odd", ["", "\x1f", "'\x1f\\"])
def test_each_text_of_a_large_batch_reaches_its_own_row(opened, database, odd):
    rows = [(n, ["a'", "\\", "", '"\n', f"é{odd}"][n % 5] * (n % 3)) for n in range(1201)]
    assert not write(opened(database.url), *(({"id": n}, {"text": text}) for n, text in rows))
    assert database.query("select id, text from t order by id") == rows


def test_keys_that_differ_only_in_case_accent_or_space_stay_apart(opened, database):
    assert not write(opened(database.url), *(({"id": key}, {}) for key in ("a", "A", "á", "a ")))
    assert database.query("select count(*) from t") == [(4,)]


def test_an_upsert_sets_the_fields_that_it_has_and_can_be_repeated(opened, database):
    database.query("create table t (id int, part int, a text, b varchar(9) default 'new', primary key (id, part))")
    database.query("insert into t values (1, 1, 'old', 'old')")
    sink = opened(database.url, keys=("part", "ID"))
    for _ in range(2):
        assert not write(
            sink, ({"id": "1", "part": 1, "other": 0}, {"a": "x"}), ({"id": 2, "part": 1, "a": "y"}, {"A": "z"})
        )
    assert database.query("select * from t order by id") == [(1, 1, "x", "old"), (2, 1, "z", "new")]


def test_a_rejected_row_fails_alone(opened, database):
    database.query("create table t (id int primary key, n int check (n > 0), mail varchar(9) unique)")
    results = [{"n": number + 1, "mail": f"m{number}"} for number in range(12)]
    results[2]["n"], results[5]["mail"], results[7]["score"], results[9]["id"] = -1, "m0", 1, 77
    pairs = [({"id": number}, result) for number, result in enumerate(results)]
    rejected = write(opened(database.url), *pairs, ({"id": None}, {}))
    assert rejected.keys() == {2, 5, 7, 9, 12}
    assert "rejects the row" in rejected[2] and "no column 'score'" in rejected[7] and "key to upsert by" in rejected[9]
    assert database.query("select id, n from t order by id") == [(n, n + 1) for n in range(12) if n not in rejected]


@pytest.mark.parametrize(("column", "value"), [("n", 1.5), ("n", "1.5"), ("price", Decimal("1.005")), ("code", "long")])
def test_no_value_is_rounded_or_cut(opened, database, column, value):
    database.query("create table t (id int primary key, n int, price decimal(9, 2), code varchar(3))")
    rejected = write(opened(database.url), ({"id": 1}, {column: value}), ({"id": 2}, {"n": 2.0, "price": "1.500"}))
    stored = dict(database.query(f"select id, {column} from t"))
    assert 2 in stored and (0 in rejected or str(stored[1]) == str(value))


@pytest.mark.parametrize("value", [2**53 + 1, str(2**53 + 1), Decimal("12345678901234567.89")])
def test_nor_by_a_column_of_floats(opened, database, value):
    database.query("create table t (id int primary key, x double precision)")
    good = [2**53, Decimal("19.90"), "0.1234567890123456789", None]
    rejected = write(opened(database.url), *(({"id": id}, {"x": x}) for id, x in enumerate([value, *good])))
    assert list(rejected) == [0] and f"would round {value}" in rejected[0]
    assert database.query("select x from t order by id") == [(x and float(x),) for x in good]


def test_sqlite_does_not_merge_keys_past_64_bits(opened, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "t.db")) as connection:
        connection.execute("create table t (id bigint primary key)")
        rejected = write(opened(f"sqlite:{path}"), *(({"id": id}, {}) for id in (2**64 + 1, 2**64 + 2, 2**63 - 1)))
        assert (list(rejected), connection.execute("select id from t").fetchall()) == ([0, 1], [(2**63 - 1,)])


def test_a_new_table_keeps_a_long_number_beside_a_float(opened, database):
    assert not write(opened(database.url), ({"id": 1}, {"x": 2**53 + 1}), ({"id": 2}, {"x": 0.5}))
    assert database.query("select x from t order by id") == [(2**53 + 1,), (0.5,)]


@pytest.mark.parametrize("given", [str, dt.datetime.fromisoformat])
def test_a_time_stays_the_same_instant_in_a_column_without_a_zone(opened, database, given):
    type = "datetime" if database.url.startswith("mysql") else "timestamp"
    database.query(f"create table t (id int primary key, seen {type})")
    assert not write(opened(database.url), ({"id": 1}, {"seen": given("2031-01-01T23:00:00-05:00")}))
    stored = dt.datetime.fromisoformat(str(database.query("select seen from t")[0][0]))
    assert stored.replace(tzinfo=stored.tzinfo or dt.UTC) == dt.datetime(2031, 1, 2, 4, tzinfo=dt.UTC)


def test_values_of_the_source_are_one_key_if_the_table_takes_them_for_one(opened, database):
    database.query("create table t (id int primary key, code varchar(9) unique)")
    by_number, by_text = opened(database.url), opened(database.url, keys=("code",))
    assert {
        key.compared for key in by_number.source_keys.of([{"ID": id} for id in (70, 70.0, "070", Decimal("70.00"))])
    } == {"70"}
    assert [key.text for key in by_text.source_keys.of([{"code": code} for code in ("70", "070", None)])] == [
        "70",
        "070",
    ]


def test_rows_that_exist_are_updated_without_their_required_columns(opened, database):
    database.query("create table t (id int primary key, name text not null, score int)")
    database.query("insert into t values (1, 'ann', 0)")
    rejected = write(opened(database.url), ({"id": 1}, {"score": 5}), ({"id": 2}, {"score": 6}))
    assert list(rejected) == [1] and "no value for the column 'name'" in rejected[1]
    assert database.query("select * from t") == [(1, "ann", 5)]


def test_a_new_table_keeps_both_of_two_fields_with_one_name(opened, database):
    write(opened(database.url), ({"id": "1", "mail": "A@X"}, {"id": 1, "mail": "a@x"}))
    assert database.query("select * from t") == [("1", "A@X", "a@x")]


def test_a_unique_index_will_do_and_its_lack_is_refused(opened, database):
    database.query("create table t (id int, n int)")
    with pytest.raises(Failure, match="CREATE UNIQUE INDEX") as raised:
        opened(database.url)
    database.query(str(raised.value).partition("Add one: ")[2])
    assert not write(opened(database.url), ({"id": 1}, {"n": 1}), ({"id": 1}, {"n": 2}))
    assert database.query("select * from t") == [(1, 2)]
    with pytest.raises(Failure, match="no column 'di'"):
        opened(database.url, keys=("di",))


def test_a_place_where_no_table_can_be_made_is_refused(opened, database):
    with pytest.raises(Failure, match="absent"):
        opened(database.url, "absent.t")


def test_a_table_that_has_gone_is_no_fault_of_the_rows(opened, database):
    database.query("create table t (id int primary key)")
    sink = opened(database.url)
    database.query("alter table t rename column id to other")
    with pytest.raises(Failure, match="no column 'id'"):
        write(sink, ({"id": 1}, {}))


@pytest.mark.servers
@pytest.mark.parametrize("database", ["postgres", "mariadb"], indirect=True)
def test_a_user_who_may_only_read_is_refused(opened, database):
    name = database.url[-12:]
    database.query("create table t (id int primary key)")
    database.query(f"create user u{name} " + ("password 'pw'" if database.kind == "postgres" else "identified by 'pw'"))
    database.query(f"grant select on t to u{name}")
    url = f"{database.url.partition('//')[0]}//u{name}:pw@{database.url.partition('@')[2]}"
    for table in ("t", "missing"):
        with pytest.raises(Failure, match="denied"):
            opened(url, table)


@pytest.mark.servers
def test_a_pooler_and_generated_columns_are_no_obstacle(opened, pgbouncer):
    pgbouncer.query(
        "create table t (id int generated always as identity primary key, tags text[], x float8,"
        " twice int generated always as (id * 2) stored)"
    )
    assert not write(opened(pgbouncer.url), ({"id": 4, "twice": 0}, {"tags": ["a", "b,c"], "x": float("inf")}))
    assert pgbouncer.query("table t") == [(4, ["a", "b,c"], float("inf"), 8)]


def test_a_key_that_neither_a_row_nor_a_command_can_have_is_refused_before_any_item_starts(flow):
    Path("rows.csv").write_text("id\n1\n")
    run = flow(
        "steps: [{each: rows.csv, steps: [{run: [touch, ran]}], save: {table: t, on: 'sqlite:x.db', upsert: idd}}]"
    )
    assert "have 'idd', the key to upsert by. Did you mean 'id'?" in run.error
    assert not Path("ran").exists()
