"""Files as people type or paste them: rows that may be no items, and slips of syntax."""

import csv

import openpyxl
import pytest
import xlsxwriter

from fanfold.errors import SourceError
from fanfold.sources import read_file, write_batch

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
        (f"part,kg\n{BODY}\nSUMME:,6.5\n\n", ":5: .*totals", {"skip_footer": 1}, {"skip_footer": 0}),
        (f"part,kg\n{BODY},6.5\n", ":4: .*totals", {"skip_footer": 1}, {"skip_footer": 0}),
        (f"part,kg\n,[kg]\n{BODY}", ":2: .*units", {"header_rows": 2}, {"header_rows": 1}),
    ],
)
def test_totals_and_units_are_refused_until_an_option_drops_or_keeps_them(read, table, text, said, leave_out, keep):
    with pytest.raises(SourceError, match=f"{said}.*`{next(iter(keep))}"):
        read(table, text)
    assert read(table, **leave_out) == [{"part": "pens", "kg": "4"}, {"part": "ink", "kg": "2.5"}]
    assert len(read(table, **keep)) == 3


@pytest.mark.parametrize("top", ["Our members\n\n", "Members\n\n", "# from the shop\n# by Ada\n"])
def test_a_title_above_one_column_is_refused(read, table, top):
    with pytest.raises(SourceError, match=r":1: .*title.*`skip_rows`"):
        read(table, f"{top}mail\na@example.com\nb@example.com\n")
    assert read(table, skip_rows=top.count("\n")) == [{"mail": "a@example.com"}, {"mail": "b@example.com"}]


@pytest.mark.parametrize(
    "text",
    [
        "1,a\n2,b\n",
        "0,Ada\n1,Bo\n",
        "0\n1\n",
        "1,unknown\n2,5\n",
        "Ada,a@example.com\nBo,b@example.com\n",
        "http://a/\nhttp://b/\n",
        "Ada,34\nBo,35\n",
        "Ada,0\nBo,1\n",
        "Ada,2031-01-02,34.5\nBo,2031-01-03,35\n",
        "Ada,1,34,180\nBo,2,51,165\n",
        "Alien,1979\nHeat,1995\n",
        "INV-001,open\nINV-002,paid\n",
        "Ada,n/a,$4.50\nBo,3,$12.00\n",
        "Ada,12 Mill Lane,34\nBo,3 Oak Road,35\n",
        "9b2f6c1e-0d4a-4c57-a1be-73e0c2f5d811,new\n5e0a77d3-b6c9-41f2-8d30-fa19b4e6c2a7,old\n",
    ],
)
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
        "Web site\nexample.com\nhttps://a.example\nhttps://b.example\n",
        "Order ID\nTBD\n1001\n1002\n",
        "# of seats\n4\n6\n",
        "zip,phone\nSW1A 1AA,\n10001,555\n10002,556\n",
        "version,date\nUnreleased,\n1.2.0,2031-01-01\n1.1.0,2030-01-01\n",
        "invoice,amount\nINV-1,\n1002,5\n1003,6\n",
        "pupil,maths,art\nAda,absent,absent\nBo,4,5\nCy,3,2\n",
        "firm,country\nShell,UK\nTotal,\n",
        "firm,revenue\nShell,380\nBP,240\nTotal,200\n",
        "film,oscars\nAlien,1\nHeat,0\nTotal Recall,1\n",
        "id,film\n1,Alien\n2,Heat\n3,Total Recall\n",
        "task,points\nFix login,2\nAdd export,3\nUpdate all pages,5\n",
        "word,count\nthe,30\ntotal,4\n",
        "name,n\nAda,1\nBo,2\nCy,3\n",
        "name,n\nAda,1\nBo,2\n,7\n",
        "style,36,38,40\ncoat,1,0,4\nskirt,2,2,9\n",
        "part,1,10,50,100,500\nnut,9,8,7,6,5\nbolt,19,18,17,16,15\n",
        "id,5,17\n1,2,3\n2,4,4\n",
        "region,2031-01-01,2031-01-02\nNorth,4,5\nSouth,6,7\n",
        "team,Q1,Q2\nred,1,2\nblue,3,4\n",
        "sex,0,1\nf,81,233\nm,468,109\n",
        "address1,address2\n1 Mill Lane,Flat 2\n3 Oak Road,Flat 4\n",
        ",name\n0,Ada\n1,Bo\n",
        ",0\n0,5\n1,6\n",
        '"","x"\n"1",5\n"2",6\n',
    ],
)
def test_rows_that_only_resemble_those_are_items(read, table, text):
    assert len(read(table, text)) == text.count("\n") - 1


@pytest.mark.parametrize("text", ["Firm name\r\r\nAcme\r\r\nGlobex\r\r\nInitech\r\r\n", "Full name\n\nAda\nBo\nCy\n"])
def test_empty_lines_do_not_make_a_title_of_a_name(read, text):
    assert len(read("a.csv", text)) == 3


def test_a_lone_row_of_data_is_not_an_empty_table(read, table):
    with pytest.raises(SourceError, match="looks like data"):
        read(table, "Ada,34.5\n")
    assert read(table, "line1,2031\n") == []


def test_several_units_are_refused_in_a_full_row(read, table):
    with pytest.raises(SourceError, match=r":2: .*'s' above numbers"):
        read(table, "time,speed,flow\ns,km/h,m3/s\n1,2,3\n2,4,5\n")


@pytest.mark.parametrize(
    "rows",
    [
        "A,1,EUR\nB,2,EUR\nTotal,3,EUR",
        'A,"1.200,50",x\nB,"0,25",x\nGesamtsumme,"1.200,75",',
        'A,"$1,200.50",x\nB,($200.00),x\nTotal due,"$1,000.50",',
        "A,33.3%,x\nB,33.3%,x\nC,33.3%,x\nAll,100%,",
        "A,2,x\n" * 999 + "Total,1998,",
        "A,2,x\n" * 2500 + "Total,5000,",
    ],
    ids=lambda rows: rows.rpartition("\n")[2],
)
def test_totals_are_known_by_their_sums(read, table, rows):
    with pytest.raises(SourceError, match="looks like totals"):
        read(table, f"name,amount,note\n{rows}\n")


def test_subtotals_are_refused_also_once_the_grand_total_is_left_out(read, table):
    text = "name,n\nA,1\nB,2\nNorth Total,3\nC,-1\nSubtotal,-1\nGrand total,2\n"
    for options in ({}, {"skip_footer": 1}, {"skip_footer": 3}):
        with pytest.raises(SourceError, match=r":4: .*subtotal.*`subtotals: true`"):
            read(table, text, **options)
    with pytest.raises(SourceError, match=r":7: .*looks like totals"):
        read(table, subtotals=True)
    assert len(read(table, subtotals=True, skip_footer=1)) == 5


def test_a_rule_under_the_header_is_no_item(read, table):
    with pytest.raises(SourceError, match=r":2: .*`header_rows: 2`"):
        read(table, f"part,kg\n----,--\n{BODY}")


def test_a_long_table_may_end_with_an_item_called_total(read):
    assert len(read("a.csv", "firm,staff\n" + "Acme,20\n" * 2500 + "Total,900\n")) == 2501


@pytest.mark.parametrize("mark", ["\t", "|"])
@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (['"Hello there', "Ok", 'bye"', "x"], "joins it with the rows up to line 4"),
        (['"Big Al" live', "Ok"], "not closed"),
        (['"Hello', "Ok"], "never closed"),
    ],
)
def test_a_table_without_quoting_is_refused_until_an_option_says_so(read, mark, cells, said):
    text = f"id{mark}text\n" + "".join(f"{id}{mark}{cell} \n" for id, cell in enumerate(cells)).replace('" \n', '"\n')
    with pytest.raises(SourceError, match=f":2: .*{said}.*`quotes: false`"):
        read("a.tsv", text)
    assert [row["text"] for row in read("a.tsv", quotes=False)] == cells


def test_line_breaks_in_quoted_cells_are_no_cause_for_doubt(read):
    assert read("a.tsv", 'a\tb\tc\n1\t"x\ny"\t"z\n"\n') == [{"a": "1", "b": "x\ny", "c": "z\n"}]
    assert read("a.csv", 'a,b\n1,"Mill Lane\nLeeds, UK"\n') == [{"a": "1", "b": "Mill Lane\nLeeds, UK"}]
    assert read("a.tsv", 'a\tb\n1\t"x\ny\tz"\n', quotes=True) == [{"a": "1", "b": "x\ny\tz"}]


@pytest.mark.parametrize("header", [True, False])
def test_a_batch_of_a_table_without_quoting_has_none(read, tmp_path, header):
    rows = read("a.tsv", text := 'a\tb\n"x\ty, "z"\n', quotes=False, header=header)
    layout = read_file(tmp_path / "a.tsv", quotes=False, header=header).layout
    assert write_batch(tmp_path / "batch", rows, layout).read_text() == text


def test_ragged_fills_short_rows_but_drops_no_cell(read):
    with pytest.raises(SourceError, match=r":2: .*`ragged: true`"):
        read("a.csv", "id,note,more\n1,a\n2,b,c\n")
    assert [row["more"] for row in read("a.csv", ragged=True)] == ["", "c"]
    with pytest.raises(SourceError, match=r":2: 'c' is in column 3(?!.*ragged)"):
        read("a.csv", "id,note\n1,b,c\n", ragged=True)


def test_ragged_keeps_a_note_beside_the_table(read, table):
    with pytest.raises(SourceError, match=r":3: .*`ragged: true` to call it column_3"):
        read(table, "id,name,\n1,a,\n2,b,call back\n")
    assert read(table, ragged=True)[1] == {"id": "2", "name": "b", "column_3": "call back"}


@pytest.mark.parametrize(
    "options",
    [
        {"skip_footer": 9},
        {"skip_footer": 3},
        {"skip_rows": 3},
        {"header_rows": 4},
        {"skip_footer": 4, "header": False},
        {"skip_rows": 4, "header": False},
    ],
)
def test_leaving_out_more_rows_than_there_are_is_refused(read, table, tmp_path, options):
    with pytest.raises(SourceError, match=f"too few rows for `{next(iter(options))}: "):
        read(table, f"part,kg\n{BODY}", **options)
    (tmp_path / table).write_bytes(b"")
    assert read(table, **options) == []


@pytest.mark.parametrize(("text", "options"), [("a\nb\n", {}), ("a;b", {"separator": ";"})])
def test_all_lines_may_be_skipped_but_no_more(read, text, options):
    assert read("a.txt", text, skip_rows=2, **options) == []
    with pytest.raises(SourceError, match="too few rows"):
        read("a.txt", skip_rows=3, **options)


def test_a_report_with_only_a_header_and_a_footer_has_no_items(read, table):
    assert read(table, "part,kg\nTotal,0\n", skip_footer=1) == []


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
        ("a.ods", {}, "not a readable workbook"),
        ("a.jsonl", {"skip_footer": 1}, "does not apply"),
        ("a.csv", {"header": False, "header_rows": 2}, "contradict"),
    ],
)
def test_a_format_or_option_that_cannot_work_is_refused(read, name, options, said):
    with pytest.raises(SourceError, match=said):
        read(name, "a", **options)
