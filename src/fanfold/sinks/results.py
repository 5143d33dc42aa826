"""Result files. Each appears whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fanfold.errors import DataError, UsageError
from fanfold.sinks.changes import Changes
from fanfold.sources.source import Layout, chunked
from fanfold.storage.files import Place, replacing, uri_of
from fanfold.storage.remote_file import RemoteFile
from fanfold.storage.store import Missing, StorageError, without_credentials
from fanfold.storage.uris import locate, split_uri
from fanfold.values import LazyList, OutputType, Row, json_encoder, to_json

if TYPE_CHECKING:
    from fanfold.sinks.table import Pages

_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".xlsx")


class _Line(msgspec.Struct, gc=False):
    index: int
    item: Any
    state: str
    result: Any
    error: str | None


def result_lines(page: list[Row]) -> bytes:
    try:
        return json_encoder.encode_lines(list(starmap(_Line, page)))
    except (TypeError, ValueError) as error:
        raise DataError(f"a result cannot be written as JSON: {error}") from None


def check_target(place: Place, *, reach: bool = True) -> None:
    """Refuse, before any work is done, a place where the results could not be written.

    Without `reach`, only the form of a URI is checked.
    """
    if uri := uri_of(place):
        _check_remote(uri, reach)
    else:
        _check_local(Path(place))


def _suffix(place: Place) -> str:
    if (suffix := os.path.splitext(place)[1].lower()) not in _SUFFIXES:
        raise UsageError(
            f"{without_credentials(str(place))}: the name of a result file ends in one of {', '.join(_SUFFIXES)}."
        )
    return suffix


def _check_remote(uri: str, reach: bool) -> None:
    try:
        split_uri(uri)
        suffix = _suffix(uri)
        if not reach:
            return
        bucket, key = locate(uri)
        bucket.check_writable(key)
        if suffix == ".xlsx":
            from fanfold.sinks import sheets

            with suppress(Missing):
                sheets.check_replaceable(RemoteFile.find(uri))
    except StorageError as error:
        raise UsageError(f"the results cannot be saved: {error}") from None


def _check_local(path: Path) -> None:
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder. Name a file for the results, such as {path / 'results.csv'}.")
    suffix = _suffix(path)
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if os.path.exists(parent))
    if not folder.is_dir():
        raise UsageError(f"{path} cannot be written: {folder} is a file, not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"{path} cannot be written: the folder {folder} is read-only. Choose another place.")
    if suffix == ".xlsx" and path.is_file():
        from fanfold.sinks import sheets

        sheets.check_replaceable(path)


def write_results(
    path: Place,
    pages: "Pages",
    layout: Layout,
    *,
    batched: bool = False,
    exact: bool = False,
    result_type: OutputType = "value",
) -> Changes:
    """Write every row to `path`, in the format of its suffix. A table calls `pages` more than once."""
    try:
        check_target(path, reach=False)
        suffix = _suffix(path)
        with replacing(path) as draft:
            if suffix in (".jsonl", ".ndjson"):
                _write_lines(draft, pages(), batched=batched)
                return Changes()
            from fanfold.sinks.table import Table

            table = Table(pages, layout, batched=batched, result_type=result_type, ignore_case=suffix == ".parquet")
            return table.write(partial(_table_writer(suffix, exact=exact), draft)) or Changes()
    except UsageError as error:
        raise DataError(str(error)) from None
    except (OSError, ValueError) as error:
        raise DataError(f"{path} cannot be written: {getattr(error, 'strerror', None) or error}.") from None


def _table_writer(suffix: str, *, exact: bool) -> Callable[..., Changes | None]:
    if suffix == ".parquet":
        from fanfold.sources import parquet

        return parquet.write_table
    if suffix == ".xlsx":
        from fanfold.sinks import sheets

        return sheets.write_table
    from fanfold.sinks import delimited

    return partial(delimited.write_table, delimiter="," if suffix == ".csv" else "\t", exact=exact)


def _write_lines(path: Path, pages: Iterable[list[Row]], *, batched: bool) -> None:
    with path.open("wb") as file:
        for page in pages:
            file.writelines(chain.from_iterable(map(_batch_line, page)) if batched else [result_lines(page)])


def _batch_line(row: Row) -> Iterator[bytes]:
    """The line of a batch in pieces, because its records may not fit in memory."""
    if not isinstance(row.item, LazyList):
        yield result_lines([row])
        return
    before, _, after = result_lines([row._replace(item=[])]).partition(b"[]")
    yield before + b"["
    for number, chunk in enumerate(chunked(row.item)):
        yield b"," * bool(number) + to_json(chunk)[1:-1]
    yield b"]" + after
