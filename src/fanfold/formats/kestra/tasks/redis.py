"""Redis' strings, with the `redis-cli` of the PATH, on the `run` task."""

import uuid
from typing import Any
from urllib.parse import unquote, urlsplit

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Perform, Spec
from fanfold.formats.kestra.tasks.services import Given
from fanfold.formats.kestra.tasks.tools import answer_of
from fanfold.json_parser import parse_json
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered
from fanfold.values import Scope

_SWITCHES = {"mustNotExist": "NX", "mustExist": "XX", "keepTtl": "KEEPTTL"}
_SERDE = one_of("STRING", "JSON")


def set_(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        if given["serdeType"] == "JSON":
            _decoded(given["value"], given["key"])
        words = [word for key, word in _SWITCHES.items() if given[key]] + ["GET"] * given["get"]
        if given["seconds"] is not None:
            words += ["PX", str(round(given["seconds"] * 1000))]
        if given["until"]:
            words += ["PXAT", str(round(given["until"].timestamp() * 1000))]
        tag = uuid.uuid4().hex  # stands for the standard input, which has no limit on its length
        old = await _send(["-X", tag, "SET", given["key"], tag, *words], given, context, given["value"])
        return {"oldValue": old} if given["get"] and old is not None else {}

    spec.takes("url", "key", "value", "serdeType", "get", "options")
    options = spec.part("options").takes("expirationDuration", "expirationDate", *_SWITCHES)
    given = {
        **{key: spec.text(key, needed=True) for key in ("key", "value")},
        **{key: options.setting(key, boolean, False) for key in _SWITCHES},
        "seconds": options.setting("expirationDuration", units.duration),
        "until": options.setting("expirationDate", properties.moment),
        "serdeType": spec.setting("serdeType", _SERDE, "STRING"),
        "get": spec.setting("get", boolean, False),
    }
    return _effect(spec, perform, given)


def get(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        if (text := await _send(["GET", key := given["key"]], given, context)) is not None:
            return {"key": key, "data": _decoded(text, key) if given["serdeType"] == "JSON" else text}
        if given["needed"]:
            raise Failure(f"there is no key {key!r}, and failedOnMissing is true.", kind="redis")
        return {"key": key}

    spec.takes("url", "key", "serdeType", "failedOnMissing")
    given = {"key": spec.text("key", needed=True), "serdeType": spec.setting("serdeType", _SERDE, "STRING")}
    return _effect(spec, perform, given | {"needed": spec.setting("failedOnMissing", boolean, False)})


def delete(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        count = await _send(["DEL", *given["keys"]], given, context)
        if given["needed"] and count < len(given["keys"]):
            raise Failure(f"only {count} of the keys existed, and failedOnMissing is true.", kind="redis")
        return {"count": count}

    keys = spec.takes("url", "keys", "failedOnMissing").setting("keys", properties.texts, needed=True)
    return _effect(spec, perform, {"keys": keys, "needed": spec.setting("failedOnMissing", boolean, False)})


def _effect(spec: Spec, perform: Perform, given: dict[str, Expr]) -> Action:
    return spec.effect(perform, given | {"server": spec.setting("url", _server, needed=True)})


def _server(value: Any) -> Given:
    """No message quotes the URL, which may hold a password."""
    url = urlsplit(to_text(value).strip())
    number = url.path[1:] or "0"
    if url.scheme == "rediss":
        raise ValueError("TLS is not supported, since redis-cli does not check the server's name. Use --implement.")
    if url.scheme != "redis" or not url.hostname or url.query or url.fragment or not number.isdecimal():
        raise ValueError("write it as redis://USER:PASSWORD@HOST:PORT/NUMBER, of which only the host is needed.")
    user, password = (None, url.username) if url.password is None else (url.username, url.password)
    words = [
        "-h",
        url.hostname,
        "-p",
        str(url.port or 6379),
        "-n",
        number,
        *["--user", unquote(user or "")] * bool(user),
    ]
    return {"words": words, "env": {"REDISCLI_AUTH": unquote(password)} if password else {}}


async def _send(words: list[str], given: Given, context: Context, stdin: str | None = None) -> Any:
    argv = ["redis-cli", "-e", "-2", "--json", *given["server"]["words"]]
    # If the login or the database's number is refused, redis-cli only complains, and sends the command to database 0.
    trial = run.RunOptions(command=[*argv, "PING"], env=given["server"]["env"], allow_failure=True)
    if complaint := (await run.perform(trial, Altered(context, log=lambda *_: None)))["stderr"].strip():
        raise Failure(complaint.splitlines()[0], kind="redis")
    return await answer_of([*argv, *words], context, env=given["server"]["env"], stdin=stdin)


def _decoded(text: str, key: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise DataError(f"the value of {key!r} is not JSON: {error}") from None
