"""Where an `each` gets its items. Text is a path only where the author says so."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from fanfold import sources, units
from fanfold.errors import DataError, Position, SourceError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields, boolean, one_of
from fanfold.formats.files import shown
from fanfold.formats.inputs import as_int
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.named import tables_in
from fanfold.formats.native.pages import lower_paged_source
from fanfold.formats.native.task import lower_effect
from fanfold.formats.native.uploads import chosen_options
from fanfold.plan import Expr, Feed
from fanfold.sources.globs import matches
from fanfold.sources.spelling import Spell, Spelling, beside_file
from fanfold.storage.files import resolve, uri_of
from fanfold.storage.globs import is_glob
from fanfold.storage.store import is_web, without_credentials
from fanfold.tasks import Context
from fanfold.templates import Destination
from fanfold.templates.host import DRY_RUN
from fanfold.values import File, LazyList, Scope, to_text, type_name

Source = Callable[[Scope, Context], Awaitable[Any]]
Read = Callable[..., sources.Source]  # of a path, a URI, a file or a descriptor, and `stream`
Reader = Callable[[Scope, Context], Read]

_FILE_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "format": lambda value: one_of(*sources.FORMATS, sources.AUTO)(value),
    "header": boolean,
    "encoding": to_text,
    "sheet": lambda value: value,
    "path": to_text,
    "delimiter": to_text,
    "separator": to_text,
    "skip_rows": units.whole,
    "header_rows": units.count,
    "skip_footer": units.whole,
    "quotes": boolean,
    "ragged": boolean,
    "subtotals": boolean,
    "hidden": one_of(*sources.HIDDEN),
    "name": to_text,
}
_MIME_TYPES = {"text/csv": "csv", "application/json": "json", "application/x-plugin-excel": "xlsx"}
_NOT_A_PATH = (
    "Text from data is never taken for a path: "
    "pass a file value (an input of type file, a match of a glob), or file(...) of the text."
)


def lower_source(step: Fields, key: str, ctx: CompileContext, separator: Any = None) -> Source:
    source, at = step.need(key), step.position(key)
    short = None if isinstance(source, dict) else to_text(source)
    if short is not None:
        template = ctx.template(source, at)
        if not (template.constant and isinstance(text := template.render({}), str)):
            return _value(template.render, _reader(Fields({"separator": separator}, at, "'batch'"), ctx, short), at)
        source = {"glob" if is_glob(text) else "file": source}
    fields = Fields(source, at, "the source")
    kinds = [kind for kind in KINDS if kind in fields]
    if len(kinds) != 1:
        fields.only((*KINDS, *_FILE_OPTIONS, "rows", "min_age"))
        raise step.error(key, f"a source is a list, a file, or a map with exactly one of {', '.join(KINDS)}.")
    if separator is not None:
        if kinds != ["file"] and not fields.get("rows"):
            raise step.error("batch", "'separator' cuts a file into records, and this source is no file.")
        fields = Fields({"separator": separator} | source, fields.at, fields.what)
    return _file(fields, ctx, short) if kinds == ["file"] else KINDS[kinds[0]](fields, ctx)


def lower_given(render: Expr, options: Fields, ctx: CompileContext) -> Source:
    """A list or a file that the run holds itself, with the options for reading a file."""
    return _value(render, _reader(options.only(_FILE_OPTIONS), ctx, None), options.at)


def lower_unread(options: Fields, ctx: CompileContext) -> Source:
    """A job's standard input or iterable, which it reads while it runs."""
    reader = _reader(options.only(("unread", *_FILE_OPTIONS)), ctx, None)

    async def source(scope: Scope, context: Context) -> Feed:
        return _feed(reader(scope, context), 0) if options.get("unread") == "stdin" else Feed(once=True)

    return source


def lower_path(fields: Fields, key: str, ctx: CompileContext) -> Expr:
    """A path in which data may fill a gap, but never leave the folder that the author named."""
    at = fields.position(key)
    render, written = ctx.value(fields, key), to_text(fields.get(key))
    ctx.project.credentials.find(ctx.workflow.stem, [{key: written}])
    if is_web(written):
        return ctx.template(fields.get(key), at, Destination.URL).render
    climbs = None if written.lstrip().startswith("{{") else written.split("/").count("..")

    def path(scope: Scope) -> str:
        text = to_text(render(scope))
        if "\0" in text or not text or (climbs is not None and text.split("/").count("..") > climbs):
            raise DataError(f"{key}: {text!r} is not a path inside the folder that the workflow names.", at)
        return os.path.expanduser(text)

    return path


def _value(render: Expr, reader: Reader, at: Position) -> Source:
    async def read(scope: Scope, context: Context) -> Any:
        value = render(scope)
        if isinstance(value, File):
            return _feed(reader(scope, context), value)
        if not isinstance(value, (list, LazyList)):
            hint = _NOT_A_PATH if isinstance(value, str) else "Name the field that holds the list."
            raise SourceError(f"each takes a list or a file, not {type_name(value)}. {hint}", at)
        return value

    return read


def _reader(fields: Fields, ctx: CompileContext, short: str | None) -> Reader:
    given = {name: ctx.setting(fields, name, parser) for name, parser in _FILE_OPTIONS.items()}
    spelling = _spelling(ctx, fields.at, short)

    def reader(scope: Scope, context: Context) -> Read:
        chosen = {name: read(scope) for name, read in given.items() if read}

        def read(file: str | File | int, stream: bool = False) -> sources.Source:
            known = _MIME_TYPES.get((file.mime_type or "").lower()) if isinstance(file, File) else None
            shown_as = None if isinstance(file, int) or uri_of(file) else shown(Path(file))
            options: dict[str, Any] = {"name": shown_as, "format": known, "stream": stream}
            for name, option in (_chosen_at_upload(file) | chosen).items():
                options["path_in_json" if name == "path" else name] = option
            notify = partial(context.log, level="warning")
            return sources.read_file(file, folder=context.folder, spelling=spelling, notify=notify, **options)

        return read

    return reader


def _feed(read: Read, file: str | File | int) -> Feed:
    name = "/dev/stdin" if isinstance(file, int) else without_credentials(str(file))
    return Feed(partial(read, file), file=name, open_stream=partial(read, file, True), once=sources.is_pipe(name))


def _spelling(ctx: CompileContext, at: Position, short: str | None) -> Spelling | Spell:
    """`short` is the source as the workflow has it, if that is not a map with room for options."""
    if (job := ctx.project.definition.job) and not at.file:
        return "python" if job.from_python else "command"
    return beside_file(short) if short else "workflow"


def _chosen_at_upload(value: object) -> dict[str, Any]:
    options = {}
    for name, text in chosen_options(value).items():
        try:
            options[name] = _FILE_OPTIONS[name](text)
        except (KeyError, ValueError) as error:
            raise SourceError(f"the option {name!r} of the upload: {error}") from None
    return options


def _file(fields: Fields, ctx: CompileContext, short: str | None = None) -> Source:
    reader, at = _reader(fields.only(("file", *_FILE_OPTIONS)), ctx, short), fields.position("file")
    template, path = ctx.template(fields.get("file"), at), lower_path(fields, "file", ctx)
    written = to_text(fields.get("file")).strip()
    only_data = (
        written.startswith("{{") and written.endswith("}}") and written.count("{{") == 1 and not template.constant
    )

    async def source(scope: Scope, context: Context) -> Feed:
        if not isinstance(value := template.render(scope), File) and only_data:
            raise SourceError(f"'file' takes a file, not {type_name(value)}. {_NOT_A_PATH}", at)
        return _feed(reader(scope, context), value if isinstance(value, File) else resolve(path(scope), context.folder))

    return source


def _glob(fields: Fields, ctx: CompileContext) -> Source:
    wants_rows = fields.flag("rows")
    if not wants_rows and (option := next((name for name in _FILE_OPTIONS if name in fields), None)):
        raise fields.error(
            option, f"{option!r} says how to read the records in a file, so it needs 'rows: true' (--rows)."
        )
    pattern = lower_path(fields.only(("glob", "min_age", "rows", *_FILE_OPTIONS)), "glob", ctx)
    min_age, reader = ctx.setting(fields, "min_age", units.duration), _reader(fields, ctx, None)

    async def source(scope: Scope, context: Context) -> Feed:
        written, before = pattern(scope), time.time() - min_age(scope) if min_age else math.inf
        if wants_rows and written.endswith("/"):
            raise SourceError(f"{written} gives folders, which have no rows. Add a * for the files in them.", fields.at)

        parts: list[str] = []

        def files() -> Iterator[File]:
            file = None
            for file in matches(written, context.folder, as_parts=bool(wants_rows)):
                if file.modified.timestamp() <= before:  # a younger one may still be being written
                    if wants_rows:
                        parts.append(file.path)
                    yield file
            if file is None:
                context.log(f"no file matches {written}", "warning")

        if wants_rows:
            read, read_rows = reader(scope, context), partial(sources.read_rows, files())
            return Feed(
                partial(read_rows, read), parts=parts, open_stream=partial(read_rows, partial(read, stream=True))
            )
        return Feed(partial(sources.read_iterable, files()))

    return source


def _range(fields: Fields, ctx: CompileContext) -> Source:
    if isinstance(fields.only(("range",)).get("range"), dict):
        fields.map("range").only(("start", "stop", "step")).need("stop")
    return lowering.source(ctx.setting(fields, "range", _bounds, has_parts=True) or lowering.constant(None))


def _bounds(value: Any) -> range:
    if isinstance(value, dict):
        value = [value.get("start", 0), value.get("stop"), value.get("step", 1)]
    numbers = [as_int(number) for number in (value if isinstance(value, list) else [value])]
    if not 1 <= len(numbers) <= 3 or numbers[2:] == [0]:
        raise ValueError("write it as a count, as [start, stop] or as [start, stop, step], with a step other than 0.")
    return range(*numbers)


def _product(fields: Fields, ctx: CompileContext) -> Source:
    if not fields.get("product") or isinstance(fields.get("product"), list):
        raise fields.error(
            "product", "'product' needs a list for each name, as in {size: [S, M], colour: [red, blue]}."
        )
    render, at = ctx.value(fields.only(("product",)), "product"), fields.position("product")

    async def source(scope: Scope, context: Context) -> Feed:
        if not isinstance(value := render(scope), dict) or not value:
            raise SourceError(f"'product' takes a map of names to lists, not {type_name(value)}.", at)
        for name, members in value.items():
            if not isinstance(members, (list, LazyList)):
                raise SourceError(f"product: {name!r} is {type_name(members)}, not a list. Put it in [ ].", at)
        lists = {str(name): list(members) for name, members in value.items()}
        return Feed(lambda: sources.read_product(lists))

    return source


def _query(language: str, fields: Fields, ctx: CompileContext) -> Source:
    module = import_module(f"fanfold.tasks.{language}")
    options = {"query" if key == language else key: value for key, value in fields.source.items()}
    request = lower_effect(module.TASK, Fields(options, fields.at, fields.what), ctx).request

    async def source(scope: Scope, context: Context) -> Feed:
        if DRY_RUN in scope and language == "sql":
            module.check_only_reads(request(scope))
        opened = await module.open_source(options := request(scope), context)
        return Feed(lambda: opened, parts=_files_of(options.query, context.folder) if language == "sql" else None)

    return source


def _files_of(query: Any, folder: Path) -> list[str]:
    """Data that is spliced into a query travels beside its text, and may be a path too."""
    values = (value for value in getattr(query, "params", ()) if isinstance(value, str | File))
    paths = (resolve(value, folder) for value in values)
    return [*tables_in(getattr(query, "text", query), folder), *filter(os.path.isfile, paths)]


KINDS: dict[str, Callable[[Fields, CompileContext], Source]] = {
    "file": _file,
    "glob": _glob,
    "range": _range,
    "product": _product,
    "http": lower_paged_source,
    "sql": partial(_query, "sql"),
    "sparql": partial(_query, "sparql"),
}
