"""What a folder, S3 and Azure do alike."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from fanfold.storage import globs
from fanfold.storage.store import Conflict, Missing, StorageError
from fanfold.storage.uris import locate, open_store

REAL = [pytest.param(name, marks=pytest.mark.servers) for name in ("bucket", "container")]
KEYS = ["in/.hidden.csv", "in/a é+%41#[1].csv", "in/a.csv", "in/a/.git/x.csv", "in/a/b/c.csv", "in/b/d.txt", "inner"]


@pytest.fixture(params=["folder", *REAL])
def place(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue(request.param).uri


@pytest.fixture
def store(place):
    return open_store(place)[0]


def test_objects_are_put_read_listed_and_deleted(store):
    entries = [store.put(key, key.encode()) for key in KEYS]
    assert [store.get(key)[0].decode() for key in KEYS] == KEYS
    assert [(each.key, each.size, each.etag) for each in store.list()] == [
        (each.key, each.size, each.etag) for each in entries
    ]
    assert store.head("inner").etag == store.get("inner")[1].etag == entries[-1].etag
    assert [getattr(each, "key", each) for each in store.list("in/a", "/")] == [*KEYS[1:3], "in/a/"]
    for _ in range(2):
        store.delete("inner")
    for read in (store.head, store.get):
        with pytest.raises(Missing, match="inner"):
            read("inner")


def test_a_conditional_put_needs_the_state_that_it_names(store):
    first = store.put_if("owner", b"a", None)
    second = store.put_if("owner", b"b", first.etag)
    for key, stale in (("owner", None), ("owner", first.etag), ("absent", first.etag)):
        with pytest.raises(Conflict):
            store.put_if(key, b"c", stale)
    with pytest.raises(Conflict, match="has changed"):
        store.open("owner", etag=first.etag)
    assert store.get("owner")[0] == b"b" and store.head("owner").etag == second.etag


def test_racing_writers_of_a_folder_lose_no_update(tmp_path):
    store, _ = open_store(tmp_path)
    store.put("count", b"0")

    def add(_):
        while True:
            content, entry = store.get("count")
            try:
                return store.put_if("count", b"%d" % (int(content) + 1), entry.etag)
            except Conflict:
                continue

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(40)))
    assert store.get("count")[0] == b"40"


def test_a_glob_matches_as_in_a_shell(place, store):
    for key in KEYS:
        store.put(key, b"")
    for pattern, found in [
        ("in/*.csv", ["a é+%41#[1].csv", "a.csv"]),
        ("in/**/*.csv", ["a é+%41#[1].csv", "a.csv", "a/b/c.csv"]),
        ("in/.*", [".hidden.csv"]),
        ("in/[ab]/**", ["a/b/c.csv", "b/d.txt"]),
        ("in*", ["inner"]),
        ("in/*/", ["a", "b"]),
        ("in/**/", ["a", "a/b", "b"]),
        ("*/*/b/", ["in/a/b"]),
        ("out/*", []),
    ]:
        assert [file.relative for file in globs.matches(f"{place}/{pattern}", Path())] == found


def test_a_large_upload_is_whole_or_absent(lake, tmp_path):
    (tmp_path / "big").write_bytes(content := random.Random(1).randbytes(9 << 20))
    bucket, key = locate(f"{lake.uri}/big")
    (cancelled := Event()).set()
    with pytest.raises(StorageError):
        bucket.put(key, tmp_path / "big", cancelled=cancelled)
    assert list(bucket.list()) == []
    bucket.put(key, tmp_path / "big")
    assert lake.get(key) == content == bucket.get(key)[0]


def test_checking_a_destination_changes_nothing(lake):
    lake.put("kept", "old")
    bucket, _ = locate(lake.uri)
    for key in ("kept", "new"):
        bucket.check_writable(key)
    assert [entry.key for entry in bucket.list()] == ["kept"] and lake.get("kept") == b"old"


def test_a_missing_bucket_is_no_missing_object(lake):
    bucket, key = locate(f"{lake.uri}-not/a")
    for call in (bucket.head, bucket.get, bucket.delete, bucket.check_writable, bucket.list):
        with pytest.raises(StorageError, match=r"NoSuchBucket|ContainerNotFound") as raised:
            list(call(key))
        assert not isinstance(raised.value, Missing) and not raised.value.retryable
