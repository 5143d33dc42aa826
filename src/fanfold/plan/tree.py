"""Steps, their actions and their policies.

A format's syntax is gone by now: what is left of a template is a function of the scope. The engine keeps these
variables in a scope: `inputs`, `trigger`, `steps` (outputs by id); `item`, `index`, `slot`, `parent` and `batch` inside
a fan-out; `iteration` inside a repeat; `attempt` and `idempotency_key` for a task; `result` once an item's body has
ended; and `error` (see `Failure.describe`) in a handler. A format adds its own through `enter` and `publish`.

A step's id is its address, so it is unique among the steps of one item, one call or one pass of a repeat.

These are structs because a dataclass takes most of a millisecond to define, at every start.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import force_setattr

from fanfold.errors import Failure, Position
from fanfold.plan.triggers import Trigger
from fanfold.units import Share
from fanfold.values import OutputType, Scope

Expr = Callable[[Scope], Any]
Publish = Callable[[Scope, Scope, str, Any], None]
Fetch = Callable[["Step", Scope], Awaitable[Any]]  # performs a source's request, and records nothing
ScopePath = tuple[str, ...]  # such as ("steps", "fetch", "json")


class Reads(Struct, frozen=True):
    """The values of the scope that something reads, but for those that never count as changed, such as `index`."""

    paths: tuple[ScopePath, ...] = ()
    by_field: Mapping[str, tuple[ScopePath, ...]] = {}  # if it makes a map: those that go into each field


class Value(Struct, frozen=True):
    """A step without effects: its output is computed from the scope, or it raises a Failure."""

    compute: Expr


class Log(Struct, frozen=True):
    message: Expr
    level: str = "info"


class Sleep(Struct, frozen=True):
    seconds: Expr


class Cache(Struct, frozen=True, kw_only=True):
    """Equal requests are made once, within a run and across the runs of its home."""

    max_age_seconds: float = float("inf")
    version: Callable[[], Any] | None = None  # asked once a run: what else decides the output, such as a script
    files: tuple[str, ...] = ()  # paths and globs whose content decides it too
    local: bool = True  # the output may depend on the project's folder, and on the files that the request's text names
    on_hit: Callable[[Any], Any] | None = None  # changes an output that comes from the cache


class Task(Struct, frozen=True):
    """An effect. `request` renders it, and `perform(request, context)` carries it out."""

    request: Expr
    perform: Callable[[Any, Any], Awaitable[Any]]
    essence: Callable[[Any], Any] | None = None  # what of a request decides its outcome, if not all of it
    variables: tuple[str, ...] = ()  # environment variables that `perform` reads
    chunked: bool = False  # it only calls a function, and such calls travel to workers in chunks
    concurrency: int | None = None  # what it needs of an outermost fan-out that names none, if more than is usual
    cache: Cache | None = None
    # The service that a request goes to; "" for one of the step's own. Without it, only rate limits are waited out.
    origin: Callable[[Any], str] | None = None
    describe: Callable[[Any], str] | None = None  # a request as a dry run prints it


class Sequence(Struct, frozen=True):
    """Steps one after another. Its output is the last one's."""

    steps: tuple[Step, ...]


class Parallel(Struct, frozen=True):
    """Steps side by side, each once those that it `needs` have succeeded. Its output is theirs, by id."""

    steps: tuple[Step, ...]
    needs: Mapping[str, tuple[str, ...]] = {}
    limit: int | None = None
    keep_going: bool = False  # after a failure, steps that do not need the failed one still start
    # Each step has a copy of the scope. This takes what ended steps left in theirs, in written order, into that of a
    # step that needs them, and at the end into the group's.
    join: Callable[[Scope, list[Scope]], None] | None = None


class Branch(Struct, frozen=True):
    """Runs the arm whose key `choose` gives, or nothing if there is none."""

    choose: Expr
    arms: Mapping[Any, Action]


class Repeat(Struct, frozen=True, kw_only=True):
    body: Action
    times: Expr | None = None  # with a condition, reaching it is a failure
    while_: Expr | None = None  # asked before each pass
    until: Expr | None = None  # asked after each pass
    pause_seconds: float = 0


class Call(Struct, frozen=True):
    workflow: Expr  # gives a key of `Plan.workflows`
    inputs: Expr
    always: str = ""  # that key, if it is known at load


class Expand(Struct, frozen=True):
    """Steps that are known only at run time. `build` must give the same ones for the same scope."""

    build: Callable[[Scope], Action]


class Feed(Struct, frozen=True):
    """Items that have to be read from somewhere. Without `open` or `pages`, they are those that the program gave."""

    open: Callable[[], Any] | None = None  # gives a `sources.Source`, and may block
    file: str | None = None  # results are never saved over it
    parts: list[str] | None = None  # likewise; it is filled while the source is read
    open_stream: Callable[[], Any] | None = None  # like `open`, for records that are used as they arrive
    pages: Callable[[Fetch], AsyncIterator[list[Any]]] | None = None
    once: bool = False  # a pipe or a generator: only the command that gives it can read it


class Batching(Struct, frozen=True, kw_only=True):
    by: Literal["rows", "bytes", "partitions"]
    amount: Expr
    as_file: bool = False  # whether the body reads `batch.file`
    split_failed: bool = False  # halve a failed batch until the bad rows stand alone; the counts are then of rows


class Reuse(Struct, frozen=True, kw_only=True):
    """Take the result of an earlier run's success. `within` and `body` are asked once, in the fan-out's scope."""

    name: str  # records are shared by fan-outs of the same name
    folder: str  # in the same folder, even after that has moved
    within: Expr  # and for which this is the same: the enclosing items
    body: Expr  # all that a result depends on, other than the item
    files: Callable[[Scope], list[str]]  # paths and globs that the body may either read or write
    version: Expr | None
    depends_on: Callable[[Scope], list[str]]  # globs
    workflow_folder: Path  # where those start
    format_1: Callable[[Scope], tuple[str, list[Any], dict[str, Any]]]  # the name, body and files of older records
    reads_index: bool = False
    by_key_alone: bool = False


class Save(Struct, frozen=True, kw_only=True):
    path: Expr
    digest: int = 0  # of how the path is written
    reads: Reads | None = None
    exact: bool = False
    spares: tuple[str, ...] = ()  # paths and globs that the fan-out, or a query before it, is seen to read


class SinkKey(Struct, frozen=True, gc=False):
    place: int  # of its record
    text: str
    compared: str  # equal for keys that the sink takes for one, such as `a` and `A` under some collations


class Sink(Protocol):
    """Takes successful results while a fan-out runs. Being given one again must leave it there once."""

    name: str
    is_local: bool  # a file, which is lost with its machine

    @property
    def is_new(self) -> bool:
        """It will be made from the first results."""

    def keys_of(self, records: list[Any], start: int = 0) -> list[SinkKey]:
        """What it will know these records of the source by, where the source tells. Places begin at `start`."""

    def check_fields(self, fields: list[str], *, are_all: bool) -> None:
        """Raises Failure if records with these fields could not be told apart."""

    def check_result(self, item: Any, result: Any, *, batched: bool, result_type: OutputType) -> None:
        """Raises Failure if it could not be made from results like this."""

    async def check(self) -> None:
        """Raises Failure if it could take no result."""

    async def write(
        self, items: list[Any], results: list[Any], *, batched: bool, result_type: OutputType
    ) -> dict[int, Failure]:
        """Commits these items with their results, and gives the places of those that it rejects. Raises if down."""


class ItemSource(Struct, frozen=True, kw_only=True):
    """Where a fan-out's items come from, and how each is known."""

    read: Callable[[Scope, Any], Awaitable[Any]]  # (scope, context) to a list or a Feed
    stream: bool = False  # items start while it is read
    batching: Batching | None = None
    key: Expr | None = None  # an item's identity; no two may have the same
    columns: Mapping[str, Position] = {}  # the fields that every item's body reads
    # Given each item and its index before any starts. It gives the item's fields, or raises SourceError.
    check_item: Callable[[Any, int], Mapping[str, Any]] | None = None
    columns_as: str | None = None  # the body sees the source's columns, and then all those fields, under this name


class Scheduling(Struct, frozen=True, kw_only=True):
    """When items start. Each limit is asked once, in the fan-out's scope."""

    concurrency: Expr | None = None
    rate: Expr | None = None  # starts per second
    quota: str | None = None  # the name under which that rate is shared
    per: Expr | None = None  # asked of each item. The next two limits hold for each of its values
    per_concurrency: Expr | None = None
    per_rate: Expr | None = None
    waves: Expr | None = None  # if it holds, the next `concurrency` items start only when the last have all ended
    release_slot_early: Expr | None = None  # if it holds, an item that only waits for its detached steps frees its slot


class FailurePolicy(Struct, frozen=True, kw_only=True):
    """Counting an item as failed, stopping the fan-out and failing its step are three separate things."""

    succeeds_when: Expr | None = None
    succeeds_when_reads: Reads | None = None
    on_item_error: Action | None = None
    failure_result: Expr | None = None  # of a failed item; sees `error`, and as `result` what `on_item_error` gave
    split_repeats: bool = False  # a failed batch is halved even though some of its effects have succeeded
    stop_after: Share | None = None
    first_start_together: bool = False  # a stop holds back none of the first `concurrency` items
    stop_when: Expr | None = None  # asked of each failed item. The step then fails, with its error as `error.item`
    stop_now: bool = False  # a stop ends the items in flight. After `stop_when`, the rest count as cancelled too
    tolerate: Share | None = None


class Each(Struct, frozen=True, kw_only=True):
    """A fan-out."""

    source: ItemSource
    body: Action
    scheduling: Scheduling = Scheduling()
    failures: FailurePolicy = FailurePolicy()
    name: str = "item"
    parent: Expr | None = None  # what the body sees of the enclosing fan-out
    skip: Expr | None = None
    skip_reads: Reads | None = None
    result: Expr | None = None
    result_reads: Reads | None = None
    result_type: OutputType = "value"
    more: Expr | None = None  # sees `result`, and gives further items
    max_items: Expr | None = None
    reuse: Reuse | None = None
    save: Save | None = None
    sink: Callable[[Scope, Any], Awaitable[Sink]] | None = None  # from (scope, context)
    output: Callable[[dict[str, Any]], Any] | None = None  # from the usual output to the step's


Action = Value | Log | Sleep | Task | Sequence | Parallel | Branch | Repeat | Call | Expand | Each


def stored_items(output: Mapping[str, Any]) -> Any:
    """From a fan-out's usual output, the lazy list of its items as the source gave them."""
    return output["items"].inputs()


class Retry(Struct, frozen=True, kw_only=True):
    extra_tries: int
    delay_seconds: float = 0.5
    factor: float = 2
    step_seconds: float = 0  # added for each attempt after the first
    max_delay_seconds: float = 30
    jitter: float = 0.2  # a delay is stretched by up to this share, so that items do not return in step
    within_seconds: float | None = None  # no try starts later than this after the first
    applies: Callable[[Scope], Any] | None = None  # sees `error`. Default: the failure is one that can pass
    afresh: bool = False  # the steps inside that had succeeded run again too
    warns: bool = False  # a late success is a warning


class Lock(Struct, frozen=True, kw_only=True):
    """At most `limit` steps hold a lock of this name at once, across all runs of the home."""

    name: Expr
    limit: int = 1
    wait: bool = True  # or else fail, with the kind "lock"


class Policy(Struct, frozen=True, kw_only=True):
    when: Expr | None = None
    lock: Lock | None = None
    retry: Retry | Callable[[Scope], Retry | None] | None = None
    timeout_seconds: Expr | None = None  # per attempt
    rate: Expr | None = None  # attempts per second, across all items
    quota: str | None = None  # the name under which that rate is shared
    on_error: Action | None = None
    finally_: Action | None = None
    # The failure becomes a warning, and the step's output is that of `on_error`. As a condition it sees `error`.
    allow_failure: bool | Expr = False
    provisional: bool = False  # an allowed failure is not settled, since it fails its item later: a retry tries again
    allow_warning: bool = False  # a warning becomes a success
    # The next step starts at once. The item or run still ends only after this one, whose failure it ignores.
    detached: bool = False


class Step(Struct, frozen=True, kw_only=True):
    id: str
    at: Position
    action: Action
    name: str = ""  # of its output in `steps`. It is the id, unless an edit has renamed the step
    title: str = ""  # for people
    numbered: bool = False  # its author gave it no name, so the one that it has comes from its position
    digest: int = 0  # of the step's own text, so that a retry sees that it was edited
    version: int = 0  # of what that text refers to: a function's source, environment variables
    reads: Reads | None = None  # if they are not known, it may read all that came before it
    uses_key: bool = False  # its text names the idempotency key, so its author wants no second effect under another
    policy: Policy | None = None
    output_type: OutputType = "value"
    # Both are called again on a replay, so they read only their arguments.
    # (scope, address) to the scope that the step and all inside it see.
    enter: Callable[[Scope, str], Scope] | None = None
    # (outer scope, the step's scope, state, output), once it has ended as success, warning, skipped or failed.
    publish: Publish | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "name", self.name or self.id)


class Workflow(Struct, frozen=True, kw_only=True):
    id: str
    folder: Path
    bind: Callable[[Mapping[str, Any]], dict[str, Any]]  # checks inputs and adds defaults
    body: Step  # its digest and its reads are those of `outputs`
    outputs: Expr
    failure_outputs: Expr | None = None  # of a run that fails; sees `error`
    inherits: tuple[str, ...] = ()  # the caller's variables that it sees


class Plan(Struct, frozen=True, kw_only=True):
    entry: Workflow
    admit: Callable[[Mapping[str, Any]], dict[str, Any]]  # reads inputs that come from outside the run
    workflows: Mapping[str, Workflow] = {}  # all that it could call
    secrets: Mapping[str, str] = {}  # credentials that were written as values, by where they are defined
    secret_inputs: tuple[str, ...] = ()
    # No run starts without these: the names of which one must be set, and what to say if none is.
    needed_secrets: Mapping[tuple[str, ...], str] = {}
    find_secret: Callable[[str], str | None] = lambda name: None  # the format's own places, after the environment
    labels: Mapping[str, str] = {}
    notices: tuple[str, ...] = ()  # what was accepted but has no effect here
    needs_trust: tuple[str, ...] = ()  # the steps that use data as code, which may need --trust-data
    files_named: tuple[str, ...] = ()  # paths and globs that its queries and commands may read
    includes: tuple[str, ...] = ()  # files that are parts of its workflows, and no workflows themselves
    triggers: tuple[Trigger, ...] = ()
    serves_on: int | None = None  # running it means answering its routes, on this port
    aliases: tuple[str, ...] = ()  # other names that a server knows it by
    about: Mapping[str, Any] = {}  # for people: description, version, declared inputs
