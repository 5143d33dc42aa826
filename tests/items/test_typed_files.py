"""Files as people type or paste them: rows that may be no items, and slips of syntax."""

import csv

import openpyxl
import pytest
import xlsxwriter

from fanfold.errors import SourceError
from fanfold.items import read_file

BODY = "pens,4\nink,2.5\n"


@pytest.fixture
def read(tmp_path):
    def read(name, text=None, **options):
        if text is not None and name.endswith(".xlsx"):
            book = openpyxl.Workbook()
            for row in csv.reader(text.splitlines()):
                book.active.append(row)
            book.save(tmp_path / name)
        elif text is not None:
            (tmp_path / name).write_bytes(text.encode())
        return [record for chunk in read_file(tmp_path / name, **options).chunks for record in chunk]

    return read


@pytest.fixture(params=["a.csv", "a.xlsx"])
def table(request):
    return request.param


@pytest.mark.parametrize(
    ("text", "said", "leave_out", "keep"),
    [
        (f"part,kg\n{BODY}Total,6.5\n", ":4: .*totals", {"skip_footer": 1}, {"skip_footer": 0}),
        (f"part,kg\n{BODY}\nSUMME:,\n\n", ":5: .*totals", {"skip_footer": 1}, {"skip_footer": 0}),
        (f"part,kg\n,[kg]\n{BODY}", ":2: .*units", {"header_rows": 2}, {"header_rows": 1}),
    ],
)
def test_totals_and_units_are_refused_until_an_option_drops_or_keeps_them(read, table, text, said, leave_out, keep):
    with pytest.raises(SourceError, match=f"{said}.*`{next(iter(keep))}"):
        read(table, text)
    assert read(table, **leave_out) == [{"part": "pens", "kg": "4"}, {"part": "ink", "kg": "2.5"}]
    assert len(read(table, **keep)) == 3


@pytest.mark.parametrize("top", ["Our members\n", "Our members\n\n", "Members\n\n", "# from the shop\n# by Ada\n"])
def test_a_title_above_one_column_is_refused(read, table, top):
    with pytest.raises(SourceError, match=r":1: .*title.*`skip_rows`"):
        read(table, f"{top}mail\na@example.com\nb@example.com\n")
    assert read(table, skip_rows=top.count("\n")) == [{"mail": "a@example.com"}, {"mail": "b@example.com"}]


@pytest.mark.parametrize("text", ["1,a\n2,b\n", "Ada,a@example.com\nBo,b@example.com\n", "http://a/\nhttp://b/\n"])
def test_a_first_row_of_data_is_not_lost_as_a_header(read, table, text):
    with pytest.raises(SourceError, match=r":1: .*`header: false`"):
        read(table, text)
    assert (len(read(table, header=False)), len(read(table, header_rows=1))) == (2, 1)


@pytest.mark.parametrize(
    "text",
    [
        "firm,country,staff\nShell,UK,90\nTotal,France,100\n",
        "film,year\nAlien,1979\nTotal Recall,1990\n",
        f"part,kg\nTotal,1\n{BODY}",
        f"part,kg\nnibs,unknown\n{BODY}",
        f"part,kg\n,n/a\n{BODY}",
        "country,2030,2031\nPeru,1,2\nChad,3,4\n",
        "0,1\n5,6\n7,8\n",
        "First name\nAda\nBo\nTotal\n",
        "Zip code\nSW1A\n10001\n10002\n",
        "url\nbroken\nhttp://a/\nhttp://b/\n",
    ],
)
def test_rows_that_only_resemble_those_are_items(read, table, text):
    assert len(read(table, text)) == text.count("\n") - 1


def test_a_footer_that_fits_no_column_is_left_out_across_pages(read):
    with pytest.raises(SourceError, match=r":1000: .*`skip_footer`"):
        read("a.csv", "a,b\n" + "x,y\n" * 998 + "Printed today\nPage 1\nThe end\n")
    assert read("a.csv", skip_footer=3) == [{"a": "x", "b": "y"}] * 998


def test_formulas_that_were_never_calculated_are_not_read_as_empty_or_zero(read, tmp_path):
    with pytest.raises(SourceError, match=":4: the formula in B4"):
        read("a.xlsx", f"part,kg\n{BODY}All,=SUM(B2:B3)\n")
    assert len(read("a.xlsx", skip_footer=1)) == 2
    for name, values in {"zeros.xlsx": (0, 0), "given.xlsx": (0, 2)}.items():
        with xlsxwriter.Workbook(tmp_path / name) as book:
            (sheet := book.add_worksheet()).write(0, 0, "n")
            for row, value in enumerate(values, 1):
                sheet.write_formula(row, 0, "=1+1", None, value)
    with pytest.raises(SourceError, match="A2 was never calculated"):
        read("zeros.xlsx")
    assert read("given.xlsx") == [{"n": 0}, {"n": 2}]


def test_json_lines_that_are_one_array_of_maps_need_a_format(read):
    with pytest.raises(SourceError, match="only line is an array"):
        read("a.jsonl", '[{"a": 1}, {"a": 2}]\n')
    assert [len(read("a.jsonl", format=format)) for format in ("json", "jsonl")] == [2, 1]


def test_a_workbook_row_of_spaces_is_empty(read):
    assert read("a.xlsx", "a,b\n , \nx,y\n") == [{"a": "x", "b": "y"}]


def test_lines_lose_their_outer_spaces_unless_the_separator_is_given(read):
    assert read("a.txt", " a b \r\nc\u00a0\n\td\t\n") == ["a b", "c", "\td\t"]
    assert read("a.txt", "```\r\n a \n", separator="\\n") == ["```", " a "]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "ion", "txt"])
def test_a_markdown_fence_is_named_in_every_text_format(read, suffix):
    with pytest.raises(SourceError, match=r":1: .*Markdown code fence"):
        read(f"a.{suffix}", "```text\n[1]\n```\n")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[1, ]", "comma"),
        ('[{"a": 1,}]', "comma"),
        ("// mine\n[1]", "comment"),
        ("[1]\n```", "fence"),
        ("[\u201ca\u201d]", "curly"),
        ("[1,\u00a02]", "no-break"),
        ("[{'a': 1}]", "double quotes"),
        ("[None]", "null"),
        ('["C:\\docs"]', "backslash"),
    ],
)
def test_a_slip_in_json_is_named(read, name, text, said):
    with pytest.raises(SourceError, match=rf"\. .*{said}"):
        read(name, text)


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("a.ods", {}, "Save it as .xlsx"),
        ("a.jsonl", {"skip_footer": 1}, "does not apply"),
        ("a.csv", {"header": False, "header_rows": 2}, "contradict"),
    ],
)
def test_a_format_or_option_that_cannot_work_is_refused(read, name, options, said):
    with pytest.raises(SourceError, match=said):
        read(name, "a", **options)
