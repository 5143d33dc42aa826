"""A batch file reads back equal in every layout, with its types."""

import datetime as dt
from itertools import chain

import duckdb
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.sources import Layout, batches_by_bytes, read_file, write_batch

quick = settings(max_examples=25)

text = st.text("a1é😀 ,;|\t\"'\\\r\n=-", max_size=6)
cells = st.lists(text, min_size=2, max_size=2).filter(lambda row: "".join(row).strip())
table = cells.map(lambda row: dict(zip(["id", "x;y, z"], row, strict=True)))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | text
plain = scalars | st.lists(scalars, max_size=2) | st.dictionaries(text, scalars, max_size=2)
moments = st.datetimes(timezones=st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=-5))]))
typed = plain | st.dates() | st.times() | moments | st.binary(max_size=4) | st.decimals(-99, 99, places=2)

CASES = {
    "csv": (Layout("csv", ["id", "x;y, z"]), table),
    "semicolons": (Layout("csv", ["id", "x;y, z"], delimiter=";"), table),
    "tsv": (Layout("tsv", ["id", "x;y, z"], delimiter="\t"), table),
    "one column": (Layout("csv", ["id"]), st.fixed_dictionaries({"id": text.filter(str.strip)})),
    "no header": (Layout("csv"), cells),
    "json": (Layout("json"), plain),
    "jsonl": (Layout("jsonl"), plain),
    "ion": (Layout("ion"), typed),
    "lines": (Layout("lines"), st.text("aé ,", min_size=1).filter(str.strip)),
    "separator": (Layout("lines", separator="<>"), text.filter(str.strip)),
}


def read_back(path, layout):
    separator = layout.separator if layout.format == "lines" else None
    source = read_file(path, format=layout.format, header=bool(layout.columns), separator=separator)
    return list(chain.from_iterable(source.chunks))


def sizes(spans, total):
    spans = list(spans)
    assert [index for span in spans for index in range(*span)] == list(range(total))
    assert all(start < stop for start, stop in spans)
    return [stop - start for start, stop in spans]


@pytest.mark.parametrize("case", CASES)
@quick
@given(data=st.data(), limit=st.integers(1, 90))
def test_batch_files_are_as_full_as_the_limit_allows_and_read_back_equal(case, tmp_path_factory, data, limit):
    layout, record = CASES[case]
    records = data.draw(st.lists(record, max_size=8))
    stem = tmp_path_factory.getbasetemp() / "batch.0"
    spans = list(batches_by_bytes(iter(records), layout, limit))
    sizes(spans, len(records))
    for start, stop in spans:
        path = write_batch(stem, records[start:stop], layout)
        assert path.stat().st_size <= limit or stop - start == 1
        assert read_back(path, layout) == records[start:stop]
        if stop < len(records):
            assert write_batch(stem, records[start : stop + 1], layout).stat().st_size > limit


def test_a_parquet_batch_has_the_types_of_its_source(tmp_path):
    source = tmp_path / "in.parquet"
    duckdb.sql(r"""
        SELECT 1::TINYINT AS "a ""b", 12345678901234567890.50::DECIMAL(30, 2) AS price, '-inf'::DOUBLE AS x,
            '\x00\xFF\x5Ca'::BLOB AS raw, DATE '2024-03-01' AS day, TIMESTAMPTZ '2024-03-01 08:00:00.5+02' AS moment,
            INTERVAL 90 MINUTE AS span, uuid() AS id, '{"a": 1}'::JSON AS doc, NULL::INT AS nothing, 0.1::FLOAT AS f,
            [{'b': '\xFF'::BLOB, 'd': 1.5}] AS nested, MAP {1: 'x'} AS lookup, TIME '08:30' AS clock, 'null' AS word
    """).write_parquet(str(source))
    layout = msgspec.json.decode(msgspec.json.encode(read_file(source).layout), type=Layout)
    records = read_back(source, layout)
    path = write_batch(tmp_path / "out" / "0", records, layout)
    assert read_back(path, layout) == records
    assert read_file(path).layout == layout
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("header", [True, False])
def test_a_workbook_batch_reads_back_equal(header, tmp_path):
    row = [2**53, 1.5, "=1+1", None, True, dt.date(2024, 3, 1), dt.datetime(2024, 3, 1, 8, 30), dt.time(8), " x "]
    layout = Layout("xlsx", list("abcdefghi") if header else None)
    records = [dict(zip("abcdefghi", row, strict=True)) if header else row] * 2
    assert read_back(write_batch(tmp_path / "0", records, layout), layout) == records
