"""Dropbox's files, on the `http` task."""

import json
import re
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.formats.fields import boolean
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Perform, Spec
from fanfold.formats.kestra.tasks.http import json_field
from fanfold.formats.kestra.tasks.services import Given, ask, fetch_type, fetched
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.values import Scope

API = "https://api.dropboxapi.com/2/files"
CONTENT = "https://content.dropboxapi.com/2/files"


def list_(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        path = given["from"].removesuffix("/")  # the top folder has the empty path
        call, sent = "list_folder", {"path": path, "recursive": given["recursive"], "limit": given["limit"]}
        rows: list[Given] = []
        while True:
            page = await ask(f"{API}/{call}", given["accessToken"], context, json=sent)
            rows += map(_described, json_field(page, "entries"))
            if not json_field(page, "has_more") or (rows and given["fetchType"] == "FETCH_ONE"):
                return await fetched(rows, given["fetchType"], scope, context)
            call, sent = "list_folder/continue", {"cursor": json_field(page, "cursor")}

    given = {
        "from": spec.setting("from", lambda value: _path(to_text(value) or "/"), "/"),
        "recursive": spec.setting("recursive", boolean, False),
        "limit": spec.setting("limit", units.count, 2000),  # of a page
        "fetchType": fetch_type(spec),
    }
    return _effect(spec, perform, given)


def download(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        headers = {"Dropbox-API-Arg": json.dumps({"path": given["from"]}), "Content-Type": "text/plain"}
        how = {"method": "POST", "headers": headers, "download": True}
        reply = await ask(f"{CONTENT}/download", given["accessToken"], context, **how)
        about = json.loads(reply["headers"].get("dropbox-api-result", "{}"))
        metadata = {re.sub("_(.)", lambda found: found[1].upper(), key): value for key, value in about.items()}
        return {"uri": storage.uri_of(scope, Path(reply["file"])), "metadata": metadata}

    return _effect(spec, perform, {"from": spec.setting("from", _path, needed=True)})


def move(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        sent = {"from_path": given["from"], "to_path": given["to"], "autorename": given["autorename"]}
        sent["allow_ownership_transfer"] = given["allowOwnershipTransfer"]
        reply = await ask(f"{API}/move_v2", given["accessToken"], context, json=sent)
        return {"file": _described(json_field(reply, "metadata"))}

    given = {key: spec.setting(key, _path, needed=True) for key in ("from", "to")}
    given |= {key: spec.setting(key, boolean, False) for key in ("autorename", "allowOwnershipTransfer")}
    return _effect(spec, perform, given)


def _effect(spec: Spec, perform: Perform, given: dict[str, Expr]) -> Action:
    spec.takes("accessToken", *given).need("accessToken")
    return spec.effect(perform, given | {"accessToken": spec.credential("accessToken")})


def _path(value: Any) -> str:
    if not (text := to_text(value)).startswith(("/", "id:", "ns:", "rev:")):
        raise ValueError(f"{text[:200]!r} is not a path in Dropbox. Start it with /.")
    return text


def _described(entry: Given) -> Given:
    names = {"name": "name", "path_lower": "id", "path_display": "path", ".tag": "type", "size": "size"}
    names["client_modified"] = "clientModified"
    return {name: entry[key] for key, name in names.items() if key in entry}
