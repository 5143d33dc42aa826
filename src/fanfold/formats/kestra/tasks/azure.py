"""Azure Blob Storage."""

from collections.abc import Mapping
from typing import Any

from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks import remote
from fanfold.formats.kestra.tasks.files import stored
from fanfold.formats.kestra.tasks.remote import Given
from fanfold.formats.kestra.triggers import Lowered
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.values import Scope

_SECRETS = {
    "connection_string": "connectionString",
    "account_key": "sharedKeyAccountAccessKey",
    "sas_token": "sasToken",
}


class _Blobs(remote.Service):
    scheme = "az"
    access_keys = (*_SECRETS.values(), "endpoint", "sharedKeyAccountName", "container")
    selection_keys = ("prefix", "delimiter", "filter")
    pattern_key, target_key = "regexp", "moveTo"

    def access(self) -> Expr:
        spec = self.spec
        if "connectionString" not in spec:
            spec.need("endpoint")
        secrets = {option: spec.credential(key) for option, key in _SECRETS.items()}
        return lowering.together(
            {"endpoint": spec.text("endpoint"), "account": spec.text("sharedKeyAccountName"), **secrets}
        )

    def selection(self) -> dict[str, Expr]:
        self.spec.parsed("filter", one_of("FILES", "BOTH"))
        recursive = self.spec.setting("delimiter", lambda value: not one_of("/")(value), True)
        return {"uri": _uri(self.spec, "prefix", needed=False), "recursive": recursive}

    def target(self) -> Expr:
        self.spec.need("moveTo")
        target = self.spec.part("moveTo").takes("container", "name")
        return _uri(target, "name", holder=target if "container" in target else self.spec)

    def described(self, found: Mapping[str, Any]) -> dict[str, Any]:
        about = {"size": found["size"], "lastModified": found["modified"], "eTag": found["etag"]}
        return {"uri": found["uri"], "container": found["uri"].split("/")[2], "name": found["key"], **about}


def _uri(spec: Spec, key: str, needed: bool = True, holder: Spec | None = None) -> Expr:
    container = (holder or spec).setting("container", properties.identifier, needed=True)
    name = spec.text(key, "", needed=needed)
    return lambda scope: f"az://{container(scope)}/{name(scope)}"


def list_(spec: Spec) -> Action:
    return _Blobs(spec).list_()


def downloads(spec: Spec) -> Action:
    return _Blobs(spec).downloads()


def trigger(spec: Spec, **common: Any) -> Lowered:
    return _Blobs(spec).trigger(**common)


def download(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        got = await remote.download(given["uri"], given, scope, context)
        return {"blob": blobs.described(got) | {"uri": got["stored"]}}

    blobs = _Blobs(spec)
    return blobs.effect(perform, ("name",), uri=_uri(spec, "name"))


def upload(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        put = await remote.upload(given["file"], given["uri"], given, context, metadata=given["metadata"])
        return {"blob": blobs.described(put), "blobs": [blobs.described(put)]}

    blobs = _Blobs(spec)
    given = {"file": stored(spec, "from"), "metadata": spec.setting("metadata", properties.mapping)}
    return blobs.effect(perform, ("name", "from", "metadata"), uri=_uri(spec, "name"), **given)


def delete(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        found = (await remote.request(given["uri"], given, context, recursive=True, limit=1))["objects"]
        if not found or found[0]["uri"] != given["uri"]:
            raise Failure(f"there is no blob {given['uri']}.", kind="storage")
        await remote.request(given["uri"], given, context, action="delete")
        return {"blob": blobs.described(found[0])}

    blobs = _Blobs(spec)
    return blobs.effect(perform, ("name",), uri=_uri(spec, "name"))
