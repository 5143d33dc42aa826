"""REST V2, on the one HTTP task."""

import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import DataError, suggest
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.formats.fields import Fields, boolean, http_method
from fanfold.formats.findings import Findings
from fanfold.plan import Expr, Retry, Step, Task
from fanfold.tasks import Context, http
from fanfold.tasks.http.request import HttpOptions, check, prepare
from fanfold.templates import Destination
from fanfold.values import Scope, to_text, type_name

_PARAMS = (
    *("url", "operation", "headers", "queryParams", "body", "connectTimeout", "readTimeout", "allowInsecure"),
    *("stopOnClientError", "stopOnServerError", "retry", "maxRetry", "waitNextRetry", "failOnError"),
    *("isInsecure", "enableFollowRedirect", "rawMode", "rawModeAsBase64", "callTimeout", "writeTimeout"),
    *("responseFileName", "fileName", "accountName", "scoped"),  # each serves an option that has to be off
)
_TUNING = re.compile(r"advanced|maxNumberLength|pool|http1|http2|sslSession|keepAlive|charset|compress", re.IGNORECASE)
_OFF: tuple[Any, ...] = (None, False, "false", "0", [], {}, "[]", "{}")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def rest(component: Component) -> Step:
    params = _checked(component.params)
    if label := component.fields.get("accountLabel"):
        component.context.findings.notice(
            component.fields.at,
            f"the account {label!r} is not applied, since an export does not tell its type. "
            f"Write the header yourself, with {{{{ account.{label}.FIELD }}}}.",
        )
    stops = {4: params.flag("stopOnClientError"), 5: params.flag("stopOnServerError")}
    retry, is_raw = _retry(params), params.flag("rawMode")
    as_base64 = is_raw and params.flag("rawModeAsBase64")

    async def perform(options: HttpOptions, context: Context) -> dict[str, Any]:
        reply = await http.perform(options, context)
        status, headers = reply["status"], reply["headers"]
        body, phrase = reply["text"] if is_raw or reply["json"] is None else reply["json"], _PHRASES.get(status, "")
        if as_base64:
            body = to_text(reply.get("body_bytes") or body.encode())
        tries_again = bool(retry and status >= 500 and context.attempt <= retry.extra_tries)
        if tries_again or stops.get(status // 100):
            text = f"HTTP {status} {phrase}".strip()
            fields = {"error": text, "code": status, "body": body, "headers": headers}
            raise message.standard_error(f"{text} from {prepare(options)}", fields, retryable=tries_again)
        return {"status": status, "statusMessage": phrase, "body": body, "headers": headers}

    milliseconds = component.count("callTimeout" if params.get("callTimeout") not in _OFF else "readTimeout", 30_000)
    task = Task(_request(component), perform)
    return component.outcome(task, raises=True, retry=retry, timeout_seconds=lambda scope: milliseconds(scope) / 1000)


def _checked(params: Fields) -> Fields:
    """An export lists every option of the component, and most of them are off."""
    with Findings() as findings:
        for key, value in params.source.items():
            if not (key in _PARAMS or value in _OFF or _TUNING.search(key)):
                text = f"{key!r} is not supported. Turn it off. {suggest(key, _PARAMS, 'params')}"
                findings.add(params.error(key, text))
    return params


def _retry(params: Fields) -> Retry | None:
    if not params.flag("retry"):
        return None
    tries, wait = (params.parsed(key, units.whole) for key in ("maxRetry", "waitNextRetry"))
    seconds = (wait or 0) / 1000
    return Retry(extra_tries=tries or 0, delay_seconds=seconds, max_delay_seconds=seconds, factor=1, jitter=0)


def _request(component: Component) -> Expr:
    params = component.params
    method = params.parsed("operation", http_method) or "GET"
    url = component.template("url", Destination.URL)
    if url.constant:
        params.parsed("url", lambda _: check({"url": url.render({})}, Path()))
    headers, query = _pairs(component, "headers"), _pairs(component, "queryParams")
    # An export has a body even where the method has none.
    has_body = "body" in params and method not in ("GET", "HEAD")
    body = component.template("body", Destination.BODY).render if has_body else None
    fixed: dict[str, Any] = {
        "method": method,
        "verify": not (params.flag("isInsecure") or params.flag("allowInsecure")),
        "follow_redirects": params.parsed("enableFollowRedirect", boolean),
    }

    def request(scope: Scope) -> HttpOptions:
        given = {"headers": headers(scope), "query": query(scope), "body": body and body(scope)}
        return HttpOptions(url=to_text(url.render(scope)), allow_failure=True, **fixed, **given)

    return request


def _pairs(component: Component, key: str) -> Expr:
    read, at = component.json(key, "{}"), component.params.position(key)

    def pairs(scope: Scope) -> dict[str, Any]:
        if not isinstance(value := read(scope) or {}, dict):
            raise DataError(f"{key} must be a JSON object, not {type_name(value)}.", at)
        return value

    return pairs
