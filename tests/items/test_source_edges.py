"""Sources at their edges: pipes, buffer ends, encodings, limits, and rare forms and faults."""

import datetime as dt
import gzip
import json
import os
import threading
from decimal import Decimal
from itertools import chain, count

import duckdb
import openpyxl
import pytest

from fanfold.errors import SourceError
from fanfold.sources import FORMATS, guess_format, opened, read_file, read_glob, read_iterable

PEOPLE = [{"id": "007", "name": "Ørsted"}, {"id": "8", "name": "Zoë"}]
TEXTS = {
    "csv": "id,name\n007,Ørsted\n8,Zoë\n",
    "tsv": "id\tname\n007\tØrsted\n8\tZoë\n",
    "json": json.dumps(PEOPLE, indent=2, ensure_ascii=False),
    "jsonl": '{"id":"007","name":"Ørsted"}\n{"id":"8","name":"Zoë"}\n',
    "ion": '{id:"007",name:"Ørsted"}\n{id:"8",name:"Zoë"}\n',
    "lines": "007 Ørsted\n8 Zoë\n",
}


def records(path, **options):
    return flat(read_file(path, **options))


def flat(source):
    chunks = list(source.chunks)
    assert all(0 < len(chunk) <= 1000 for chunk in chunks)
    return list(chain.from_iterable(chunks))


def expected(format):
    return ["007 Ørsted", "8 Zoë"] if format == "lines" else PEOPLE


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[*TEXTS, "parquet", "xlsx"])
def sample(request, tmp_path, write):
    format = request.param
    if format == "xlsx":
        return format, workbook(tmp_path / "a.xlsx", people=[["id", "name"], ["007", "Ørsted"], ["8", "Zoë"]])
    if format == "parquet":
        duckdb.sql("FROM (VALUES ('007', 'Ørsted'), ('8', 'Zoë')) t(id, name)").write_parquet(f"{tmp_path}/a.parquet")
        return format, tmp_path / "a.parquet"
    return format, write(f"a.{format}", TEXTS[format])


def test_suffix_names_the_format_in_any_case_and_under_gzip(sample, write):
    format, path = sample
    assert records(path) == expected(format)
    assert records(write(f"B[1]*.{format.upper()}", path.read_bytes())) == expected(format)
    assert records(write(f"c.{format}.GZ", gzip.compress(path.read_bytes()))) == expected(format)


def test_a_pipe_is_read_like_a_file(sample, tmp_path):
    format, path = sample
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    assert records(pipe, format=format) == expected(format)


def test_closing_the_chunks_frees_the_file(sample):
    before = len(os.listdir("/dev/fd"))
    source = read_file(sample[1])
    source.chunks.close()
    assert len(os.listdir("/dev/fd")) <= before


def test_content_tells_the_format_of_a_stream(sample, write):
    format, path = sample
    guessed = format if format in ("json", "jsonl", "parquet", "xlsx") else "lines"
    assert guess_format(path.read_bytes()) == guessed
    assert read_file(write("pipe", gzip.compress(path.read_bytes())), format="auto").layout.format == guessed


@pytest.mark.parametrize(
    ("head", "format"),
    [(b"", "lines"), (b"[INFO] up\n", "lines"), (b"[1,2]\n", "json"), (b"[1]\n[2]\n", "jsonl"), (b"1\n2\n", "lines")],
)
def test_only_real_json_is_guessed_as_json(head, format):
    assert guess_format(head) == format


def test_damaged_gzip_is_named(sample, write):
    format, path = sample
    for content in (gzip.compress(path.read_bytes())[:-12], path.read_bytes()):
        with pytest.raises(SourceError, match="gzip"):
            records(write(f"b.{format}.gz", content))


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "paths"])
def test_an_empty_file_has_no_records_and_junk_is_refused(format, write):
    assert records(write(f"a.{format}", b"")) == []
    with pytest.raises(SourceError, match="`format`"):
        records(write(f"b.{format}", bytes(range(256)) * 4))


@pytest.mark.parametrize("format", TEXTS)
@pytest.mark.parametrize("block", [1, 7, 1 << 16])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n  \n"])
def test_invisible_bytes_stay_out_of_the_data(format, block, ending, write, monkeypatch):
    monkeypatch.setattr(opened, "BLOCK_BYTES", block)
    text = "\ufeff" + TEXTS[format].replace("\n", ending)
    assert records(write(f"a.{format}", text)) == records(write(f"b.{format}", text.rstrip())) == expected(format)


@pytest.mark.parametrize("format", TEXTS)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_asked_for_not_guessed(format, encoding, write):
    path = write(f"a.{format}", TEXTS[format].encode(encoding))
    line = 1 if encoding == "utf-16" else TEXTS[format].partition("Ø")[0].count("\n") + 1
    with pytest.raises(SourceError, match=f"^shown:{line}: .*`encoding`"):
        records(path, name="shown")
    assert records(path, encoding=encoding) == expected(format)


@pytest.mark.parametrize(
    ("name", "start", "more"),
    [
        ("a.csv", 'a,b\n1,"', "x\n"),
        ("a.json", '["', "xx"),
        ("a.jsonl", '"', "xx"),
        ("a.txt", "", "xx"),
        ("a.ion", "[", "1,"),
    ],
)
def test_an_oversize_record_is_refused_before_its_end(name, start, more, write, monkeypatch):
    monkeypatch.setattr(opened, "MAX_VALUE_BYTES", 1 << 17)
    with pytest.raises(SourceError, match="a record is larger"):
        records(write(name, (start + more * (1 << 20)).encode() + b"\xff"))


@pytest.mark.parametrize("format", TEXTS)
def test_large_records_make_short_chunks(format, write):
    big = "é" * 150_000
    text = {"csv": "a\n", "tsv": "a\n", "json": "["}.get(format, "")
    text += ("," if format == "json" else "\n").join([f'"{big}"'] * 30) + "]" * (format == "json")
    chunks = list(read_file(write(f"a.{format}", text)).chunks)
    assert sum(map(len, chunks)) == 30
    assert max(map(len, chunks)) < 12
    assert big in str(chunks[-1][-1])


@pytest.mark.parametrize(
    ("name", "text", "options", "result"),
    [
        ("a.csv", "id,name\n", {}, []),
        ("a.csv", 'A,b\n" x\r\ny ","q""r"\n', {}, [{"A": " x\r\ny ", "b": 'q"r'}]),
        ("a.csv", "a;b, c\n1,5;x\n2;y\n", {}, [{"a": "1,5", "b, c": "x"}, {"a": "2", "b, c": "y"}]),
        ("a.csv", "url\nx?a=1;b\ny\nz,1\n", {}, [{"url": "x?a=1;b"}, {"url": "y"}, {"url": "z,1"}]),
        ("a.csv", 'name\n"a,b"\nc\n', {}, [{"name": "a,b"}, {"name": "c"}]),
        ("a.csv", ",a,b\n0,x,y\n", {}, [{"column_1": "0", "a": "x", "b": "y"}]),
        ("a.csv", "1,2\n3\n", {"header": False}, [["1", "2"], ["3"]]),
        ("a.csv", "Report\n\na;b\n1;2\n", {"skip_rows": 2}, [{"a": "1", "b": "2"}]),
        ("a.dat", "a\tb\n1\t2\n", {"delimiter": r"\t"}, [{"a": "1", "b": "2"}]),
        ("a.json", " [ ] ", {}, []),
        ("a.json", f"[{10**30}, 1.5, null, Infinity]", {}, [10**30, 1.5, None, float("inf")]),
        ("a.json", '{"n":[0],"d":[{"item":[1,[2]]}],"z":1}', {"path_in_json": "d.0.item"}, [1, [2]]),
        ("a.json", '{"a":1}\n{\n"a":2\n}', {}, [{"a": 1}, {"a": 2}]),
        ("a.ndjson", f'{10**30}\n-Infinity\n"a\u2028b"', {}, [10**30, float("-inf"), "a\u2028b"]),
        ("a.log", " a \n\nb\x0cc", {}, ["a", "b\x0cc"]),
        ("a.csv", "a,b\nc--d----e\n", {"separator": "--"}, ["a,b\nc", "d", "e"]),
        ("a.txt", "a\0b\0", {"separator": r"\0"}, ["a", "b"]),
    ],
)
def test_reads(name, text, options, result, write):
    assert records(write(name, text), **options) == result


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.csv", "Report\nid,name\n1,a\n", {}, ":1: .*`skip_rows`"),
        ("a.csv", "Report\nid;name\n1;a\n", {}, ":1: .*`skip_rows`"),
        ("a.csv", "Report,\nid,name\n1,a\n", {}, ":2: .*`skip_rows`"),
        ("a.csv", "a,a\n1,2\n", {}, ":1: 2 columns are called 'a'"),
        ("a.csv", "a,,c\n1,2,3\n", {}, ":2: '2' is in column 2, which has no name"),
        ("a.csv", 'a,b\n"1\n1",2\n3\n', {}, ":4: this row has 1 of the 2 cells"),
        ("a.csv", "a,b\n1,2\n3,4,5\n", {}, ":3: '5' is in column 3"),
        ("a.csv", "a,b\n1,2\na,b\n", {}, ":3: the header is repeated"),
        ("a.csv", 'a,b\n1,2\n3,"x\n4,y\n', {}, ":3: a quote in this row is never closed"),
        ("a.csv", "a,b;c\n1,2;3\n", {}, "Set `delimiter`"),
        ("a.csv", "a", {"delimiter": "::"}, "one character"),
        ("a.csv", "a", {"sheet": "x"}, "`sheet` does not apply"),
        ("a.csv", "a", {"format": "cvs"}, "Did you mean 'csv'"),
        ("a.csv", "a", {"encoding": "hex"}, "unknown `encoding`"),
        ("a.json", '[{"a":1},\n{"a"', {}, ":2: the JSON ends too early"),
        ("a.json", "[1,\n2,\n]", {}, ":3: not valid JSON"),
        ("a.json", "[1]\n[2]", {}, ":2: .*`format`"),
        ("a.json", "[" * 100_000, {}, "nested too deeply"),
        ("a.json", '{"data":{"users":[1]}}', {}, r"`path`.*data\.users"),
        ("a.json", '{"users":[1]}', {"path_in_json": "user"}, "Did you mean 'users'"),
        ("a.json", '{"users":1}', {"path_in_json": "users"}, "a number, not to an array"),
        ("a.jsonl", "1\n\n2 3\n", {}, ":3: .*not one JSON value"),
        ("a.jsonl", "[\n1\n]\n", {}, ":1: .*`format`"),
        ("a.ion", "{a:1}\n{a:", {}, "value 2 is not valid Ion"),
    ],
)
def test_refuses(name, text, options, message, write):
    with pytest.raises(SourceError, match=message):
        records(write(name, text), **options)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_json_array_is_not_cut_inside_a_member(indent, write):
    members = [{"n": n, "s": '},{"x":"],', "in": [{"a": n}, {"b": 1.5e300}]} if n % 50 else n for n in range(6000)]
    text = json.dumps({"before": members[:9], "rows": members, "after": members}, indent=indent)
    assert records(write("a.json", text), path_in_json="rows") == members


def test_a_fault_deep_in_a_file_has_its_line(write):
    with pytest.raises(SourceError, match=":40002: "):
        records(write("a.csv", "a,b\r\n" + "1,2\r\n" * 40_000 + "1\r\n"))
    with pytest.raises(SourceError, match=":40002: "):
        records(write("a.json", "[\n" + '{"a":1},\n' * 40_000 + "oops]"))


def test_a_workbook_keeps_its_types(tmp_path):
    row = [7, 1.5, "007", False, None, dt.date(2024, 3, 1), dt.datetime(2024, 3, 1, 8, 30), "#N/A"]
    path = workbook(tmp_path / "a.xlsx", empty=[], data=[[], list("abcdefgh"), row, [], [0]])
    first, second = records(path)
    assert [(type(cell), cell) for cell in first.values()] == [(type(cell), cell) for cell in row]
    assert second == dict.fromkeys("abcdefgh") | {"a": 0}


def test_an_ambiguous_workbook_names_the_option(tmp_path):
    path = workbook(tmp_path / "a.xlsx", one=[["a"], [1]], two=[[], ["Report"], ["a", "b"], [2, 3]])
    with pytest.raises(SourceError, match=r"one, two\. Set `sheet`"):
        records(path)
    with pytest.raises(SourceError, match="Did you mean 'two'"):
        records(path, sheet="twoo")
    with pytest.raises(SourceError, match=r":3: .*`skip_rows`"):
        records(path, sheet="two")
    assert records(path, sheet=2, skip_rows=2) == [{"a": 2, "b": 3}]


def test_ion_values_become_plain_values(write):
    text = """{a:12.50,b:2.5e-1,c:2024-03-01,d:2024-03-01T08:00:00.000Z,e:LocalDateTime::"2024-03-01T08:00:00",
        f:{{YQ==}},g:null.int,h:word,'i j':(1),k:x::true,l:x::{m:y::3}}"""
    moment = dt.datetime(2024, 3, 1, 8)
    plain = [Decimal("12.50"), 0.25, moment.date(), moment.replace(tzinfo=dt.UTC), moment, b"a", None, "word", [1]]
    (record,) = records(write("a.ion", text))
    assert repr(list(record.values())) == repr([*plain, True, {"m": 3}])


def test_a_glob_gives_sorted_files_and_no_folders(tmp_path):
    folder = tmp_path / "in [1]"
    (folder / "sub.txt").mkdir(parents=True)
    for name in ("b.txt", "a.txt", "sub.txt/c.txt", "d.csv"):
        (folder / name).write_text("xy")
    found = flat(read_glob("**/*.txt", folder))
    assert [(file.name, file.size) for file in found] == [("a.txt", 2), ("b.txt", 2), ("c.txt", 2)]
    assert flat(read_glob("*.none", folder)) == []


def test_an_iterable_is_read_lazily_and_untouched():
    assert next(read_iterable(count()).chunks) == list(range(1000))
    assert flat(read_iterable([thing := object()])) == [thing]


def test_a_frame_gives_its_flat():
    class Frame:
        columns = ("a",)

        def to_dicts(self):
            return [{"a": 1}]

    assert flat(read_iterable(Frame())) == [{"a": 1}]


@pytest.mark.parametrize(
    ("levels", "record"),
    [
        ({None: 7}, {"a": 1}),
        ({"id": 7}, {"id": 7, "a": 1}),
        ({None: "mean"}, {"index": "mean", "a": 1}),
        ({"year": 2031, "town": "Leeds"}, {"year": 2031, "town": "Leeds", "a": 1}),
        ({"a": 1}, {"a": 1}),
        ({"a": "x"}, {"index.a": "x", "a": 1}),
    ],
)
def test_the_keys_in_the_index_of_a_pandas_frame_become_columns(levels, record):
    import pandas

    index = pandas.MultiIndex.from_tuples([tuple(levels.values())], names=list(levels))
    frame = pandas.DataFrame({"a": [1]}, index=index if len(levels) > 1 else index.get_level_values(0))
    assert [list(each.items()) for each in flat(read_iterable(frame))] == [list(record.items())]
