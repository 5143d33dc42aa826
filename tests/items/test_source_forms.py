"""Archives, titles, lists of paths, open pipes, products and estimates."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import zipfile
from itertools import chain

import duckdb
import pytest

from fanfold.errors import SourceError
from fanfold.sinks import write_results
from fanfold.sources import estimate_total, read_file, read_product, write_batch
from fanfold.values import Row

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CSV, ROWS = b"id,name\n1,Ada\n2,Bo\n", [{"id": "1", "name": "Ada"}, {"id": "2", "name": "Bo"}]


def zipped(content, *names):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["export/rows.csv"]:
            archive.writestr(name, content)
    return file.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress, "zip": zipped}


def flat(source):
    return list(chain.from_iterable(source.chunks))


@pytest.fixture
def opened(tmp_path):
    def opened(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(tmp_path / name, name=name, **options)

    return opened


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_known_by_name_or_content_and_damage_is_named(opened, suffix):
    packed = PACKERS[suffix](CSV)
    assert flat(opened(f"a.CSV.{suffix}", packed)) == flat(opened("a.csv", packed)) == ROWS
    assert flat(opened(f"a.csv.{suffix}", b"")) == []
    for damaged in (packed[:-9], CSV):
        with pytest.raises(SourceError, match=r"not a whole \w+ file"):
            flat(opened(f"a.csv.{suffix}", damaged))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_joined_archives_are_read_to_their_end_and_a_pipe_is_told_by_what_they_hold(opened, suffix):
    assert flat(opened("pipe", PACKERS[suffix](b'{"a":1}\n') * 2, format="auto")) == [{"a": 1}] * 2


def test_a_zip_is_its_only_file(opened):
    assert flat(opened("a.zip", zipped(CSV, "rows.csv", "__MACOSX/._rows.csv", ".DS_Store"))) == ROWS
    with pytest.raises(SourceError, match=r"2 files \(a.csv, b.csv\)"):
        opened("a.zip", zipped(CSV, "a.csv", "b.csv"))


@pytest.mark.parametrize(
    "top", ["Members\n\n", "Members,\n,\n", '"Members, 2031"\r\n\r\n', "\nMembers\nby Ada\n\n\n", "Members\n\nMay\n\n"]
)
@pytest.mark.parametrize("mark", ",;\t")
def test_a_title_and_an_empty_row_are_passed_over_with_a_notice(opened, top, mark):
    said = []
    assert flat(opened("a.csv", (top + CSV.decode()).replace(",", mark), notify=said.append)) == ROWS
    assert len(said) == 1
    assert "title 'Members" in said[0]
    assert said[0].endswith(f"line {top.count(chr(10)) + 1}.")


@pytest.mark.parametrize("text", ["id,name\n\n1,Ada\n2,Bo\n", "id,name\n1,Ada\n\n2,Bo\n"])
def test_a_header_above_an_empty_row_is_no_title(opened, text):
    assert flat(opened("a.csv", text, notify=pytest.fail)) == ROWS


@pytest.mark.parametrize(
    ("text", "format"), [("name\ttown\r\nAda\tLeeds\r\n", "tsv"), ("id,name\n1,Ada\n2,Bo\n", "csv")]
)
def test_a_table_in_a_text_file_needs_a_format(opened, text, format):
    with pytest.raises(SourceError, match=f"a.txt:1: .*`format: {format}`.*`format: lines`"):
        flat(opened("a.txt", text.encode("utf-16"), encoding="utf-16"))
    assert len(flat(opened("a.txt", text, format=format))) + 1 == len(flat(opened("a.txt", text, format="lines")))


@pytest.mark.parametrize("text", ["4\t./a\n8\t./b\n", "Smith, Ada\nJones, Bo\n", "a\tb\nc\n", '"a,b\nc,"d\n'])
def test_other_lines_are_lines(opened, text):
    assert flat(opened("a.txt", text)) == text.splitlines()


NAMES = [b"a b ", b" ", b"caf\xe9", "café".encode(), b"-rf", b"in/two\nlines"]


@pytest.fixture
def listed(tmp_path, opened):
    (tmp_path / "in").mkdir()
    for name in NAMES:
        (tmp_path / os.fsdecode(name)).write_text("xy")
    return lambda content, **options: opened("list", content, format="paths", folder=tmp_path, **options)


def test_paths_are_files_whatever_bytes_their_names_have(listed, tmp_path):
    files = flat(source := listed(b"".join(b"./" + name + b"\0" for name in NAMES), separator=r"\0"))
    assert [(os.fsencode(file.relative), file.size) for file in files] == [(name, 2) for name in NAMES]
    assert flat(listed(b"\n".join(NAMES[:-1]))) == flat(listed(b"\r\n".join([*NAMES[:-1], b""]))) == files[:-1]
    batch = write_batch(tmp_path / "batch", files, source.layout)
    assert flat(listed(batch.read_bytes(), separator="\0")) == files
    with pytest.raises(SourceError, match="list:3: 'gone': No such file"):
        flat(listed(b"-rf\n\ngone\n"))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_a_name_that_is_not_utf8_can_be_saved(listed, tmp_path, suffix):
    [file] = flat(source := listed(b"caf\xe9"))
    write_results(path := tmp_path / f"o.{suffix}", lambda: [[Row(0, file, "success", [file], None)]], source.layout)
    if suffix == "jsonl":
        assert json.loads(path.read_bytes())["item"] == file.path
    else:
        [row] = flat(read_file(path))
        assert (row["item"], json.loads(row["result"])) == (f"{tmp_path}/caf\\udce9", [file.path])


@pytest.fixture
def pipe():
    """It stays open, and raises where a reader would wait."""
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    yield reading, lambda text: os.write(writing, text.encode())
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize(
    ("options", "arrivals"),
    [
        ({}, [("a\n", ["a"]), ("b\nc\nd", ["b", "c"]), ("e\n", ["de"])]),
        ({}, [('{"a":1}\n', [{"a": 1}]), ("2\n", [2])]),
        ({"separator": "\0"}, [("a\nb\0", ["a\nb"]), ("c\0", ["c"])]),
        ({"format": "csv"}, [("id,name\n1,Ada\n", ROWS[:1]), ("2,Bo\r\n\r\n", ROWS[1:])]),
        ({"format": "csv", "header": False}, [('a,b\nc,"d\n', [["a", "b"]]), ('e"\n', [["c", "d\ne"]])]),
    ],
)
def test_a_record_of_an_open_pipe_is_given_once_its_line_has_arrived(pipe, options, arrivals):
    reading, send = pipe
    source = None
    for text, records in arrivals:
        send(text)
        source = source or read_file(reading, stream=True, **options)
        assert next(source.chunks) == records
    source.chunks.close()


def test_paths_of_an_open_pipe(pipe, tmp_path):
    reading, send = pipe
    send(f"{tmp_path}\n")
    assert [file.path for file in next(read_file(reading, stream=True, format="paths").chunks)] == [str(tmp_path)]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.jsonl", '1\n2\n{"a\n4\n', 3),
        ("a.csv", "a,n\nx,1\ny,2\nz\n", 4),
        ("a.csv", 'a,n\nx,1\ny,2\n"z"z,3\n', 4),
        ("a.csv", "a,n\nx,1\ny,2\nTotal,3\n", 4),
    ],
)
def test_a_stream_gives_exactly_the_records_before_a_fault(opened, name, text, line):
    records = []
    with pytest.raises(SourceError, match=f":{line}: "):
        records.extend(chain.from_iterable(opened(name, text, stream=True).chunks))
    assert len(records) == 2


def test_a_row_like_totals_is_an_item_once_another_follows(opened):
    text = "a,n\n" + "x,1\n" * 998 + "Total,998\ny,2\n"
    assert [row["a"] for row in flat(opened("a.csv", text, subtotals=True))[-3:]] == ["x", "Total", "y"]


def test_a_product_varies_its_last_name_fastest():
    source = read_product({"a": [1, 2], "b": "xy"})
    assert estimate_total(source, 0) == (4, True)
    assert flat(source) == [{"a": 1, "b": "x"}, {"a": 1, "b": "y"}, {"a": 2, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt", "a.jsonl.gz"])
def test_a_total_is_estimated_without_reading_the_file(opened, name):
    text = b"n\n" * (name == "a.csv") + b"".join(b"%d\n" % (10**9 + n * 2654435761 % 10**9) for n in range(200_000))
    source = opened(name, gzip.compress(text, 1) if name.endswith("gz") else text)
    assert estimate_total(source, len(next(source.chunks))) == (pytest.approx(200_000, rel=0.15), False)
    assert source.extent.position() < source.extent.size / 3


def test_the_total_of_a_short_file_or_of_parquet_is_exact(opened, tmp_path):
    assert estimate_total(opened("a.csv", CSV), 0) == (2, True)
    duckdb.sql("FROM range(12345)").write_parquet(str(tmp_path / "a.parquet"))
    assert estimate_total(read_file(tmp_path / "a.parquet"), 0) == (12345, True)
