"""A job as steps, on Treasure Data or a connection. Its one effect ends once its rows are kept with the run."""

import asyncio
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold import sources
from fanfold.errors import Failure
from fanfold.formats.digdag.context import Operator, storing
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.operators import rows, schemas, treasure
from fanfold.formats.digdag.operators.nonce import nonce_step
from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.plan import Policy, Step, Task
from fanfold.tasks import Context, sql
from fanfold.tasks.base import Altered
from fanfold.tasks.sql.treasure import Account, Client, Submission, open_result, run_submission
from fanfold.values import Scope


class Submitted(Struct):
    account: Account
    submission: Submission


class Query(Struct, kw_only=True):
    job: Submitted | sql.SqlOptions
    nonce: str = ""
    database: str | None = None
    writes: bool = False
    needs_table: Table | None = None
    keeps_rows: bool = False
    keeps_first: bool = False
    previews: bool = False
    download: Path | None = None


def steps(
    operator: Operator,
    plan: Callable[[Options], Query],
    digest: int,
    policy: Policy | None = None,
    *,
    stores: bool = True,
) -> tuple[Step, Step]:
    """The second one's output has the job's `id` and `num_records`, and on request `rows` and `first`."""
    operator.keys.check({**treasure.PARSERS, "preview": truth, "store_last_results": truth, "download_file": word})
    nonce = nonce_step(operator, digest)

    def request(scope: Scope) -> Query:
        options = Options(operator.keys, scope)
        query = plan(options)
        query.nonce, query.database = scope["steps"][nonce.id], treasure.setting(options, "database")
        return query

    async def perform(query: Query, context: Context) -> dict[str, Any]:
        try:
            return await _perform(query, Altered(context, idempotency_key=f"{context.idempotency_key}-{query.nonce}"))
        except Failure as failure:
            failure.args = (f"{operator.keys.at}: {failure}",)
            raise

    def essence(query: Query) -> Query:
        return replace(query, nonce="")

    publish = storing(_params) if stores else None
    return nonce, operator.step("^job", Task(request, perform, essence), policy, digest=digest, publish=publish)


def with_outputs(query: Query, operator: Operator, options: Options) -> Query:
    name = options.get("download_file", word)
    query.download = operator.download_file(options, name) if name else None
    query.keeps_first = options.get("store_last_results", truth, False)
    query.previews = options.get("preview", truth, False)
    query.keeps_rows = query.previews or query.download is not None
    return query


def _params(scope: Scope, output: dict[str, Any]) -> Variables:
    td = {"last_job_id": output["id"], "last_job": {"id": output["id"], "num_records": output["num_records"]}}
    return {"td": td | ({"last_results": output["first"]} if "first" in output else {})}


async def _perform(query: Query, context: Context) -> dict[str, Any]:
    if isinstance(query.job, Submitted):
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


async def _on_treasure(query: Query, submitted: Submitted, context: Context) -> tuple[Variables, sources.Source | None]:
    account = submitted.account
    if table := query.needs_table:
        await Client(account, context).create_table(table.database or str(query.database), table.name)
    job = await run_submission(account, submitted.submission, context)
    output = {"id": job["job_id"], "num_records": job["num_records"]}
    try:
        if query.keeps_rows or query.keeps_first:
            return output, await open_result(account, job, context, None if query.keeps_rows else 1)
    except Failure as failure:
        if query.keeps_rows or failure.status != 404:  # a statement such as INSERT has no result
            raise
    return output, None
