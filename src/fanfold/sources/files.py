"""A file as a source: settle its format and options, open it, and hand it to that format's reader."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from io import BufferedReader
from pathlib import Path

import msgspec

from fanfold.errors import Position, SourceError, suggest
from fanfold.sources.compression import Fail, unpacked
from fanfold.sources.opened import BLOCK_BYTES, Opened, Options
from fanfold.sources.source import Extent, Reading, Source
from fanfold.sources.spelling import SPELLINGS, Spell, Spelling
from fanfold.storage.files import OpenFile, Place, open_file, uri_of
from fanfold.storage.store import StorageError, without_credentials

_TEXT = ("encoding", "skip_rows")
_TABLE = ("skip_rows", "header_rows", "skip_footer", "ragged", "subtotals")
_WORKBOOKS = ("xlsx", "xls", "ods")
_READERS = {  # the module that reads a format, and the options that mean something to it
    "csv": ("delimited", (*_TABLE, "encoding", "delimiter", "quotes")),
    "tsv": ("delimited", (*_TABLE, "encoding", "delimiter", "quotes")),
    "json": ("json_array", ("encoding", "path")),
    "jsonl": ("lines", _TEXT),
    "ion": ("ion", ("encoding",)),
    "parquet": ("parquet", ()),
    **dict.fromkeys(_WORKBOOKS, ("workbooks", (*_TABLE, "sheet", "hidden"))),
    "lines": ("lines", (*_TEXT, "separator")),
    "paths": ("paths", (*_TEXT, "separator")),
}
FORMATS = tuple(_READERS)
AUTO = "auto"  # in place of a format: tell it from the first bytes, as for a pipe
HIDDEN = ("skip", "keep", "skip_rows")
_OPTIONAL = {option for _, options in _READERS.values() for option in options}
_ALIASES = {"ndjson": "jsonl", "xlsm": "xlsx", "txt": "lines"}
_MEDIA_TYPES = {
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/json": ".json",
    "application/jsonl": ".jsonl",
    "application/x-ndjson": ".jsonl",
    "application/vnd.apache.parquet": ".parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}
_ESCAPES = {r"\t": "\t", r"\n": "\n", r"\r": "\r", r"\0": "\0"}
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xls"}


def _format_named(name: str) -> str | None:
    """The format that a name or a suffix stands for."""
    name = name.lower().lstrip(".")
    return name if name in FORMATS else _ALIASES.get(name)


def guess_format(head: bytes) -> str:
    """The format of a stream without a name, from its first bytes."""
    if binary := _MAGIC.get(head[:4]):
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


def is_pipe(path: str) -> bool:
    """Whether what it gives depends on the command that reads it."""
    if path == "/dev/stdin" or path.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def read_file(
    path: str | os.PathLike[str] | int,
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
    subtotals: bool = False,
    hidden: str | None = None,
    name: str | None = None,
    folder: Path | None = None,
    stream: bool = False,
    notify: Callable[[str], None] | None = None,
    spelling: Spelling | Spell = "workflow",
) -> Source:
    """The records of a file, or of a file descriptor, which stays open. A fault raises SourceError, here or later.

    `name` is the file in messages, which write options in the given `spelling`. `notify` is told what is passed over.
    With `stream`, each record of a pipe is given as soon as its line has arrived.
    """
    name = name or without_credentials(str(path if isinstance(path, int) else uri_of(path) or os.fspath(path)))
    if format and format != AUTO and not _format_named(format):
        raise SourceError(f"unknown format {format!r}. {suggest(format, FORMATS, 'formats')}", Position(name))
    options = Options(
        format=format or "",
        format_given=format not in (None, "", AUTO),
        suffix="",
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
        subtotals=subtotals or None,
        hidden=hidden,
        folder=folder,
        stream=stream,
        notify=notify,
        spell=SPELLINGS[spelling] if isinstance(spelling, str) else spelling,
    )
    extent = Extent()
    return Source.start(_reading(path, name, options, extent), extent)


def _with_format(options: Options, name: str, content: BufferedReader, *, is_pipe: bool) -> Options:
    suffix = os.path.splitext(name.lower())[1]
    chosen = _format_named(options.format if options.format_given else suffix)
    if not chosen and (options.format == AUTO or is_pipe):
        chosen = guess_format(content.peek(BLOCK_BYTES))
    if suffix == ".xls" and not options.format_given and options.delimiter:  # many a program exports text by that name
        chosen = None
    if options.separator is not None and chosen not in ("parquet", "paths", *_WORKBOOKS):
        chosen = "lines"
    elif options.path is not None and chosen in (None, "lines", "jsonl"):
        chosen = "json"
    elif chosen in (None, "lines"):
        chosen = "lines" if options.delimiter is None else "csv"
        suffix = ".txt" if _format_named(suffix) else suffix
    assert chosen
    return options._replace(format=chosen, suffix=suffix)


def _fault(options: Options) -> str | None:
    spell = options.spell
    for option in sorted(_OPTIONAL.difference(_READERS[options.format][1])):
        if getattr(options, option) is not None:
            return (
                f"{spell(option)} does not apply to the format {options.format}. Remove it, or set {spell('format')}."
            )
    if options.hidden not in (None, *HIDDEN):
        return f"{spell('hidden')} is one of {', '.join(HIDDEN)}, not {options.hidden!r}."
    if options.header_rows and not options.header:
        return f"{spell('header_rows')} and {spell('header', False)} contradict each other. Remove one."
    if (delimiter := options.delimiter) is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        return f"{spell('delimiter')} is one character, such as ';' or '\\t', not {delimiter!r}."
    if options.separator == "":
        return f"{spell('separator')} is empty. Give the text that stands between records."
    return None


def _unescaped(text: str | None) -> str | None:
    """A shell or a plain YAML value hands over `\\t` as two characters."""
    return None if text is None else re.sub(r"\\[tnr0]", lambda found: _ESCAPES[found[0]], str(text))


def _reading(place: Place | int, name: str, options: Options, extent: Extent) -> Reading:
    at = Position(name)

    def fail(message: str) -> SourceError:
        return SourceError(message, at)

    try:
        with open_file(place) as file, unpacked(file.stream, file.name, fail) as (content, inner_name):
            if file.size is not None:
                extent.size, extent.position = file.size, file.stream.tell
            inner_name = _named_by_server(file, inner_name, options, fail)
            options = _with_format(options, inner_name, content, is_pipe=file.size is None or isinstance(place, int))
            if fault := _fault(options):
                raise fail(fault)
            opened = Opened(content, file.path if content is file.stream else None, name, options, extent)
            with closing(import_module(f"fanfold.sources.{_READERS[options.format][0]}").read(opened)) as reading:
                for chunk in reading:
                    file.check_unchanged()  # before a stream's items start on what may be half of each version
                    yield chunk
    except StorageError as error:
        raise SourceError(str(error)) from None
    except FileNotFoundError as error:
        raise SourceError(f"no such file. {_nearest(Path(error.filename or ''))}", at) from None
    except IsADirectoryError:
        raise SourceError(f"this is a folder. For the files in it, use a glob: '{name.rstrip('/')}/*'.", at) from None
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror or error}.", at) from None
    except RecursionError:
        raise SourceError("a record is nested too deeply to be read.", at) from None


def _named_by_server(file: OpenFile, name: str, options: Options, fail: Fail) -> str:
    """A web address need have no suffix, and may be answered with a page in place of the file."""
    if file.media_type == "text/html" and not options.format_given:
        raise fail(
            "the server sent a web page, such as a form to sign in. Use the address of the file itself, or if this is "
            f"it, set {options.spell('format')}."
        )
    return name if _format_named(os.path.splitext(name)[1]) else name + _MEDIA_TYPES.get(file.media_type or "", "")


def _nearest(path: Path) -> str:
    try:
        return suggest(path.name, (name for name in os.listdir(path.parent) if not name.startswith(".")), "files")
    except OSError:
        return f"There is no folder {str(path.parent)!r}."
