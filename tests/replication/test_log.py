"""The stored log: its compaction, and stores that misbehave."""

import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support import wait_until

import fanfold
from fanfold.errors import BusyError, JournalError, UsageError
from fanfold.journal import writer
from fanfold.replication import pages, replica, waiting
from fanfold.replication.lease import Lease
from fanfold.replication.log import RunLog
from fanfold.replication.place import StateStore
from fanfold.storage.folder import FolderStore
from fanfold.storage.store import StorageError

FLOW = """steps: [{each: {range: 20}, concurrency: 2, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]"""


def dump(run):
    with closing(sqlite3.connect(run.folder.database)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return list(db.iterdump())


@pytest.fixture
def before_put(monkeypatch):
    """Calls a function before each conditional put of a log's record to a folder."""

    def install(hook):
        def put_if(self, key, content, etag):
            if "/log/" in key:
                hook(lambda: real(self, key, content, etag))
            return real(self, key, content, etag)

        real = FolderStore.put_if
        monkeypatch.setattr(FolderStore, "put_if", put_if)

    return install


def test_a_compacted_log_is_short_and_gives_the_very_same_journal_at_any_time(home, place, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "LEAST_LOG_BYTES", 5 * replica.REQUEST_BYTES)
    monkeypatch.setattr(pages, "BLOCK_BYTES", 64 << 10)
    monkeypatch.setattr(writer, "LOG_PAGES", 30)  # so that SQLite starts its log anew again and again

    def work(number):
        if number % 20 == 19:
            copy = fanfold.get(state_store=place, home=tmp_path / "watcher")
            assert dump(copy) and copy.counts.success >= number - 1
        return os.urandom(100_000 if number % 15 == 0 else 10)

    run = fanfold.each(range(60), work, concurrency=1, state_store=place)
    assert run.state == "success"
    assert dump(fanfold.get(state_store=place, home=tmp_path / "second")) == dump(run)
    log = RunLog(StateStore(place), run.id)
    assert len(log.store.keys(log.key("log/"))) < log.head().record.number / 2


def test_compaction_spares_the_record_that_fences_an_earlier_owner(home, folder, monkeypatch):
    log = RunLog(StateStore(folder), "run")
    frozen, second = Lease(log, "first"), Lease(log, "second")
    frozen.append()
    second.claim(log.store.probe() + 60)
    second.append()
    second.append(snapshot=replica.Snapshot(after=3))
    log.delete_compacted(second.last)
    assert [key[-1] for key in log.store.keys(log.key("log/"))] == ["2", "4"]
    with pytest.raises(BusyError, match="taken over"):
        frozen.append()


def test_a_put_whose_answer_was_lost_is_not_taken_for_another_owner(flow, server, folder, before_put):
    before_put(lambda put: put())
    assert flow(FLOW, state_store=folder).state == "success"


def test_a_store_that_is_down_pauses_the_run(flow, server, folder, before_put):
    requests_while_down = []

    def fail(put):
        if len(server.requests) >= 5 and len(requests_while_down) < 4:
            requests_while_down.append(len(server.requests))
            raise StorageError("no route to it", retryable=True)

    before_put(fail)
    assert flow(FLOW, state_store=folder).counts.success == 20 and not server.repeated()
    assert requests_while_down[-1] <= requests_while_down[0] + 2


@pytest.mark.parametrize("method", ["get", "put_if"], ids=["before the run", "during it"])
def test_a_store_that_hangs_is_reported_while_it_does(method, flow, server, folder, monkeypatch, caplog):
    def hang(*arguments):
        if method == "get" or server.requests:
            wait_until(lambda: f"Waiting for the state store {folder}" in caplog.text, "the warning")
        return real(*arguments)

    real = getattr(FolderStore, method)
    monkeypatch.setattr(FolderStore, method, hang)
    monkeypatch.setattr(waiting, "NOTICE_SECONDS", 0.2)
    assert flow(FLOW, state_store=folder).counts.success == 20


def test_one_that_stays_down_interrupts_it_and_fails_no_item(flow, server, folder, before_put, monkeypatch):
    monkeypatch.setenv("FANFOLD_LEASE", "30ms")
    is_back = threading.Event()

    def fail(put):
        if len(server.requests) >= 5 and not is_back.is_set():
            raise StorageError("no route to it", retryable=True)

    before_put(fail)
    with pytest.raises(JournalError, match=r"state store is down.*no route"):
        flow(FLOW, state_store=folder)
    assert (fanfold.get().state, fanfold.get().counts.failed) == ("interrupted", 0)
    is_back.set()
    assert fanfold.resume().counts.success == 20 and len(server.repeated()) <= 2


def test_no_effect_follows_another_before_that_is_in_the_store(home, folder, before_put):
    seen = []
    before_put(lambda put: threading.Event().wait(0.01))
    log = lambda: RunLog(StateStore(folder), fanfold.get().id)  # noqa: E731
    fanfold.each(range(5), lambda _: seen.append(log().head().record.number), concurrency=1, state_store=folder)
    assert seen == sorted(set(seen)) and len(seen) == 5


def test_a_store_that_ignores_conditions_is_refused(flow, server, folder, monkeypatch):
    monkeypatch.setattr(FolderStore, "put_if", lambda self, key, content, etag: self.put(key, content))
    with pytest.raises(UsageError, match="does not heed conditional puts"):
        flow(FLOW, state_store=folder)
    assert server.requests == [] and fanfold.runs() == []


@pytest.mark.servers
def test_a_missing_bucket_is_refused(flow, server, bucket):
    with pytest.raises(UsageError, match=r"state store cannot be used.*NoSuchBucket"):
        flow(FLOW, state_store="s3://no-such-bucket/state")
    assert server.requests == [] and fanfold.runs() == []


def test_denied_access_is_refused(flow, server, monkeypatch):
    for name, value in {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server.reply("/lake/.*", lambda request: 403 if request.method in ("PUT", "DELETE") else 404)
    with pytest.raises(UsageError, match=r"cannot write s3://lake/state/.*access is denied"):
        flow(FLOW, state_store="s3://lake/state")
    assert fanfold.runs() == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("fanfold.json", "newer Fanfold"), ("runs/*/log/*1", "is damaged"), ("jobs/*/*", "is damaged")],
)
def test_a_newer_or_damaged_store_is_refused(flow, folder, lose_machine, name, message):
    flow("steps: [{set: 1}]", state_store=folder)
    lose_machine()
    next(Path(folder).glob(name)).write_text('{"format": 2}')
    with pytest.raises(UsageError, match=message):
        fanfold.get(state_store=folder)
