"""Workbooks of each kind, written by other libraries: what is hidden, merged or formatted reads as it is shown."""

import datetime as dt
import tracemalloc
import zipfile

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf import number, opendocument, style, table, text
from python_calamine import CalamineWorkbook

from fanfold.errors import DataError, SourceError, UsageError
from fanfold.sinks import check_target, write_results
from fanfold.sources import Layout, read_file, write_batch
from fanfold.sources.workbooks import writer
from fanfold.values import Row

DATE_FORMATS = {dt.date: "yyyy-mm-dd", dt.datetime: "yyyy-mm-dd hh:mm", dt.time: "hh:mm"}


class Padded(int):
    """A number that its format shows with five digits."""


def write_xlsx(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows, hidden_rows, hidden_columns, merges in sheets:
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name.startswith("Secret") else "visible"
        for line, row in enumerate(rows, 1):
            sheet.row_dimensions[line].hidden = line in hidden_rows
            for column, value in enumerate(row, 1):
                cell = sheet.cell(line, column, value)
                if isinstance(value, Padded):
                    cell.number_format = "00000"
        for column in hidden_columns:
            sheet.column_dimensions["ABCDE"[column - 1]].hidden = True
        for top, left, bottom, right in merges:
            sheet.merge_cells(None, top, left, bottom, right)
    book.save(path)


def write_xls(path, sheets):
    book = xlwt.Workbook()
    for name, rows, hidden_rows, hidden_columns, merges in sheets:
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        sheet.visibility = int(name.startswith("Secret"))
        for top, left, bottom, right in merges:
            sheet.merge(top - 1, bottom - 1, left - 1, right - 1)
        for at, row in enumerate(rows):
            sheet.row(at).hidden = at + 1 in hidden_rows
            for column, value in enumerate(row):
                format = (DATE_FORMATS | {Padded: "00000"}).get(type(value), "General")
                sheet.write(at, column, value, xlwt.easyxf(num_format_str=format))
        for column in hidden_columns:
            sheet.col(column - 1).hidden = True
    book.save(path)


def ods_cell(value, **spans):
    if isinstance(value, bool):
        return table.TableCell(valuetype="boolean", booleanvalue=value)
    if isinstance(value, int | float):
        padded = {"stylename": "padded"} if isinstance(value, Padded) else {}
        return table.TableCell(valuetype="float", value=value, **padded, **spans)
    if isinstance(value, dt.date):
        return table.TableCell(valuetype="date", datevalue=value.isoformat())
    if isinstance(value, dt.time):
        return table.TableCell(valuetype="time", timevalue=f"PT{value:%HH%MM%SS}")
    cell = table.TableCell(**({} if value is None else {"valuetype": "string"}), **spans)
    for line in () if value is None else value.split("\n"):
        cell.addElement(text.P(text=line))
    return cell


def write_ods(path, sheets):
    book = opendocument.OpenDocumentSpreadsheet()
    (digits := number.NumberStyle(name="digits")).addElement(number.Number(decimalplaces=0, minintegerdigits=5))
    (secret := style.Style(name="secret", family="table")).addElement(style.TableProperties(display="false"))
    book.styles.addElement(digits)
    book.automaticstyles.addElement(secret)
    book.automaticstyles.addElement(style.Style(name="padded", family="table-cell", datastylename="digits"))
    for name, rows, hidden_rows, hidden_columns, merges in sheets:
        sheet = table.Table(name=name, **({"stylename": "secret"} if name.startswith("Secret") else {}))
        spans = {(t, c): {"numberrowsspanned": b - t + 1, "numbercolumnsspanned": r - c + 1} for t, c, b, r in merges}
        for column in range(1, 6):
            sheet.addElement(table.TableColumn(visibility="collapse" if column in hidden_columns else "visible"))
        for line, row in enumerate(rows, 1):
            sheet.addElement(cells := table.TableRow(visibility="filter" if line in hidden_rows else "visible"))
            for column, value in enumerate(row or [None], 1):
                cells.addElement(ods_cell(value, **spans.get((line, column), {})))
        sheet.addElement(rest := table.TableRow(numberrowsrepeated=1_000_000))  # as LibreOffice ends a sheet
        rest.addElement(table.TableCell(numbercolumnsrepeated=16_384))
        book.spreadsheet.addElement(sheet)
    book.save(str(path))


def sheet(*rows, name="Data", hidden_rows=(), hidden_columns=(), merges=()):
    return name, rows, hidden_rows, hidden_columns, merges


@pytest.fixture(params=[write_xlsx, write_xls, write_ods], ids=["xlsx", "xls", "ods"])
def book(request, tmp_path):
    def book(*sheets):
        request.param(path := tmp_path / f"a.{request.param.__name__.removeprefix('write_')}", sheets)
        return path

    return book


def read(path, **options):
    return [record for chunk in read_file(path, name="book", **options).chunks for record in chunk]


def test_values_keep_their_types_also_in_a_batch_and_under_another_name(book, tmp_path):
    row = [7, 1.5, "007", "a\nb & é", False, None, dt.date(2031, 3, 4), dt.datetime(2031, 3, 4, 5, 6), dt.time(8, 30)]
    path = book(sheet(list("abcdefghi"), row))
    assert repr(list(read(path)[0].values())) == repr(row)
    assert read(write_batch(tmp_path / "batch", read(path), read_file(path).layout)) == read(path)
    assert list(read(path.rename(tmp_path / "misnamed.xls"))[0].values()) == row


def test_hidden_rows_are_refused_until_an_option_settles_them(book):
    path, said = book(sheet(["name"], ["Ada"], ["Bo"], [], ["Cy"], hidden_rows={3, 4})), []
    with pytest.raises(SourceError, match=r"book:3: the sheet has 1 hidden row\. .*`hidden: skip`.*`hidden: keep`"):
        read(path)
    assert [row["name"] for row in read(path, hidden="keep", notify=said.append)] == ["Ada", "Bo", "Cy"]
    assert [row["name"] for row in read(path, hidden="skip", notify=said.append)] == ["Ada", "Cy"]
    assert said == ["book: left out 1 hidden row."]


@pytest.mark.parametrize("total", [["Total", 70], ["Total", 50], [None, 70]])
def test_totals_are_known_whether_or_not_they_include_hidden_rows(book, total):
    rows = ["name", "pay"], ["Ada", 10], ["Bo", 20], ["Cy", 40], total
    path = book(sheet(*rows, hidden_rows={3}))
    with pytest.raises(SourceError, match="book:5: the last row looks like totals"):
        read(path, hidden="skip")
    assert [row["name"] for row in read(path, hidden="skip", skip_footer=1)] == ["Ada", "Cy"]


def test_so_are_subtotals(book):
    rows = ["name", "pay"], ["Ada", 10], ["Bo", 20], ["Subtotal", 30], ["Cy", 40]
    with pytest.raises(SourceError, match="book:4: this row looks like a subtotal"):
        read(book(sheet(*rows, hidden_rows={3})), hidden="skip")
    assert len(read(book(sheet(*rows[:3], ["Total Recall", 7], hidden_rows={3})), hidden="skip")) == 2


def test_hidden_columns_that_hold_data_are_refused_too(book):
    path = book(sheet(["name", "pay"], ["Ada", 5], ["Bo", 6], hidden_columns={2, 4}, hidden_rows={3}))
    with pytest.raises(SourceError, match=r"1 hidden row and the hidden column B\. .*`hidden: skip_rows`"):
        read(path)
    assert read(path, hidden="skip") == [{"name": "Ada"}]
    assert read(path, hidden="skip_rows") == [{"name": "Ada", "pay": 5}]
    assert read(book(sheet(["name"], ["Ada"], hidden_columns={2}))) == [{"name": "Ada"}]


def test_a_hidden_sheet_is_read_only_by_name_and_never_passed_over_silently(book):
    secret, said = sheet(["n"], [1], name="Secret"), []
    assert read(path := book(sheet(["n"], [2]), secret), notify=said.append) == [{"n": 2}]
    assert said == ["book: read the sheet Data, and passed over what is hidden: Secret."]
    assert read(path, sheet="secret") == read(path, sheet=2) == [{"n": 1}]
    with pytest.raises(SourceError, match="only hidden sheets hold data: Secret"):
        read(book(sheet(), secret))
    with pytest.raises(SourceError, match="several sheets hold data: Data, More"):
        read(book(sheet(["n"], [2]), sheet(["n"], name="More")))


def test_a_merged_cell_gives_its_value_to_each_row_and_column(book):
    rows = ["team", "name", "am", "pm"], ["red", "Ada", "off"], [None, "Bo", "in", "out"], [None, "Cy", "in", "in"]
    path = book(sheet(*rows, merges=[(2, 1, 3, 1), (2, 3, 2, 4)], hidden_rows={2}))
    filled = [["red", "Ada", "off", "off"], ["red", "Bo", "in", "out"], [None, "Cy", "in", "in"]]
    assert [list(row.values()) for row in read(path, hidden="keep")] == filled
    assert [list(row.values()) for row in read(path, hidden="skip")] == filled[1:]


def test_merges_for_looks_add_no_item_and_no_column(book):
    rows = ["Report"], [], ["name", None, "town"], ["Ada", None, "Leeds"], []
    path, said = book(sheet(*rows, merges=[(1, 1, 1, 3), (3, 1, 3, 2), (4, 1, 5, 2), (4, 3, 5, 3)])), []
    assert read(path, notify=said.append) == [{"name": "Ada", "town": "Leeds"}]
    assert said == ["book:1: passed over the title 'Report'. The header is on line 3."]


def test_a_number_that_is_shown_with_zeros_is_that_text(book):
    rows = read(book(sheet(["zip", "n"], [Padded(2134), 2134], [Padded(90210), 5])))
    assert rows == [{"zip": "02134", "n": 2134}, {"zip": "90210", "n": 5}]


def test_a_workbook_that_is_cut_short_is_refused(book):
    path = book(sheet(["name"], ["Ada"]))
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(SourceError, match=r"Save it again|compress it again"):
        read(path)


@pytest.mark.parametrize(
    ("format", "value", "read_as"),
    [
        ("00000\\-0000", 21340001, "02134-0001"),
        ('"INV-"0000', 42, "INV-0042"),
        ("[Red]000;-000", 12345, "12345"),
        ("000", 1.5, 1.5),
        ("000", -1, -1),
        ("0.00", 3, 3),
        ("#,##0", 3, 3),
        ("00%", 1, 1),
        ('0 "days"', 3, 3),
        ("0.00E+00", 3, 3),
        ("General", 0.1 + 0.2, 0.3),
        ("[$-409]d-mmm-yy;@", 1, dt.date(1900, 1, 1)),
        ("yyyy-mm-dd", -365, dt.date(1898, 12, 30)),
        ("yyyy-mm-dd", 1e12, 10**12),
        ("[h]:mm", 1.5, dt.timedelta(hours=36)),
    ],
)
def test_excels_formats(tmp_path, format, value, read_as):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write(0, 0, value, book.add_format({"num_format": format}))
    assert repr(read(path, header=False)) == repr([[read_as]])


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_cells_read_as_another_reader_has_them(tmp_path, options):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx", options | {"default_date_format": "d/m/yy h:mm"}) as book:
        (sheet := book.add_worksheet()).write_rich_string(0, 0, "in ", book.add_format({"bold": True}), "runs", " ")
        for line in range(1, 1500):
            moment = dt.datetime(2031, 1, 1, 0, 0, 1) + dt.timedelta(seconds=line * 977)
            sheet.write_row(line, 0, [f" <{line}>\x07_x0041_😀", line + 0.25, moment, line % 2 == 0])
    theirs = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    assert read(path, header=False) == theirs.to_python(empty_as_none=True)


def test_a_sheet_with_prefixed_names_and_no_addresses(tmp_path):
    write_xlsx(tmp_path / "a.xlsx", [sheet(["a"])])
    cells = (
        '<x:c t="inlineStr"><x:is><x:t>日</x:t><x:rPh><x:t>ひ</x:t></x:rPh></x:is></x:c><x:c/><x:c><x:v>2</x:v></x:c>'
    )
    xmlns = 'xmlns:x="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    xml = f"<x:worksheet {xmlns}><x:sheetData><x:row>{cells}</x:row></x:sheetData></x:worksheet>"
    with zipfile.ZipFile(tmp_path / "a.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, xml if name.endswith("sheet1.xml") else old.read(name))
    assert read(tmp_path / "b.xlsx", header=False) == [["日", None, 2]]


def test_a_stray_space_in_the_last_row_costs_no_memory(tmp_path):
    names = [f"column {letter * 2}" for letter in map(chr, range(0x430, 0x430 + 60))]
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        (sheet := book.add_worksheet()).write_row(0, 0, names)
        sheet.write_row(1, 0, range(60))
        sheet.write("A1048576", " ")
    tracemalloc.start()
    try:
        assert read(path) == [dict(zip(names, range(60), strict=True))]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def save(path, *results):
    rows = [Row(index, index, "success", result, None) for index, result in enumerate(results)]
    return write_results(path, lambda: [rows], Layout())


def test_results_never_replace_a_workbook_of_several_sheets(tmp_path):
    write_xlsx(path := tmp_path / "a.xlsx", [sheet(["n"], name="Sheet1"), sheet(["n"], name="Sheet2")])
    before = path.read_bytes()
    with pytest.raises(UsageError, match=r"2 sheets \(Sheet1, Sheet2\)"):
        check_target(path)
    with pytest.raises(DataError, match="2 sheets"):
        save(path, 1)
    assert path.read_bytes() == before


def test_results_that_overflowed_into_a_second_sheet_can_be_saved_again(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_ROWS", 3)
    save(path := tmp_path / "a.xlsx", *"abc")
    save(path, *"xyz")
    assert read(path, sheet=2)[0]["result"] == "z"


def test_what_a_workbook_cannot_hold_is_counted(tmp_path):
    changes = save(tmp_path / "a.xlsx", "x" * 40_000, ["x" * 40_000], "x" * 30_000, dt.time(1, 2, 3, 4), dt.time(1))
    assert (changes.cut, changes.rounded, len(changes.notices("a.xlsx"))) == (2, 1, 2)
