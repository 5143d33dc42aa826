"""Runs that have ended, and that the job's own command may yet continue: a sample, and a stream from a pipe."""

from fanfold.api.view import RunView
from fanfold.engine import Settings
from fanfold.journal import Catalogue
from fanfold.plan import Each, Plan, all_steps


def has_reuse(plan: Plan) -> bool:
    return any(isinstance(step.action, Each) and step.action.reuse for step in all_steps(plan))


def needs_its_keys(plan: Plan) -> bool:
    """Whether a new run would repeat, with new idempotency keys, what an earlier one has done."""
    return not has_reuse(plan) and any(step.uses_key for step in all_steps(plan))


def reads_on(plan: Plan, settings: Settings, run: RunView) -> bool:
    """Whether the run has seen the end of a pipe that is given again. A writer that dies ends a pipe too."""
    streams = any(isinstance(step.action, Each) and step.action.source.stream for step in all_steps(plan))
    if not streams or settings.items is not None or settings.sample or has_reuse(plan):
        return False
    with run.reader() as reader:
        return any(fanout.shape.once and not fanout.tally.reading for fanout in reader.outermost_fanouts())


def latest_sample(catalogue: Catalogue, fingerprints: list[str]) -> str | None:
    """The job's latest run, if that is a sample which can go on with the other items."""
    entry = catalogue.newest_like(fingerprints, or_sample=True)
    if entry is None or not catalogue.folder(entry.id).database.exists():
        return None
    samples = RunView(catalogue, entry.id).status()["sample"]
    return entry.id if samples and all(sample.get("resumable") for sample in samples) else None
