"""What starts a workflow under a server. A run sees what started it as `trigger`, which is empty otherwise."""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from fanfold.values import Scope


class Trigger(Struct, frozen=True, kw_only=True):
    """One that is of no subclass is only shown, and never fires."""

    id: str
    written: str = ""  # when it fires, in its author's words. The default is made from its fields
    disabled: bool = False
    inputs: Callable[[Scope], Mapping[str, Any]] = lambda scope: {}  # the scope has `trigger`, and secrets
    labels: Mapping[str, str] = {}
    when: Callable[[Scope], Any] | None = None  # sees what `inputs` does. Unless it holds, no run starts


class Schedule(Trigger, frozen=True, kw_only=True):
    """`trigger` is {id, date, previous, next}: the time that was due, and its neighbours."""

    cron: str | None = None  # five fields, or six with the seconds first
    every_seconds: float | None = None  # instead, counted from the epoch
    timezone: dt.tzinfo = dt.UTC
    delay_seconds: float = 0  # a run starts this long after its `date`
    start: dt.datetime | None = None
    end: dt.datetime | None = None
    catch_up: Literal["all", "last", "none"] = "last"  # of the times that were missed
    late_seconds: float | None = None  # a time that is later than this is dropped
    skip_while_running: bool = False

    def after(self, time: float) -> float:
        """Its first time that is later than this, in seconds since the epoch; infinity if there is none."""
        if every := self.every_seconds:
            return round((math.floor((time + 1e-4) / every) + 1) * every, 6)
        return next((each for each in self._cron_times(time) if each > time), math.inf)

    def before(self, time: float) -> float:
        if every := self.every_seconds:
            return round((math.ceil((time - 1e-4) / every) - 1) * every, 6)
        # Counting backwards is only a start: from inside a repeated hour, it misses a time of that hour's first pass.
        earlier = next(self._cron_minutes(time, reverse=True), time)
        return max(takewhile(lambda each: each < time, self._cron_times(earlier)), default=-math.inf)

    def date(self, time: float) -> dt.datetime:
        return dt.datetime.fromtimestamp(time, self.timezone)

    def _cron_times(self, since: float) -> Iterator[float]:
        """The seconds are added here, since CronSim heeds a change of the clocks only with five fields."""
        from cronsim import CronSim

        seconds = sorted(CronSim(self.cron or "", self.date(since)).seconds)
        return (minute + second for minute in self._cron_minutes(since) for second in seconds)

    def _cron_minutes(self, time: float, *, reverse: bool = False) -> Iterator[float]:
        """From a minute before the time. In a repeated hour, the first may be up to that hour earlier."""
        from cronsim import CronSim

        minutes = " ".join((self.cron or "").split()[-5:])
        return (each.timestamp() for each in CronSim(minutes, self.date(math.floor(time) - 60), reverse=reverse))


class Reply(NamedTuple):
    status: int
    body: Any  # sent as JSON
    headers: Mapping[str, str] = {}


class Route(Trigger, frozen=True, kw_only=True):
    """`trigger` is {id, method, path, params, query, headers, body, files, ip}.

    `query` holds lists, header names are lower case, and `body` is parsed if it is JSON or a form. Each of `files`
    is {field, name, mime_type, file}.
    """

    path: str  # `:name` or `*` matches one segment, and a last `*` the rest
    key: Callable[[Scope], str] | None = None  # gives what the segment `:key` must be. No run sees that segment
    methods: tuple[str, ...] = ("POST",)
    public: bool = False  # needs no token even when the server is reachable from other hosts
    origins: tuple[str, ...] = ()
    max_body_bytes: int = 10 << 20
    needs_json: bool = False  # a body that is neither JSON nor a form is refused
    wait: bool = True  # reply when the run has ended, not when it has started
    reply: Callable[[Mapping[str, Any]], Reply] | None = None  # from the run's status; default: that itself
    refusal: Callable[[int, str, Mapping[str, Any]], Any] | None = None  # (status, reason, trigger so far) to a body


class Poll(Trigger, frozen=True, kw_only=True):
    """Lists a store now and then, and starts one run for the objects that are new or changed.

    `trigger` is {id, objects}. The listing is a task whose output has `objects`, each with a `key` and an `etag`.
    """

    interval_seconds: float
    request: Callable[[Scope], Any]
    perform: Callable[[Any, Any], Any]


class AfterRun(Trigger, frozen=True, kw_only=True):
    """Starts a run for each run of another workflow that ends in the home.

    `trigger` is {id, run, workflow, name, state, labels, outputs}. `name` is the one that it is served as.
    """


def match_path(pattern: str, path: str) -> dict[str, str] | None:
    """The named segments, if the path fits a route's."""
    wanted, given = pattern.strip("/").split("/"), path.strip("/").split("/")
    if wanted[-1] == "*" and len(given) > len(wanted):
        given[len(wanted) - 1 :] = ["/".join(given[len(wanted) - 1 :])]
    if len(wanted) != len(given):
        return None
    pairs = list(zip(wanted, given, strict=True))
    if all(part == segment or part == "*" or (segment and part.startswith(":")) for part, segment in pairs):
        return {part[1:]: segment for part, segment in pairs if part.startswith(":")}
    return None
