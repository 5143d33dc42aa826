"""Reading files: every format, the ways people save them, and what is refused."""

import datetime as dt
import gzip
import json
from decimal import Decimal

import duckdb
import openpyxl
import pytest

from fanfold import sources
from fanfold.errors import SourceError
from fanfold.sources import ion, opened

RECORDS = [{"id": "007", "name": "Ørsted, A/S"}, {"id": "8", "name": 'two\n"lines"'}]
CLEAN = 'id,name\n007,"Ørsted, A/S"\n8,"two\n""lines"""\n'


def read(path, **options):
    return [record for chunk in sources.read_file(path, **options).chunks for record in chunk]


def saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet{number}")
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture(params=["csv", "tsv", "json", "jsonl", "ion", "parquet", "xlsx"])
def sample(request, tmp_path):
    path = tmp_path / f"rows.{request.param}"
    texts = {
        "csv": CLEAN,
        "tsv": 'id\tname\n007\tØrsted, A/S\n8\t"two\n""lines"""\n',
        "json": json.dumps(RECORDS, indent=2),
        "jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS),
        "ion": '{id:"007",name:"Ørsted, A/S"}\n{id:"8",name:"two\\n\\"lines\\""}\n',
    }
    if request.param == "parquet":
        duckdb.execute(f"COPY (SELECT unnest(?, recursive := true)) TO '{path}'", [RECORDS])
    elif request.param == "xlsx":
        workbook(path, [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)])
    else:
        saved(tmp_path, path.name, texts[request.param])
    return path


def test_every_format_gives_the_same_records(sample):
    assert read(sample) == RECORDS


def test_every_format_reads_compressed_and_with_a_name_in_capitals(sample, tmp_path):
    assert read(saved(tmp_path, f"{sample.name.upper()}.GZ", gzip.compress(sample.read_bytes()))) == RECORDS


def test_an_empty_file_has_no_records(sample):
    sample.write_bytes(b"")
    assert read(sample) == []


def test_a_file_that_is_cut_short_is_refused(sample):
    sample.write_bytes(sample.read_bytes()[:-6])
    with pytest.raises(SourceError, match=sample.name):
        read(sample)


def test_a_batch_file_reads_back_equal(sample, tmp_path):
    path = sources.write_batch(tmp_path / "batch", RECORDS[1:], sources.read_file(sample).layout)
    assert (path.suffix, read(path)) == (sample.suffix, RECORDS[1:])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid,name\r\n1,a\r\n2,b\r\n",
        "id,name\r1,a\r2,b",
        "id;name\n1;a\n2;b\n",
        "id\tname\n1\ta\n2\tb\n",
        "id|name\n1|a\n2|b\n",
        " id , name \n1, a\n2, b\n",
        "\n\nid,name\n\n1,a\n,\n  \n2,b\n\n\n",
        'id,name\n1 ,a \n"2" ,b  ',
        "id,name,\n1,a,\n2,b,\n",
        "sep=;\nid;name\n1;a\n2;b\n",
        '"id","name"\n"1","a"\n"2","b"\n',
    ],
)
def test_a_csv_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    assert read(saved(tmp_path, "rows.csv", text)) == [{"id": "1", "name": "a"}, {"id": "2", "name": "b"}]


def test_quoted_spaces_stay_even_in_a_cell_that_spans_buffers(tmp_path):
    long = "a ,b \n" * 30_000
    assert read(saved(tmp_path, "a.csv", f'x,y\n5" ," {long}"\n')) == [{"x": '5"', "y": f" {long}"}]


def test_one_column_is_not_split_by_accident(tmp_path):
    urls = ["https://example.com/a;b", "https://example.com/c|d", "https://example.com/e"]
    assert read(saved(tmp_path, "rows.csv", "\n".join(["url", *urls]))) == [{"url": url} for url in urls]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Quarterly report\nid,name\n1,a\n2,b\n", r"a.csv:1: .*skip_rows"),
        ("a.csv", "id,id\n1,2\n", r"a.csv:1: 2 columns are called 'id'"),
        ("a.csv", "id,name\n1,a\n2\n", r"a.csv:3: this row has 1 of the 2 cells"),
        ("a.csv", "id,name\n1,a\n2,b,c\n", r"a.csv:3: 'c' is in column 3"),
        ("a.csv", 'id,name\n1,"a\n2,b\n', r"a.csv:2: a quote .* never closed"),
        ("a.csv", "id,name\n1,a\nid,name\n2,b\n", r"a.csv:3: the header is repeated"),
        ("a.csv", "id,name\n1,a\n2,Ørsted\n".encode("cp1252"), r"a.csv:3: .*`encoding`"),
        ("a.csv", "id,name\n1,a\n".encode("utf-16"), r"`encoding`"),
        ("a.jsonl", '{"id": 1}\n{"id": \n', r"a.jsonl:2: .*not one JSON value"),
        ("a.json", '{"data": {"rows": [1]}}', r"`path` .*data.rows"),
        ("a.json", "[1,\n2,\nnope]", r"a.json:3: not valid JSON"),
        ("a.csv.gz", "id,name\n", r"not a whole gzip file"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(SourceError, match=message):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "content", "options", "records"),
    [
        ("a.csv", "Title\nid,n\n1,2\n", {"skip_rows": 1}, [{"id": "1", "n": "2"}]),
        ("a.csv", "1,2\n3,4\n", {"header": False}, [["1", "2"], ["3", "4"]]),
        ("a.csv", "n\nØ\n".encode("cp1252"), {"encoding": "cp1252"}, [{"n": "Ø"}]),
        ("a.json", '{"a": {"b": [1, 2]}}', {"path_in_json": "a.b"}, [1, 2]),
        ("a.txt", "x;y;z\n", {"separator": ";"}, ["x", "y", "z"]),
        ("a.log", "x\r\n\r\ny\x0cz\n", {}, ["x", "y\x0cz"]),
        ("a.jsonl", f"{2**70}\n", {}, [2**70]),
    ],
)
def test_options_settle_it(tmp_path, name, content, options, records):
    assert read(saved(tmp_path, name, content), **options) == records


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.txt"])
def test_a_record_over_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(opened, "MAX_VALUE_BYTES", 1 << 16)
    with pytest.raises(SourceError, match="a record is larger"):
        read(saved(tmp_path, name, '["' * (name == "a.json") + "x" * (1 << 22)))


def test_a_json_array_larger_than_any_buffer_is_read_whole(tmp_path):
    records = [{"n": n, "text": '},{"' * (n % 7)} for n in range(20_000)]
    assert read(saved(tmp_path, "a.json", json.dumps(records))) == records


def test_a_workbook_keeps_numbers_and_dates(tmp_path):
    row = [7, 1.5, dt.date(2031, 3, 4), dt.datetime(2031, 3, 4, 5, 6), True, None, "007"]
    [record] = read(workbook(tmp_path / "a.xlsx", [list("abcdefg"), row]))
    assert [(value, type(value)) for value in record.values()] == [(value, type(value)) for value in row]


def test_of_several_sheets_one_must_be_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["n"], [1]], [["n"], [2]])
    with pytest.raises(SourceError, match=r"Sheet1, Sheet2\. Set `sheet`"):
        read(path)
    assert read(path, sheet="sheet2") == [{"n": 2}]


def test_a_missing_file_names_its_likely_neighbour(tmp_path):
    saved(tmp_path, "users.csv", CLEAN)
    with pytest.raises(SourceError, match=r"Did you mean 'users\.csv'"):
        read(tmp_path / "user.csv")


def test_ion_keeps_its_types():
    value = {
        "unit price": Decimal("12.50"),
        "ratio": 0.25,
        "day": dt.date(2031, 3, 4),
        "at": dt.datetime(2031, 3, 4, 8, tzinfo=dt.UTC),
        "local": dt.datetime(2031, 3, 4, 8),
        "bytes": b"\0",
        "null": [None, True],
    }
    assert ion.dumps(value).startswith("{'unit price':12.50,ratio:2.5e-1,day:2031-03-04,at:2031-03-04T08:00:00.000Z,")
    assert ion.loads_all(ion.dumps(value)) == [value]


@pytest.mark.parametrize(
    ("head", "format"),
    [(b'{"a": 1}\n{"a": 2}\n', "jsonl"), (b"[\n 1", "json"), (b"[1, 2]\n", "json"), (b"[INFO] up\n", "lines")],
)
def test_a_pipe_is_known_by_its_first_bytes(head, format):
    assert sources.guess_format(head) == format
