"""REST V2, on the one HTTP task."""

import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import DataError, suggest
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.formats.fields import Fields, http_method
from fanfold.plan import Expr, Policy, Retry, Sequence, Step, Task, Value
from fanfold.tasks import Context, http
from fanfold.tasks.http.request import HttpOptions, check, prepare
from fanfold.templates import Destination
from fanfold.values import Scope, to_text, type_name

_PARAMS = (
    *("url", "operation", "headers", "queryParams", "body", "connectTimeout", "readTimeout", "allowInsecure"),
    *("stopOnClientError", "stopOnServerError", "retry", "maxRetry", "waitNextRetry", "failOnError"),
)
_TUNING = re.compile(r"advanced|maxNumberLength|pool|http1|http2|sslSession|keepAlive|charset|compress", re.IGNORECASE)
_OFF: tuple[Any, ...] = (None, False, "false", "0", [], {}, "[]", "{}")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def rest(component: Component) -> Step:
    params = _checked(component.params)
    if label := component.fields.get("accountLabel"):
        component.tracks.notices.append(
            f"{component.fields.at}: the account {label!r} is not applied, since an export does not tell its type. "
            f"Write the header yourself, with {{{{ account.{label}.FIELD }}}}."
        )
    stops = {4: params.flag("stopOnClientError"), 5: params.flag("stopOnServerError")}
    retry = _retry(params)

    async def perform(options: HttpOptions, context: Context) -> dict[str, Any]:
        reply = await http.perform(options, context)
        status, headers = reply["status"], reply["headers"]
        body, phrase = reply["text"] if reply["json"] is None else reply["json"], _PHRASES.get(status, "")
        tries_again = bool(retry and status >= 500 and context.attempt <= retry.extra_tries)
        if tries_again or stops.get(status // 100):
            text = f"HTTP {status} {phrase}".strip()
            fields = {"error": text, "code": status, "body": body, "headers": headers}
            raise message.standard_error(f"{text} from {prepare(options)}", fields, retryable=tries_again)
        return {"status": status, "statusMessage": phrase, "body": body, "headers": headers}

    milliseconds = component.count("readTimeout", 30_000)
    lenient = not params.flag("failOnError", True)
    policy = Policy(
        retry=retry,
        timeout_seconds=lambda scope: milliseconds(scope) / 1000,
        on_error=Sequence((component.step(Value(message.error_as_output), "error"),)) if lenient else None,
        allow_failure=lenient,
    )
    return component.step(Task(_request(component), perform), policy=policy, publish=message.becomes_message)


def _checked(params: Fields) -> Fields:
    """An export lists every option of the component, and most of them are off."""
    for key, value in params.source.items():
        if not (key in _PARAMS or value in _OFF or _TUNING.search(key)):
            raise params.error(key, f"{key!r} is not supported. Turn it off. {suggest(key, _PARAMS, 'params')}")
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
    verify = not params.flag("allowInsecure")

    def request(scope: Scope) -> HttpOptions:
        given = {"headers": headers(scope), "query": query(scope), "body": body and body(scope)}
        return HttpOptions(url=to_text(url.render(scope)), method=method, verify=verify, allow_failure=True, **given)

    return request


def _pairs(component: Component, key: str) -> Expr:
    read, at = component.json(key, "{}"), component.params.position(key)

    def pairs(scope: Scope) -> dict[str, Any]:
        if not isinstance(value := read(scope) or {}, dict):
            raise DataError(f"{key} must be a JSON object, not {type_name(value)}.", at)
        return value

    return pairs
