"""A file as a source: settle its format and options, open it, and hand it to that format's reader."""

import os
import re
from importlib import import_module
from pathlib import Path

import msgspec

from fanfold.errors import Position, SourceError, suggest
from fanfold.sources.opened import Opened, Options
from fanfold.sources.source import Reading, Source

_TEXT = ("encoding", "skip_rows")
_TABLE = ("skip_rows", "header_rows", "skip_footer", "ragged")
_READERS = {  # the module that reads a format, and the options that mean something to it
    "csv": ("delimited", (*_TABLE, "encoding", "delimiter", "quotes")),
    "tsv": ("delimited", (*_TABLE, "encoding", "delimiter", "quotes")),
    "json": ("json_array", ("encoding", "path")),
    "jsonl": ("lines", _TEXT),
    "ion": ("ion", ("encoding",)),
    "parquet": ("parquet", ()),
    "xlsx": ("workbook", (*_TABLE, "sheet")),
    "lines": ("lines", (*_TEXT, "separator")),
}
FORMATS = tuple(_READERS)
_OPTIONAL = {option for _, options in _READERS.values() for option in options}
_ALIASES = {"ndjson": "jsonl", "xlsm": "xlsx", "txt": "lines"}
_ESCAPES = {r"\t": "\t", r"\n": "\n", r"\r": "\r", r"\0": "\0"}
_GZIP_MAGIC = b"\x1f\x8b"


def _format_named(name: str) -> str | None:
    """The format that a name or a suffix stands for."""
    name = name.lower().lstrip(".")
    return name if name in FORMATS else _ALIASES.get(name)


def guess_format(head: bytes) -> str:
    """The format of a stream without a name, from its first bytes."""
    if head.startswith(_GZIP_MAGIC):
        import zlib

        try:
            head = zlib.decompressobj(wbits=31).decompress(head, 1 << 16)
        except zlib.error:
            return "lines"  # reading it reports the damage
    if binary := {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}.get(head[:4]):
        return binary if b"\0" in head or not head.isascii() or len(head) == 4 else "lines"
    first, newline, rest = head.removeprefix(b"\xef\xbb\xbf").lstrip().partition(b"\n")
    if not first.startswith((b"{", b"[")):
        return "lines"
    try:
        msgspec.json.decode(first, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" not in str(error):  # such as `[INFO] started`, unless it is a record with a NaN
            return "jsonl" if first.startswith(b'{"') else "lines"
        return "jsonl" if first.startswith(b"{") and not newline else "json"
    return "json" if first.startswith(b"[") and not rest.strip() else "jsonl"


def read_file(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    header: bool = True,
    encoding: str | None = None,
    sheet: str | int | None = None,
    path_in_json: str | None = None,
    delimiter: str | None = None,
    separator: str | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    skip_footer: int | None = None,
    quotes: bool | None = None,
    ragged: bool = False,
    name: str | None = None,
) -> Source:
    """The records of a file. A fault raises SourceError, here or from the chunks; `name` is the file in messages."""
    at = Position(name or os.fspath(path))
    suffix = os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]
    chosen = _format_named(format or suffix)
    if format and not chosen:
        raise SourceError(f"unknown format {format!r}. {suggest(format, FORMATS, 'formats')}", at)
    if suffix in (".xls", ".ods", ".numbers") and not format and delimiter is None:
        raise SourceError(f"a workbook is not read as {suffix}. Save it as .xlsx or CSV, or set `format`.", at)
    if separator is not None and chosen not in ("parquet", "xlsx"):
        chosen = "lines"
    elif path_in_json is not None and chosen in (None, "lines", "jsonl"):
        chosen = "json"
    elif chosen in (None, "lines"):
        chosen = "lines" if delimiter is None else "csv"
        suffix = ".txt" if _format_named(suffix) else suffix
    assert chosen

    options = Options(
        format=chosen,
        format_given=bool(format),
        suffix=suffix,
        header=header,
        encoding=encoding,
        sheet=sheet,
        path=path_in_json,
        delimiter=_unescaped("\t" if delimiter == "tab" else delimiter),
        separator=_unescaped(separator),
        skip_rows=skip_rows or None,
        header_rows=header_rows,
        skip_footer=skip_footer,
        quotes=quotes,
        ragged=ragged or None,
    )
    if fault := _fault(options):
        raise SourceError(fault, at)
    return Source.start(_reading(Path(path), at.file, options))


def _fault(options: Options) -> str | None:
    for option in sorted(_OPTIONAL.difference(_READERS[options.format][1])):
        if getattr(options, option) is not None:
            return f"`{option}` does not apply to the format {options.format}. Remove it, or set `format`."
    if options.header_rows and not options.header:
        return "`header_rows` and `header: false` contradict each other. Remove one."
    if (delimiter := options.delimiter) is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        return f"`delimiter` is one character, such as ';' or '\\t', not {delimiter!r}."
    return "`separator` is empty. Give the text that stands between records." if options.separator == "" else None


def _unescaped(text: str | None) -> str | None:
    """A shell or a plain YAML value hands over `\\t` as two characters."""
    return None if text is None else re.sub(r"\\[tnr0]", lambda found: _ESCAPES[found[0]], str(text))


def _reading(path: Path, name: str, options: Options) -> Reading:
    import gzip
    import zlib

    at = Position(name)
    try:
        with path.open("rb") as raw:
            head = raw.peek(2)
            packed = head.startswith(_GZIP_MAGIC) or (bool(head) and path.suffix.lower() == ".gz")
            with gzip.GzipFile(fileobj=raw) if packed else raw as stream:
                opened = Opened(stream, None if packed or not raw.seekable() else path, name, options)
                yield from import_module(f"fanfold.sources.{_READERS[options.format][0]}").read(opened)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise SourceError(f"not a whole gzip file ({error}). Fetch or compress it again.", at) from None
    except FileNotFoundError:
        raise SourceError(f"no such file. {_nearest(path)}", at) from None
    except IsADirectoryError:
        raise SourceError(f"this is a folder. For the files in it, use a glob: '{name.rstrip('/')}/*'.", at) from None
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror or error}.", at) from None
    except RecursionError:
        raise SourceError("a record is nested too deeply to be read.", at) from None


def _nearest(path: Path) -> str:
    try:
        return suggest(path.name, (name for name in os.listdir(path.parent) if not name.startswith(".")), "files")
    except OSError:
        return f"There is no folder {str(path.parent)!r}."
