"""Kubernetes' resources, with the `kubectl` of the PATH, on the `run` task."""

import json
import re
from typing import Any

from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import boolean
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import store_ion
from fanfold.formats.kestra.tasks.services import Given, fetch_type
from fanfold.formats.kestra.tasks.tools import answer_of
from fanfold.formats.kestra.tasks.workdir import WorkingDir
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.templates import Destination
from fanfold.values import Scope

_CERTIFICATES = {"clientCertData": "client-certificate-data", "clientKeyData": "client-key-data"}


def get(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        kind, names = given["type"], given["names"]
        if given["group"] or given["version"]:
            kind += f".{given['version'] or 'v1'}.{given['group']}"
        found = await _kubectl(["get", "--ignore-not-found", kind, *names], given, scope, context)
        for name in sorted(set(names) - {each["metadata"]["name"] for each in found}):
            context.log(f"the namespace {given['namespace']} has no {given['type']} named {name}.", "warning")
        metadata, size = list(map(_metadata, found)), {"size": len(found)}
        statuses = [{"status": each["status"]} if "status" in each else {} for each in found]
        if given["fetch"] == "STORE":
            rows = [{"metadata": about, "status": status} for about, status in zip(metadata, statuses, strict=True)]
            return {"uri": await store_ion([rows], scope, context), **size}
        if given["fetch"] == "FETCH_ONE":
            return {"metadataItem": metadata[0], "statusItem": statuses[0], **size} if found else size
        return {"metadataItems": metadata, "statusItems": statuses, **size} if given["fetch"] == "FETCH" else {}

    spec.takes("connection", "namespace", "resourceType", "resourcesNames", "apiGroup", "apiVersion", "fetchType")
    given = {
        "type": spec.setting("resourceType", _name, needed=True),
        "names": spec.setting("resourcesNames", lambda names: list(map(_name, properties.array(names))), []),
        "group": spec.setting("apiGroup", lambda group: to_text(group) and _name(group), ""),
        "version": spec.setting("apiVersion", _name),
        "fetch": fetch_type(spec, "NONE"),
    }
    return spec.effect(perform, given | _place(spec))


def apply(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        # Under the name of Kestra's client, so that the fields which that has set cause no conflict.
        words = ["apply", "--server-side", "--field-manager=fabric8", "--filename=-"]
        return {"metadata": list(map(_metadata, await _kubectl(words, given, scope, context)))}

    spec.takes("connection", "namespace", "spec").need("spec")
    # A manifest says what the cluster runs, so data must not add to it.
    return spec.effect(perform, {"manifest": spec.value("spec", into=Destination.CODE), **_place(spec)})


async def _kubectl(words: list[str], given: Given, scope: Scope, context: Context) -> list[Given]:
    folder = WorkingDir.for_keys(scope, context)
    argv = ["kubectl", *words, f"--namespace={given['namespace']}", "--output=json", "--show-managed-fields"]
    if given["connection"]:
        folder.write("config", _config(given["connection"]))
        argv.append(f"--kubeconfig={folder.path / 'config'}")
    async with folder.filled():
        found = await answer_of(argv, context, stdin=given.get("manifest"))
    return [] if not found else found["items"] if found["kind"] == "List" else [found]


def _place(spec: Spec) -> dict[str, Expr]:
    login = spec.part("connection").takes("masterUrl", "trustCerts", "caCertData", "oauthToken", *_CERTIFICATES)
    connection = {
        "masterUrl": login.setting("masterUrl", properties.filled, "https://kubernetes.default.svc"),
        "trustCerts": login.setting("trustCerts", boolean, False),
        **{key: login.text(key) for key in ("caCertData", "clientCertData")},
        **{key: login.credential(key) for key in ("oauthToken", "clientKeyData")},
    }
    return {
        "namespace": spec.setting("namespace", _name, "default"),
        "connection": lowering.together(connection) if "connection" in spec else lowering.constant(None),
    }


def _config(given: Given) -> str:
    packed = {key: "".join((given[key] or "").split()) for key in ("caCertData", "oauthToken", *_CERTIFICATES)}
    if not given["masterUrl"].startswith("http:") and not (packed["oauthToken"] or packed["clientKeyData"]):
        # kubectl would ask for a password, and take the manifest for it.
        raise DataError("the connection needs an oauthToken, or clientCertData and clientKeyData.")
    trust = (
        {"insecure-skip-tls-verify": True}
        if given["trustCerts"]
        else {"certificate-authority-data": packed["caCertData"]}
    )
    parts = {
        "cluster": {"server": given["masterUrl"], **trust},
        "user": {"token": packed["oauthToken"], **{name: packed[key] for key, name in _CERTIFICATES.items()}},
        "context": {"cluster": "flow", "user": "flow"},
    }
    lists = {f"{kind}s": [{"name": "flow", kind: part}] for kind, part in parts.items()}
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "flow", **lists})


def _name(value: Any) -> str:
    """Nothing that kubectl could take for an option, a list or another type."""
    if not re.fullmatch(r"[a-zA-Z0-9][\w.:-]*", text := to_text(value), re.ASCII):
        raise ValueError(f"{text[:80]!r} is not a name in Kubernetes.")
    return text


def _metadata(resource: Given) -> Given:
    return {"annotations": {}, "labels": {}, "finalizers": [], "ownerReferences": [], **resource["metadata"]}
