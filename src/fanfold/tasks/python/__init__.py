"""The `python` task: a function or inline source, which the run's executor calls."""

import sys
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from fanfold.errors import DataError
from fanfold.tasks.base import Context, Function, Options, TaskType
from fanfold.tasks.descriptions import describe_options
from fanfold.tasks.python import loading, printing
from fanfold.tasks.python.calling import run_source

_ONE_OF = "give either `function` or `source`."


class PythonOptions(Options):
    function: Any = None
    source: str | None = None
    args: list[Any] = []  # noqa: RUF012
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    setup: Any = None
    max_items_per_worker: Annotated[int, Meta(ge=1)] | None = None
    version: str | int | float | None = None  # it only makes this another request, for `cache`


def perform(options: PythonOptions, context: Context) -> Awaitable[Any]:
    target, args, kwargs = options.function, options.args, options.kwargs
    if (target is None) == (options.source is None):
        raise DataError(_ONE_OF)
    if target is None:
        target, args, kwargs = run_source, [options.source, args, kwargs], {}
    return context.executor.call(Function(target, options.setup, options.max_items_per_worker), args, kwargs, context)


def check(options: Mapping[str, Any], folder: Path) -> None:
    function, source = options.get("function"), options.get("source")
    if function is not None and source is not None:
        raise ValueError(_ONE_OF)
    for reference in (function, options.get("setup")):
        if reference is not None and not callable(reference):
            _import(str(reference), folder)
    if isinstance(source, str):
        try:
            compile(source, "<source>", "exec")
        except SyntaxError as error:
            raise ValueError(f"line {error.lineno} of the source is not valid Python: {error.msg}") from None


def _import(reference: str, folder: Path) -> None:
    """What the module prints must not mix with the results on standard output."""
    stderr = sys.stderr
    loading.forget_edited()
    with printing.routed(), printing.Capture(lambda text, _: stderr.write(text + "\n")):
        loading.load(reference, folder)


def describe(options: PythonOptions) -> str:
    if options.source is not None:
        return describe_options(options, "source")
    arguments = [*map(repr, options.args), *(f"{name}={value!r}" for name, value in options.kwargs.items())]
    return f"{options.function}({', '.join(arguments)})"


TASK = TaskType(
    describe=describe,
    options=PythonOptions,
    perform=perform,
    short="function",
    destinations={"source": "python"},
    check=check,
    chunked=True,
    tuning=("max_items_per_worker",),
)
