"""The keys that say whether, how often and how long a step is tried."""

from typing import Any

from fanfold import units
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.native.compile_context import CompileContext
from fanfold.plan import Lock, Policy, Retry


def lower_policy(step: Fields, ctx: CompileContext, *, takes_rate: bool) -> Policy:
    """All of it but the handlers, which are steps. With `takes_rate`, the action sees to the rate itself."""
    if "quota" in step and ("rate" not in step or units.is_token_rate(step.get("rate"))):
        raise step.error("quota", "'quota' names a shared rate, so it needs a 'rate' of requests beside it.")
    return Policy(
        when=ctx.condition(step, "when"),
        timeout_seconds=ctx.noting().setting(step, "timeout", units.time_limit),
        rate=None if takes_rate else ctx.noting().shared_setting(step, "rate", units.rate),
        quota=None if takes_rate else step.parsed("quota", units.name),
        retry=_retry(step),
        lock=_lock(step, ctx) if "lock" in step else None,
        allow_failure=step.flag("allow_failure"),
        detached=not step.flag("wait", True),
    )


def _lock(step: Fields, ctx: CompileContext) -> Lock:
    lock = step.long_form("lock", "name").only(("name", "limit", "wait"))
    lock.need("name")
    return Lock(
        name=ctx.value(lock, "name"), limit=lock.parsed("limit", units.count) or 1, wait=lock.flag("wait", True)
    )


def _retry(step: Fields) -> Retry | None:
    if not isinstance(step.get("retry"), dict):
        tries = step.parsed("retry", units.whole)
        return Retry(extra_tries=tries) if tries else None
    fields = step.map("retry").only(("times", "delay", "backoff", "max_delay", "within"))
    given: dict[str, Any] = {
        "extra_tries": fields.required("times", units.whole),
        "delay_seconds": (delay := fields.parsed("delay", units.duration)),
        "factor": fields.parsed("backoff", _factor),
        "max_delay_seconds": fields.parsed("max_delay", units.duration) or (delay if delay and delay > 30 else None),
        "within_seconds": fields.parsed("within", units.duration),
    }
    return Retry(**{name: value for name, value in given.items() if value is not None})


def _factor(value: Any) -> float:
    if isinstance(value, int | float) and 1 <= value <= 100:
        return float(value)
    return {"constant": 1.0, "exponential": 2.0}[one_of("constant", "exponential")(value)]
