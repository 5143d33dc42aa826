"""Pieces of a plan that every format builds the same way."""

import zlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats.credentials import without_credentials
from fanfold.plan import Expr, Task
from fanfold.tasks import TaskType
from fanfold.tasks.descriptions import describe_options
from fanfold.templates import Template
from fanfold.values import Scope

UNLIMITED = 256  # the concurrency of a loop that a foreign workflow sets no limit to


def constant(value: Any) -> Expr:
    return lambda scope: value


def together(renders: Mapping[str, Expr]) -> Expr:
    return lambda scope: {name: render(scope) for name, render in renders.items()}


def source(items: Expr) -> Callable[[Scope, Any], Awaitable[Any]]:
    """For a fan-out whose items need no waiting for."""

    async def read(scope: Scope, context: Any) -> Any:
        return items(scope)

    return read


def digest(source: Any) -> int:
    """Changes when a step's text does, but not when the step moves within its file or gets a new credential."""
    return zlib.crc32(without_credentials(source))


def setting(template: Template, parser: Callable[[Any], Any], name: str, at: Position) -> Expr:
    """An option that `parser` reads: at load if it is written out, and else each time that it is needed."""
    render = template.render

    def read(scope: Scope) -> Any:
        try:
            return parser(render(scope))
        except ValueError as error:
            raise DataError(f"{name}: {error}", at) from None

    if not template.constant:
        return read
    try:
        return constant(read({}))
    except DataError as error:
        raise WorkflowError(error.reason, error.at) from None


def task(kind: TaskType, options: Mapping[str, Expr], at: Position) -> Task:
    """A task whose request is its rendered options, checked against their types."""
    renderers, shape = tuple(options.items()), kind.options

    def request(scope: Scope) -> Any:
        try:
            return msgspec.convert({name: render(scope) for name, render in renderers}, shape, strict=False)
        except msgspec.ValidationError as error:
            raise DataError(f"bad option: {explain(error)}", at) from None

    def essence(request: Any) -> list[Any]:
        return [getattr(request, name) for name in shape.__struct_fields__ if name not in kind.tuning]

    return Task(
        request,
        kind.perform,
        essence=essence if kind.tuning else None,
        variables=kind.variables,
        chunked=kind.chunked,
        concurrency=kind.concurrency,
        describe=kind.describe or partial(describe_options, first=kind.short),
        origin=kind.origin or (lambda request: ""),
    )


def explain(error: msgspec.ValidationError) -> str:
    return str(error).replace("`$.", "`").replace("`", "'") + "."
