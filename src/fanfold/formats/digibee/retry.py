"""Retry: a track that runs until it ends on `"success": true`."""

from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.plan import Policy, Repeat, Sequence, Step, Value
from fanfold.values import Scope


def retry(component: Component) -> Step:
    params = component.takes("maxRetry", "timeout", "failOnError", "onProcess", "onException")
    raises, limit = params.flag("failOnError"), f"<tries of {component.id}>"
    tries, milliseconds = component.count("maxRetry", 3), component.count("timeout", 30_000)
    steps, handler = component.track(params, "onProcess").steps, component.on_exception()

    def is_last(scope: Scope) -> bool:
        return bool(scope["iteration"] + 1 >= scope[limit])

    def succeeded(scope: Scope) -> bool:
        return message.reports_success(message.current(scope))

    def conclude(scope: Scope) -> None:
        if not succeeded(scope):
            text = f"no success in {scope[limit]} tries"
            raise message.standard_error(message.labelled(scope, text), {"error": text, "code": 500})

    def keep_limit(outer: Scope, scope: Scope, state: str, output: int) -> None:
        outer[limit] = output

    recovery = Policy(
        on_error=Sequence((component.error_step(), *handler)),
        allow_failure=lambda scope: not (raises and is_last(scope)) or succeeded(scope),
    )
    attempt = component.step(Sequence(steps), "try", policy=recovery)
    loop = component.step(
        Repeat(body=Sequence((attempt,)), until=lambda scope: succeeded(scope) or is_last(scope)),
        policy=Policy(allow_warning=raises),  # it gets past `conclude` only by succeeding
    )
    # Worked out first, while the message is still the one that came in.
    before = component.step(Value(tries), "tries", publish=keep_limit)
    after = (component.step(Value(conclude), "outcome"),) if raises else ()
    policy = Policy(
        timeout_seconds=lambda scope: milliseconds(scope) / 1000,
        allow_failure=lambda scope: not raises and scope["error"]["kind"] == "timeout",
    )
    return component.step(Sequence((before, loop, *after)), "loop", policy=policy)
