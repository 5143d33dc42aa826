"""Carries out one query, on Treasure Data or a connection. It ends once its rows are kept with the run."""

import asyncio
import zlib
from pathlib import Path
from typing import Any

from msgspec import Struct

from fanfold import sources
from fanfold.errors import Failure
from fanfold.formats.digdag import rows, schemas
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.treasure import Table
from fanfold.tasks import Context, sql
from fanfold.tasks.base import Altered
from fanfold.tasks.sql.treasure import Client, JobOptions, open_result, run_job


class Query(Struct, kw_only=True):
    job: JobOptions | sql.SqlOptions
    nonce: str
    database: str | None = None
    writes: bool = False
    needs_table: Table | None = None
    keeps_rows: bool = False
    keeps_first: bool = False
    previews: bool = False
    download: Path | None = None


async def perform(query: Query, context: Context) -> dict[str, Any]:
    # A step's key is the same on every attempt, but when its group is tried again the query must run again.
    context = Altered(context, idempotency_key=f"{context.idempotency_key}-{query.nonce}")
    if isinstance(query.job, JobOptions):
        output, source = await _on_treasure(query, query.job, context)
    else:
        output = {"id": str(zlib.crc32(context.idempotency_key.encode())), "num_records": None}
        job = await schemas.within(query.database, query.job, context, writes=query.writes)
        source = await sql.open_source(job, context)
    if source is None:
        return output | ({"first": {}} if query.keeps_first else {})
    file, count = await rows.keep(source, context)
    columns = source.layout.columns or []
    if query.keeps_rows or output["num_records"] is None:
        output["num_records"] = count
    if query.keeps_first:
        output["first"] = next(rows.read(file), {})
    if query.previews:
        context.log(rows.preview(file, columns))
    if query.download:
        await asyncio.to_thread(rows.download, file, columns, query.download)
    return output | {"rows": file}


async def _on_treasure(query: Query, options: JobOptions, context: Context) -> tuple[Variables, sources.Source | None]:
    if table := query.needs_table:
        await Client(options, context).create_table(table.database or options.database, table.name)
    job = await run_job(options, context)
    output = {"id": job["job_id"], "num_records": job["num_records"]}
    try:
        if query.keeps_rows or query.keeps_first:
            return output, await open_result(options, job, context, None if query.keeps_rows else 1)
    except Failure as failure:
        if query.keeps_rows or failure.status != 404:  # a statement such as INSERT has no result
            raise
    return output, None
