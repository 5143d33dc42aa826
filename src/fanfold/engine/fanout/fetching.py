"""The requests of a paged source. They are tried, paced and backed off like a step's, but nothing is recorded."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from fanfold.engine.attempts import run_attempts
from fanfold.engine.replay import ReplayState
from fanfold.errors import Failure
from fanfold.plan import Fetch, Policy, Step
from fanfold.values import Scope


class _Unrecorded(ReplayState):
    __slots__ = ()

    def record_effect(
        self, path: str, step: Step, reads: int, request: int, output: Any, found: Sequence[Any], warned: bool = False
    ) -> Any:
        return output

    def record_failure(self, path: str, step: Step, reads: int, request: int, failure: Failure) -> None:
        pass


def fetcher(path: str, parent: ReplayState) -> Fetch:
    numbers = count()

    async def fetch(step: Step, scope: Scope) -> Any:
        replay = _Unrecorded(parent.run, parent, parent.fanout)
        replay.index, replay.prefix = parent.index, f"{path}.pages[{next(numbers)}]."
        replay.recording, replay.pinned = False, 1
        return await run_attempts(step, step.policy or Policy(), replay, scope)

    return fetch
