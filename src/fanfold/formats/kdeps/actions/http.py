"""`httpClient`."""

import math
from collections.abc import Mapping
from http.client import responses
from typing import Any

from fanfold import units
from fanfold.errors import DataError, Failure, WorkflowError
from fanfold.formats.document import located
from fanfold.formats.fields import Fields, boolean
from fanfold.formats.kdeps.actions.base import CompileContext, Kind
from fanfold.formats.kdeps.language.operators import to_text
from fanfold.formats.kdeps.replies import status_code
from fanfold.plan import Expr, Retry, Task
from fanfold.tasks import Context, http
from fanfold.tasks.http.request import HttpOptions, prepare
from fanfold.templates import Destination
from fanfold.values import Scope

_FORM = "application/x-www-form-urlencoded"
_STATUS_LINES = {status: f"{status:d} {phrase}" for status, phrase in responses.items()}
_NO_ANSWER = ("network", "timeout", "certificate", "redirect")


def _lower(fields: Fields, place: CompileContext) -> Task:
    language = place.language
    url = language.template(fields.need("url"), fields.position("url"), Destination.URL)
    method = language.setting(fields, "method", to_text, "GET")
    follows = language.setting(fields, "followRedirects", boolean, True)
    headers, data = language.headers(fields), _data(fields, place)
    if "{{" not in to_text(fields.get("url")):
        try:
            prepare(HttpOptions(url=to_text(url({}))))
        except DataError as error:
            raise WorkflowError(str(error), fields.position("url")) from None

    def request(scope: Scope) -> HttpOptions:
        options = HttpOptions(
            url=to_text(url(scope)), method=method(scope), headers=headers(scope), follow_redirects=follows(scope)
        )
        if isinstance(body := data(scope), dict) and _is_form(options.headers):
            options.form = body
        else:
            options.body = body  # whatever is not text goes as JSON
        return options

    return Task(request, _perform)


def _data(fields: Fields, place: CompileContext) -> Expr:
    source, at = fields.get("data"), fields.position("data")
    if isinstance(source, str) and "=" in source.partition("{{")[0] and _is_form(fields.get("headers")):
        query = place.language.template(located(f"?{source}", at), at, Destination.URL)
        return lambda scope: query(scope)[1:]
    return place.language.loose(fields, "data", Destination.BODY)


def _is_form(headers: Any) -> bool:
    named = headers.items() if isinstance(headers, dict) else ()
    return any(name.lower() == "content-type" and _FORM in to_text(value).lower() for name, value in named)


async def _perform(options: HttpOptions, context: Context) -> Any:
    try:
        return _output(await http.perform(options, context))
    except Failure as failure:
        failure.output = failure.output and _output(failure.output)
        failure.trouble = None  # a 429 is an answer like any other, unless `retry` says otherwise
        raise


def _output(reply: dict[str, Any]) -> dict[str, Any]:
    status = reply["status"]
    output = {
        "success": status < 400,
        "statusCode": status,
        "status": _STATUS_LINES.get(status) or str(status),
        "headers": {name.title(): value for name, value in reply["headers"].items()},
        "body": reply["text"],
    }
    if reply["json"] is not None:
        output["data"] = reply["json"]
    return output


def is_outcome(error: Mapping[str, Any]) -> bool:
    """A bad status or no answer, as opposed to a request that could not be made."""
    return error["step"].endswith(":httpClient") and error["kind"] in ("http", *_NO_ANSWER)


def retry(fields: Fields) -> Retry | None:
    if "retry" not in fields:
        return None
    retry = fields.map("retry").only(("maxAttempts", "backoff", "maxBackoff", "retryOn"))
    retry.list("retryOn")
    statuses = retry.parsed("retryOn", lambda codes: set(map(status_code, codes))) or {429, *range(500, 600)}
    backoff = 1.0 if "backoff" not in retry else retry.parsed("backoff", units.duration) or 0
    return Retry(
        extra_tries=(retry.parsed("maxAttempts", units.count) or 1) - 1,
        delay_seconds=backoff,
        step_seconds=backoff,
        factor=1,
        jitter=0,
        max_delay_seconds=retry.parsed("maxBackoff", units.duration) or math.inf,
        applies=lambda scope: scope["error"]["status"] in statuses or scope["error"]["kind"] in _NO_ANSWER,
    )


KIND = Kind(
    ("url", "method", "headers", "data", "followRedirects", "retry"),
    _lower,
    timeout_seconds=None,  # the task's own limit is KDeps' 30 s, and costs less than one around it
    unanswered=lambda error: {"success": False, "error": error["message"]},
)
