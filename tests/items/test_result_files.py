"""Writing results: every row and every value arrives, and none becomes a formula."""

import csv
import datetime as dt
import os
from decimal import Decimal

import duckdb
import openpyxl
import pytest

from fanfold import sinks, sources
from fanfold.errors import DataError, UsageError
from fanfold.sources.workbooks import writer
from fanfold.values import Row

TABLES = ["csv", "tsv", "parquet", "xlsx"]


def write(path, rows, columns=None, **options):
    sinks.write_results(path, lambda: [rows], sources.Layout(columns=columns), **options)
    return [record for chunk in sources.read_file(path).chunks for record in chunk]


def succeeded(*results):
    return [Row(index, {"id": str(index)}, "success", result, None) for index, result in enumerate(results)]


@pytest.mark.parametrize("suffix", TABLES)
def test_a_table_has_the_sources_columns_the_results_fields_and_every_row(tmp_path, suffix):
    rows = [
        Row(0, {"id": "007", "state": "Ohio"}, "failed", None, "no"),
        Row(1, {"id": "8", "state": "Utah"}, "success", {"id": "x", "tags": ["a"]}, None),
    ]
    table = [{key: value or None for key, value in row.items()} for row in write(tmp_path / f"o.{suffix}", rows)]
    assert table == [
        {"id": "007", "state": "Ohio", "result.id": None, "tags": None, "fanfold.state": "failed", "error": "no"},
        {"id": "8", "state": "Utah", "result.id": "x", "tags": '["a"]', "fanfold.state": "success", "error": None},
    ]


@pytest.mark.parametrize("suffix", TABLES)
def test_no_rows_give_a_header(tmp_path, suffix):
    assert write(path := tmp_path / f"o.{suffix}", [], ["id"]) == []
    assert sources.read_file(path).layout.columns == ["id", "state", "error"]


def test_a_reply_gives_its_status_and_fields_but_never_its_headers(tmp_path):
    reply = {"status": 200, "headers": {"set-cookie": "x"}, "text": "…", "json": {"plan": "pro"}}
    assert list(write(tmp_path / "o.csv", succeeded(reply), result_type="reply")[0]) == [
        "id",
        "status",
        "plan",
        "state",
        "error",
    ]


def command(stdout, stderr="", exit_code=0):
    return {"stdout": stdout, "stderr": stderr, "exit_code": exit_code, "files": []}


def test_a_command_gives_what_it_printed_without_the_last_line_break(tmp_path):
    assert write(tmp_path / "o.csv", succeeded(command("a\n b \n"), command("")), result_type="command") == [
        {"id": "0", "stdout": "a\n b ", "state": "success", "error": ""},
        {"id": "1", "stdout": "", "state": "success", "error": ""},
    ]


def test_a_commands_other_fields_are_columns_once_a_row_has_something_in_them(tmp_path):
    table = write(tmp_path / "o.csv", succeeded(command("a"), command("", "odd\n", 1)), result_type="command")
    assert [list(row.values())[1:-2] for row in table] == [["a", "", "0"], ["", "odd", "1"]]


@pytest.mark.parametrize("suffix", TABLES)
def test_a_field_that_first_appears_on_a_late_page_gets_its_column(tmp_path, suffix):
    rows = succeeded({"a": "1", "b": "2"}, {"a": "3", "b": "4"}, {"a": "5", "c": "6"}, {"d": "7"})
    sinks.write_results(path := tmp_path / f"o.{suffix}", lambda: ([row] for row in rows), sources.Layout())
    table = [record for chunk in sources.read_file(path).chunks for record in chunk]
    assert [{key: row[key] for key in "abcd" if row[key]} for row in table] == [row.result for row in rows]


def test_rows_with_the_same_fields_are_read_once_but_for_the_first_page(tmp_path):
    served = []

    def pages():
        for row in succeeded(*range(4)):
            served.append(row.index)
            yield [row]

    sinks.write_results(tmp_path / "o.csv", pages, sources.Layout())
    assert served == [0, 0, 1, 2, 3]


def test_a_workbook_gives_a_spreadsheet_nothing_to_round(tmp_path):
    midnight = dt.datetime(2031, 3, 4, 23, 59, 59, 999_999)
    table = write(path := tmp_path / "o.xlsx", succeeded(10**15 - 1, 10**15 + 1, midnight))
    assert [row["result"] for row in table] == [10**15 - 1, str(10**15 + 1), midnight.replace(microsecond=999_000)]
    assert openpyxl.load_workbook(path).active["B2"].number_format == "0"


def test_a_batch_gives_a_row_for_each_record(tmp_path):
    rows = [Row(0, [{"id": "a"}, {"id": "b"}], "success", [1, 2], None), Row(1, [{"id": "c"}], "failed", None, "no")]
    table = write(tmp_path / "o.csv", rows, batched=True)
    assert [list(row.values()) for row in table] == [
        ["a", "1", "success", ""],
        ["b", "2", "success", ""],
        ["c", "", "failed", "no"],
    ]


def test_parquet_keeps_types_and_mixed_columns_become_text(tmp_path):
    result = {"n": 2**62, "x": 0.5, "d": Decimal("1.10"), "day": dt.date(2031, 3, 4), "b": b"\0", "ok": True}
    write(path := tmp_path / "o.parquet", succeeded(result | {"mixed": 1}, result | {"mixed": "a"}))
    assert duckdb.execute("SELECT * EXCLUDE (id, state, error) FROM read_parquet(?)", [str(path)]).fetchall() == [
        (*result.values(), "1"),
        (*result.values(), "a"),
    ]


RISKY = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+f(3)", "\t=1", "-5", "+1.5"]


def test_a_csv_defuses_formulas_unless_it_is_exact(tmp_path):
    def cells(**options):
        sinks.write_results(path := tmp_path / "o.csv", lambda: [succeeded(*RISKY)], sources.Layout(), **options)
        with path.open(newline="") as file:
            return [row["result"] for row in csv.DictReader(file)]

    assert cells() == ["'" + text for text in RISKY[:5]] + RISKY[5:]
    assert cells(exact=True) == RISKY


def test_a_workbook_holds_text_as_text_and_loses_nothing_silently(tmp_path):
    write(path := tmp_path / "o.xlsx", succeeded(*RISKY, "https://example.com", 2**60, "x" * 40_000))
    cells = [row[1] for row in openpyxl.load_workbook(path).active.iter_rows(min_row=2)]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    assert cells[-2].value == str(2**60)
    assert cells[-1].value.endswith("[cut: 40,000 characters in all]")


@pytest.mark.parametrize(
    "text", ["a<b>&amp;]]>", " padded ", "tab\tand\r\nlines", "bell\x07\x00", "_x0041_x0042_", "_x0041\x01", "\uffff"]
)
def test_text_that_xml_would_change_reads_back_from_a_workbook(tmp_path, text):
    assert [row["result"] for row in write(tmp_path / "o.xlsx", succeeded("plain", text))] == ["plain", text]


def test_a_workbook_shows_dates_and_times_as_such_and_states_its_size(tmp_path):
    values = [dt.datetime(2024, 3, 1, 8, 30, 15), dt.date(1901, 1, 1), dt.time(23, 59, 59), dt.timedelta(hours=30)]
    path = tmp_path / "o.xlsx"
    assert [row["result"] for row in write(path, succeeded(*values))] == values
    book = openpyxl.load_workbook(path, read_only=True)  # which relies on the stated size
    shown = [row[1].number_format for row in book.active.iter_rows(min_row=2)]
    assert shown == ["yyyy-mm-dd hh:mm:ss", "yyyy-mm-dd", "hh:mm:ss", "[h]:mm:ss"]
    assert book.active.calculate_dimension() == "A1:D5"
    book.close()


def test_rows_beyond_a_sheet_go_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_ROWS", 3)
    sinks.write_results(path := tmp_path / "o.xlsx", lambda: [succeeded(0, 1, 2)], sources.Layout())
    assert [[row[1] for row in sheet.values] for sheet in openpyxl.load_workbook(path)] == [
        ["result", 0, 1],
        ["result", 2],
    ]


@pytest.mark.parametrize("suffix", ["jsonl", *TABLES])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    (path := tmp_path / f"o.{suffix}").write_text("old")

    def pages():
        yield succeeded(1)
        raise OSError(28, "No space left on device")

    with pytest.raises(DataError, match="No space left"):
        sinks.write_results(path, pages, sources.Layout())
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", [path.name])


@pytest.mark.parametrize(
    ("name", "message"), [("o.docx", "ends in one of"), (".", "is a folder"), ("file/o.csv", "not a folder")]
)
def test_a_place_that_cannot_be_written_is_refused_early(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=message):
        sinks.check_target(tmp_path / name)
