"""For Each. Counting, stopping and feeding the next iteration are three separate things.

An iteration that has an error to pass on leaves it in a queue: for the next one to start, or for the loop as it stops.
"""

from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.formats.digibee.jsonpath import compile_path
from fanfold.formats.digibee.message import HERE
from fanfold.plan import (
    Action,
    Branch,
    Each,
    Expr,
    FailurePolicy,
    ItemSource,
    Policy,
    Scheduling,
    Sequence,
    Step,
    Value,
)
from fanfold.templates import HOST
from fanfold.values import Scope, to_text

AT_ONCE = 10
_PARAMS = ("jsonPath", "expression", "itemIdentifier", "parallel", "failOnError", "onProcess", "onException")
_NO_ERROR = "succeeds_when"  # the kind of failure of an iteration that only did not report success
_ADDRESS, _STOPPED = "<loop>", "<stopped>"


class _Queues:
    """A queue for each running loop of one component. They share one entry of the run's memory, so none piles up."""

    def __init__(self, name: str) -> None:
        self._name = name

    def put(self, scope: Scope, value: Any) -> None:
        queues, address = scope[HOST].recall(self._name, {}), scope[_ADDRESS]
        scope[HOST].keep(self._name, {**queues, address: [*queues.get(address, ()), value]})

    def take(self, scope: Scope, *, and_drop_the_rest: bool = False) -> list[Any]:
        """The oldest value in a list, or an empty one."""
        queues = scope[HOST].recall(self._name)
        if not queues or (address := scope[_ADDRESS]) not in queues:
            return []
        first, *rest = (queues := dict(queues)).pop(address)
        scope[HOST].keep(self._name, (queues | {address: rest} if rest and not and_drop_the_rest else queues) or None)
        return [first]


def for_each(component: Component) -> Step:
    params = component.takes(*_PARAMS)
    reference, fail_on_error = component.context.policy == "reference", params.flag("failOnError")
    stops, feeds = reference and fail_on_error, reference and not fail_on_error
    feed, stop = _Queues(f"feed {component.id}"), _Queues(f"stop {component.id}")
    if component.alias:
        component.context.roots.aliases["iterators"].add(component.alias)
    body = component.track(params, "onProcess", in_loop=True).steps
    handler = component.on_exception(in_loop=True)

    on_error: tuple[Step, ...] = handler
    if stops:  # onException runs once, when the loop has stopped
        on_error = (component.step(Value(lambda scope: stop.put(scope, dict(scope[HERE]))), "stop"),)
    elif feeds:
        leave = Value(lambda scope: stop.put(scope, message.start_with(message.error_message(scope))))
        guard = Policy(on_error=Sequence((component.step(leave, "stop"),)))
        pass_on = component.step(Value(lambda scope: feed.put(scope, message.current(scope))), "feed")
        on_error = (component.step(Sequence(handler), "onException", policy=guard), pass_on)

    select = _selection(component, "expression" if "expression" in params else "jsonPath")
    each = Each(
        source=ItemSource(
            read=lowering.source(lambda scope: found if isinstance(found := select(scope), list) else [])
        ),
        body=Sequence((_begin(component, feed.take if feeds else lowering.constant([])), *body)),
        scheduling=Scheduling(concurrency=lowering.constant(AT_ONCE if params.flag("parallel") else 1)),
        failures=FailurePolicy(
            succeeds_when=_reported_success,
            on_item_error=_item_handler(component, on_error) if on_error else None,
            stop_when=_is_error if stops else _handler_failed if feeds else None,
            stop_now=True,
            tolerate=units.ALL,
        ),
        result=message.current,
    )
    goes_on = stops and bool(handler)
    arms: dict[bool, Action] = {True: _after_stop(component, stop, handler if stops else ())}
    if not fail_on_error:
        arms[False] = Sequence(
            (component.step(Value(message.error_as_output), "fault", publish=message.becomes_message),)
        )
    drop_feed = Value(lambda scope: bool(feed.take(scope, and_drop_the_rest=True)))
    policy = Policy(
        on_error=Sequence((component.step(Branch(lambda scope: "item" in scope["error"], arms), "ended"),)),
        allow_failure=lambda scope: goes_on if "item" in scope["error"] else not (fail_on_error or _unfinished(scope)),
        finally_=Sequence((component.step(drop_feed, "end"),)) if feeds else None,
    )
    # Only the choice of elements is the loop's own work: after any other edit, a retry keeps what has succeeded.
    digest = lowering.digest([params.get("jsonPath"), params.get("expression")])
    loop = component.step(each, digest=digest, publish=message.publishing(_counts))
    return component.step(
        Sequence((loop,)), "loop", policy=policy, enter=lambda scope, address: {**scope, _ADDRESS: address}
    )


def _selection(component: Component, key: str) -> Expr:
    """A path, which Double Braces may complete; or Double Braces that give the array itself."""
    template = component.template(key, default="$")
    if to_text(component.params.get(key)).lstrip().startswith("{{"):
        return template.render
    path = lowering.setting(template, lambda text: compile_path(to_text(text)), key, component.params.position(key))
    return lambda scope: path(scope)(message.current(scope))


def _begin(component: Component, take_feed: Expr) -> Step:
    name, alias = to_text(component.params.get("itemIdentifier")), component.alias

    def publish(outer: Scope, scope: Scope, state: str, fed: list[Any]) -> None:
        element, around = outer["item"], outer[HERE]
        outer[HERE] = here = {**around, "message": element, "previous": fed[0] if fed else None, "session": {}}
        is_object = isinstance(element, dict)
        here["identifier"] = {name: element[name]} if is_object and name in element else {}
        if alias:
            here["iterators"] = {**around["iterators"], alias: {"current": element}}
        if fed and is_object and "previous" not in element:
            here["message"] = {**element, "previous": fed[0]}

    return component.step(Value(take_feed), "begin", digest=0, publish=publish)


def _reported_success(scope: Scope) -> bool:
    if message.reports_success(scope["result"]):
        return True
    failure = Failure('onProcess did not end with {"success": true}', kind=_NO_ERROR)
    failure.logged = True  # many pipelines never report success, and it is no error
    raise failure


def _is_error(scope: Scope) -> bool:
    return bool(scope["error"]["kind"] != _NO_ERROR)


def _item_handler(component: Component, steps: tuple[Step, ...]) -> Action:
    """It gives True, so that `_handler_failed` can tell whether it got to its end."""
    done = component.step(Value(lowering.constant(True)), "handled")
    on_error = Sequence((component.error_step(_identified), *steps, done))
    return Sequence((component.step(Branch(_is_error, {True: on_error}), "failed"),))


def _handler_failed(scope: Scope) -> bool:
    return _is_error(scope) and scope["result"] is None


def _identified(scope: Scope) -> Any:
    error = message.error_message(scope)
    if not (isinstance(error, dict) and error.keys() >= {"timestamp", "error", "code"}):  # a custom one stays as it is
        return error
    return error | {name: value for name, value in scope[HERE]["identifier"].items() if name not in error}


def _after_stop(component: Component, stop: _Queues, handler: tuple[Step, ...]) -> Action:
    """The error becomes the message. onException sees the session and the aliases of the iteration that failed."""

    def take(scope: Scope) -> Any:
        left = stop.take(scope, and_drop_the_rest=True)
        return (
            left[0] if left else message.start_with(message.error_message({**scope, "error": scope["error"]["item"]}))
        )

    def keep(outer: Scope, scope: Scope, state: str, here: Any) -> None:
        outer[_STOPPED] = here

    def leave(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        outer[HERE]["message"] = message.current(scope)

    def enter(scope: Scope, address: str) -> Scope:
        return {**scope, HERE: dict(scope[_STOPPED])}

    taken = component.step(Value(take), "stopped", publish=keep)
    return Sequence((taken, component.step(Sequence(handler), "onException", enter=enter, publish=leave)))


def _unfinished(scope: Scope) -> bool:
    """Items that failed have stopped it. That is no fault for failOnError to pass over."""
    return str(scope["error"]["kind"]).startswith("items")


def _counts(here: dict[str, Any], output: Any) -> None:
    here["message"] = {name: output[name] for name in ("total", "success", "failed")}
