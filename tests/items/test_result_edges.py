"""Result files with awkward values: colliding names, rare types, lazy lists, and what a kill left behind."""

import datetime as dt
import json
from decimal import Decimal
from itertools import chain

import openpyxl
import pytest

from fanfold.errors import DataError
from fanfold.sinks import result_lines, write_results
from fanfold.sources import Layout, read_file
from fanfold.values import File, LazyList, Row, to_text

TABLES = ["csv", "tsv", "parquet", "xlsx"]
SUCCESS = {"state": "success", "error": ""}


class Stored(LazyList):
    def __init__(self, members):
        self.members = members

    def __len__(self):
        return len(self.members)

    def __getitem__(self, index):
        return self.members[index]


def succeeded(*pairs):
    return [Row(index, item, "success", result, None) for index, (item, result) in enumerate(pairs)]


def save(path, rows, columns=None, **options):
    write_results(path, lambda: [[], *([row] for row in rows)], Layout(columns=columns), **options)
    return list(chain.from_iterable(read_file(path).chunks))


def as_text(records):
    return [{name: to_text(value) for name, value in record.items()} for record in records]


@pytest.fixture(params=TABLES)
def table(request, tmp_path):
    return tmp_path / "new [1]" / f"out.{request.param}"


def test_a_table_has_source_columns_then_result_fields_then_the_outcome(table):
    rows = [
        Row(0, {"id": "007", "name": ' Ø,"\n'}, "failed", None, "exit status 3"),
        Row(1, {"id": "8", "name": "b"}, "success", {"plan": "pro", "tags": ["a", {"b": 1}]}, None),
    ]
    first, second = as_text(save(table, rows, ["name", "id"]))
    assert list(first) == ["name", "id", "plan", "tags", "state", "error"]
    assert list(first.values()) == [' Ø,"\n', "007", "", "", "failed", "exit status 3"]
    assert list(second.values()) == ["b", "8", "pro", '["a",{"b":1}]', "success", ""]
    assert list(table.parent.iterdir()) == [table]


def test_colliding_names_lose_no_value(table):
    item, result = {"state": "a", "name": "b", "Name": "c"}, {"name": "d", "error": "e", "result.name": "f", "": "g"}
    (record,) = as_text(save(table, succeeded((item, result))))
    assert list(record.values()) == [*"abcdefg", "success", ""]
    assert (record["state"], record["result.name"], record["result.error"]) == ("a", "d", "e")
    assert record["fanfold.state"] == "success"


def test_plain_items_and_results_get_a_column_of_their_own(table):
    found = as_text(save(table, succeeded(("a", "b"), ({"item": "c"}, Stored([1])))))
    assert found == [
        {"item": "a", "item.item": "", "result": "b", **SUCCESS},
        {"item": "", "item.item": "c", "result": "[1]", **SUCCESS},
    ]


def test_a_reply_gives_its_status_and_fields_but_never_its_headers(table):
    reply = {"status": 200, "headers": {"set-cookie": "x"}, "text": "plain"}
    rows = succeeded(("a", reply | {"json": {"status": "ok"}}), ("b", reply | {"json": None}))
    found = as_text(save(table, rows, result_type="reply"))
    assert found == [
        {"item": "a", "status": "200", "result.status": "ok", "text": "", **SUCCESS},
        {"item": "b", "status": "200", "result.status": "", "text": "plain", **SUCCESS},
    ]


def test_a_batch_becomes_a_row_for_each_record(table):
    rows = [*succeeded((Stored(["a", "b"]), ["A", "B"]), (["c", "d"], ["x"])), Row(2, ["e"], "failed", None, "no")]
    found = [" ".join(record.values()).strip() for record in as_text(save(table, rows, batched=True))]
    assert found == ["a A success", "b B success", 'c ["x"] success', 'd ["x"] success', "e  failed no"]


@pytest.mark.parametrize("batched", [False, True])
def test_json_lines_hold_whole_rows(batched, tmp_path):
    rows = succeeded((Stored(list(range(1500))), [10**30, float("nan"), b"a", Decimal("1.5"), File.at(tmp_path)]))
    result = [10**30, None, "YQ==", 1.5, str(tmp_path)]
    line = {"index": 0, "item": list(range(1500)), "state": "success", "result": result, "error": None}
    assert save(tmp_path / "out.jsonl", rows, batched=batched) == [line] == [json.loads(result_lines(rows))]


def test_parquet_keeps_types_and_falls_back_to_text(tmp_path):
    moment = dt.datetime(2024, 3, 1, 8, 0, 0, 5)
    kept = [True, -(2**62), 10**30, float("inf"), Decimal("-0.05"), b"\xff", moment, moment.date(), moment.time()]
    first = dict(zip("abcdefghi", kept, strict=True)) | {"zoned": moment.replace(tzinfo=dt.UTC)}
    rows = succeeded((0, first | {"n": 1, "mixed": True, "huge": 10**40}), (1, {"n": 1.5, "mixed": 2, "huge": 1}))
    found = save(tmp_path / "out.parquet", rows)
    assert {name: found[0][name] for name in first} == first
    assert [(row["n"], row["mixed"], row["huge"]) for row in found] == [(1, "true", str(10**40)), (1.5, "2", "1")]


def test_a_workbook_keeps_types_and_holds_no_formula_link_or_markup(tmp_path):
    texts = ["=1+1", "http://example.com", "<r><t>x</t></r>", "007"]
    kept = [*texts, 7, 1.5, True, dt.datetime(2024, 3, 1, 8, 30)]
    as_texts = [2**53 + 1, float("nan"), dt.date(1850, 1, 1), dt.datetime(2024, 3, 1, tzinfo=dt.UTC)]
    save(path := tmp_path / "out.xlsx", succeeded(*((value, None) for value in [*kept, *as_texts, "😀" * 20_000])))
    sheet = openpyxl.load_workbook(path).active
    header, *cells, long = sheet["A"]
    assert [cell.value for cell in cells] == kept + list(map(to_text, as_texts))
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    assert long.value.endswith("😀… [cut: 20,000 characters in all]")
    assert header.font.bold
    assert sheet.freeze_panes == "A2"


def test_csv_defuses_formulas_unless_exact(tmp_path):
    formulas, numbers = ["=1+1", " @SUM(A1)", "-2+cmd|' /C calc'!A0", "+\nx!y", "\t=x"], ["-5", "+1.5e3", "a=b"]
    numbers += ["+44 20 7946 0958", "+1 (555) 010-0000", "-$5.00", "@ann", "- a note", "\tx", "-2+3"]
    rows = succeeded(*(({"=h": cell}, None) for cell in formulas + numbers))
    assert [row["'=h"] for row in save(tmp_path / "a.csv", rows)] == ["'" + cell for cell in formulas] + numbers
    assert [row["=h"] for row in save(tmp_path / "a.csv", rows, exact=True)] == formulas + numbers
    counts = [
        write_results(tmp_path / "a.csv", lambda: [rows], Layout(), exact=exact).escaped for exact in (False, True)
    ]
    assert counts == [len(formulas) + 1, 0]


@pytest.mark.parametrize("suffix", [*TABLES, "jsonl"])
def test_a_failed_write_leaves_the_old_file_and_the_next_clears_up(suffix, tmp_path):
    (path := tmp_path / f"out.{suffix}").write_text("old")
    with pytest.raises(DataError, match="type object"):
        save(path, succeeded((1, 2), (3, object())))
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]

    mode = path.stat().st_mode
    path.unlink()
    (left := tmp_path / f".{path.name}.partial").mkdir()
    (left / "draft").write_text("from a killed run")
    assert len(save(path, succeeded((1, 2)))) == 1
    assert [(file, file.stat().st_mode) for file in tmp_path.iterdir()] == [(path, mode)]
