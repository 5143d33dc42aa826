"""The document that says how a run stands. `--json` prints it."""

from typing import Any, NamedTuple, TypedDict

from fanfold.journal import FanOut, Reader, State
from fanfold.journal.metadata import Halted
from fanfold.values import loaded


class Counts(NamedTuple):
    total: int
    success: int
    failed: int
    skipped: int
    cancelled: int
    pending: int

    @classmethod
    def of(cls, fanout: FanOut) -> "Counts":
        return cls(*(getattr(fanout, name) for name in cls._fields))


class FanOutStatus(TypedDict):
    step: str
    total: int
    success: int
    failed: int
    skipped: int
    cancelled: int
    pending: int
    reused: int  # of the skipped ones
    suspended: int  # of the pending ones, while the run is live
    blocked: int  # of the pending ones, those that wait for the limits of their `per` value
    closed: bool  # whether its input has ended, so that the total is final
    reading: bool  # it is a stream whose input has not ended
    needs_input: bool  # and that is a pipe or a generator, which has to be given again
    found: int  # of the total, those that items have added
    duplicates: int  # records of a stream that were passed over, since their key was stored
    causes: list[dict[str, Any]]  # one that is an inner fan-out lists that fan-out's causes under `inner`
    tolerated: list[dict[str, Any]]  # the causes of inner items whose outer item has succeeded; `index` is the outer
    uneven_batches: list[dict[str, int]]  # the first whose result is a list of another length: index, rows, results


class Status(TypedDict):
    run: str
    workflow: str
    state: str
    outputs: Any
    masked: bool  # the outputs have *** in place of a secret
    fanouts: list[FanOutStatus]
    error: str | None
    failed_step: str | None
    bad_input: bool
    refused: bool  # it came to nothing but its source's refusal
    stale: list[str]
    repeated: int  # effects that had succeeded, and that the latest command ran again
    unused_calls: int  # recorded calls of Python steps that the latest command's replays did not make
    changed_variables: list[str]  # of the environment, whose new values the latest command accepted
    usage: dict[str, float]
    batches: list[str]  # at providers, neither collected nor cancelled
    cache_hits: int
    outages: dict[str, float]  # the origins that it waits for, and since when
    halt: Halted | None
    sample: list[dict[str, Any]]
    versions: list[str]
    saved: list[str]
    altered: list[str]  # what the saved files could not hold as it was
    reused_from: dict[str, list[str]]  # by fan-out, the oldest and the newest run whose results it has taken
    sinks: list[str]  # the tables that results are written to
    labels: dict[str, str]
    child_labels: dict[str, dict[str, str]]
    source: str | None
    state_store: str | None
    served: bool
    trigger: str | None  # the id of the one that started it
    started: float
    ended: float | None


def read_status(id: str, reader: Reader, *, live: bool, outputs: bool, state_store: str | None) -> Status:
    metadata = reader.metadata
    values = loaded(metadata.outputs) if outputs and not live else {}
    masked = reader.codec.has_masked
    about, labels, end, history = metadata.about, metadata.labels, None if live else metadata.end, metadata.history
    outermost = reader.outermost_fanouts()
    fanouts = [_of_fanout(fanout, outermost, live=live) for fanout in outermost]
    bad_input = end is not None and end.get("kind") == "source"
    return Status(
        run=id,
        workflow=about["workflow"],
        state="running" if live else end["state"] if end else "interrupted",
        outputs=values if end else {},
        masked=masked,
        fanouts=fanouts,
        error=end.get("error") if end else None,
        failed_step=end.get("step") if end else None,
        bad_input=bad_input,
        refused=bad_input and not (fanouts or (end and end["effects"])) and metadata.round == 1,
        stale=end.get("stale", []) if end else [],
        repeated=history[-1]["repeated"] if history else 0,
        unused_calls=history[-1].get("unused_calls", 0) if history else 0,
        changed_variables=history[-1]["changed_variables"] if history else [],
        usage=metadata.usage,
        batches=[job["label"] for job in metadata.outstanding.values()],
        cache_hits=metadata.cache_hits,
        outages=metadata.outages if live else {},
        halt=metadata.halt,
        sample=list(map(_forecast, metadata.sample)),
        versions=metadata.versions,
        reused_from=metadata.reused,
        sinks=metadata.sinks,
        saved=list(map(reader.roots.expand, metadata.saved)),
        altered=[notice for notices in metadata.altered.values() for notice in notices],
        labels=labels.pop(""),
        child_labels=labels,
        source=about["source"],
        state_store=state_store,
        served=about["served"],
        trigger=about.get("trigger"),
        started=about["started"],
        ended=end.get("time") if end else None,
    )


def _forecast(sample: dict[str, Any]) -> dict[str, Any]:
    """A cost that leaves out a model without a price is not known."""
    return sample | {"projected_cost": None} if sample.get("projected_unpriced_tokens") else sample


def _of_fanout(fanout: FanOut, among: list[FanOut], *, live: bool) -> FanOutStatus:
    return FanOutStatus(
        step=fanout.shape.address,
        total=fanout.total,
        success=fanout.success,
        failed=fanout.failed,
        skipped=fanout.skipped,
        cancelled=fanout.cancelled,
        pending=fanout.pending,
        reused=fanout.tally.counts[State.REUSED],
        suspended=fanout.tally.suspended if live else 0,
        blocked=fanout.tally.blocked if live else 0,
        closed=fanout.tally.closed,
        reading=fanout.tally.reading,
        needs_input=fanout.tally.reading and fanout.shape.once,
        found=fanout.tally.found,
        duplicates=fanout.tally.duplicates,
        causes=fanout.describe_causes(among),
        tolerated=[cause.describe() for cause in fanout.tally.tolerated],
        uneven_batches=[
            {"index": index, "rows": rows, "results": results}
            for index, (rows, results) in sorted(fanout.tally.uneven.items())
        ],
    )


def is_done(status: Status) -> bool:
    """Whether nothing is left to run. Stale steps are, and they need the run's records and its secrets."""
    return status["state"] == "success" and not status["stale"]
