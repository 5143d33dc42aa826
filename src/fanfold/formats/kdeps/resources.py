"""A resource as each dialect writes it, read into one shape with today's names."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from fanfold.errors import Position, WorkflowError
from fanfold.formats.document import Map, located
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.findings import Findings

ACTIONS = ("httpClient", "exec", "python", "sql", "chat")
OTHER_ACTIONS = (  # which only the user's function can stand in for
    *("agent", "component", "scraper", "embedding", "searchLocal", "searchWeb", "browser", "email", "telephony"),
    *("botReply", "tts", "pdf", "calendar", "file", "git", "codeIntelligence"),
)
RESPONSE = "apiResponse"

_ABOUT = ("actionId", "name", "description", "category", "requires")
_WORK = ("items", "concurrency", "validations", "before", "after", "onError", *ACTIONS, *OTHER_ACTIONS, RESPONSE)
_OLDER = ("exprBefore", "expr", "exprAfter", "preflightCheck", "validation")
_GATES = {"restrictToHttpMethods": "methods", "restrictToRoutes": "routes", "skipCondition": "skip", "skip": "skip"}
_PAGE = ("id", "dependsOn", "config", "resources")
_KINDS = {"url": "httpClient", "command": "exec", "prompt": "chat"}
_OTHER_PARTS = ("loop", "tools", "session", "webServer")


class Resource(Struct, frozen=True, kw_only=True):
    id: str
    fields: Fields  # the keys of the flat dialect
    requires: list[str]
    action: str | None
    inner: list["Resource"]
    paged: bool  # written in the page dialect


def checked(fields: Fields, known: Iterable[str]) -> Fields:
    with Findings() as findings:
        for key in filter(_OTHER_PARTS.__contains__, fields.source):
            findings.add(fields.error(key, unsupported(key)))
        rest = {key: value for key, value in fields.source.items() if key not in _OTHER_PARTS}
        Fields(rest, fields.at, fields.what).only(tuple(known))
    return fields


def unsupported(key: str) -> str:
    return f"{key!r} is a part of KDeps that Fanfold does not support."


def renamed(fields: Fields, names: Mapping[str, str]) -> Fields:
    """With today's name for each older one."""
    return _merged(fields, ((names.get(key, key), fields, key) for key in fields.source))


def _merged(like: Fields, entries: Iterable[tuple[str, Fields, str]]) -> Fields:
    """A map of entries from others, each as (its new key, where it is, its key there). Lists of one key are joined."""
    source = Map()
    source.at = like.at
    for name, fields, key in entries:
        if (value := fields.source.get(key)) is None:
            continue
        if name in source and name not in ("skip", "before", "after", "requires", "rules"):
            raise fields.error(key, f"{key!r} says what {name!r} says. Keep one of them.")
        source[located(name, fields.position(key))] = (
            [*Fields(source, like.at, "").listed(name), *fields.listed(key)] if name in source else value
        )
    return Fields(source, like.at, like.what)


def _all_of(fields: Fields, but: Iterable[str] = ()) -> Iterator[tuple[str, Fields, str]]:
    return ((key, fields, key) for key in fields.source if key not in but)


def read(source: Any, at: Position, findings: Findings) -> Resource:
    written = _unwrapped(Fields(source, at, "a resource"))
    with findings.collecting():
        checked(written, (*_ABOUT, *_WORK, *_OLDER, *_GATES, *_PAGE, "apiVersion", "kind"))
    written.parsed("kind", one_of("Resource"))
    names = {"id": "actionId", "dependsOn": "requires", "exprBefore": "before", "expr": "after", "exprAfter": "after"}
    fields = renamed(written, names | ({"config": _kind(written.map("config"))} if "config" in written else {}))
    if "actionId" not in fields:
        raise WorkflowError("a resource needs an 'actionId', or an 'id'.", fields.at)
    if not re.fullmatch(r"\w[\w.-]*", id := str(fields.get("actionId"))):
        raise fields.error("actionId", f"the id {id!r} may hold only letters, digits, '_', '-' and '.'.")
    fields.what = f"resource {id!r}"
    actions = [name for name in (*ACTIONS, *OTHER_ACTIONS) if name in fields]
    if len(actions) > 1:
        raise fields.error(actions[1], f"{fields.what} has {' and '.join(actions)}. Keep one action in a resource.")
    if "resources" in fields and "items" not in fields:
        raise fields.error("resources", "inner resources run once for each item, so the outer one needs 'items'.")
    if "concurrency" in fields and "items" not in fields:
        raise fields.error("concurrency", "'concurrency' says how many items run at once, so it needs 'items'.")
    fields.source["validations"] = _validations(fields).source
    if RESPONSE in fields:
        fields.source[RESPONSE] = _response(fields.map(RESPONSE), "config" in written and not actions).source
    return Resource(
        id=id,
        fields=fields,
        requires=fields.listed("requires"),
        action=next(iter(actions), None),
        inner=[read(inner, fields.position("resources"), findings) for inner in fields.list("resources")],
        paged=any(key in written.source for key in _PAGE),
    )


def every(resources: Iterable[Resource]) -> Iterator[Resource]:
    for resource in resources:
        yield resource
        yield from every(resource.inner)


def _unwrapped(fields: Fields) -> Fields:
    about, run = fields.map("metadata").only(_ABOUT), fields.map("run")
    return _merged(fields, [*_all_of(fields, but=("metadata", "run")), *_all_of(about), *_all_of(run)])


def _kind(config: Fields) -> str:
    kinds = [kind for key, kind in _KINDS.items() if key in config] or [RESPONSE] * ("data" in config.source)
    if len(kinds) != 1:
        raise WorkflowError(
            "'config' needs exactly one of 'url' (a request), 'command' and 'prompt', or else 'data'.", config.at
        )
    return kinds[0]


def _validations(fields: Fields) -> Fields:
    preflight = fields.map("preflightCheck").only(("validations", "error"))
    older = fields.map("validation").only(("required", "rules", "fields"))
    return _merged(
        fields.map("validations"),
        [
            *_all_of(fields.map("validations")),
            *((name, fields, key) for key, name in _GATES.items()),
            ("check", preflight, "validations"),
            ("error", preflight, "error"),
            *_all_of(older),
        ],
    )


def _response(fields: Fields, is_config: bool) -> Fields:
    fields = renamed(fields, {"data": "response"} if is_config else {})
    meta = fields.map("meta").only(("headers", "statusCode"))
    flat = _merged(fields, [*_all_of(fields, but=("meta",)), *_all_of(meta)])
    return flat.only(("success", "response", "headers", "statusCode"))
