"""Conversions between Ion and JSON, CSV, Parquet and workbooks. Each streams, on a thread."""

import codecs
import csv
import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fanfold import sources, units
from fanfold.errors import DataError, Position, SourceError
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import dates, to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread, in_zone, stored, write_ion
from fanfold.plan import Action
from fanfold.sources.source import chunked
from fanfold.tasks import Context
from fanfold.values import MAX_VALUE_BYTES, Scope, to_json, type_name

Given = dict[str, Any]
Setting = tuple[Callable[[Any], Any], Any]  # a parser and a default


def _charset(value: Any) -> str:
    try:
        return codecs.lookup(to_text(value)).name
    except LookupError:
        raise ValueError(f"{value!r} is not a known charset.") from None


def _character(value: Any) -> str:
    if len(text := to_text(value).replace("\\t", "\t")) != 1 or text in "\r\n":
        raise ValueError(f"it is one character, not {value!r}.")
    return text


_QUOTING: dict[str, Any] = {"ALWAYS": csv.QUOTE_ALL, "REQUIRED": csv.QUOTE_MINIMAL, "NON_NUMERIC": csv.QUOTE_NONNUMERIC}
_ZONE: dict[str, Setting] = {"timeZoneId": (units.zone, dt.UTC)}
_CSV: dict[str, Setting] = {
    "header": (boolean, True),
    "fieldSeparator": (_character, ","),
    "textDelimiter": (_character, '"'),
}


def _conversion(
    spec: Spec, convert: Callable[[Given, Path], int], suffix: Callable[[Given], str], **own: Setting
) -> Action:
    own["charset"] = (_charset, "utf-8")
    spec.takes("from", *own)

    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        path = context.new_folder() / f"converted{suffix(given)}"
        try:
            size = await in_thread(context, convert, given | {"log": context.log}, path)
        except UnicodeError as error:
            raise SourceError(f"the text does not fit `charset`: {error}.", Position(given["from"].name)) from None
        return {"uri": storage.uri_of(scope, path), "size": size}

    return spec.effect(perform, {"from": stored(spec, "from")} | {key: spec.setting(key, *own[key]) for key in own})


def _chunks(given: Given, format: str, encoding: str | None = None) -> Iterator[list[Any]]:
    return sources.read_file(given["from"].path(), format=format, encoding=encoding, name=given["from"].name).chunks


def _ion_records(given: Given) -> Iterator[Any]:
    return chain.from_iterable(in_zone(chunk, given["timeZoneId"]) for chunk in _chunks(given, "ion"))


def json_to_ion(spec: Spec) -> Action:
    def convert(given: Given, path: Path) -> int:
        return write_ion(path, _chunks(given, "jsonl" if given["newLine"] else "json", given["charset"]))

    return _conversion(spec, convert, lambda given: ".ion", newLine=(boolean, True))


def ion_to_json(spec: Spec) -> Action:
    def convert(given: Given, path: Path) -> int:
        count, lines = 0, given["newLine"]
        with path.open("w", encoding=given["charset"], newline="") as file:
            file.write("" if lines else "[")
            for count, record in enumerate(_ion_records(given), 1):
                text = to_json(record).decode()
                file.write(f"{text}\n" if lines else f",{text}" if count > 1 else text)
            file.write("" if lines else "]")
        return count

    return _conversion(
        spec, convert, lambda given: ".jsonl" if given["newLine"] else ".json", newLine=(boolean, True), **_ZONE
    )


def json_to_jsonl(spec: Spec) -> Action:
    def convert(given: Given, path: Path) -> int:
        count = 0
        with path.open("w", encoding=given["charset"], newline="") as file:
            for chunk in _chunks(given, "json", given["charset"]):
                count += len(chunk)
                file.writelines(f"{to_json(record).decode()}\n" for record in chunk)
        return count

    return _conversion(spec, convert, lambda given: ".jsonl")


def parquet_to_ion(spec: Spec) -> Action:
    return _conversion(spec, lambda given, path: write_ion(path, _chunks(given, "parquet")), lambda given: ".ion")


def excel_to_ion(spec: Spec) -> Action:
    from fanfold.sources.workbooks import sheet_names

    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        def convert() -> dict[str, int]:
            source = Path(given["from"].path())
            counts: dict[str, int] = {}
            if not (names := sheet_names(source)):
                raise SourceError("it is no xlsx workbook.", Position(given["from"].name))
            for name in (name for name in names if name in (given["sheetsTitle"] or names)):
                how = {"sheet": name, "header": given["header"], "skip_rows": given["skipRows"], "subtotals": True}
                sheet = sources.read_file(source, format="xlsx", name=given["from"].name, hidden="keep", **how)
                counts[name] = write_ion(folder / f"{len(counts)}.ion", sheet.chunks)
            return counts

        folder = context.new_folder()
        counts = await in_thread(context, convert)
        uris = {name: storage.uri_of(scope, folder / f"{place}.ion") for place, name in enumerate(counts)}
        return {"uris": uris, "size": sum(counts.values())}

    own: dict[str, Setting] = {
        "sheetsTitle": (properties.texts, []),
        "header": (boolean, True),
        "skipRows": (units.whole, None),
    }
    spec.takes("from", "skipEmptyRows", *own)
    return spec.effect(perform, {"from": stored(spec, "from")} | {key: spec.setting(key, *own[key]) for key in own})


def ion_to_excel(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        named = given["from"] if isinstance(given["from"], dict) else {given["sheetsTitle"]: given["from"]}
        sheets = {title: storage.find(scope, uri, f"{spec.position('from')}: from") for title, uri in named.items()}
        path = context.new_folder() / "converted.xlsx"
        return {"uri": storage.uri_of(scope, path), "size": await in_thread(context, _write_book, path, sheets, given)}

    own: dict[str, Setting] = {"sheetsTitle": (to_text, "Sheet"), "header": (boolean, True), **_ZONE}
    spec.takes("from", "styles", "charset", *own).need("from")
    return spec.effect(perform, {"from": spec.value("from")} | {key: spec.setting(key, *own[key]) for key in own})


def _write_book(path: Path, sheets: dict[str, storage.Stored], given: Given) -> int:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import XlsxWriterException

    def put(sheet: Any, row: int, values: Iterable[Any]) -> None:
        for column, value in enumerate(values):
            is_exact = type(value) in (int, float, Decimal) and math.isfinite(value) and abs(value) < 10**15
            if isinstance(value, dt.date):
                fault = sheet.write_datetime(row, column, value, styles[type(value) is dt.date])
            elif is_exact or value is None or isinstance(value, bool):
                fault = sheet.write(row, column, value)
            else:
                fault = sheet.write_string(row, column, to_text(value))
            if fault:
                raise DataError(
                    f"row {row + 1} does not fit a sheet: it has 1,048,576 rows, and a cell 32,767 letters."
                )

    count = 0
    try:
        with Workbook(path, {"constant_memory": True, "remove_timezone": True}) as book:
            styles = [book.add_format({"num_format": each}) for each in ("yyyy-mm-dd hh:mm:ss", "yyyy-mm-dd")]
            for title, file in sheets.items():
                sheet, names = book.add_worksheet(str(title)), None
                for row, record in enumerate(_ion_records(given | {"from": file}), given["header"]):
                    if not isinstance(record, dict):
                        raise SourceError(f"a record is {type_name(record)}, not a map.", Position(file.name))
                    if names is None:
                        names = list(record)
                        put(sheet, 0, names if given["header"] else ())
                    put(sheet, row, map(record.get, names))
                    count += 1
    except XlsxWriterException as error:
        raise DataError(f"the workbook cannot be written: {error}") from None
    return count


def csv_to_ion(spec: Spec) -> Action:
    return _conversion(
        spec,
        lambda given, path: write_ion(path, chunked(_csv_records(given))),
        lambda given: ".ion",
        skipRows=(units.whole, 0),
        skipEmptyRows=(boolean, False),
        onBadLines=(one_of("ERROR", "WARN", "SKIP"), "ERROR"),
        **_CSV,
    )


def _csv_records(given: Given) -> Iterator[Any]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    encoding = "utf-8-sig" if given["charset"] == "utf-8" else given["charset"]
    with open(given["from"].path(), encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=given["fieldSeparator"], quotechar=given["textDelimiter"], strict=True)

        def bad(reason: object) -> None:
            error = SourceError(
                f"{reason}. Repair it, or set onBadLines.", Position(given["from"].name, reader.line_num)
            )
            if given["onBadLines"] == "ERROR":
                raise error
            if given["onBadLines"] == "WARN":
                given["log"](str(error), "warning")

        def rows() -> Iterator[list[str]]:
            while True:
                try:
                    yield from (row for row in reader if row or not given["skipEmptyRows"])
                    return
                except csv.Error as error:
                    bad(error)

        remaining = rows()
        names = next(remaining, []) if given["header"] else None
        for row in islice(remaining, given["skipRows"], None):
            cells = [None if cell == "\\N" else cell for cell in row or [""] * len(names or [""])]
            if names is None or len(cells) == len(names):
                yield cells if names is None else dict(zip(names, cells, strict=True))
            else:
                bad(f"the row has {len(cells)} cells, but the header has {len(names)}")


def ion_to_csv(spec: Spec) -> Action:
    formats: dict[str, Setting] = dict.fromkeys(("dateFormat", "timeFormat", "dateTimeFormat"), (to_text, None))
    own = {"lineDelimiter": (to_text, "\n"), "alwaysDelimitText": (boolean, False), **formats, **_CSV, **_ZONE}
    if "quoteMode" in spec:
        own["quoteMode"] = (one_of(*_QUOTING), None)
    return _conversion(spec, _write_csv, lambda given: ".csv", **own)


class _Numeral(str):
    """Text that the `csv` module takes for a number, and so leaves without quotes."""

    def __float__(self) -> float:
        return float(str(self))


def _bare_if_numeric(text: str) -> str:
    return _Numeral(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", text) else text


def _write_csv(given: Given, path: Path) -> int:
    def cell(value: Any) -> str:
        kind = {dt.date: "dateFormat", dt.time: "timeFormat", dt.datetime: "dateTimeFormat"}.get(type(value))
        if kind is None or not given[kind]:
            return to_text(value)
        value = dt.datetime.combine(dt.date(1970, 1, 1), value) if isinstance(value, dt.time) else value
        return dates.date(value, given[kind], given["timeZoneId"])

    count, names = 0, None
    mode = given.get("quoteMode", "ALWAYS" if given["alwaysDelimitText"] else "REQUIRED")
    with path.open("w", encoding=given["charset"], newline="") as file:
        writer = csv.writer(
            file,
            delimiter=given["fieldSeparator"],
            quotechar=given["textDelimiter"],
            lineterminator=given["lineDelimiter"],
            quoting=_QUOTING[mode],
        )
        for count, record in enumerate(_ion_records(given), 1):
            if isinstance(record, dict):
                if names is None:
                    names = list(record)
                    writer.writerows([names] if given["header"] else [])
                record = [record.get(name) for name in names]
            elif not isinstance(record, list):
                raise SourceError(
                    f"record {count} is {type_name(record)}, not a map or a list.", Position(given["from"].name)
                )
            writer.writerow(map(_bare_if_numeric, map(cell, record)) if mode == "NON_NUMERIC" else map(cell, record))
    return count
