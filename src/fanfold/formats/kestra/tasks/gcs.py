"""Google Cloud Storage."""

import re
from collections.abc import Mapping
from typing import Any

from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks import remote
from fanfold.formats.kestra.tasks.files import stored
from fanfold.formats.kestra.tasks.remote import Given
from fanfold.formats.kestra.triggers import Lowered
from fanfold.plan import Action, Expr
from fanfold.storage.gcs import GoogleBucket
from fanfold.tasks import Context, files
from fanfold.values import Scope


class _Gcs(remote.Service):
    scheme = "gs"
    # The last two are often in the defaults of all of Google's plugins, and only some tasks read them.
    access_keys = ("serviceAccount", "projectId", "scopes", "location", "bucket")
    selection_keys = ("from", "listingType")

    def access(self) -> Expr:
        return lowering.together({"service_account": self.spec.credential("serviceAccount")})

    def selection(self) -> dict[str, Expr]:
        kind = one_of("DIRECTORY", "RECURSIVE")
        recursive = self.spec.setting("listingType", lambda value: kind(value) == "RECURSIVE", False)
        return {"uri": self.uri("from"), "recursive": recursive}

    def target(self) -> Expr:
        return self.uri("moveDirectory")

    def uri(self, key: str) -> Expr:
        return self.spec.setting(key, _uri, needed=True)

    def matched(self, uri: str, key: str) -> str:
        return uri

    def described(self, found: Mapping[str, Any]) -> dict[str, Any]:
        _, _, bucket, name = found["uri"].split("/", 3)
        about = {"size": found.get("size", 0), "etag": found.get("etag"), "updateTime": found.get("modified")}
        return {"uri": found["uri"], "bucket": bucket, "name": name, **about, "directory": name.endswith("/")}


def _uri(value: Any) -> str:
    if not re.match(r"gs://[^/]", text := to_text(value).strip()):
        raise ValueError(f"{text[:200]!r} is not a URI such as gs://BUCKET/NAME.")
    return text


def list_(spec: Spec) -> Action:
    def choose(given: Given, whole: dict[str, Any]) -> list[Any]:
        wanted = gcs.chooser(given)
        folders = [{"uri": uri} for uri in whole["folders"] if wanted(uri.split("/", 3)[3])]
        return [*whole["objects"] * (given["filter"] != "DIRECTORY"), *folders * (given["filter"] != "FILES")]

    gcs = _Gcs(spec)
    return gcs.list_(choose, filter=spec.setting("filter", one_of("BOTH", "FILES", "DIRECTORY"), "BOTH"))


def downloads(spec: Spec) -> Action:
    return _Gcs(spec).downloads()


def trigger(spec: Spec, **common: Any) -> Lowered:
    return _Gcs(spec).trigger(**common)


def download(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        got = await remote.download(given["uri"], given, scope, context)
        return {"bucket": given["uri"].split("/")[2], "path": got["key"], "uri": got["stored"]}

    gcs = _Gcs(spec)
    return gcs.effect(perform, ("from",), uri=gcs.uri("from"))


def upload(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        await remote.upload(given["file"], given["uri"], given, context, content_type=given["content_type"])
        return {"uri": given["uri"]}

    gcs = _Gcs(spec)
    given = {"file": stored(spec, "from"), "uri": gcs.uri("to"), "content_type": spec.text("contentType")}
    return gcs.effect(perform, ("from", "to", "contentType"), **given)


def copy(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        action = "move" if given["delete"] else "copy"
        return {"uri": (await remote.request(given["uri"], given, context, action=action, to=given["to"]))["uri"]}

    gcs = _Gcs(spec)
    given = {"uri": gcs.uri("from"), "to": gcs.uri("to"), "delete": spec.setting("delete", boolean, False)}
    return gcs.effect(perform, ("from", "to", "delete"), **given)


def delete(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        outcome = await remote.request(given["uri"], given, context, action="delete")
        if given["needed"] and not outcome["deleted"]:
            raise Failure(f"there is no file {given['uri']}, and errorOnMissing is true.", kind="storage")
        return outcome

    gcs, needed = _Gcs(spec), spec.setting("errorOnMissing", boolean, False)
    return gcs.effect(perform, ("uri", "errorOnMissing"), uri=gcs.uri("uri"), needed=needed)


def delete_list(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        found = (await gcs.look(given, context))["objects"][: given["limit"]]
        if given["needed"] and not found:
            raise Failure(f"nothing under {given['uri']} matches, and errorOnEmpty is true.", kind="storage")
        for each in found:
            await remote.request(each["uri"], given, context, action="delete")
        return {"count": len(found), "size": sum(each["size"] for each in found)}

    gcs = _Gcs(spec)
    given = gcs.listing(None, "errorOnEmpty", "concurrent")
    return spec.effect(perform, given | {"needed": spec.setting("errorOnEmpty", boolean, False)})


def create_bucket(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        def create(bucket: GoogleBucket, key: str) -> dict[str, Any]:
            if (found := bucket.describe()) and given["ifExists"] == "ERROR":
                raise Failure(f"the bucket {bucket.name} exists already. Set ifExists to SKIP.", kind="storage")
            settings = {name: given[name] for name in ("location", "storageClass", "labels") if given[name]}
            made = found or bucket.create(given["project"], settings)
            about = {"name": bucket.name, "uri": f"gs://{bucket.name}", "location": made.get("location")}
            return {"bucket": about, "created": not found, "updated": False}

        return await files.at_place(files.FilesOptions(uri=f"gs://{given['name']}", **given["access"]), context, create)

    given = {
        "name": spec.setting("name", properties.dotted, needed=True),
        "ifExists": spec.setting("ifExists", one_of("ERROR", "SKIP"), "ERROR"),
        "labels": spec.setting("labels", properties.labels),
        **{key: spec.text(key) for key in ("location", "storageClass")},
    }
    return _Gcs(spec).effect(perform, tuple(given), project=spec.text("projectId"), **given)
