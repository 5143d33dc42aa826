"""Treasure Data. A query is a job: `run_job` sees one to its end, and `open_result` streams its rows.

`Client` also has the calls for databases and tables.
"""

from contextlib import nullcontext
from typing import Any

import msgspec

from fanfold.errors import Failure, SourceError
from fanfold.sources import Source
from fanfold.tasks.base import Context
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Result, Rows, Take
from fanfold.tasks.sql.statements import Request, refusal
from fanfold.tasks.sql.treasure.client import Account, Client
from fanfold.tasks.sql.treasure.download import download
from fanfold.tasks.sql.treasure.jobs import JobOptions, run_job, run_submission
from fanfold.tasks.sql.treasure.literals import query_text
from fanfold.tasks.sql.treasure.submissions import Submission
from fanfold.tasks.threads import Threads

__all__ = ["Account", "Client", "JobOptions", "Submission", "execute", "open_result", "run_job", "run_submission"]

_SETTINGS = ("engine", "priority", "retry_limit", "pool_name", "engine_version", "scheduled_time", "result", "ssl")


async def open_result(account: Account, job: dict[str, Any], context: Context, max_rows: int | None = None) -> Source:
    """The rows of `job`, which is what `run_job` gave. Of columns with one name, a row keeps the last."""
    if job["num_records"] and not job["columns"]:
        raise SourceError(f"Treasure Data job {job['job_id']} has rows, but names no columns.")
    source: Source = await _take(Result.source, account, job, context, max_rows, numbered=False)
    return source


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    if request.transaction:
        raise refusal("Treasure Data has no transactions. Write one query, or set `transaction: false`.")
    try:
        given: dict[str, Any] = {
            "use_ssl" if name == "ssl" else name: text for name, text in on.only(_SETTINGS).items()
        }
        given |= {"query": "", "database": on.path, "apikey": on.password or None}
        options = msgspec.convert(given | ({"endpoint": on.host} if on.host else {}), JobOptions, strict=False)
    except ValueError as error:
        raise Failure(f"{on}: {error}", kind="connection", retryable=False) from None
    options.query = query_text(request.statements, options.engine)
    return await _take(take, options, await run_job(options, context), context, request.max_rows, numbered=True)


async def _take(
    take: Take, account: Account, job: dict[str, Any], context: Context, max_rows: int | None, *, numbered: bool
) -> Any:
    threads = await context.shared(__name__, Threads)
    if max_rows == 0 or not job["columns"]:
        return take(Result(nullcontext(Rows(job["columns"])), 0))
    running = await download(Client(account, context), job, threads, numbered=numbered)
    return await threads.submit(take, Result(running, max_rows))
