"""From the options of a call to the engine's settings."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from fanfold.engine import Settings
from fanfold.errors import UsageError
from fanfold.plan.options import ResumeOptions, RetryOptions, StartOptions, declared, parsed

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"start": StartOptions, "resume": ResumeOptions, "retry": RetryOptions}
_EXCLUSIVE = (("cause", "where"), ("workers", "cluster"), ("downstream", "keep_stale"))


def settings(
    action: Literal["start", "resume", "retry"], *, indexes: list[int] | None = None, **given: Any
) -> Settings:
    values = parsed(given, _OPTIONS[action])
    for pair in _EXCLUSIVE:
        if all(name in values for name in pair):
            raise UsageError(f"--{' and --'.join(pair)} exclude each other.".replace("_", "-"))
    if "budget" in values:
        values["budget"] = tuple(values["budget"])
    if action == "resume" and values.keys() & {"downstream", "keep_stale"} and "update" not in values:
        raise UsageError("--downstream and --keep-stale go with --update, since nothing else makes an effect stale.")
    return Settings(
        action=action, indexes=indexes, **{name: values[name] for name in values if name in Settings.__struct_fields__}
    )


def takes(*groups: type) -> Callable[[F], F]:
    """Lists these options in the function's help and its signature."""

    def document(function: F) -> F:
        lines = (f"    {name}: {option.help}" for name, option in declared(*groups).items())
        function.__doc__ = "\n".join([(function.__doc__ or "").rstrip(), "", *lines])
        signature = inspect.signature(function)
        named = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        named += (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in declared(*groups))
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        return function

    return document
