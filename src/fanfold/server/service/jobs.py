"""From a request or a firing to a job. What a request holds is data: it never names a file of this machine."""

import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.api.launch import Job
from fanfold.errors import Failure, FanfoldError, Position, UsageError
from fanfold.formats import Argument
from fanfold.formats.credentials import written_credentials
from fanfold.formats.native.uploads import media_type_with
from fanfold.journal import Journal, Vault, schema, sync_tree
from fanfold.journal.vault import MASK
from fanfold.plan import Plan, Trigger
from fanfold.server.service import large_json
from fanfold.server.service.problems import log
from fanfold.server.service.trigger_context import TriggerContext
from fanfold.templates import jinja, tree
from fanfold.values import CREDENTIAL, File, LazyList, Scope

_IN_QUERY = re.compile(r"(access[-_]?)?token|api[-_]?key|secret|password", re.IGNORECASE)  # not a page_token

Staged = tuple[Mapping[str, Any], Mapping[str, Any]]  # the inputs, and the trigger


class Upload(NamedTuple):
    field: str
    name: str
    mime_type: str
    content: BinaryIO
    reading: Mapping[str, str] = {}  # options for reading its items, such as its sheet


class Text(str):
    """A form's field, which is parsed by the type of its input."""


def _takes_file(plan: Plan, name: str) -> bool:
    """Whether the plan would take text for a path there. It is asked with a path of our own."""
    try:
        return any(isinstance(value, File) for value in plan.admit({name: "/"}).values())
    except FanfoldError:  # it takes no such text at all
        return False


def requested(job: Job, values: Mapping[str, Any]) -> Job:
    """`values` are inputs by name: JSON values, `Text` or `Upload`."""

    def give(context: TriggerContext, inputs: Mapping[str, Any]) -> Staged:
        given = {name: _input(job.plan, name, value, context) for name, value in inputs.items()}
        return job.plan.admit(given), {}

    return _staged(job, values, give)


def triggered(job: Job, trigger: Trigger, event: Mapping[str, Any], uploads: Sequence[Upload] = ()) -> Job:
    """`event` is what the run sees as `trigger`."""

    def give(context: TriggerContext, event: Mapping[str, Any]) -> Staged:
        files = [
            {"field": each.field, "name": each.name, "mime_type": each.mime_type, "file": _store(each, context)}
            for each in uploads
        ]
        whole = {**event, "files": files} if files else event
        return trigger.inputs(context.scope(whole)), whole

    if "path" in event:  # a webhook's key may be part of it
        keys = job.plan.secrets.values()
        event = {**event, "path": "/".join(MASK if part in keys else part for part in event["path"].split("/"))}
    return _staged(replace(job, labels=trigger.labels, secrets=_credentials(event)), event, give)


def before_run(job: Job, home: Path, compute: Callable[[Scope], Any], event: Mapping[str, Any]) -> Any:
    """A trigger's `when` or `key`. One that fails gives None, so no run starts."""
    vault = Vault(job.plan.secrets)
    try:
        return compute(TriggerContext(job.plan, vault, home / "runs" / "trigger").scope(event))
    except Failure as error:
        log.error("%s starts no run: %s", job.plan.entry.id, vault.mask(str(error)))
        return None


def is_wanted(job: Job, home: Path, trigger: Trigger, event: Mapping[str, Any]) -> bool:
    return trigger.when is None or bool(before_run(job, home, trigger.when, event))


def check_condition(where: str) -> None:
    """A condition from a request may look at its row, and at no file, variable or secret."""

    def looks_outside(node: object) -> bool:
        if isinstance(node, tree.Function):
            return node.scoped
        parts = astuple(node) if isinstance(node, Struct) else node
        return isinstance(parts, tuple) and any(map(looks_outside, parts))

    if looks_outside(jinja.parse_expression(where, Position("where"))):
        raise UsageError(
            "where: over HTTP a condition sees only its row. It cannot call env, secret, file or the like."
        )


def _staged(job: Job, sent: Mapping[str, Any], give: Callable[[TriggerContext, Any], Staged]) -> Job:
    def stage(journal: Journal) -> Staged:
        try:
            stored = large_json.stored(sent, partial(_store_list, journal))
            inputs, trigger = give(TriggerContext(job.plan, journal.vault, journal.path.parent), stored)
        except Failure as error:
            raise UsageError(journal.clean(str(error))) from None
        journal.vault.give(replace(job, inputs=inputs).all_secrets())
        return inputs, trigger

    return replace(job, stage=stage)


def _store_list(journal: Journal, chunks: Iterable[list[Any]]) -> LazyList:
    stored = journal.new_list()
    for chunk in chunks:
        journal.extend(stored, chunk)
    return stored


def _input(plan: Plan, name: str, value: Any, context: TriggerContext) -> Any:
    if _takes_file(plan, name):
        if not isinstance(value, Upload | None):
            raise UsageError(f"input {name!r} takes a file. Upload it in a form, as in: curl -F {name}=@FILE")
        return value and _store(value, context)
    if isinstance(value, Upload):
        try:
            value = Text(value.content.read().decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise UsageError(f"input {name!r} takes text, and the upload is not UTF-8.") from None
    if not isinstance(value, Text):
        return value
    return str(value) if value.startswith("@") else Argument(value)  # as an argument, "@..." would be read from disk


def _store(upload: Upload, context: TriggerContext) -> File:
    """The sender picks only the last part of the name, since that tells the file's format."""
    name = re.sub(r"[^\w.+-]", "_", re.split(r"[/\\]", upload.name)[-1])[-60:].lstrip(".-") or "upload"
    with schema.guarded(context.run_folder):
        path = context.new_folder() / name
        with path.open("wb") as file:
            shutil.copyfileobj(upload.content, file)
    sync_tree(path.parent)
    stored = File.at(path)
    if upload.reading:
        stored.mime_type = media_type_with(upload.reading)
    return stored


def _credentials(event: Mapping[str, Any]) -> dict[str, str]:
    headers, query = event.get("headers", {}), event.get("query", {})
    found = [
        *(re.sub(r"^\w+ +", "", value) for name, value in headers.items() if CREDENTIAL.fullmatch(name)),  # no scheme
        *written_credentials({name: value for name, value in headers.items() if name != "cookie"}),  # X-Hook-Key
        *(value for name, value in event.get("params", {}).items() if _IN_QUERY.fullmatch(name)),
        *re.findall(r"=([^;\s]{12,})", headers.get("cookie", "")),  # masking "dark" or "true" would garble the run
        *(value for name, values in query.items() if _IN_QUERY.fullmatch(name) for value in values),
    ]
    return {f"request.{place}": secret for place, secret in enumerate(dict.fromkeys(found)) if secret}
