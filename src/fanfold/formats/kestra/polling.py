"""LoopUntil, which was WaitFor: its tasks run again until a condition holds."""

import math
import time
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import LEDGER
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Repeat, Sequence, Value
from fanfold.templates import HOST
from fanfold.values import Scope


def loop_until(spec: Spec) -> Action:
    return _until(spec, interval=60, passes=math.inf, seconds=math.inf)


def wait_for(spec: Spec) -> Action:
    return _until(spec, interval=1, passes=100, seconds=3600)


def _until(spec: Spec, interval: float, passes: float, seconds: float) -> Action:
    spec.takes("tasks", "condition", "checkFrequency", "failOnMaxReached").need("tasks")
    limits = spec.part("checkFrequency").takes("interval", "maxIterations", "maxDuration")
    most = limits.setting("maxIterations", units.count, passes)
    longest = limits.setting("maxDuration", units.duration, seconds)
    holds, fails = spec.setting("condition", properties.truthy, needed=True), spec.flag("failOnMaxReached")
    started, check = f"{spec.id}:started", f"{spec.id}:check"

    def count(scope: Scope, address: str) -> Scope:
        scope[LEDGER].note(spec.id, {"iterationCount": scope["iteration"] + 1})
        return scope

    def has_ended(scope: Scope) -> bool:
        if holds(scope):
            return True
        done = scope["iteration"] + 1
        at_limit: bool = done >= most(scope) or _now(scope) - scope["steps"][started] >= longest(scope)
        if at_limit and fails:
            raise Failure(f"the condition does not hold after {done} iterations.", spec.at, kind="repeat")
        return at_limit

    steps = (*spec.tasks("tasks"), spec.step(check, Value(has_ended)))
    repeat = Repeat(
        body=Sequence((spec.step("", Sequence(steps), enter=count),)),
        until=lambda scope: scope["steps"][check],
        pause_seconds=limits.parsed("interval", units.duration) or interval,
    )
    return Sequence((spec.step(started, Value(_now), ["id"]), spec.step(spec.id, repeat, ["id"])))


def _now(scope: Scope) -> Any:
    scope[HOST].observed()
    return time.time()
