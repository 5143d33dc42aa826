"""An open source file as its reader sees it: decoded text in bounded pieces, or a path for a library."""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from fanfold.errors import Position, SourceError
from fanfold.sources import syntax_hints
from fanfold.sources.source import Extent
from fanfold.sources.spelling import Spell
from fanfold.values import MAX_VALUE_BYTES

BLOCK_BYTES = 1 << 16
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")


class Options(NamedTuple):
    format: str
    format_given: bool  # and not taken from the name or the content
    suffix: str
    header: bool
    encoding: str | None
    sheet: str | int | None
    path: str | None
    delimiter: str | None
    separator: str | None
    skip_rows: int | None
    header_rows: int | None
    skip_footer: int | None
    quotes: bool | None
    ragged: bool | None
    subtotals: bool | None
    hidden: str | None
    folder: Path | None  # that the names in a list of paths are relative to
    stream: bool  # records are used as they are read
    notify: Callable[[str], None] | None
    spell: Spell


def count_lines(text: str) -> int:
    end = "\n" if "\n" in text else "\r"
    first = text.find(end)  # finding is far quicker than counting, which tells with long lines
    return text.count(end, first, text.rfind(end) + 1) if first >= 0 else 0


def first_line(text: str) -> str:
    """With its line break."""
    return found[0] if (found := _LINE.match(text)) else ""


class Opened:
    def __init__(self, stream: BufferedReader, path: Path | None, name: str, options: Options, extent: Extent) -> None:
        self.stream = stream
        self.options = options
        self.option = options.spell  # for messages
        self.extent = extent
        self.is_live = options.stream and not extent.size  # a pipe, whose next line may be long in coming
        self.line = 1  # where the text that is read next begins
        self._path = path  # None if the bytes are not on disk as they are
        self._name = name
        self._started = self._is_undecodable = False
        self._empty = not stream.peek(1)
        try:
            "".encode(options.encoding or "utf-8")  # unlike a look-up, this refuses `hex` and `zip`
            if options.format == "paths" and not options.encoding:  # as `os.fsdecode` does
                self._decoder = codecs.getincrementaldecoder(sys.getfilesystemencoding())("surrogateescape")
            else:
                self._decoder = codecs.getincrementaldecoder(options.encoding or "utf-8-sig")()
        except (LookupError, TypeError, ValueError):
            raise self.error(
                f"unknown {self.option('encoding')} {options.encoding!r}. Try utf-8, cp1252 or utf-16."
            ) from None

    def error(self, message: str, line: int = 0) -> SourceError:
        return SourceError(message, Position(self._name, line))

    def notice(self, message: str, line: int = 0) -> None:
        """Say what was passed over."""
        if self.options.notify:
            self.options.notify(f"{Position(self._name, line)}: {message}")

    def check_size(self, size: int, line: int, advice: str = "") -> None:
        if size > MAX_VALUE_BYTES:
            advice = advice or f"Check {self.option('format')}, or split the record."
            raise self.error(f"a record is larger than {MAX_VALUE_BYTES >> 20} MiB. {advice}", line)

    def overshot(self, option: str) -> None:
        """An option leaves out more rows than there are. An empty file has no items, whatever the options."""
        if not self._empty:
            count = getattr(self.options, option)
            raise self.error(
                f"the file has too few rows for {self.option(option, count)}. Lower it, or check the file."
            )

    def text(self, held: int = 0) -> str:
        """More text; empty at the end. Reading as much as is `held` keeps the cost of a long record linear."""
        while True:
            if self._is_undecodable:
                raise self._not_text(self.line)
            data = self._bytes(max(BLOCK_BYTES, min(held, MAX_VALUE_BYTES - held)))
            if not self._started:
                self._check_mark(data)
            text = self._decode(data)
            if text or not (data or self._is_undecodable):
                break
        if not self._started:
            self._started = True
            text = text.removeprefix("\ufeff")
            self._check_start(text[:1024])
        self.line += count_lines(text)
        return text

    def _decode(self, data: bytes) -> str:
        """In a stream, the text before a bad byte is given first."""
        state = self._decoder.getstate()
        try:
            return self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            if not self.options.stream:
                raise self._not_text(self.line + error.object[: error.start].count(b"\n")) from None
            self._is_undecodable = True
            self._decoder.setstate(state)
            return self._decode(good) if (good := data[: error.start - len(error.object)]) else ""
        except UnicodeError:
            raise self._not_text(self.line) from None

    def _bytes(self, size: int) -> bytes:
        if not self.is_live:
            return self.stream.read(size)
        end = (self.options.separator or "\n").encode()[-1:]
        parts = [self.stream.read1(size)]
        while parts[-1] and end not in parts[-1] and b"\r" not in parts[-1] and (size := size - len(parts[-1])):
            parts.append(self.stream.read1(size))
        return b"".join(parts)

    def _check_mark(self, data: bytes) -> None:
        """An encoding of one byte a character takes any bytes, so it would garble the text without an error."""
        if (declared := self.options.encoding) and not codecs.lookup(declared).name.startswith("utf"):
            for mark, name in _MARKS.items():
                if data.startswith(mark):
                    raise self.error(
                        f"the file begins with the byte order mark of {name}, so it is not {declared} text. "
                        f"Set {self.option('encoding', name)}.",
                        1,
                    )

    def _check_start(self, text: str) -> None:
        separator = self.options.separator
        if "\0" in text and "\0" not in (separator or ""):
            cause = (
                f": it holds a NUL byte. Remove it, or set {self.option('separator')} to '\\0' if it ends each record "
                "(-0 reads the names from find -print0)"
            )
            raise self._not_text(1 + count_lines(text.partition("\0")[0]), cause)
        if syntax_hints.FENCE.match(text) and separator is None and not self.options.skip_rows:
            keep = f" To keep every line as it is, set {self.option('separator')} to '\\n'." * (
                self.options.format == "lines"
            )
            raise self.error(syntax_hints.FENCE_ADVICE + keep, 1)

    def _not_text(self, line: int, cause: str = "") -> SourceError:
        return self.error(
            f"this is not {self.options.encoding or 'UTF-8'} text{cause}. Set {self.option('encoding')} for another "
            f"one (Windows programs write cp1252 or utf-16), or {self.option('format')} for Parquet or a workbook.",
            line,
        )

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole lines after `skip_rows`, each with the number of its first line."""
        line, skip, rest, more = 1, self.options.skip_rows or 0, "", True
        while more:
            more = bool(text := self.text(len(rest)))
            rest += text
            # A final CR may be half of a CRLF.
            end = max(rest.rfind("\n"), rest.rfind("\r", 0, -1)) + 1 if more else len(rest)
            block, rest = rest[:end], rest[end:]
            self.check_size(len(rest), line)
            while skip and block:
                block, line, skip = block[len(first_line(block)) :], line + 1, skip - 1
            if block:
                yield line, block
                line += count_lines(block)
        if skip:
            self.overshot("skip_rows")

    def pieces(self, separator: str) -> Iterator[list[str]]:
        """What stands between separators, after `skip_rows`."""
        rest, skip = "", self.options.skip_rows or 0
        while text := self.text(len(rest)):
            *pieces, rest = (rest + text).split(separator)
            self.check_size(len(rest), self.line, f"Check {self.option('separator')}.")
            yield pieces[skip:]
            skip = max(0, skip - len(pieces))
        if skip > bool(rest := rest.rstrip("\r\n")):
            self.overshot("skip_rows")
        yield [rest][skip:]

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """For formats that are read from their end: a pipe or a compressed file is copied to a temporary file."""
        if self._path:
            yield self._path
            return
        import shutil
        import tempfile

        with tempfile.NamedTemporaryFile(prefix="fanfold-") as copy:
            while data := self.stream.read(1 << 24):
                if shutil.disk_usage(copy.name).free < 8 * len(data):
                    raise self.error("there is no room to unpack it. Set TMPDIR to a folder on a larger disk.")
                copy.write(data)
            copy.flush()
            yield Path(copy.name)
