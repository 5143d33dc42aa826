"""Files over SFTP, FTP and FTPS."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.formats import java_regex, lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage, types
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks import remote
from fanfold.formats.kestra.tasks.files import in_thread, stored
from fanfold.formats.kestra.tasks.remote import Given
from fanfold.formats.kestra.triggers import Lowered
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.values import Scope, from_json

_PORTS = {"sftp": 22, "ftp": 21, "ftps": 990}
_SORTS = ("NONE", "NAME_ASC", "NAME_DESC", "LAST_MODIFIED_ASC", "LAST_MODIFIED_DESC")


class _Server(remote.Service):
    members, path = "files", "path"
    access_keys = (
        *("host", "port", "username", "password", "rootDir", "keyfile", "passphrase"),
        *("passiveMode", "remoteIpVerification", "mode", "dataChannelProtectionLevel", "insecureTrustAllCertificates"),
    )
    selection_keys = ("from", "recursive", "sort")

    def __init__(self, spec: Spec) -> None:
        self.scheme = types.canonical(str(spec.get("type"))).split(".")[1]
        super().__init__(spec)

    def access(self) -> Expr:
        spec = self.spec
        spec.parsed("mode", one_of("EXPLICIT"))
        spec.parsed("dataChannelProtectionLevel", one_of("P"))
        if not spec.flag("passiveMode", True):
            spec.ignores({"passiveMode": "transfers are always passive"})
        login = {"username": spec.text("username"), "password": spec.credential("password")}
        if self.scheme != "sftp":
            login["verify"] = spec.setting("insecureTrustAllCertificates", lambda value: not boolean(value))
            return lowering.together(login)
        spec.need("keyfile" if "keyfile" in spec else "password")  # or the user's own keys would be offered
        login |= {"private_key": spec.credential("keyfile"), "passphrase": spec.credential("passphrase")}
        return lowering.together(login | {"verify": lowering.constant(False)})  # Kestra accepts any host key

    def uri(self, key: str, needed: bool = True) -> Expr:
        spec = self.spec
        host, port = spec.setting("host", _host, needed=True), spec.setting("port", units.count, _PORTS[self.scheme])
        root = spec.setting("rootDir", lambda value: "~/" * boolean(value), "~/")
        path = spec.setting(key, _path, "", needed=needed)
        return lambda scope: f"{self.scheme}://{host(scope)}:{port(scope)}/{root(scope)}{path(scope)}"

    def selection(self) -> dict[str, Expr]:
        folder, recursive = self.uri("from"), self.spec.setting("recursive", boolean, False)
        order = self.spec.setting("sort", one_of(*_SORTS), "NONE")
        return {"uri": lambda scope: folder(scope).rstrip("/") + "/", "recursive": recursive, "sort": order}

    async def look(self, given: Given, context: Context) -> dict[str, Any]:
        def rank(found: Mapping[str, Any]) -> Any:
            return found["key"].rpartition("/")[2] if order.startswith("NAME") else found["modified"]

        if (order := given.get("sort", "NONE")) == "NONE":
            return await super().look(given, context)
        whole = await super().look(given | {"limit": None}, context)
        return {"objects": sorted(whole["objects"], key=rank, reverse=order.endswith("DESC"))}

    def target(self) -> Expr:
        return self.uri("moveDirectory")

    def matched(self, uri: str, key: str) -> str:
        return "/" + key.removeprefix("~/")

    def described(self, found: Mapping[str, Any]) -> dict[str, Any]:
        path = self.matched(found["uri"], found["key"])
        about = {"fileType": "FILE", "symbolicLink": False, "size": found["size"], "updatedDate": found["modified"]}
        return {"path": path, "name": path.rpartition("/")[2], **about}


def _host(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.-]*|\[[0-9a-fA-F:]+\]", text := to_text(value).strip(), re.ASCII):
        raise ValueError(f"{text[:80]!r} is not the name of a host.")
    return text


def _path(value: Any) -> str:
    """Without its first slash. A folder keeps its last."""
    text = to_text(value)
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts or parts[:1] == ["~"]:
        raise ValueError(f"{text[:200]!r} holds `..` or `~`. Write the path out.")
    return "/".join(parts) + "/" * (bool(parts) and text.endswith("/"))


def _shown(uri: str) -> str:
    """As Kestra's outputs have it."""
    return re.sub(r":\d+/(~/)?", "/", uri, count=1)


def list_(spec: Spec) -> Action:
    return _Server(spec).list_()


def downloads(spec: Spec) -> Action:
    return _Server(spec).downloads()


def trigger(spec: Spec, **common: Any) -> Lowered:
    return _Server(spec).trigger(**common)


def download(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        got = await remote.download(given["uri"], given, scope, context)
        checksum = await in_thread(context, _sha256, got["file"])
        return {"from": _shown(given["uri"]), "to": got["stored"], "checksum": checksum}

    server = _Server(spec)
    return server.effect(perform, ("from",), uri=server.uri("from"))


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def upload(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        uri = given["uri"] + given["file"].name.rpartition("/")[2] * given["uri"].endswith("/")
        await remote.upload(given["file"], uri, given, context, overwrite=given["overwrite"])
        return {"from": given["file"].uri, "to": _shown(uri)}

    server = _Server(spec)
    given = {"file": stored(spec, "from"), "overwrite": spec.setting("overwrite", boolean, True)}
    return server.effect(perform, ("from", "to", "overwrite"), uri=server.uri("to", needed=False), **given)


def uploads(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        sent: dict[str, storage.Stored] = {}
        for name, uri in given["files"]:
            file = storage.find(scope, uri, f"{spec.position('from')}: from")
            target = f"{given['uri'].rstrip('/')}/{name or file.name.rpartition('/')[2]}"
            if sent.setdefault(target, file) != file:
                raise DataError(f"two files would be uploaded to {_shown(target)}. Give `from` a map of names.")
        for target, file in sent.items():
            await remote.upload(file, target, given, context, overwrite=given["overwrite"])
        return {"files": [_shown(target) for target in sent]}

    server = _Server(spec)
    given = {"files": spec.setting("from", _named, needed=True), "overwrite": spec.setting("overwrite", boolean, True)}
    return server.effect(perform, ("from", "to", "overwrite"), uri=server.uri("to"), **given)


def _named(value: Any) -> list[tuple[str, str]]:
    found = [value] if storage.is_uri(value) else from_json(value)
    if isinstance(found, dict):
        return [(_path(name), uri) for name, uri in found.items()]
    return [("", uri) for uri in properties.texts(found)]


def move(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        how = {"action": "move", "to": given["to"], "overwrite": given["overwrite"]}
        moved = await remote.request(given["uri"], given, context, **how)
        return {"from": _shown(given["uri"]), "to": _shown(moved["uri"])}

    server = _Server(spec)
    given = {"uri": server.uri("from"), "to": server.uri("to"), "overwrite": spec.setting("overwrite", boolean, False)}
    return server.effect(perform, ("from", "to", "overwrite"), **given)


def delete(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
        uris = []
        if given["pattern"] is None:
            deleted = (await remote.request(given["uri"], given, context, action="delete"))["deleted"]
            if given["needed"] and not deleted:
                raise Failure(f"there is no file {_shown(given['uri'])}, and errorOnMissing is true.", kind="storage")
        else:
            folder = given | {"uri": given["uri"].rstrip("/") + "/", "limit": None}
            for each in (await server.look(folder, context))["objects"]:
                await remote.request(each["uri"], given, context, action="delete")
                uris.append(_shown(each["uri"]))
            deleted = bool(uris)
        return {"uri": _shown(given["uri"]), "deleted": deleted, "uris": uris}

    server = _Server(spec)
    given = {
        "uri": server.uri("uri"),
        "needed": spec.setting("errorOnMissing", boolean, False),
        "pattern": spec.setting("regExp", lambda text: java_regex.checked(properties.filled(text)).pattern),
        "recursive": spec.setting("recursive", boolean, False),
    }
    return server.effect(perform, ("uri", "errorOnMissing", "regExp", *["recursive"] * ("regExp" in spec)), **given)
