"""A provider's batch is paid for, so no command leaves one behind: it is collected or cancelled, or that is refused."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

from fanfold.engine import Settings
from fanfold.errors import UsageError
from fanfold.journal import Journal
from fanfold.journal.remote_jobs import RemoteJobs
from fanfold.plan.identity import Known, KnownStep


def refuse_to_abandon(status: Mapping[str, Any], outcome: str) -> None:
    if labels := status.get("batches"):  # a status that is kept in the catalogue may be older
        raise _refusal(status["run"], labels, f"so {outcome}.")


def check_reload(run: str, journal: Journal, earlier: Known, settings: Settings) -> None:
    """`earlier` are the steps that the run had before its workflow was loaded again."""
    if not (outstanding := journal.metadata.outstanding.values()):
        return
    if settings.chooses:
        raise _refusal(run, [job["label"] for job in outstanding], "so no items can be chosen, and nothing was run.")
    for _, step in _gone(journal.metadata.known_steps) - _gone(earlier):
        if labels := [job["label"] for job in outstanding if any(f".{step.id}." in f".{at}." for at in job["steps"])]:
            why = f"so nothing was run. They are for the step {step.name!r}, which the workflow no longer has."
            raise _refusal(run, labels, why)


def cancel_outstanding(journal: Journal, *, give_up: bool) -> list[str]:
    """Gives a line for each batch that may still be running. With `give_up`, the run no longer answers for those."""
    if not journal.metadata.outstanding:
        return []
    from fanfold.tasks.llm.batch.cancelling import cancel_batches

    def log(text: str, level: str = "info") -> None:
        journal.log(level, "", None, text)

    async def committed() -> None:
        journal.commit()

    jobs = RemoteJobs(journal.metadata)
    work = cancel_batches(remote_jobs=jobs, hide=journal.vault.hide, log=log, committed=committed)
    with ThreadPoolExecutor(1) as thread:  # the caller's may have a loop, and the shared one may be waiting for this
        problems = thread.submit(uvloop.run, work).result()
    for name, problem in problems.items():
        log(problem, "warning")
        if give_up:
            jobs.close(name)
    journal.commit()
    return list(map(journal.clean, problems.values()))


def _gone(known: Known) -> set[tuple[str, KnownStep]]:
    return {(space, step) for space in known for fields in known[space] if (step := KnownStep(*fields)).gone}


def _refusal(run: str, labels: list[str], why: str) -> UsageError:
    return UsageError(
        f"run {run} has requests at a provider that are being paid for ({', '.join(labels)}), {why} "
        f"Collect the answers with `fanfold resume {run}`, or give them up with `fanfold cancel {run}`."
    )
