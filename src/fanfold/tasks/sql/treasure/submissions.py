"""The requests that start a job, one for each kind of job."""

import datetime as dt
from typing import Any, Literal

from msgspec import Struct


class Submission(Struct, frozen=True, kw_only=True):
    action: str  # the path's start, with its version if that is not 3
    names: tuple[str, ...]  # the rest of the path
    fields: dict[str, Any] = {}
    body: dict[str, Any] | None = None  # as JSON; the fields are then in the URL
    keyed_in: Literal["fields", "body"] | None = "fields"  # where the domain key goes
    connection: str | None = None  # the name of the connection to export the result to


def query(engine: str, database: str, fields: dict[str, Any], connection: str | None = None) -> Submission:
    return Submission(action="job/issue", names=(engine, database), fields=fields, connection=connection)


def load(database: str, table: str, config: Any) -> Submission:
    fields = {"query": "", "priority": 0, "table": table}
    return Submission(action="job/issue", names=("bulkload", database), fields=fields, body={"config": config})


def saved_load(name: str, seconds: int) -> Submission:
    return Submission(action="bulk_loads", names=(name, "jobs"), body={"scheduled_time": str(seconds)}, keyed_in="body")


def saved_query(name_or_id: str | int, seconds: int) -> Submission:
    if isinstance(name_or_id, str):
        return Submission(action="schedule/run", names=(name_or_id, str(seconds)))
    body = {"scheduled_time": dt.datetime.fromtimestamp(seconds, dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
    return Submission(action="/v4/queries", names=(str(name_or_id), "jobs"), body=body, keyed_in="body")


def result_export(job_id: str, connection: str, settings: str | None) -> Submission:
    fields = {"result_connection_settings": settings}
    return Submission(action="job/result_export", names=(job_id,), fields=fields, keyed_in=None, connection=connection)


def table_export(database: str, table: str, fields: dict[str, Any]) -> Submission:
    return Submission(action="export/run", names=(database, table), fields={**fields, "storage_type": "s3"})
