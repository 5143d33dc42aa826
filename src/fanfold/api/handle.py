"""A run, as a program holds it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from fanfold.api.launch import take_up
from fanfold.api.ownership import Ownership, request_cancel
from fanfold.api.pauses import Pause, give_answer, waiting
from fanfold.api.view import RunView
from fanfold.engine import Settings
from fanfold.errors import BusyError
from fanfold.plan.outline import has_finally


class Run(RunView):
    @classmethod
    def of(cls, view: RunView) -> "Run":
        return view if isinstance(view, cls) else cls(view.catalogue, view.id, view.function)

    def _repr_html_(self) -> str:
        from fanfold.api.notebook import notebook_html

        return notebook_html(self)

    def pauses(self) -> Iterator[Pause]:
        """The steps that wait for an answer."""
        return waiting(self)

    def answer(
        self,
        pause: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        *,
        all: bool = False,
        reject: bool = False,
    ) -> list[Pause]:
        """Let a paused step go on, or fail. `pause` is its id or step. An interrupted run takes it on resume."""
        return give_answer(self, pause, inputs or {}, all=all, reject=reject)

    def cancel(self) -> None:
        """End the run and all its children, and wait for that. A run that has ended stays as it is."""
        while True:
            try:
                if self.status(live=self.folder.is_live())["state"] == "interrupted" and self._has_cleaning_up():
                    take_up(self, Settings(action="cancel")).run_to_end()
                return self._mark_cancelled()
            except BusyError:
                request_cancel(self.folder)

    def _has_cleaning_up(self) -> bool:
        """Otherwise it is cancelled without its workflow, its function or its secrets."""
        with self.reader() as reader:
            return has_finally(reader.metadata.outline) or reader.has_suspended_tasks()

    def _mark_cancelled(self) -> None:
        with ExitStack() as holding:
            journal = Ownership(self.folder, holding).journal()
            self.live_elsewhere = False
            if not journal.metadata.end:
                journal.metadata.end = {"state": "cancelled", "time": time.time()}
                journal.commit()
        self.catalogue.update(self.id, self.status())
