"""The KV tasks, on the home's key-value store."""

import re
from collections.abc import Callable
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import key_values, properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.typed import reader
from fanfold.plan import Action, Expr
from fanfold.storage.key_values import Namespace
from fanfold.tasks import Context, kv
from fanfold.values import Scope, from_json, is_number

_TYPES = {
    **{name: reader(name) for name in ("STRING", "BOOLEAN", "DATETIME", "DATE", "DURATION", "JSON")},
    "NUMBER": lambda value: _number(from_json(value)),
}


def set_(spec: Spec) -> Action:
    spec.takes("key", "namespace", "value", "kvType", "ttl", "overwrite", "kvDescription")
    kind = spec.parsed("kvType", one_of(*_TYPES))

    def put(store: Namespace, given: dict[str, Any]) -> None:
        if not given["overwrite"] and (found := store.get(given["key"])) and found.writer != given["writer"]:
            raise Failure(f"the key {given['key']!r} has a value already, and overwrite is false.", kind="kv")
        store.set(given["key"], key_values.packed(given["value"]), ttl_seconds=given["ttl"], writer=given["writer"])

    own = {
        "key": spec.setting("key", _new_key, needed=True),
        "value": spec.typed("value", _TYPES[kind] if kind else lambda value: value),
        "ttl": spec.setting("ttl", units.duration),
        "overwrite": spec.setting("overwrite", boolean, True),
    }
    return _task(spec, put, own, writes=True)


def get(spec: Spec) -> Action:
    def read(store: Namespace, given: dict[str, Any]) -> dict[str, Any]:
        found = store.get(given["key"])
        _check(found, given)
        return {"value": found and key_values.unpacked(found.value)}

    return _task(spec, read, _one_key(spec))


def delete(spec: Spec) -> Action:
    def remove(store: Namespace, given: dict[str, Any]) -> dict[str, bool]:
        _check(deleted := store.delete(given["key"]), given)
        return {"deleted": deleted}

    return _task(spec, remove, _one_key(spec), writes=True)


def get_keys(spec: Spec) -> Action:
    def keys(store: Namespace, given: dict[str, Any]) -> dict[str, list[str]]:
        return {"keys": [entry.key for entry in store.entries(given["prefix"])]}

    return _task(spec, keys, {"prefix": spec.takes("prefix", "namespace").text("prefix", "")})


def _task(
    spec: Spec, work: Callable[[Namespace, dict[str, Any]], Any], own: dict[str, Expr], *, writes: bool = False
) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> Any:
        given, name = given | {"writer": context.idempotency_key}, key_values.PREFIX + given["namespace"]
        return await kv.transact(context, name, lambda store: work(store, given), writes=writes)

    return spec.effect(perform, own | {"namespace": spec.setting("namespace", properties.dotted, spec.flow.namespace)})


def _one_key(spec: Spec) -> dict[str, Expr]:
    spec.takes("key", "namespace", "errorOnMissing")
    return {"key": spec.text("key", needed=True), "errorOnMissing": spec.setting("errorOnMissing", boolean, False)}


def _check(found: object, given: dict[str, Any]) -> None:
    if not found and given["errorOnMissing"]:
        raise key_values.missing(given["key"], given["namespace"])


def _new_key(value: Any) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][\w.-]*", key := to_text(value), re.ASCII):
        raise ValueError(f"{key[:80]!r} is not valid. Start with a letter or digit, and go on with those or . _ -")
    return key


def _number(value: Any) -> Any:
    if not is_number(value):
        raise ValueError(f"{to_text(value)[:80]!r} is not a number.")
    return value
