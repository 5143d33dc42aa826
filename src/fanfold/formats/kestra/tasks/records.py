"""Tasks that change or choose the records of a stored file, and JSONata on a single value."""

from collections.abc import AsyncIterator, Iterator
from hashlib import blake2b
from itertools import chain, compress
from operator import itemgetter
from pathlib import Path
from typing import Any

from fanfold import sources
from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Perform, Spec
from fanfold.formats.kestra.tasks.files import in_thread, stored, write_ion
from fanfold.plan import Action, Expr
from fanfold.sources.source import chunked
from fanfold.tasks import Context
from fanfold.templates import Destination, jsonata
from fanfold.values import Scope, from_json


def transform_items(spec: Spec) -> Action:
    def convert(given: dict[str, Any], path: Path) -> int:
        def results(chunk: list[Any]) -> list[Any]:
            found = [jsonata.evaluate(record, given["expression"]) for record in chunk]
            spread = (each if given["explodeArray"] and isinstance(each, list) else [each] for each in found)
            return [member for each in spread for member in each]

        return write_ion(path, map(results, _chunks(given["from"])))

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        count = await in_thread(context, convert, given, path := context.new_folder() / "items.ion")
        return {"uri": storage.uri_of(scope, path), "processedItemsTotal": count}

    spec.takes("from", "expression", "explodeArray", "maxDepth")
    explode = spec.setting("explodeArray", boolean, True)
    return spec.effect(perform, {"from": stored(spec, "from"), "expression": _jsonata(spec), "explodeArray": explode})


def transform_value(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        return {"value": await in_thread(context, jsonata.evaluate, given["from"], given["expression"])}

    spec.takes("from", "expression", "maxDepth")
    return spec.effect(perform, {"from": spec.structured("from", from_json), "expression": _jsonata(spec)})


def _jsonata(spec: Spec) -> Expr:
    def checked(expression: str) -> str:
        try:
            jsonata.compiled(expression)
        except DataError as error:
            raise ValueError(str(error)) from None
        return expression

    template = spec.template(spec.need("expression"), "expression", Destination.CODE)
    return lowering.setting(template, checked, "expression", spec.position("expression"))


def filter_items(spec: Spec) -> Action:
    spec.takes("from", "filterCondition", "filterType", "errorOrNullBehavior")
    condition = spec.text("filterCondition", needed=True)
    includes = (spec.parsed("filterType", one_of("INCLUDE", "EXCLUDE")) or "INCLUDE") == "INCLUDE"
    otherwise = spec.parsed("errorOrNullBehavior", one_of("FAIL", "INCLUDE", "EXCLUDE")) or "FAIL"

    def keeps(scope: Scope) -> bool:
        try:
            if not (text := condition(scope).strip()):
                raise DataError("filterCondition gave nothing for a record.", spec.position("filterCondition"))
        except DataError:
            if otherwise == "FAIL":
                raise
            return otherwise == "INCLUDE"
        return bool(text.lower() == "true") == includes

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        kept = bytearray([keeps(seen) async for seen in _scopes(given["from"], scope, context)])
        return await _keep(kept, given["from"], scope, context)

    return _by_template(spec, perform)


def deduplicate_items(spec: Spec) -> Action:
    key = spec.takes("from", "expr").text("expr", needed=True)

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        kept, latest = bytearray(), dict[bytes, int]()
        async for seen in _scopes(given["from"], scope, context):
            latest[blake2b(to_text(key(seen)).encode(), digest_size=16).digest()] = len(kept)
            kept.append(False)
        for index in latest.values():
            kept[index] = True
        return await _keep(kept, given["from"], scope, context) | {"numKeys": len(latest)}

    return _by_template(spec, perform)


def _by_template(spec: Spec, perform: Perform) -> Action:
    """The template is rendered only with a record, so all that it could read is part of the request."""
    seen = {name: itemgetter(name) for name in ("inputs", "outputs")}
    return spec.effect(perform, {"from": stored(spec, "from"), **seen})


def _chunks(file: storage.Stored) -> Iterator[list[Any]]:
    return sources.read_file(file.path(), format="ion", name=file.name).chunks


async def _scopes(file: storage.Stored, scope: Scope, context: Context) -> AsyncIterator[Scope]:
    """A template sees a record's fields as variables. It is rendered on the event loop, since it may ask the run."""
    chunks = await in_thread(context, _chunks, file)
    while (chunk := await in_thread(context, next, chunks, None)) is not None:
        for record in chunk:
            fields = record if isinstance(record, dict) else {}
            yield {**scope, **{name: value for name, value in fields.items() if name.isidentifier()}}


async def _keep(kept: bytearray, file: storage.Stored, scope: Scope, context: Context) -> dict[str, Any]:
    def write(path: Path) -> int:
        return write_ion(path, chunked(compress(chain.from_iterable(_chunks(file)), kept)))

    count = await in_thread(context, write, path := context.new_folder() / "items.ion")
    return {
        "uri": storage.uri_of(scope, path),
        "processedItemsTotal": len(kept),
        "droppedItemsTotal": len(kept) - count,
    }
