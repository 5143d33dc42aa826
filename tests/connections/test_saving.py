"""A fan-out that saves to a table."""

import pytest
from support import files_holding, wait_until, write

import fanfold

FLOW = """
    steps:
      - each: {range: 20}
        steps:
          - http: "{{ env('SERVER') }}/{{ item }}"
        save: {table: paths, on: shop, upsert: item}
"""


@pytest.fixture
def shop(database, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", database.url)
    return database


only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_a_rejected_row_fails_its_item_and_a_retry_repeats_no_request(flow, server, shop):
    shop.query("create table paths (item int primary key, path varchar(9) unique)")
    shop.query("insert into paths values (99, '/7')")
    run = flow(FLOW)
    assert [(row.index, "rejects the row" in row.error) for row in run.results() if row.state != "success"] == [
        (7, True)
    ]
    shop.query("delete from paths where item = 99")
    assert fanfold.retry(run.id).state == "success"
    assert shop.query("select * from paths order by item") == [(n, f"/{n}") for n in range(20)]
    assert len(server.requests) == 20


@pytest.mark.servers
@pytest.mark.parametrize("database", ["postgres", "mariadb"], indirect=True)
def test_kills_leave_every_result_in_the_table_once(cli, server, postgres, shop):
    command = ["each", "--sql", "select generate_series(1, 90) as id", "--on", postgres.url, "-j", 4, "--resume"]
    command += ["--http", server.url + "/{{ item.id }}", "--into", "paths", "--into-on", "shop", "--upsert", "id"]
    for waits_for_rows in (True, False):
        gate = server.hold(after=30)
        process = cli.start(*command)
        wait_until(lambda: len(gate.held) == 4)  # noqa: B023
        if waits_for_rows:  # they are written while the run goes on
            wait_until(lambda: cli.json("status")["fanouts"][0]["success"] == 30)
            assert shop.query("select count(*) from paths") == [(30,)]
        process.kill()
        gate.release()
    cli.run(*command)
    assert shop.query("select id, path from paths order by id") == [(n, f"/{n}") for n in range(1, 91)]
    assert len(server.requests) <= 90 + 2 * 4


@only_sqlite
def test_python_saves_the_rows_of_batches_and_leaves_out_failures(home, shop):
    def double(rows):
        assert rows[0]["id"] != 2
        return [{"twice": row["id"] * 2} for row in rows]

    fanfold.each([{"id": n} for n in range(5)], double, batch=2, save=fanfold.Table("t", on="shop", upsert="id"))
    assert shop.query("select * from t order by id") == [(0, 0), (1, 2), (4, 8)]


@only_sqlite
def test_the_rows_of_a_split_batch_are_rejected_one_by_one(home, shop):
    def double(rows):
        assert {"id": 2} not in rows
        return [{"twice": row["id"] * 2} for row in rows]

    shop.query("create table t (id int primary key, twice int check (twice <> 8))")
    table = fanfold.Table("t", on="shop", upsert=["id"])
    run = fanfold.each([{"id": n} for n in range(6)], double, batch=3, split_failed=True, save=table)
    assert [row.index for row in run.results() if row.state == "failed"] == [2, 4]
    assert shop.query("select * from t order by id") == [(0, 0), (1, 2), (3, 6), (5, 10)]


@only_sqlite
def test_inner_fan_outs_share_a_table(flow, shop):
    inner = (
        "{each: [1, 2], steps: [{set: {id: '{{ parent.item * 10 + item }}'}}], save: {table: t, on: shop, upsert: id}}"
    )
    assert flow(f"steps: [{{each: [1, 2, 3], steps: [{inner}]}}]").state == "success"
    assert shop.query("select id from t order by id") == [(11,), (12,), (21,), (22,), (31,), (32,)]


@pytest.mark.servers
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_lost_connection_is_made_again_and_its_password_is_not_stored(cli, server, shop, postgres):
    gate = server.hold()
    process = cli.start("run", write("flow.yaml", FLOW.replace("on: shop", f"on: '{shop.url}'")))
    wait_until(lambda: gate.held)
    ours = "from pg_stat_activity where datname = current_database() and application_name = 'fanfold'"
    assert shop.query(f"select pg_terminate_backend(pid, 20000) {ours}") == [(True,)]
    gate.release()
    assert postgres.password not in process.wait(0).stderr and not files_holding(cli.home, postgres.password)
    assert shop.query("select count(*) from paths") == [(20,)]


@only_sqlite
def test_reused_results_are_written_too(flow, server, shop):
    for _ in range(2):
        shop.query("drop table if exists paths")
        flow(FLOW + "        reuse: true\n")
        assert shop.query("select count(*) from paths") == [(20,)]
    assert len(server.requests) == 20


@only_sqlite
def test_a_table_that_is_named_later_gets_the_earlier_results(flow, server, shop):
    server.reply("/7", 400)
    run = flow(FLOW)
    server.reply("/7", {"path": "/7"})
    write("flow.yaml", FLOW.replace("table: paths", "table: other"))
    assert fanfold.retry(run.id).state == "success"
    assert shop.query("select count(*) from other") == [(20,)] and len(server.requests) == 21


@only_sqlite
def test_a_table_that_goes_away_interrupts_the_run_and_fails_no_item(cli, server, shop):
    shop.query("create table paths (item int primary key, path text)")
    gate = server.hold()
    process = cli.start("run", write("flow.yaml", FLOW))
    wait_until(lambda: gate.held)
    shop.query("alter table paths rename column item to gone")
    gate.release()
    assert "no column 'item'" in process.wait(1).stderr
    status = cli.json("status")
    assert (status["state"], status["fanouts"][0]["failed"]) == ("interrupted", 0)
    shop.query("alter table paths rename column gone to item")
    cli.run("resume")
    assert shop.query("select count(*) from paths") == [(20,)] and len(server.requests) == 20


@only_sqlite
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{range: 20}", "[1, 2, 1]", "items 0 and 2"),
        ("table: paths", "table: plain", "unique index"),
        ("on: shop", "on: 'sqlite:absent/shop.db'", "unable to open"),
        ("on: shop", "on: 'trino://127.0.0.1/x'", "DuckDB, PostgreSQL, SQLite or MySQL"),
        ("on: shop", "on: shpo", "Did you mean 'shop'?"),
        (", upsert: item", "", "upsert"),
    ],
)
def test_a_table_that_cannot_take_the_rows_is_refused_before_any_item(flow, server, shop, old, new, said):
    shop.query("create table plain (item int)")
    try:
        message = flow(FLOW.replace(old, new)).error
    except fanfold.FanfoldError as error:
        message = str(error)
    assert said in message and not server.requests


@only_sqlite
def test_a_secret_in_a_result_does_not_reach_the_table(flow, shop, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "plover-quince-41-plover")
    steps = "[{set: {said: \"key {{ secret('key') }}\"}}]"
    flow(f"steps: [{{each: [1], steps: {steps}, save: {{table: t, on: shop, upsert: item}}}}]")
    assert shop.query("select * from t") == [(1, "key ***")]


def error_of(*arguments, **options):
    try:
        return fanfold.each(*arguments, **options).error
    except fanfold.FanfoldError as error:
        return str(error)


LOOSE = "create collation loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
UUID = "0a0a0a0a-0a0a-4a0a-8a0a-0a0a0a0a0a0a"
COLLATED = {  # what to run first, the type, two keys that it takes for one, and one that is apart
    "sqlite": [("", "text collate nocase", "aé", "Aé", "aÉ"), ("", "text collate rtrim", "a", "a ", "A")],
    "duckdb": [("", "text collate nocase.noaccent", "a", "Á", "b"), ("", "uuid", UUID, UUID.upper(), UUID[:-1] + "b")],
    "postgres": [
        ("create extension citext", "citext", "a", "A", "á"),
        (LOOSE, "text collate loose", "Straße", "strasse", "strase"),
        ("", "char(3)", "a", "a ", "A"),
        ("", "uuid", UUID, UUID.upper(), UUID[:-1] + "b"),
    ],
    "mariadb": [
        ("", "varchar(9)", "a", "Á ", "b"),
        ("", "varchar(9) collate utf8mb4_unicode_ci", "Straße", "strasse", "strase"),
        ("", "varchar(9) collate utf8mb4_bin", "a", "a ", "A"),
    ],
}


@pytest.mark.parametrize("stream", [False, True])
def test_keys_that_the_table_takes_for_one_are_refused(home, shop, stream):
    for number, (first, type, one, same, other) in enumerate(COLLATED[shop.kind]):
        if first:
            shop.query(first)
        shop.query(f"create table t{number} (item {type} primary key, result int)")
        options = {"save": fanfold.Table(f"t{number}", on="shop", upsert="item"), "stream": stream, "fresh": True}
        assert fanfold.each([one, other], len, **options).state == "success"
        assert shop.query(f"select count(*) from t{number}") == [(2,)]
        message = error_of([one, other, same], len, **options)
        assert "same key to upsert by" in message and repr(same) in message


@only_sqlite
@pytest.mark.parametrize(
    ("key", "said", "most_calls"),
    [("emial", "Did you mean 'email'", 0), ("di", "Did you mean 'id'", 0), ("nothing", "neither the items nor", 2)],
)
def test_a_mistyped_key_of_a_new_table_is_found_before_the_work(home, shop, key, said, most_calls):
    calls, items = [], [{"id": n, "email": "a@example.com"} for n in range(100)]

    def pay(item):
        calls.append(item)
        return {"receipt": item["id"]}

    assert said in error_of(items, pay, concurrency=2, save=fanfold.Table("t", on="shop", upsert=key))
    assert len(calls) <= most_calls
    assert fanfold.each(items, pay, fresh=True, save=fanfold.Table("t", on="shop", upsert="receipt")).state == "success"
