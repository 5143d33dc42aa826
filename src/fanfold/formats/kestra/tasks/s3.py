"""The tasks and triggers of S3 and MinIO, on the `s3` task."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage, types
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread, stored
from fanfold.formats.kestra.triggers import Lowered, check_changes
from fanfold.plan import Action, Expr, Poll, Sequence, Step, Value
from fanfold.tasks import Context, s3
from fanfold.tasks.s3.options import S3Options
from fanfold.values import File, Scope

_KEYS = ("bucket", "region", "accessKeyId", "secretKeyId", "sessionToken")
_NO_EFFECT = ("forcePathStyle", "compatibilityMode")  # requests are always in the path style
_LIST_KEYS = ("prefix", "delimiter", "regexp", "filter", "maxKeys", "maxFiles")
_OBJECTS_AT_ONCE = 8


def _is_minio(spec: Spec) -> bool:
    return types.canonical(str(spec.get("type"))).startswith("minio.")


def _access(spec: Spec, *keys: str, source: Spec | None = None) -> Expr:
    endpoint = "endpoint" if _is_minio(spec) else "endpointOverride"
    spec.takes(*_KEYS, endpoint, *_NO_EFFECT, *keys)
    access = {
        "bucket": (source or spec).text("bucket", needed=True),
        "region": spec.text("region"),
        "endpoint": spec.setting(endpoint, _endpoint, needed=_is_minio(spec)),
        "access_key_id": spec.text("accessKeyId"),
        "secret_access_key": spec.credential("secretKeyId"),
        "session_token": spec.credential("sessionToken"),
    }
    return lowering.together(access)


def _endpoint(value: Any) -> str:
    return text if "://" in (text := properties.as_text(value)) or not text else f"https://{text}"


def _selection(spec: Spec) -> Expr:
    return lowering.together({key: spec.text(key) for key in _LIST_KEYS[:3]})


def _described(found: Mapping[str, Any]) -> dict[str, Any]:
    return {"key": found["key"], "etag": found["etag"], "size": found["size"], "lastModified": found["modified"]}


def list_(spec: Spec) -> Action:
    return _listing(spec, _access(spec, *_LIST_KEYS), None)


def _listing(spec: Spec, access: Expr, most: int | None) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        limit, selection = min(given["maxKeys"], given["maxFiles"] or given["maxKeys"]), given["selection"]
        if given["filter"] == "DIRECTORY":
            options = S3Options(**given["access"], **selection | {"delimiter": selection["delimiter"] or "/"})
            folders = (await s3.perform(options, context))["folders"][:limit]
            return {"objects": [{"key": key, "etag": None, "size": 0, "lastModified": None} for key in folders]}
        objects = (await s3.perform(S3Options(**given["access"], **selection, limit=limit + 1), context))["objects"]
        if len(objects) > limit:
            context.log(f"only the first {limit} objects are listed. Raise maxKeys or maxFiles for more.", "warning")
        return {"objects": [_described(found) for found in objects[:limit]]}

    given = {
        "access": access,
        "selection": _selection(spec),
        "filter": spec.setting("filter", one_of("BOTH", "FILES", "DIRECTORY")),
        "maxKeys": spec.setting("maxKeys", units.count, 1000),
        "maxFiles": spec.setting("maxFiles", units.count, most),
    }
    return spec.effect(perform, given)


def download(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        got = await s3.perform(S3Options(action="download", **given.pop("access"), **given), context)
        about = {"eTag": got["etag"], "contentLength": got["size"], "contentType": got["content_type"]}
        return {
            "uri": storage.uri_of(scope, got["file"]),
            **about,
            "metadata": got["metadata"],
            "versionId": got["version"],
        }

    access = _access(spec, "key", "versionId")
    return spec.effect(
        perform, {"access": access, "key": spec.text("key", needed=True), "version": spec.text("versionId")}
    )


def upload(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        body = File.at(await in_thread(context, given.pop("from").path))
        put = await s3.perform(S3Options(action="upload", body=body, **given.pop("access"), **given), context)
        return {"bucket": put["bucket"], "key": put["key"], "eTag": put["etag"], "versionId": put["version"]}

    given = {
        "access": _access(spec, "from", "key", "contentType", "metadata"),
        "from": stored(spec, "from"),
        "key": spec.text("key", needed=True),
        "content_type": spec.text("contentType"),
        "metadata": spec.setting("metadata", properties.mapping),
    }
    return spec.effect(perform, given)


def delete(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        await s3.perform(S3Options(action="delete", key=given["key"], **given["access"]), context)
        return {"bucket": given["access"]["bucket"], "key": given["key"]} if _is_minio(spec) else {}

    return spec.effect(perform, {"access": _access(spec, "key"), "key": spec.text("key", needed=True)})


def delete_list(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        options = S3Options(**given["access"], **given["selection"], limit=given["maxKeys"])
        found = (await s3.perform(options, context))["objects"]
        if given["needed"] and not found:
            raise Failure("no object matches, and errorOnEmpty is true.", kind="s3")
        for each in found:
            await s3.perform(S3Options(action="delete", key=each["key"], **given["access"]), context)
        return {"count": len(found), "size": sum(each["size"] for each in found)}

    spec.parsed("filter", one_of("BOTH", "FILES"))
    given = {
        "access": _access(spec, *_LIST_KEYS[:-1], "errorOnEmpty", "concurrent"),
        "selection": lowering.together({key: spec.setting(key, properties.filled) for key in _LIST_KEYS[:3]}),
        "maxKeys": spec.setting("maxKeys", units.count, 1000),
        "needed": spec.setting("errorOnEmpty", boolean, False),
    }
    return spec.effect(perform, given)


def copy(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        action: Any = "move" if given.pop("delete") else "copy"
        return await s3.perform(S3Options(action=action, **given.pop("access"), **given), context)

    source, target = (spec.part(key).takes("bucket", "key") for key in ("from", "to"))
    given = {
        "access": _access(spec, "from", "to", "delete", source=source),
        "key": source.text("key", needed=True),
        **{f"to_{key}": target.setting(key, properties.filled) for key in ("bucket", "key")},
        "delete": spec.setting("delete", boolean, False),
    }
    return spec.effect(perform, given)


def downloads(spec: Spec) -> Action:
    def output(scope: Scope) -> dict[str, Any]:
        objects = scope["steps"][f"{spec.id}:download"]["objects"]
        return {"objects": objects, "outputFiles": {each["key"]: each["uri"] for each in objects}}

    access, listed = _access(spec, *_LIST_KEYS, "action", "moveTo"), f"{spec.id}:list"
    spec.parsed("filter", one_of("BOTH", "FILES"))
    steps = _fetching(spec, spec.id, access, lambda scope: scope["steps"][listed]["objects"])
    return Sequence(
        (
            spec.step(listed, _listing(spec, access, None if _is_minio(spec) else 25)),
            *steps,
            spec.step(spec.id, Value(output)),
        )
    )


def trigger(spec: Spec, **common: Any) -> Lowered:
    access, selection = _access(spec, *_LIST_KEYS, "interval", "on", "action", "moveTo"), _selection(spec)
    check_changes(spec)
    spec.parsed("filter", one_of("BOTH", "FILES"))
    steps = _fetching(spec, f"trigger:{spec.id}", access, lambda scope: scope["trigger"]["objects"])
    limit = spec.parsed("maxFiles", units.count) or spec.parsed("maxKeys", units.count)
    if spec.get("action") == "NONE":  # objects that stay where they are would hide all those after a limit for good
        limit = None
    known = spec.flow.constants
    poll = Poll(
        interval_seconds=spec.parsed("interval", units.duration) or 60,
        request=lambda scope: S3Options(**access(known | scope), **selection(known | scope), limit=limit),
        perform=s3.perform,
        **common,
    )
    return poll, Sequence(tuple(steps))


def _fetching(spec: Spec, id: str, access: Expr, listing: Expr) -> list[Step]:
    """The steps that download the listed objects, and then take the `action` on them."""
    action = spec.required("action", one_of("NONE", "DELETE", "MOVE"))
    target, fetched = spec.part("moveTo").takes("bucket", "key"), f"{id}:download"

    async def fetch(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        listed, objects = given["objects"], []
        for start in range(0, len(listed), _OBJECTS_AT_ONCE):
            options = [
                S3Options(action="download", key=found["key"], **given["access"])
                for found in listed[start : start + _OBJECTS_AT_ONCE]
            ]
            for got in await asyncio.gather(*(s3.perform(each, context) for each in options), return_exceptions=True):
                if isinstance(got, BaseException):
                    raise got
                objects.append({**_described(got), "uri": storage.uri_of(scope, got["file"])})
        return {"objects": objects, "uris": {each[name]: each["uri"] for each in objects for name in ("uri", "key")}}

    async def act(given: dict[str, Any], scope: Scope, context: Context) -> Any:
        """Only once the copies are on record."""
        for key in (found["key"] for found in scope["steps"][fetched]["objects"]):
            moved = {"to_bucket": given["bucket"], "to_key": f"{given['key'].rstrip('/')}/{key.rpartition('/')[2]}"}
            how: Any = {"action": "move", **moved} if action == "MOVE" else {"action": "delete"}
            try:
                await s3.perform(S3Options(key=key, **how, **given["access"]), context)
            except Failure as failure:
                if failure.status != 404 or "NoSuchBucket" in str(failure):  # or it was moved before a crash
                    raise
        return scope["steps"][fetched]

    steps = [spec.step(fetched, spec.effect(fetch, {"access": access, "objects": listing}), ["id"])]
    if action != "NONE":
        given = {
            "access": access,
            "bucket": target.text("bucket"),
            "key": target.text("key", "", needed=action == "MOVE"),
        }
        steps.append(spec.step(f"{id}:action", spec.effect(act, given), ["id"]))
    return steps
