"""A job from issue to end. Its domain key comes from the step, so an attempt after a crash finds the job again."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Annotated, Any, Literal

import msgspec

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context
from fanfold.tasks.sql.treasure.client import Account, Client, pauses
from fanfold.tasks.sql.treasure.submissions import Submission, query

_DEAD = ("error", "killed")
_ENDED = ("success", *_DEAD)
_FIELDS = ("query", "priority", "retry_limit", "pool_name", "engine_version", "scheduled_time", "result")
_PATIENCE_SECONDS = 10  # for killing the job of a cancelled step


class JobOptions(Account, kw_only=True):
    query: str
    database: str
    engine: Literal["presto", "trino", "hive"] = "presto"
    priority: Annotated[int, msgspec.Meta(ge=-2, le=2)] = 0
    retry_limit: Annotated[int, msgspec.Meta(ge=0)] = 0
    pool_name: str | None = None
    engine_version: str | None = None
    scheduled_time: int | None = None  # seconds since 1970
    result: str | None = None  # a URL to export the result to


async def run_job(options: JobOptions, context: Context) -> dict[str, Any]:
    if not options.database.strip():
        raise DataError("a Treasure Data query needs a database.", kind="treasure")
    fields = {name: getattr(options, name) for name in _FIELDS}
    return await run_submission(options, query(options.engine, options.database.strip(), fields), context)


async def run_submission(account: Account, submission: Submission, context: Context) -> dict[str, Any]:
    """Gives `job_id`, `num_records` (None if Treasure Data does not say) and `columns`. Cancelling kills the job."""
    client = Client(account, context)
    issuing = asyncio.ensure_future(_issue(client, submission))
    try:
        job_id = await asyncio.shield(issuing)  # or a job could start whose id nobody learns
        await _wait(client, job_id)
    except asyncio.CancelledError:
        await _kill(client, issuing)
        raise
    job = await client.call("GET", "job/show", job_id)
    if (status := job.get("status")) != "success":
        debug = job.get("debug") or {}
        said = "\n".join(filter(None, (debug.get("cmdout"), debug.get("stderr")))).strip()
        ending = "was killed" if status == "killed" else "failed"
        raise Failure(f"Treasure Data job {job_id} {ending}: {said}".removesuffix(": "), kind="treasure", status=status)
    schema = msgspec.json.decode(job.get("hive_result_schema") or "[]")
    return {"job_id": job_id, "num_records": job.get("num_records"), "columns": [column[0] for column in schema]}


async def _issue(client: Client, submission: Submission) -> str:
    """The id of a new job, or of the one that an earlier attempt left running or done."""
    fields, numbers = dict(submission.fields), count(1)
    if submission.connection:
        found = await client.call("GET", "connections/lookup", query={"name": submission.connection})
        fields["result_connection_id"] = found.get("id")
    while True:
        parts: dict[str | None, Any] = {"fields": fields, "body": submission.body}
        domain_key = f"{client.context.idempotency_key}-{next(numbers)}"
        parts[submission.keyed_in] = {**parts.get(submission.keyed_in, {}), "domain_key": domain_key}
        how = {"query": parts["fields"], "json": parts["body"]} if submission.body else {"form": parts["fields"]}
        try:
            issued = await client.call("POST", submission.action, *submission.names, **how)
        except Failure as failure:
            if (job_id := failure.output) is None:
                raise
            job = await client.call("GET", "job/show", job_id)
            text = fields.get("query")
            edited = text and str(job.get("query", text)).split() != text.split()
            if job.get("status") in _DEAD or (job.get("status") == "success" and edited):
                continue
            client.context.log(f"continuing with Treasure Data job {job_id}")
            return str(job_id)
        match issued:
            case {"job_id": job_id} | {"id": job_id} | {"jobs": [{"job_id": job_id}, *_]} if job_id:
                client.context.log(f"started Treasure Data job {job_id}")
                return str(job_id)
        raise Failure("Treasure Data accepted the query, but named no job.", kind="treasure")


async def _wait(client: Client, job_id: str) -> None:
    for seconds in pauses():
        if (await client.call("GET", "job/status", job_id)).get("status") in _ENDED:
            return
        await asyncio.sleep(seconds)


async def _kill(client: Client, issuing: asyncio.Future[str]) -> None:
    job_id = None
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            job_id = await issuing
            await client.call("POST", "job/kill", job_id)
            with suppress(Failure):
                await _wait(client, job_id)  # or the next attempt would adopt a dying job
    except (Failure, TimeoutError):
        if job_id:
            client.context.log(f"Treasure Data job {job_id} may still be running.", "warning")
