"""A workflow's `triggers`: what starts it under a server."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import WorkflowError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields, http_methods, one_of
from fanfold.formats.native.call import lower_input
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.task import lower_effect, task_type
from fanfold.plan import AfterRun, Expr, Poll, Route, Schedule, Trigger
from fanfold.values import MAX_VALUE_BYTES, Scope, to_text

_COMMON = ("id", "description", "disabled", "inputs", "labels", "when")
_TIMING = ("timezone", "catch_up", "overlap")
_WEBHOOK = ("path", "method", "wait", "public", "origins", "max_body")
_LISTING = (
    *("bucket", "prefix", "delimiter", "regexp"),
    *("region", "endpoint", "access_key_id", "secret_access_key", "session_token", "unsigned"),
)
POLL_SECONDS = 60
# With the keys that each takes. `s3` comes before `every`, which is its interval.
_KINDS = {"s3": ("every",), "webhook": _WEBHOOK, "cron": _TIMING, "every": _TIMING, "after": ("states",)}


def lower_triggers(fields: Fields, ctx: CompileContext) -> tuple[Trigger, ...]:
    """`fields` is the whole workflow. A trigger comes before the run, so it sees only `trigger` and `vars`."""
    ctx = replace(ctx, variables=frozenset({"trigger"}), earlier=set())
    triggers: dict[str, Trigger] = {}
    for source in fields.list("triggers"):
        own = Fields(source, fields.position("triggers"), "a trigger")
        trigger = _trigger(own, ctx)
        if trigger.id in triggers:
            raise own.error("id", f"two triggers have the id {trigger.id!r}. Give each an 'id' of its own.")
        triggers[trigger.id] = replace(trigger, disabled=own.flag("disabled"))
    return tuple(triggers.values())


def _trigger(fields: Fields, ctx: CompileContext) -> Trigger:
    kind = next((kind for kind in _KINDS if kind in fields), None)
    if kind is None:
        fields.only((*_COMMON, *_KINDS, *_TIMING, *_WEBHOOK))
        raise WorkflowError(f"a trigger needs one of {', '.join(_KINDS)}.", fields.at)
    fields.only((*_COMMON, kind, *_KINDS[kind]))
    labels = {str(key): to_text(value) for key, value in fields.map("labels").source.items()}
    lower: Callable[..., Trigger] = {"s3": _s3, "webhook": _webhook, "after": _after}.get(kind, _schedule)  # type: ignore[assignment]
    common = {"inputs": _inputs(fields, ctx), "labels": labels, "when": ctx.condition(fields, "when")}
    return lower(fields, ctx, id=str(fields.get("id", kind)), **common)


def _inputs(fields: Fields, ctx: CompileContext) -> Callable[[Any], dict[str, Any]]:
    workflow, given = ctx.project.inputs_of(ctx.project.definition.path), fields.map("inputs")
    renderers = {str(name): lower_input(name, given, workflow, ctx) for name in given.source}
    for name, declared in workflow.declared.items():
        if declared.required and name not in renderers:
            raise fields.error(
                "inputs", f"the workflow needs the input {name!r}. Give it under the trigger's 'inputs'."
            )
    return lowering.together(renderers)


def _schedule(fields: Fields, ctx: CompileContext, **common: Any) -> Schedule:
    catch_up: Any = fields.parsed("catch_up", one_of("all", "last", "none")) or "last"
    kind = "cron" if "cron" in fields else "every"
    return Schedule(
        written=f"{kind} {fields.get(kind)}",
        cron=fields.parsed("cron", units.cron),
        every_seconds=fields.parsed("every", _interval),
        timezone=fields.parsed("timezone", units.zone) or dt.UTC,
        catch_up=catch_up,
        skip_while_running=not fields.flag("overlap", True),
        **common,
    )


def _after(fields: Fields, ctx: CompileContext, *, when: Expr | None, **common: Any) -> AfterRun:
    names = [to_text(name) for name in fields.listed("after")]
    state = one_of("success", "warning", "failed", "cancelled")
    states = fields.parsed("states", lambda _: [state(each) for each in fields.listed("states")]) or [
        "success",
        "warning",
    ]

    def holds(scope: Scope) -> bool:
        ended = scope["trigger"]
        is_named = ended["workflow"] in names or ended["name"] in names
        return is_named and ended["state"] in states and (when is None or bool(when(scope)))

    return AfterRun(written=f"after {', '.join(names)}", when=holds, **common)


def _interval(value: Any) -> float:
    if (seconds := units.duration(value)) < 0.1:
        raise ValueError(f"{value!r} is too short. The least is 100ms.")
    return seconds


def _webhook(fields: Fields, ctx: CompileContext, **common: Any) -> Route:
    fields = fields.long_form("webhook", "path", _WEBHOOK).only(_WEBHOOK)
    return Route(
        path=fields.required("path", _path),
        methods=fields.parsed("method", http_methods) or ("POST",),
        wait=fields.flag("wait"),
        public=fields.flag("public"),
        origins=tuple(map(str, fields.list("origins"))),
        max_body_bytes=fields.parsed("max_body", _body_size) or 10 << 20,
        **common,
    )


def _path(value: Any) -> str:
    if not re.fullmatch(r"(/[^/\s?#{}]+)+/?", str(value)):
        raise ValueError(f"{value!r} is not a path. Write it like /orders or /orders/:id.")
    return str(value)


def _body_size(value: Any) -> int:
    if (size := units.size(value)) > MAX_VALUE_BYTES:
        raise ValueError(f"{value!r} is over the limit of 64MB.")
    return size


def _s3(fields: Fields, ctx: CompileContext, **common: Any) -> Poll:
    listing = lower_effect(task_type("s3"), fields.long_form("s3", "bucket").only(_LISTING), ctx)
    interval = fields.parsed("every", _interval) or POLL_SECONDS
    return Poll(interval_seconds=interval, request=listing.request, perform=listing.perform, **common)
