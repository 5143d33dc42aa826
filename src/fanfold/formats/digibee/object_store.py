"""Object Store: collections of documents in the home's key-value store, with MongoDB's queries."""

import os
import re
import time
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from fanfold.errors import DataError, require
from fanfold.formats.digibee.component import Component
from fanfold.formats.document import located
from fanfold.formats.fields import one_of
from fanfold.plan import Expr, Step, Task
from fanfold.storage.key_values import Namespace
from fanfold.tasks import Context, kv
from fanfold.values import Scope, to_json, to_text

_OPERATIONS = ("FIND", "INSERT", "UPDATE", "DELETE", "AGGREGATE")
_BY_QUERY = ("FIND_BY_QUERY", "UPDATE_BY_QUERY", "DELETE_BY_QUERY")
_ID = "_oId"
_DOCUMENTS, _WRITES = "document/", "write/"  # what keys start with
_KEPT_SECONDS = 30 * 86400  # the record of a write, and a document that only one run can see
# Double Braces, a string, or a key without quotes.
_TOKEN = re.compile(r"""\{\{(?!\{).*?\}\}|"((?:\{\{.*?\}\}|[^"\\]|\\.)*)"|([\w$.]+)(?=\s*:)""", re.DOTALL)


class Request(Struct, kw_only=True):
    operation: str
    collection: str
    id: str | None
    query: Any
    document: Any
    sort: Any
    skip: int
    limit: int
    unique: bool
    isolated: bool
    upsert: bool


def object_store(component: Component) -> Step:
    params = component.takes(
        *("operation", "objectStore", "objectId", "query", "document", "sort", "limit", "skip"),
        *("unique", "isolated", "upsert", "failOnError"),
    )
    written = params.parsed("operation", one_of(*_OPERATIONS, *_BY_QUERY)) or "FIND"
    operation = written.partition("_")[0]
    by_query = written in _BY_QUERY or operation == "AGGREGATE"
    if not by_query and "objectId" not in params:
        by_query = operation != "INSERT" and bool(params.need("query"))
    has_id = "objectId" in params and not by_query
    collection, id = component.text("objectStore"), component.text("objectId", "")
    query = _mongo(component, "query", fields_too=operation == "AGGREGATE") if by_query else None
    source = "query" if operation == "INSERT" and "document" not in params else "document"
    document = _mongo(component, source) if operation in ("INSERT", "UPDATE") else None
    sort = _mongo(component, "sort") if "sort" in params else None
    skip, limit = component.count("skip", 0, least=0), component.count("limit", 0, least=0)
    flags = {
        "unique": params.flag("unique", True),
        "isolated": params.flag("isolated"),
        "upsert": params.flag("upsert"),
    }
    component.require("mongomock", "digibee")

    def request(scope: Scope) -> Request:
        if has_id and not id(scope):
            raise DataError("the objectId is empty.", params.position("objectId"))
        return Request(
            operation=operation,
            collection=collection(scope),
            id=id(scope) if has_id else None,
            query=query and query(scope),
            document=document and document(scope),
            sort=sort and sort(scope),
            skip=skip(scope),
            limit=limit(scope),
            **flags,
        )

    return component.outcome(Task(request, _perform))


def _mongo(component: Component, key: str, *, fields_too: bool = False) -> Expr:
    """JSON whose keys need no quotes. Only the author can write an operator, or in an aggregation name a `$field`."""
    at, mark = component.params.position(key), os.urandom(8).hex()

    def marked(token: re.Match[str]) -> str:
        text = token[1] if token[2] is None else token[2]
        return token[0] if text is None else f'"{mark * text.startswith("$")}{text}"'

    def unmarked(value: Any, *, is_code: bool = fields_too) -> Any:
        if isinstance(value, dict):
            return {unmarked(name, is_code=True): unmarked(member) for name, member in value.items()}
        if isinstance(value, list):
            return [*map(unmarked, value)]
        if is_code and isinstance(value, str) and value.startswith("$") and not component.trusted:
            advice = f"If you trust the data, run with `--trust-data {component.id}`."
            raise DataError(f"{key}: data cannot be the operator or field {value!r}. {advice}", at, kind="splice")
        return value.removeprefix(mark) if isinstance(value, str) else value

    read = component.json(key, source=located(_TOKEN.sub(marked, to_text(component.params.need(key))), at))
    return lambda scope: unmarked(read(scope))


async def _perform(request: Request, context: Context) -> dict[str, Any]:
    namespace = f"digibee:{request.collection}" + (f"@{context.run_folder.name}" if request.isolated else "")
    if request.operation in ("FIND", "AGGREGATE"):
        return await kv.transact(context, namespace, lambda store: _apply(request, store), writes=False)
    record = f"{_WRITES}{context.idempotency_key}/{blake2b(to_json(request), digest_size=8).hexdigest()}"

    def write_once(store: Namespace) -> dict[str, Any]:
        """An insert or an `$inc` that a crash kept out of the journal must not happen again."""
        if not (found := store.get(record)):
            store.set(record, output := _apply(request, store), ttl_seconds=_KEPT_SECONDS)
        return dict(found.value) if found else output

    return await kv.transact(context, namespace, write_once)


def _apply(request: Request, store: Namespace) -> dict[str, Any]:
    """On a copy in memory of the documents that it may concern, whose changes are then stored."""
    mongomock = require("mongomock", "digibee")
    needed = request.operation != "INSERT" or (request.unique and request.id is not None)
    entries = store.entries(_DOCUMENTS if request.id is None else _prefix(request.id)) if needed else ()
    before = {
        to_text(entry.value["_id"]): entry for entry in sorted(entries, key=lambda each: each.key.split("\n")[-1])
    }
    collection = mongomock.MongoClient().store.documents
    try:
        if before:
            collection.insert_many([entry.value for entry in before.values()])
        output = _operate(request, collection)
    except (mongomock.PyMongoError, NotImplementedError, TypeError, ValueError, AttributeError, KeyError) as error:
        raise DataError(f"{request.operation} in {request.collection} failed: {error}", kind="object store") from None
    for document in collection.find() if "updateCount" in output else ():
        document["_id"] = document["_id"] if isinstance(document["_id"], str | int) else str(document["_id"])
        old = before.pop(to_text(document["_id"]), None)
        if not old or old.value != document:
            key = old.key if old else f"{_prefix(to_text(document.get(_ID)))}{time.time_ns()}/{document['_id']}"
            store.set(key, document, ttl_seconds=_KEPT_SECONDS if request.isolated else None)
    for entry in before.values() if "updateCount" in output else ():
        store.delete(entry.key)
    return output


def _prefix(id: str) -> str:
    """A key goes on with the time of its insertion, which is the order that documents are found in."""
    return f"{_DOCUMENTS}{to_json(id).decode()}\n"


def _operate(request: Request, collection: Any) -> dict[str, Any]:
    own = {} if request.id is None else {_ID: request.id}
    query, document = request.query if request.id is None else own, request.document
    if request.operation == "AGGREGATE":
        rows = [{key: row[key] for key in row if key != "_id" or row[key]} for row in collection.aggregate(query)]
        return {"data": rows, "rowCount": len(rows)}
    if request.operation != "INSERT" and not isinstance(query, dict):
        raise ValueError("the query must be a JSON object")
    if request.operation == "FIND":
        order = [(name, int(direction)) for name, direction in (request.sort or {}).items()]
        rows = list(collection.find(query, {"_id": 0}, skip=request.skip, limit=request.limit, sort=order or None))
        return {"data": rows, "rowCount": len(rows)}
    if request.operation == "DELETE":
        return {"data": [], "updateCount": collection.delete_many(query).deleted_count}
    if request.operation == "INSERT":
        documents = [{**each, **own} for each in (document if isinstance(document, list) else [document])]
        if own and request.unique and collection.count_documents({}) + len(documents) > 1:
            raise ValueError(f"the objectId {request.id!r} must be unique")
        return {"data": [], "updateCount": (documents and len(collection.insert_many(documents).inserted_ids)) or 0}
    if any(name.startswith("$") for name in document):
        result = collection.update_many(query, document, upsert=request.upsert)
    else:
        result = collection.replace_one(query, {**document, **own}, upsert=request.upsert)
    return {"data": [], "updateCount": result.modified_count + (result.upserted_id is not None)}
