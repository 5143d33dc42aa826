"""`http>` and `http_call>`, on the HTTP task."""

from typing import Any

from fanfold import units
from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats import document
from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.files import as_workflow, scalar
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.pieces import joined
from fanfold.formats.fields import one_of
from fanfold.plan import Action, Expand, Policy, Publish, Retry, Step, Task
from fanfold.tasks import http
from fanfold.tasks.http.auth import Auth, Basic
from fanfold.tasks.http.request import HttpOptions
from fanfold.templates import Destination
from fanfold.values import Scope, from_json

EXTRA_TRIES = 8  # about two minutes
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_TYPES = {"text": "text/plain", "json": "application/json", "form": "application/x-www-form-urlencoded"}
_FLAGS = ("follow_redirects", "insecure", "retry", "store_content")


def lower_http(operator: Operator) -> Lowered:
    def params(scope: Scope, reply: dict[str, Any]) -> Variables:
        content = {"last_content": reply["text"]} if Options(operator.keys, scope).get("store_content", truth) else {}
        return {"http": {"last_status": reply["status"], **content}}

    return Lowered(in_order(_requesting(operator, storing(params))), stores=True)


def lower_http_call(operator: Operator) -> Lowered:
    """The reply is a workflow, whose tasks run as this one's."""
    request, keys = _requesting(operator, None), operator.keys

    def tasks(scope: Scope) -> Action:
        reply = scope["steps"][request.id]
        kind = Options(keys, scope).get("content_type_override", word) or reply["headers"].get("content-type", "")
        if (kind := kind.partition(";")[0].strip()) not in ("application/json", "application/x-yaml"):
            raise DataError(
                f"the reply is {kind or 'of no type'}, not application/json or application/x-yaml.", keys.at
            )
        name = f"the reply to {keys.at}"
        try:
            source = from_json(reply["text"]) if "json" in kind else document.parse(reply["text"], name, scalar=scalar)
            return in_order(operator.context.generate(as_workflow(source, Position(name))))
        except (WorkflowError, ValueError) as error:
            raise DataError(str(error), kind="subtasks") from None

    return Lowered(in_order(request, operator.step("^sub", Expand(tasks))), stores=True)


def _requesting(operator: Operator, publish: Publish | None) -> Step:
    keys = operator.keys
    if operator.written("proxy"):
        raise WorkflowError(f"{keys.key} does not support 'proxy'. Remove it, and set HTTPS_PROXY.", keys.at)
    keys.check({**dict.fromkeys(_FLAGS, truth), "timeout": units.duration, "content_format": one_of(*_TYPES)})
    url = None if keys.key == "http>" and keys.open_secret("http.uri") else operator.command
    needed_secrets.need_named(operator, url, *map(operator.written, ("headers", "query", "content")))

    def can_pass(scope: Scope) -> bool:
        options, error = Options(keys, scope), scope["error"]
        doubtful = error["kind"] in ("network", "timeout") or (error["kind"] == "http" and error["status"] >= 500)
        return error["status"] in (408, 429) or (
            doubtful and options.get("retry", truth, _method(options) in _SAFE_METHODS)
        )

    policy = Policy(
        retry=Retry(extra_tries=EXTRA_TRIES, delay_seconds=1, applies=can_pass),
        timeout_seconds=lambda scope: Options(keys, scope).get("timeout", units.duration, 30),
    )
    task = Task(lambda scope: _request(Options(keys, scope, reveals=True)), http.perform)
    return operator.step("^request", task, policy, publish=publish)


def _method(options: Options) -> str:
    return options.get("method", word, "GET").upper()


def _request(options: Options) -> HttpOptions:
    key = options.keys.key
    url = (key == "http>" and options.optional_secret("http.uri")) or options.into(Destination.URL, options.source(key))
    if not url:
        raise options.error(key, "it needs a URL, or the secret http.uri.")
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
        request.url += "?&"["?" in url] + options.spliced(["?", *options.parts(query)], Destination.URL)[1:]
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
        request.body = options.spliced(pieces, Destination.JSON)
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
