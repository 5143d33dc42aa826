import gzip
import os
from itertools import chain
from pathlib import Path

import duckdb
import pytest
from support import Reply, write

from fanfold.errors import SourceError
from fanfold.sources import read_file, read_rows
from fanfold.sources.globs import matches


def records(source):
    return list(chain.from_iterable(source.chunks))


def rows_of(pattern):
    return read_rows(matches(pattern, Path()), read_file)


def parquet(query):
    duckdb.execute(f"copy ({query}) to 'part.parquet'")
    return Path("part.parquet").read_bytes()


def test_a_remote_file_is_read_in_the_format_of_its_name(lake):
    lake.put("a.csv.gz", gzip.compress(b"id,name\n1,ann\n"))
    lake.put("a.parquet", parquet("select 1 as id"))
    assert records(read_file(f"{lake.uri}/a.csv.gz")) == [{"id": "1", "name": "ann"}]
    assert records(read_file(f"{lake.uri}/a.parquet")) == [{"id": 1}]


@pytest.mark.parametrize(("key", "said"), [("absent.csv", "NoSuchKey|BlobNotFound"), ("in/", "use a glob")])
def test_what_is_no_object_is_refused(lake, key, said):
    with pytest.raises(SourceError, match=said):
        read_file(f"{lake.uri}/{key}")


def test_the_rows_of_parts_come_in_order_of_name(lake):
    for number in reversed(range(9)):
        lake.put(f"parts/{number}.csv", f"n\n{number}\n")
    lake.put("parts/_SUCCESS", "")
    assert [row["n"] for row in records(rows_of(f"{lake.uri}/parts/*"))] == list("012345678")


def test_a_part_with_other_columns_is_named():
    write("a.csv", "id,name\n1,ann\n")
    write("b.csv", "name,id\nbob,2\n")
    assert [row["id"] for row in records(rows_of("*.csv"))] == ["1", "2"]
    write("c.csv", "id,name,mail\n3,cy,c@x\n")
    with pytest.raises(SourceError, match=r"c\.csv: this part has the column 'mail', unlike a\.csv"):
        records(rows_of("*.csv"))


def test_a_part_that_changes_after_the_listing_is_an_error(lake):
    lake.put("a.csv", "n\n1\n")
    files = list(matches(f"{lake.uri}/*", Path()))
    lake.put("a.csv", "n\n2\n")
    with pytest.raises(SourceError, match=r"a\.csv has changed"):
        read_rows(files, read_file)


def test_an_object_that_changes_while_it_is_read_is_an_error(lake):
    lake.put("a.txt", ("x" * 1023 + "\n") * 9000)
    source = read_file(f"{lake.uri}/a.txt")
    lake.put("a.txt", "other\n")
    with pytest.raises(SourceError, match=r"a\.txt"):
        records(source)


@pytest.mark.parametrize("change", ["append", "truncate", "replace"])
def test_a_local_file_that_changes_while_it_is_read_is_an_error(change):
    path = write("a.txt", "line\n" * 100_000)
    source = read_file(path)
    next(source.chunks)
    if change == "replace":
        os.replace(write("b.txt", "line\n"), path)
    else:
        with open(path, change[0].replace("t", "w")) as file:
            file.write("more\n")
    with pytest.raises(SourceError, match=r"a\.txt has changed"):
        records(source)


class TestWeb:
    @pytest.fixture(autouse=True)
    def _direct(self, monkeypatch):
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    def test_the_query_is_sent_and_the_type_stands_in_for_a_suffix(self, server):
        server.reply(r"/export\?as=csv&q=a%20b", Reply(302, "", {"Location": "/file"}))
        server.reply("/file", Reply(200, "id,name\n1,ann\n", {"Content-Type": "text/csv"}))
        url = server.url.replace("//", "//ann:pw@") + "/export?as=csv&q=a b"
        assert records(read_file(url)) == [{"id": "1", "name": "ann"}]
        assert [request.headers["Authorization"] for request in server.requests] == ["Basic YW5uOnB3", None]

    def test_a_busy_server_is_asked_again(self, server):
        server.reply("/a.txt", lambda request: 503 if len(server.requests) == 1 else "one\n")
        assert records(read_file(f"{server.url}/a.txt")) == ["one"]

    @pytest.mark.parametrize(
        ("reply", "said"),
        [
            (Reply(404), "404 Not Found"),
            (Reply(200, "<form>", {"Content-Type": "text/html"}), "a web page"),
            (Reply(200, "n\n1\n", {"Content-Length": "9", "Connection": "close"}), "5 bytes early"),
        ],
    )
    def test_what_is_not_the_whole_file_is_refused_without_its_signature(self, server, reply, said):
        server.reply(".*", reply)
        with pytest.raises(SourceError, match=said) as raised:
            records(read_file(f"{server.url}/a.csv?signature=hunter2"))
        assert "a.csv" in str(raised.value) and "hunter2" not in str(raised.value)
