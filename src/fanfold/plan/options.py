"""The options of a job, each declared once for workflow files, the command line and Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from msgspec import Struct

from fanfold import units
from fanfold.errors import UsageError, suggest


class Option(Struct, frozen=True):
    help: str
    metavar: str | None = None  # what to call its value; None for a flag
    parse: Callable[[Any], Any] | None = None  # raises ValueError
    flags: tuple[str, ...] = ()  # on the command line, if they are not just --its-name
    # How a workflow writes it. A setting is a template that is worked out once for all items.
    form: Literal["value", "setting", "template", "expression", "condition"] = "value"
    bare: str | None = None  # its value on the command line, if it is given without one
    sees: Literal["run", "item", "result"] = "run"
    repeats: bool = False  # its flag may be given several times


def as_template(text: str) -> str:
    """Without braces it is an expression, since the same text for every item is no result."""
    return text if "{{" in text else "{{ " + text + " }}"


class Table(NamedTuple):
    """Where `save` upserts the successful rows. `on` is a connection's name or URL, and `upsert` its key's columns."""

    table: str
    on: str
    upsert: str | Sequence[str]


class Limits(TypedDict, total=False):
    """Given from outside, they replace those of the outermost fan-outs."""

    concurrency: Annotated[
        int | None,
        Option("Items in flight. Default: 8, or the workflow's.", "N", units.count, ("-j", "--concurrency"), "setting"),
    ]
    rate: Annotated[
        str | float | None,
        Option("Rate limit: items a second, minute (/m) or hour (/h).", "50/s", units.rate, form="setting"),
    ]


def _place(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError(f"give a folder or a URI such as s3://bucket/state, not {value!r}.")
    return str(os.fspath(value))


class RunOptions(Limits, total=False):
    """Of every command that runs items."""

    budget: Annotated[
        str | float | None,
        Option("Interrupt the run at this model usage: '2M tokens' or '$5'.", "N", units.budget),
    ]
    workers: Annotated[int | None, Option("Run Python functions in N processes.", "N", units.count)]
    cluster: Annotated[Any, Option("Run commands and functions on a Dask cluster.", "ADDRESS")]
    state_store: Annotated[
        str | os.PathLike[str] | None,
        Option("A bucket URI or shared folder with the run's state, for use on any machine.", "PLACE", _place),
    ]


class StartOptions(RunOptions, total=False):
    sample: Annotated[int | None, Option("Run the first N items, and estimate the whole job.", "N", units.count)]
    resume: Annotated[bool, Option("Continue this job's interrupted run or sample, or start if there is none.")]
    fresh: Annotated[bool, Option("Start a new run even if this job has an interrupted one.")]


class _Repair(RunOptions, total=False):
    downstream: Annotated[bool, Option("Also rerun stale effects: those after a step that ran again.")]
    keep_stale: Annotated[bool, Option("Keep the results of stale effects, and continue.")]


class ResumeOptions(_Repair, total=False):
    update: Annotated[bool, Option("Reload the workflow from disk for the unfinished items.")]


class RetryOptions(_Repair, total=False):
    cause: Annotated[int | None, Option("Only the items with this cause, as 'status' numbers it.", "N", units.whole)]
    where: Annotated[str | None, Option("Rerun all matching items from their first step.", "CONDITION")]
    step: Annotated[str | None, Option("The fan-out that --where applies to. Default: the last.", "ID")]
    result: Annotated[str | None, Option("Correct the --result of a job from 'each'.", "TEMPLATE", as_template)]
    succeeds_when: Annotated[str | None, Option("Correct its --succeeds-when.", "CONDITION")]


class AttemptOptions(TypedDict, total=False):
    """Of the one step of a job without a workflow file."""

    retry: Annotated[int | None, Option("Retry a failed item up to N times, with back-off.", "N")]
    timeout: Annotated[str | float | None, Option("The time limit of each attempt.", "30s")]
    cache: Annotated[
        bool | str | float | None,
        Option("Cache outputs of identical requests across runs, for up to AGE.", "[AGE]", bare="true"),
    ]


class FunctionOptions(TypedDict, total=False):
    """Of a job whose action is a Python function."""

    setup: Annotated[
        Callable[[], Any] | str | None,
        Option("A function to call once in each worker. Its value is current().resource.", "FILE_OR_MODULE:FUNCTION"),
    ]
    max_items_per_worker: Annotated[int | None, Option("Restart a worker process after N items.", "N", units.count)]


class EachOptions(TypedDict, total=False):
    """Of a fan-out. The fields of the same names in `plan.tree` get their values."""

    stream: Annotated[bool, Option("Start items as they are read. The input may be endless.")]
    batch: Annotated[
        int | str | Mapping[str, int | str] | None, Option("Items are lists of N rows, or of a size such as 10MB.", "N")
    ]
    split_failed: Annotated[bool, Option("Split a failed batch until only the bad rows fail.")]
    split_repeats: Annotated[bool, Option("Split it even if steps that succeeded for it must run again.")]
    key: Annotated[
        str | Callable[[Any], Any] | None,
        Option("An item's unique key, as in item.id.", "EXPR", form="expression", sees="item"),
    ]
    reuse: Annotated[bool | Literal["key"], Option("Reuse earlier runs' results for unchanged items.")]
    version: Annotated[
        str | int | None,
        Option("With --reuse, or a function's --cache: change it, and all items run again.", "TEXT", form="setting"),
    ]
    depends_on: Annotated[
        str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None,
        Option("With --reuse: if these files change, all items run again.", "GLOB", form="setting", repeats=True),
    ]
    skip: Annotated[
        str | Callable[[Any], Any] | None,
        Option("Skip the items that match this condition.", "CONDITION", form="condition", sees="item"),
    ]
    result: Annotated[
        str | None,
        Option("Each item's result, as in '{{ result.json.plan }}'.", "TEMPLATE", form="template", sees="result"),
    ]
    succeeds_when: Annotated[
        str | None,
        Option("Fail an item unless its `result` meets this condition.", "CONDITION", form="condition", sees="result"),
    ]
    more: Annotated[
        str | None,
        Option("Add items from a result, as in result.json.links.", "EXPR", form="expression", sees="result"),
    ]
    max_items: Annotated[
        int | None,
        Option("The maximum total with added items. Default: 1 million.", "N", units.count, form="setting"),
    ]
    per: Annotated[
        str | Callable[[Any], Any] | None,
        Option("Group items for --per-* limits, as in item.customer.", "EXPR", form="expression", sees="item"),
    ]
    per_concurrency: Annotated[
        int | None,
        Option("Items in flight in each group. With 1, they run in order.", "N", units.count, form="setting"),
    ]
    per_rate: Annotated[str | float | None, Option("The rate limit of each group.", "5/s", units.rate, form="setting")]
    quota: Annotated[
        str | None, Option("Share --rate and the back-off with all runs that use this name.", "NAME", units.name)
    ]
    waves: Annotated[bool, Option("Run -j items at a time, and wait for all before the next.", form="setting")]
    stop_after: Annotated[
        int | str | None, Option("Start no more items after this many failures.", "N|P%", units.share)
    ]
    stop_now: Annotated[bool, Option("With --stop-after, also end the items in flight.")]
    tolerate: Annotated[
        int | str | None, Option("End with only a warning if at most this many fail.", "N|P%", units.share)
    ]
    save: Annotated[
        str | os.PathLike[str] | Table | None,
        Option("Save the results to a .jsonl, .csv, .parquet or .xlsx file or URI.", "FILE", flags=("-o", "--output")),
    ]
    exact: Annotated[bool, Option("Do not escape spreadsheet formulas in a saved CSV.")]


class JobOptions(StartOptions, AttemptOptions, FunctionOptions, EachOptions, total=False):
    """Of a job without a workflow file."""


@cache
def declared(*groups: type) -> Mapping[str, Option]:
    return {name: hint.__metadata__[0] for group in groups for name, hint in group.__annotations__.items()}


def chosen(given: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    """Those of the given options that are of these groups, and are set."""
    values = ((name, given.get(name)) for name in declared(*groups))
    return {name: value for name, value in values if value is not None and value is not False}


def check_known(given: Mapping[str, Any], *groups: type) -> None:
    for name in given.keys() - (options := declared(*groups)).keys():
        raise UsageError(f"unknown option {name!r}. {suggest(name, options, 'options')}")


def parsed(given: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    """The options that are set, as their parsers read them. Refuses one that is of none of the groups."""
    check_known(given, *groups)
    options, values = declared(*groups), chosen(given, *groups)
    for name, value in values.items():
        try:
            values[name] = parse(value) if (parse := options[name].parse) else value
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
    return values
