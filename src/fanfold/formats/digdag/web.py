"""`http>`, on the HTTP task."""

from typing import Any

from fanfold import units
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.pieces import joined, spliced
from fanfold.formats.digdag.place import Lowered, Operator, in_order, storing
from fanfold.formats.fields import one_of
from fanfold.plan import Policy, Retry, Task
from fanfold.tasks import http
from fanfold.tasks.http.auth import Auth, Basic
from fanfold.tasks.http.request import HttpOptions
from fanfold.templates import Destination
from fanfold.values import Scope

EXTRA_TRIES = 8  # about two minutes
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_TYPES = {"text": "text/plain", "json": "application/json", "form": "application/x-www-form-urlencoded"}
_FLAGS = ("follow_redirects", "insecure", "retry", "store_content")


def lower_http(operator: Operator) -> Lowered:
    keys = operator.keys
    keys.check({**dict.fromkeys(_FLAGS, truth), "timeout": units.duration, "content_format": one_of(*_TYPES)})

    def can_pass(scope: Scope) -> bool:
        options, error = Options(keys, scope), scope["error"]
        doubtful = error["kind"] in ("network", "timeout") or (error["kind"] == "http" and error["status"] >= 500)
        return error["status"] in (408, 429) or (
            doubtful and options.get("retry", truth, _method(options) in _SAFE_METHODS)
        )

    def params(scope: Scope, reply: dict[str, Any]) -> Variables:
        content = {"last_content": reply["text"]} if Options(keys, scope).get("store_content", truth) else {}
        return {"http": {"last_status": reply["status"], **content}}

    policy = Policy(
        retry=Retry(extra_tries=EXTRA_TRIES, delay_seconds=1, applies=can_pass),
        timeout_seconds=lambda scope: Options(keys, scope).get("timeout", units.duration, 30),
    )
    task = Task(lambda scope: _request(Options(keys, scope, reveals=True)), http.perform)
    return Lowered(in_order(operator.step("^request", task, policy, publish=storing(params))), stores=True)


def _method(options: Options) -> str:
    return options.get("method", word, "GET").upper()


def _request(options: Options) -> HttpOptions:
    url = options.optional_secret("http.uri") or options.into(Destination.URL, options.source("http>"))
    if not url:
        raise options.error("http>", "it needs a URL, or the secret http.uri.")
    request = HttpOptions(
        url=url,
        method=_method(options),
        headers=_headers(options),
        follow_redirects=options.get("follow_redirects", truth, True),
        verify=not options.get("insecure", truth),
    )
    if authorization := options.optional_secret("http.authorization"):
        request.headers["Authorization"] = authorization
    elif user := options.optional_secret("http.user"):
        request.auth = Auth(basic=Basic(user=user, password=options.optional_secret("http.password") or ""))
    query = options.source("query")
    if isinstance(query, dict) or joined(options.parts(query)).startswith("{"):
        request.query = options.value(options.members("query", dict))
    elif query is not None:
        request.url += "?&"["?" in url] + spliced(["?", *options.parts(query)], Destination.URL)[1:]
    if (content := options.source("content")) is not None:
        kind = _add_content(request, options, content)
        if "content-type" not in map(str.lower, request.headers):
            request.headers["Content-Type"] = options.get("content_type", word, _TYPES[kind])
    return request


def _add_content(request: HttpOptions, options: Options, content: Any) -> str:
    """Gives its format."""
    is_text = not isinstance(content, (dict, list))
    kind = options.get("content_format", one_of(*_TYPES), "text" if is_text else "json")
    pieces = options.parts(content)
    is_json = kind == "json" or "json" in options.get("content_type", word, "")
    if kind == "form":
        request.form = options.value(options.members("content", dict))
    elif not is_text:
        request.json = options.value(content)
    elif pieces[1:] and isinstance(first := pieces[0], str) and (is_json or first.startswith(('{"', "["))):
        request.body = spliced(pieces, Destination.JSON)
    else:
        request.body = joined(pieces)
    return kind


def _headers(options: Options) -> dict[str, str]:
    headers: dict[str, str] = {}
    source = options.source("headers")
    for entry in [source] if isinstance(source, dict) else options.members("headers", list):
        for name, value in options.members("headers", dict, entry).items():
            text = options.into(Destination.HEADER, value)
            headers[str(name)] = f"{headers[name]}, {text}" if name in headers else text
    return headers
