"""What the pages give as files. Like results, they are data: only the run's secrets are masked in them."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from starlette.responses import FileResponse, Response, StreamingResponse

from fanfold.engine import export_rows
from fanfold.errors import NotFound
from fanfold.server.replies import json_reply_from_disk, temporary_file_reply
from fanfold.server.runs import TheRun
from fanfold.sources.source import chunked
from fanfold.web import wording
from fanfold.web.parameters import Number, TheFilter, TheSnapshot
from fanfold.web.queries import stored_values
from fanfold.web.queries.item_list import ItemList
from fanfold.web.queries.stored_values import Address, Kind
from fanfold.web.rendering import report
from fanfold.web.responses import HEADERS, attachment

BINARY = "application/octet-stream"

router = APIRouter(include_in_schema=False)


@router.get("/runs/{run}/report")
def download_report(found: TheRun) -> Response:
    return Response(report(found), headers=attachment(f"{found.id}.html"), media_type=BINARY)


@router.get("/runs/{run}/results")
def download_results(
    snapshot: TheSnapshot, wanted: TheFilter, format: Literal["csv", "xlsx", "jsonl", "parquet"], fanout: Number = None
) -> Response:
    snapshot.reader.codec.masks_short_secrets = False
    found = snapshot.fanout(fanout)
    listed = ItemList(snapshot, found, wanted)
    pages = listed.pages_of_rows if listed.is_filtered else None
    save = partial(export_rows, snapshot.reader, found, pages=pages)
    return temporary_file_reply(snapshot.run, format, save, HEADERS)


@router.get("/runs/{run}/logs/download")
def download_log(found: TheRun, item: Number = None, under: str = "") -> Response:
    lines = (
        f"{wording.moment(line.time)}\t{line.level}\t{line.address}\t{line.text}\n".encode(errors="replace")
        for line in found.logs(item)
        if line.address.startswith(under)
    )
    return StreamingResponse(map(b"".join, chunked(lines)), headers=attachment(f"{found.id}.log"), media_type=BINARY)


@router.get("/runs/{run}/value")
def download_value(
    snapshot: TheSnapshot,
    of: Kind,
    fanout: Number = None,
    index: Number = None,
    key: Annotated[int | None, Query(ge=0, lt=1 << 63)] = None,
    path: str | None = None,
    nth: Number = None,
) -> Response:
    """A whole value, or the `nth` of the files and bytes in it."""
    snapshot.reader.codec.masks_short_secrets = False
    address = Address(of, fanout, index, key, path)
    value = stored_values.read(snapshot.reader, address)
    if nth is None and isinstance(value, str):
        return Response(value.encode(errors="replace"), headers=attachment(f"{of}.txt"), media_type=BINARY)
    if nth is None:
        return json_reply_from_disk(value, headers=attachment(f"{of}.json"))
    for each in stored_values.attachments(value, address, snapshot.run.folder.files)[nth : nth + 1]:
        if isinstance(each.content, Path):
            name = each.name.encode(errors="replace").decode()
            return FileResponse(each.content, headers=HEADERS, media_type=BINARY, filename=name)
        if each.content is not None:
            return Response(each.content, headers=attachment(f"{of}.bin"), media_type=BINARY)
    raise NotFound("that file is not the run's own, or has changed since its step made it.")
