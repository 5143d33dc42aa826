"""Vendors' HTTP APIs, on the `http` task: what they share, and those that take only a request or two."""

import asyncio
import re
from typing import Any
from urllib.parse import quote

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import store_ion
from fanfold.formats.kestra.tasks.http import json_field
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, http
from fanfold.tasks.http.auth import Auth
from fanfold.tasks.http.request import HttpOptions
from fanfold.values import Scope

ALGOLIA = "https://{}.algolia.net"
HUBSPOT = "https://api.hubapi.com"
KLAVIYO = "https://a.klaviyo.com/api"
_KLAVIYO_PAUSE_SECONDS = 1  # keeps a long list under its rate limit
_CONTACT = ("email", "firstName", "lastName", "phone", "jobTitle", "lifecycleStage")

Given = dict[str, Any]


async def ask(url: str, token: str, context: Context, **options: Any) -> Given:
    return await http.perform(HttpOptions(url=url, auth=Auth(bearer=token), **options), context)


def segment(value: Any) -> str:
    """A part of a URL, which data must not lead elsewhere."""
    if not re.fullmatch(r"[\w-]+", text := to_text(value), re.ASCII):
        raise ValueError(f"{text[:80]!r} is not valid. Use letters, digits, - and _.")
    return text


def fetch_type(spec: Spec, default: str | None = "FETCH") -> Expr:
    return spec.setting("fetchType", one_of("FETCH", "FETCH_ONE", "STORE", "NONE"), default)


async def fetched(rows: list[Any], kind: str, scope: Scope, context: Context) -> Given:
    """The outputs that a `fetchType` usually asks for."""
    size = {"size": len(rows)}
    if kind == "STORE":
        return {"uri": await store_ion([rows], scope, context), **size}
    if kind == "FETCH_ONE" and rows:
        return {"row": rows[0], **size}
    return {"rows": rows, **size} if kind == "FETCH" else size


def algolia_index(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        options = HttpOptions(
            url=f"{ALGOLIA.format(given['id'])}/1/indexes/{quote(given['index'], safe='')}/batch",
            headers={"X-Algolia-Application-Id": given["id"], "X-Algolia-API-Key": given["key"]},
            json={"requests": [{"action": "addObject", "body": each} for each in given["objects"]]},
        )
        reply = await http.perform(options, context)
        return {"result": {key: json_field(reply, key) for key in ("taskID", "objectIDs")}}

    spec.takes("applicationId", "apiKey", "indexName", "objects").need("apiKey")
    given = {
        "id": spec.setting("applicationId", segment, needed=True),
        "key": spec.credential("apiKey"),
        "index": spec.setting("indexName", properties.filled, needed=True),
        "objects": spec.structured("objects", lambda value: list(map(properties.mapping, properties.array(value)))),
    }
    return spec.effect(perform, given)


def hubspot_contact(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        sent = {"properties": given["fields"] | given["further"]}
        reply = await ask(f"{HUBSPOT}/crm/v3/objects/contacts", given["token"], context, json=sent)
        uri = await store_ion([[json_field(reply, "properties")]], scope, context)
        return {"id": units.whole(json_field(reply, "id")), "uri": uri}

    spec.takes("apiKey", "oauthToken", "additionalProperties", *_CONTACT).need("email")
    spec.need(token := "oauthToken" if "oauthToken" in spec and "apiKey" not in spec else "apiKey")
    given = {
        "token": spec.credential(token),
        "fields": lowering.together({key.lower(): spec.text(key) for key in _CONTACT if key in spec}),
        "further": spec.setting("additionalProperties", properties.mapping, {}),
    }
    return spec.effect(perform, given)


def klaviyo_send_jobs(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        headers = {"Authorization": f"Klaviyo-API-Key {given['key']}", "Accept": "application/vnd.api+json"}
        jobs: list[Any] = []
        for id in given["ids"]:
            await asyncio.sleep(_KLAVIYO_PAUSE_SECONDS if jobs else 0)
            url = f"{given['url']}/campaign-send-jobs/{id}"
            reply = await http.perform(HttpOptions(url=url, headers=headers | {"revision": "2025-10-15"}), context)
            jobs.append(json_field(reply, "data"))
        return await fetched(jobs, given["fetch"], scope, context)

    spec.takes("apiKey", "baseUrl", "jobIds", "fetchType").need("apiKey")
    given = {
        "key": spec.credential("apiKey"),
        "url": spec.text("baseUrl", KLAVIYO),
        "ids": spec.setting("jobIds", lambda ids: list(map(segment, properties.array(ids))), needed=True),
        "fetch": fetch_type(spec),
    }
    return spec.effect(perform, given)
