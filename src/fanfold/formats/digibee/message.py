"""The message on its way through the tracks, and what an error looks like as a message.

The pipeline and each iteration of a For Each have one map under `HERE`. Only `publish` functions change it, so a
replay rebuilds it. Its members are replaced and never changed, since iterations share them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fanfold.errors import Failure
from fanfold.formats.digibee.functions import now
from fanfold.plan import Publish
from fanfold.values import Scope, to_text

HERE = "<here>"
EXECUTION = "<execution>"  # in the scope of a pipeline that another executes: the address of that call


_STANDARD, _CUSTOM = "pipeline", "custom"  # the kinds of failure whose output is a message


def start_with(message: Any) -> dict[str, Any]:
    return {"message": message, "previous": None, "step": {}, "iterators": {}, "session": {}, "identifier": {}}


def current(scope: Scope) -> Any:
    return scope[HERE]["message"]


def reports_success(message: Any) -> bool:
    return isinstance(message, dict) and message.get("success") is True


def publishing(change: Callable[[dict[str, Any], Any], None]) -> Publish:
    """`change` gets the map under `HERE` and the output of a step that did not fail."""

    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if state != "failed":
            change(outer[HERE], output)

    return publish


def becomes_message(outer: Scope, scope: Scope, state: str, output: Any) -> None:
    if state != "failed":
        outer[HERE]["message"] = output


def with_fields(message: Any, fields: Mapping[str, Any]) -> Any:
    return {**message, **fields} if isinstance(message, dict) else message


def labelled(scope: Scope, text: str) -> str:
    """Text for the logs, after the Element Identifier if there is one."""
    for name, value in scope[HERE]["identifier"].items():
        return f"[{name}={to_text(value)}] {text}"
    return text


def standard_error(text: str, fields: dict[str, Any], *, retryable: bool = False) -> Failure:
    """`fields` has `error`, `code` and what else the component tells."""
    return Failure(text, kind=_STANDARD, status=fields["code"], retryable=retryable, output=fields)


def custom_error(text: str, code: int, message: Any) -> Failure:
    return Failure(text, kind=_CUSTOM, status=code, retryable=False, output=message)


def error_message(scope: Scope) -> Any:
    """The scope's `error` as onException gets it."""
    error = scope["error"]
    while "handler" in error:  # an error in onException takes the place of the one that it was handling
        error = error["handler"]
    if error["kind"] == _CUSTOM:
        return error["output"]
    if "item" in error:  # a For Each that stops leaves its error as the message
        return current(scope)
    own = error["output"] if error["kind"] == _STANDARD else {}
    return {"timestamp": now(scope), "error": error["message"], "code": 500, **own}


def error_as_output(scope: Scope) -> Any:
    """What a component whose `failOnError` is off gives in place of raising."""
    return with_fields(error_message(scope), {"success": False})
