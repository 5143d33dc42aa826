"""Request and Download, on the `http` task."""

import asyncio
import os
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.tasks.workdir import inside
from fanfold.json_parser import parse_json
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, http
from fanfold.tasks.base import Altered
from fanfold.tasks.http.auth import Auth, Basic
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.limits import excerpt
from fanfold.templates import Destination
from fanfold.values import File, Scope

_KEYS = (
    *("uri", "method", "headers", "params", "body", "formData", "contentType", "allowFailed", "options", "sslOptions"),
)
_OPTIONS = (
    *("timeout", "connectTimeout", "readTimeout", "followRedirects", "allowFailed", "ssl", "auth"),
    *("allowedResponseCodes", "basicAuthUser", "basicAuthPassword"),
)
# These tune Kestra's own client.
IDLE_OPTIONS = ("readIdleTimeout", "connectionPoolIdleTimeout", "maxContentLength", "logs", "logLevel")


def request(spec: Spec) -> Action:
    def shape(given: dict[str, Any], reply: dict[str, Any]) -> dict[str, Any]:
        return {"uri": given["uri"], **_head(reply), "body": reply["text"]}

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        seconds = given["readTimeout"] and given["readTimeout"] + (given["connectTimeout"] or 0)
        try:
            async with asyncio.timeout(seconds):
                return shape(given, await _send(given, scope, Altered(context, timeout=seconds or context.timeout)))
        except TimeoutError:
            raise Failure(f"there was no reply within {seconds:g}s", kind="timeout") from None
        except Failure as failure:
            failure.output = failure.output and shape(given, failure.output)
            raise

    return spec.effect(perform, _properties(spec.takes(*_KEYS)))


def download(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        try:
            reply = await _send(given, scope, context, download=True)
        except Failure as failure:
            failure.output = failure.output and _head(failure.output)
            raise
        if given["failOnEmptyResponse"] and not reply["file"].size:
            raise Failure("the reply is empty. To accept that, set failOnEmptyResponse: false.", kind="http")
        path = Path(reply["file"])
        if given["saveAs"]:
            path = path.rename(inside(path.parent, os.path.basename(given["saveAs"]), "saveAs"))
        return {"uri": storage.uri_of(scope, path), **_head(reply), "length": reply["file"].size}

    given = _properties(spec.takes(*_KEYS, "failOnEmptyResponse", "saveAs")) | {"saveAs": spec.text("saveAs")}
    if "readTimeout" in spec.map("options") or "timeout" in spec.map("options"):
        spec.notice("options", "these time-outs have no effect on a Download. Use the task's timeout.")
    return spec.effect(perform, given | {"failOnEmptyResponse": spec.setting("failOnEmptyResponse", boolean, True)})


def _properties(spec: Spec) -> dict[str, Expr]:
    options = spec.part("options").takes(*_OPTIONS, *IDLE_OPTIONS)
    ssl = (options.part("ssl") if "ssl" in options else spec.part("sslOptions")).takes("insecureTrustAllCertificates")
    timeout = options.part("timeout").takes("connectTimeout", "readIdleTimeout") if "timeout" in options else options
    if isinstance(spec.get("headers"), dict):
        headers = spec.value("headers", into=Destination.HEADER)
    else:
        headers = spec.setting("headers", properties.mapping, {})
    if "body" in spec and "formData" in spec:
        raise spec.error("formData", f"{spec.what} has both `body` and `formData`. Remove one.")
    # Only for a task that has them, since the request of any other is on record without them.
    codes = options.setting("allowedResponseCodes", lambda value: list(map(units.whole, properties.array(value))))
    return ({"codes": codes} if "allowedResponseCodes" in options else {}) | {
        "uri": spec.template(spec.need("uri"), "uri", Destination.URL).render,
        "method": spec.text("method", "GET"),
        "headers": headers,
        "contentType": spec.value("contentType", into=Destination.HEADER),
        "body": spec.json("body").render if "body" in spec else spec.text("body"),
        "formData": spec.setting("formData", properties.mapping),
        "params": spec.setting("params", properties.mapping, {}),
        "allowFailed": (options if "allowFailed" in options else spec).setting("allowFailed", boolean, False),
        "insecure": ssl.setting("insecureTrustAllCertificates", boolean, False),
        "followRedirects": options.setting("followRedirects", boolean, True),
        "auth": _auth(options),
        "connectTimeout": timeout.setting("connectTimeout", units.duration),
        "readTimeout": timeout.setting("readIdleTimeout" if "timeout" in options else "readTimeout", units.duration),
    }


def _auth(options: Spec) -> Expr:
    auth = options.part("auth").takes("type", "username", "password", "token")
    if auth.parsed("type", one_of("BASIC", "BEARER")) == "BEARER":
        auth.need("token")
        token = auth.credential("token")
        return lambda scope: Auth(bearer=token(scope))
    holder, keys = (auth, ("username", "password")) if "auth" in options else (options, _OPTIONS[-2:])
    if keys[0] not in holder:
        return lowering.constant(None)
    user, password = holder.text(keys[0]), holder.credential(keys[1])
    return lambda scope: Auth(basic=Basic(user=user(scope), password=password(scope) or ""))


async def _send(given: dict[str, Any], scope: Scope, context: Any, *, download: bool = False) -> dict[str, Any]:
    headers, form, content_type = dict(given["headers"]), given["formData"], given["contentType"]
    if multipart := form is not None and (content_type or "").startswith("multipart/"):
        form = {name: await _part(value, scope, context) for name, value in form.items()}
    elif content_type and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = content_type
    options = HttpOptions(
        url=given["uri"],
        method=given["method"],
        headers=headers,
        query=given["params"],
        auth=given["auth"],
        body=given["body"],
        form=form,
        multipart=multipart,
        follow_redirects=given["followRedirects"],
        verify=not given["insecure"],
        allow_failure=given["allowFailed"] and not given.get("codes"),
        ok_status=given.get("codes") or [],
        download=download,
    )
    reply: dict[str, Any] = await http.perform(options, context)
    if options.ok_status and reply["status"] not in options.ok_status:
        raise Failure(f"HTTP {reply['status']} is not among the allowedResponseCodes.", kind="http")
    return reply


async def _part(value: Any, scope: Scope, context: Context) -> Any:
    if isinstance(value, dict) and {"name", "content"} <= value.keys():  # a file under another name
        path = inside(context.new_folder(), os.path.basename(to_text(value["name"])), "formData")
        await in_thread(context, storage.find(scope, value["content"], "formData").copy, path)
        return File.at(path)
    if not storage.is_uri(value):
        return to_text(value)
    return File.at(await in_thread(context, storage.find(scope, value, "formData").path))


def json_field(reply: dict[str, Any], *path: str | int) -> Any:
    """A part of the JSON reply that a service's API promises."""
    try:
        return reduce(getitem, path, parse_json(reply["text"]))
    except (ValueError, LookupError, TypeError):
        raise Failure(f"the reply is no JSON with {path[0]!r}: {excerpt(reply['text'])}", kind="http") from None


def _head(reply: dict[str, Any]) -> dict[str, Any]:
    return {"code": reply["status"], "headers": {name: [value] for name, value in reply["headers"].items()}}
