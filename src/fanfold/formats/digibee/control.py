"""Choice, Block Execution and Do While."""

import re
from collections.abc import Callable
from typing import Any

from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import STEP_KEYS, Component
from fanfold.formats.digibee.jsonpath import compile_path
from fanfold.formats.fields import Fields
from fanfold.plan import Action, Branch, Policy, Repeat, Sequence, Step, Value
from fanfold.templates.access import MISSING
from fanfold.values import Scope, to_text

_SIMPLE = re.compile(r"""'[^']*'|"[^"]*"|#\{\s*([^{}]*?)\s*\}|\b(?:and|or)\b""")


def choice(component: Component) -> Step:
    fields = component.fields.only((*STEP_KEYS, "when", "otherwise"))
    conditions = [Fields(each, fields.position("when"), "a condition") for each in fields.list("when")]
    tests = [_condition(each.only(("jsonPath", "simple", "target"))) for each in conditions]
    arms: dict[int | None, Action] = {place: component.track(each, "target") for place, each in enumerate(conditions)}
    if "otherwise" in fields:
        arms[None] = component.track(fields, "otherwise")

    def choose(scope: Scope) -> int | None:
        subject = message.current(scope)
        return next((place for place, test in enumerate(tests) if test(subject) not in (MISSING, None, [])), None)

    return component.step(Branch(choose, arms))


def _condition(fields: Fields) -> Any:
    key = "simple" if fields.get("simple") and not fields.get("jsonPath") else "jsonPath"
    return fields.required(key, lambda text: (_simple if key == "simple" else compile_path)(to_text(text)))


def _simple(condition: str) -> Callable[[Any], Any]:
    """`#{a.b} == 'x'` is a filter in other words."""
    words = {"and": "&&", "or": "||"}
    test = _SIMPLE.sub(lambda found: f"@.{found[1]}" if found[1] else words.get(found[0], found[0]), condition)
    return compile_path(f"$[?({test})]")


def block(component: Component) -> Step:
    track = component.track(component.takes("onProcess", "onException"), "onProcess")
    handler = component.on_exception()
    return component.step(track, policy=_going_on(component, handler) if handler else None)


def do_while(component: Component) -> Step:
    params = component.takes(
        "iteration", "timeout", "showLoopIndex", "interruptLoopOnError", "onProcess", "onException"
    )
    passes, milliseconds = component.count("iteration", 10), component.count("timeout", 300_000)
    steps, handler = component.track(params, "onProcess").steps, component.on_exception()
    interrupts = params.flag("interruptLoopOnError", True)
    if params.flag("showLoopIndex"):
        index = Value(lambda scope: scope["iteration"] + 1)
        steps = (component.step(index, "index", publish=message.publishing(_show_index)), *steps)
    one_pass = component.step(Sequence(steps), "pass", policy=None if interrupts else _going_on(component, handler))
    limit = f"<passes of {component.id}>"

    def ends(scope: Scope) -> bool:
        last = message.current(scope)
        return (isinstance(last, dict) and last.get("loopBreak") is True) or scope["iteration"] + 1 >= scope[limit]

    def keep_limit(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        outer[limit] = output

    loop = component.step(
        Repeat(body=Sequence((one_pass,)), until=ends),
        policy=_going_on(component, handler) if interrupts and handler else None,
    )
    # Worked out first, while the message is still the one that came in.
    before = component.step(Value(passes), "passes", publish=keep_limit)
    timeout = Policy(timeout_seconds=lambda scope: milliseconds(scope) / 1000)
    return component.step(Sequence((before, loop)), "loop", policy=timeout)


def _show_index(here: dict[str, Any], index: int) -> None:
    here["message"] = message.with_fields(here["message"], {"loopIndex": index})


def _going_on(component: Component, handler: tuple[Step, ...]) -> Policy:
    """An error becomes the message, goes through the handler, and the pipeline goes on with what comes out."""
    return Policy(on_error=Sequence((component.error_step(), *handler)), allow_failure=True)
