"""A run's paused steps, and answering them from any process."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, cast

from fanfold.api.view import RunView
from fanfold.errors import UsageError, suggest
from fanfold.formats import Argument

_VERDICT_SECONDS = 5  # a woken item may have to wait for a slot


class Pause(TypedDict):
    id: str
    step: str  # its address, such as orders[3].approve
    message: str
    inputs: dict[str, dict[str, Any]]
    since: float
    until: float | None
    refusal: str | None  # why its last answer did not count


def waiting(run: RunView) -> Iterator[Pause]:
    """Those that have no answer yet."""
    from fanfold.storage.answers import Answers
    from fanfold.tasks.pause import KIND

    answers = Answers(run.folder.path)
    if not answers.exist() or run.state not in ("running", "interrupted"):
        return
    verdicts = answers.verdicts()
    with run.reader() as reader:
        for step, token in reader.tokens():
            if isinstance(token, dict) and token.pop("kind", None) == KIND and verdicts.get(token["id"], True):
                yield cast(Pause, token | {"step": step, "refusal": verdicts.get(token["id"])})


def give_answer(run: RunView, pause: str | None, inputs: Mapping[str, Any], *, all: bool, reject: bool) -> list[Pause]:
    from fanfold.storage.answers import Answer, Answers

    chosen = _chosen(run, pause, all)
    if reject and inputs:
        raise UsageError("a rejection takes no inputs.")
    for each in [] if reject else chosen:
        _check_names(each, inputs)
    texts = [name for name, value in inputs.items() if isinstance(value, Argument)]
    values = {name: str(value) if isinstance(value, str) else value for name, value in inputs.items()}
    answers = Answers(run.folder.path)
    given = Answer("rejected" if reject else "continued", time.time(), values, texts)
    if not (ids := set(answers.give((each["id"] for each in chosen), given))):
        raise UsageError("the pause has just been answered, or has expired.")
    deadline = time.monotonic() + _VERDICT_SECONDS
    while True:
        verdicts = [verdict for id, verdict in answers.verdicts().items() if id in ids]
        if refusal := next(filter(None, verdicts), None):
            raise UsageError(refusal)
        if None not in verdicts or time.monotonic() > deadline or not run.folder.is_live():
            return [each for each in chosen if each["id"] in ids]
        time.sleep(0.05)


def _chosen(run: RunView, name: str | None, all: bool) -> list[Pause]:
    found = list(waiting(run))
    chosen = [each for each in found if name in (None, each["id"], each["step"], each["step"].rpartition(".")[2])]
    shown = ", ".join(each["step"] for each in (chosen or found)[:5])
    if not chosen:
        raise UsageError(
            f"no step {name!r} is paused. These are: {shown}." if found else f"run {run.id} is not paused."
        )
    if len(chosen) > 1 and not all:
        raise UsageError(f"{len(chosen):,} steps are paused, such as {shown}. Name one with --pause, or add --all.")
    return chosen


def _check_names(pause: Pause, inputs: Mapping[str, Any]) -> None:
    """The values are checked by the run, which knows their types."""
    for name in inputs.keys() - pause["inputs"].keys():
        raise UsageError(f"{pause['step']} has no input {name!r}. {suggest(name, pause['inputs'], 'inputs')}")
    for name, about in pause["inputs"].items():
        if about["required"] and inputs.get(name) is None:
            raise UsageError(f"{pause['step']} needs the input {name!r}. Give it a value, as in -i {name}=VALUE.")
