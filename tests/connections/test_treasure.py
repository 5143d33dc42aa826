import asyncio
import datetime as dt
import json
import time
from decimal import Decimal

import pytest
import tdclient
from connections.contract import Contract
from real import treasure as faults
from support import Reply, files_holding, wait_until, write
from tasks.harness import Attempt

from fanfold.errors import Failure
from fanfold.tasks.sql import statements
from fanfold.tasks.sql.treasure import Account, Client, JobOptions, open_result, run_job
from fanfold.tasks.sql.treasure.client import TRIES
from fanfold.tasks.sql.treasure.literals import query_text

NUMBERS = "select range as n, md5(range::text) as text from range(300)"


class TestTreasure(Contract):
    @pytest.fixture
    def on(self, treasure):
        return treasure.url


class Jobs:
    def __init__(self, run, treasure):
        self.run, self.context = run, Attempt(run)
        self.account = {"endpoint": treasure.endpoint, "use_ssl": False}

    def start(self, query=NUMBERS, **options):
        options = JobOptions(query=query, **{"database": "shop"} | self.account | options)
        return asyncio.run_coroutine_threadsafe(run_job(options, self.context), self.run.loop)

    def __call__(self, query=NUMBERS, **options):
        return self.start(query, **options).result(60)

    def rows(self, job):
        source = self.run.wait(open_result(Account(**self.account), job, self.context))
        return [row for chunk in source.chunks for row in chunk]


@pytest.fixture
def jobs(run, treasure):
    return Jobs(run, treasure)


def test_the_official_client_agrees_with_the_stand_in(treasure, jobs):
    with tdclient.Client(treasure.apikey, endpoint=f"http://{treasure.endpoint}/") as official:
        official.create_database("web")
        official.create_log_table("web", "visits")
        assert [table.name for table in official.tables("web")] == ["visits"]
        job = official.query("shop", NUMBERS, type="presto", priority=1, retry_limit=2, domain_key="d")
        job.wait(wait_interval=0.01)
        theirs = list(job.result())
        assert (job.num_records, job.result_schema) == (300, [["n", "bigint"], ["text", "varchar"]])
        with pytest.raises(tdclient.errors.AlreadyExistsError, match="conflicts_with"):
            official.query("shop", NUMBERS, type="presto", domain_key="d")
    assert [list(row.values()) for row in jobs.rows(jobs(priority=1, retry_limit=2))] == theirs
    their_call, *_, our_call = treasure.called("job/issue")
    assert (our_call.path, our_call.fields | {"domain_key": "d"}) == (their_call.path, their_call.fields)
    assert our_call.headers["Authorization"] == their_call.headers["Authorization"]


def test_every_option_arrives(treasure, jobs):
    options = {"priority": -2, "retry_limit": 3, "pool_name": "p", "engine_version": "v", "scheduled_time": 5}
    treasure.apikey = "given"
    job = jobs(engine="hive", result="td://@/a/b", apikey=" given\n", **options)
    assert job == {"job_id": "501", "num_records": 300, "columns": ["n", "text"]}
    [call] = treasure.called("job/issue/hive/shop")
    fixed = {"query": NUMBERS, "result": "td://@/a/b", "domain_key": "key-1-1"}
    assert call.fields == fixed | {name: str(value) for name, value in options.items()}


def test_a_url_carries_the_options(run, treasure):
    treasure.apikey = "12/ab"
    run("sql", on=f"td://:12/ab@{treasure.endpoint}/shop?ssl=false&engine=hive&priority=2", query="select 1")
    assert treasure.called("job/issue/hive/shop")[0].fields["priority"] == "2"
    assert "priority" in str(run.failure("sql", on=treasure.url + "&priority=3", query="select 1"))


@pytest.mark.parametrize("path", ["job/issue", "job/status", "job/show", "job/result"])
def test_passing_trouble_is_outlasted_with_one_job(treasure, jobs, path):
    treasure.fault(path, 503, Reply(502, b"<html>"), faults.DROP, 408, 429, 401)
    assert len(jobs.rows(jobs())) == 300 and len(treasure.jobs) == 1


def test_retry_after_is_honoured(treasure, jobs):
    treasure.fault("job/issue", Reply(429, {}, {"Retry-After": "0.3"}))
    start = time.monotonic()
    jobs()
    assert time.monotonic() - start >= 0.29


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (409, 1), (401, 2), (403, 2), (500, TRIES)])
def test_lasting_trouble_is_given_up_without_showing_the_key(treasure, jobs, status, tries):
    treasure.fault("job/issue", *[Reply(status, {"error": f"no luck for {treasure.apikey}"})] * 20)
    with pytest.raises(Failure, match=f"HTTP {status}.*no luck") as raised:
        jobs()
    assert len(treasure.calls) == tries
    assert treasure.apikey not in f"{raised.value.describe()} {jobs.context.logs}"


def test_a_refused_key_is_read_again(treasure, jobs):
    keys = iter(["stale"])
    assert jobs(apikey=lambda: next(keys, treasure.apikey))["num_records"] == 300


def test_a_missing_key_names_its_variable(treasure, jobs, monkeypatch):
    monkeypatch.delenv("FANFOLD_SECRET_TD_APIKEY")
    with pytest.raises(Failure, match="FANFOLD_SECRET_TD_APIKEY"):
        jobs()
    assert not treasure.calls


def test_a_failed_job_tells_why_and_the_next_attempts_get_one_new_job(treasure, jobs):
    treasure.fault("job/issue", faults.FAIL)
    with pytest.raises(Failure, match="job 501 failed: started job 501\nthe cluster ran out of memory"):
        jobs()
    assert [jobs()["job_id"], jobs()["job_id"]] == ["502", "502"]


def test_an_edited_query_does_not_take_the_old_result(jobs):
    jobs("select 1 as n")
    assert jobs.rows(jobs("select 2 as n")) == [{"n": 2}]


def test_cancellation_kills_the_job(treasure, jobs):
    treasure.hold()
    future = jobs.start()
    wait_until(lambda: treasure.jobs)
    future.cancel()
    wait_until(lambda: treasure.jobs["501"].status == "killed")


def test_a_resume_after_a_crash_adopts_the_running_job(cli, treasure):
    step = {"id": "all", "each": {"sql": "from range(5)", "on": treasure.url}, "steps": [{"id": "one", "set": 1}]}
    write("flow.yaml", json.dumps({"id": "crash", "steps": [step]}))
    treasure.hold()
    process = cli.start("run", "flow.yaml")
    wait_until(lambda: treasure.jobs)
    process.kill()
    resumed = cli.start("resume", "--json")
    wait_until(lambda: len(treasure.called("job/issue")) == 2)
    treasure.release()
    assert resumed.wait().json["fanouts"][0]["success"] == 5
    assert len(treasure.jobs) == 1 and not treasure.called("job/kill")
    assert not files_holding(cli.home, treasure.apikey)


@pytest.mark.parametrize("cut", ["CUT_BODY", "CUT_GZIP", "CUT_VALUE", "CUT_ROWS"])
def test_a_cut_off_result_is_fetched_again_and_never_taken(run, treasure, jobs, cut):
    job = jobs() | ({} if cut == "CUT_ROWS" else {"num_records": None})
    treasure.fault("job/result", *[getattr(faults, cut)] * (TRIES + 1))
    with pytest.raises(Failure):
        jobs.rows(job)
    assert len(jobs.rows(job)) == 300
    assert not [path for path in run.run_folder.rglob("*") if path.is_file()]


def test_a_result_may_be_unpacked_on_the_way(treasure, jobs):
    treasure.fault("job/result", faults.ENCODED)
    assert len(jobs.rows(jobs())) == 300


def test_a_redirect_does_not_take_the_key_along(treasure, jobs, server):
    server.reply("/stored", b"\x91\x07")
    treasure.fault("job/result", Reply(302, b"", {"Location": f"{server.url}/stored"}))
    assert jobs.rows(jobs("select 7 as n")) == [{"n": 7}]
    assert "Authorization" not in server.requests[0].headers


def test_cells_keep_their_types_and_the_last_of_a_name_wins(jobs):
    job = jobs("select 1 as a, [1, 2] as list, map {1: null} as map, 9007199254740993 as big, 0.1e0 as a")
    assert jobs.rows(job) == [{"a": 0.1, "list": [1, 2], "map": {1: None}, "big": 9007199254740993}]


def test_creating_and_dropping_can_be_repeated(run, jobs):
    client = Client(Account(**jobs.account), jobs.context)
    for _ in range(2):
        run.wait(client.create_database("a b"))
        for table in ("old", "new", "spare"):
            run.wait(client.create_table("a b", table))
    run.wait(client.rename_table("a b", "old", "new"))
    assert run.wait(client.list_tables("a b")) == ["new", "spare"]
    for _ in range(2):
        run.wait(client.drop_table("a b", "spare"))
        run.wait(client.drop_database("a b"))
    with pytest.raises(Failure, match="404"):
        run.wait(client.list_tables("a b"))
    with pytest.raises(Failure, match="not the name"):
        run.wait(client.drop_table("shop", ".."))


@pytest.mark.parametrize(
    ("value", "presto", "hive"),
    [
        ("a'\\;${b}", "'a''\\;${b}'", r"'a\047\134\073\044{b}'"),
        ([Decimal("-1.50"), None], "ARRAY[(-1.50), NULL]", "array((-1.50), NULL)"),
        (float("-inf"), "CAST('-Infinity' AS DOUBLE)", "CAST('-Infinity' AS DOUBLE)"),
        (
            dt.datetime.fromisoformat("2031-03-04T09:00+09:00"),
            "TIMESTAMP '2031-03-04 00:00:00 UTC'",
            "TIMESTAMP '2031-03-04 00:00:00'",
        ),
    ],
)
def test_each_engine_gets_its_own_literals(value, presto, hive):
    parsed = statements.parse("select ?", [value])
    assert [query_text(parsed, engine) for engine in ("presto", "hive")] == [f"select {presto}", f"select {hive}"]


def test_hive_text_that_could_end_elsewhere_is_refused():
    with pytest.raises(Failure, match="backslash before a quote"):
        query_text(statements.parse(r"select 'a\' ? '", ["b"]), "hive")


def test_data_in_a_url_adds_no_setting(flow, treasure, monkeypatch):
    monkeypatch.setenv("TENANT", "a?engine=hive&b")
    treasure.sql('create schema "a?engine=hive&b"')
    on = treasure.url.replace("shop", "{{ env('TENANT') }}")
    assert flow(json.dumps({"id": "f", "steps": [{"id": "q", "sql": "select 1", "on": on}]})).state == "success"
    assert [(job.database, job.engine) for job in treasure.jobs.values()] == [("a?engine=hive&b", "presto")]


def test_the_key_the_server_and_trino_are_as_in_td_client(flow, treasure, monkeypatch):
    monkeypatch.delenv("FANFOLD_SECRET_TD_APIKEY")
    monkeypatch.setenv("TD_API_KEY", treasure.apikey)
    monkeypatch.setenv("TD_API_SERVER", f"http://{treasure.endpoint}/")
    assert flow("steps: [{sql: select 1, on: 'td:///shop?engine=trino'}]").state == "success"
    assert treasure.jobs["501"].engine == "trino"
