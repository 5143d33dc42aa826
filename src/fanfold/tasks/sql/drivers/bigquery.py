"""Google BigQuery, through its own client."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from importlib import import_module
from typing import Any

from fanfold.json_parser import parse_json
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, Results, given
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement
from fanfold.values import to_text

SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_TYPES = {bool: "BOOL", int: "INT64", float: "FLOAT64", bytes: "BYTES", dt.date: "DATE", dt.time: "TIME"}
_MAY_PASS = {"rateLimitExceeded", "backendError", "internalError", "jobBackendError", "jobInternalError"}
_POLL_SECONDS = 1  # how long a cancellation may go unnoticed


class BigQuery(Driver):
    """The password is a service account's key. Without one, Google's default credentials apply."""

    needs = ("google.cloud.bigquery", "google-cloud-bigquery")
    quoting = quoting.BIGQUERY
    has_transactions = False  # but a script may have its own
    takes_scripts = True

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        self._settings = on.only(("location", "maximum_bytes_billed", "impersonate", "scopes"))

    def connect(self) -> Any:
        scopes = self._settings.get("scopes", "").split() or list(SCOPES)
        if self.on.password:
            try:
                key = dict(parse_json(self.on.password))
            except (ValueError, TypeError):
                raise ValueError("the service account's key is not a JSON object.") from None
            accounts = import_module("google.oauth2.service_account")
            credentials = accounts.Credentials.from_service_account_info(key, scopes=scopes)
            project = credentials.project_id
        else:
            credentials, project = import_module("google.auth").default(scopes)
        if other := self._settings.get("impersonate"):
            credentials = import_module("google.auth.impersonated_credentials").Credentials(credentials, other, scopes)
        return self.module.Client(self.on.host or project, credentials, location=self._settings.get("location"))

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        statement = statement.with_lists_spread()
        options = given(
            default_dataset=self.on.path and f"{connection.project}.{self.on.path}",
            maximum_bytes_billed=self._settings.get("maximum_bytes_billed"),
        )
        values = [(f"p{number}", value) for number, value in enumerate(statement.values, 1) if value is not None]
        config = self.module.QueryJobConfig(query_parameters=[self._parameter(*each) for each in values], **options)
        text = statement.text(lambda number, value: " NULL " if value is None else f" @p{number} ")  # of any type
        # The client would run a failed script again, and with it the statements that had succeeded.
        with finished(connection.query(text, config, job_retry=None), execution) as job:
            yield rows_of(job)

    def _parameter(self, name: str, value: Any) -> Any:
        if isinstance(value, list) and len(kinds := {_type(member) for member in value} or {"STRING"}) == 1:
            return self.module.ArrayQueryParameter(name, kinds.pop(), list(map(_scalar, value)))
        return self.module.ScalarQueryParameter(name, _type(value), _scalar(value))

    def message(self, error: Exception) -> str:
        details = [each["message"] for each in getattr(error, "errors", None) or () if "message" in each]
        return "; ".join(dict.fromkeys(details)) or super().message(error)

    def may_pass(self, error: Exception) -> bool:
        reasons = {each.get("reason") for each in getattr(error, "errors", None) or ()}
        return bool(reasons & _MAY_PASS) or type(error).__name__ == "RetryError" or super().may_pass(error)


@contextmanager
def finished(job: Any, execution: Execution) -> Iterator[Any]:
    """Raises the job's error. An interruption cancels the job."""
    with execution.stopped_by(job.cancel):
        while True:
            try:
                job.exception(timeout=_POLL_SECONDS)
                break
            except TimeoutError:
                if execution.interrupted:
                    job.cancel()
                execution.give_up_if_interrupted()
    if error := job.exception():
        raise error
    yield job


def rows_of(job: Any) -> Rows:
    result = job.result(job_retry=None)
    if job.num_dml_affected_rows is not None or not result.schema:
        return Rows(changed=job.num_dml_affected_rows or 0)
    spans = [field.field_type == "INTERVAL" for field in result.schema]
    rows = (row.values() for row in result)
    if any(spans):
        rows = (
            [_interval(value) if is_span else value for value, is_span in zip(row, spans, strict=True)] for row in rows
        )
    return Rows([field.name for field in result.schema], rows)


def _interval(span: Any) -> Any:
    """As ISO 8601 text, since a month is no fixed time."""
    if isinstance(span, list) or span is None:
        return span and list(map(_interval, span))
    seconds = Decimal(span.seconds) + Decimal(span.microseconds) / 1_000_000
    return f"P{span.years}Y{span.months}M{span.days}DT{span.hours}H{span.minutes}M{seconds:f}S"


def _type(value: Any) -> str:
    if isinstance(value, dt.datetime):
        return "TIMESTAMP" if value.tzinfo else "DATETIME"
    if isinstance(value, Decimal) and value.is_finite():
        return "NUMERIC" if int(value.as_tuple().exponent) >= -9 and value.adjusted() < 29 else "BIGNUMERIC"
    if type(value) is int and value.bit_length() > 63:
        return "BIGNUMERIC"
    return _TYPES.get(type(value), "STRING")


def _scalar(value: Any) -> Any:
    return to_text(value) if _type(value) in ("STRING", "NUMERIC", "BIGNUMERIC") else value
