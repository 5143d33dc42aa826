"""A run, as anyone may look at it, while it goes on or afterwards. Where it masks a secret in data, it says so."""

import os
import warnings
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from fanfold.api.status import Counts, Status, read_status
from fanfold.engine import export_rows
from fanfold.errors import UsageError
from fanfold.formats import Definition
from fanfold.journal import Catalogue, FanOut, LogLine, Reader, State, find_fanout
from fanfold.storage.files import resolve
from fanfold.values import OutputType, Row, loaded

Home = str | os.PathLike[str] | None
MASKED = "The results have *** where a value held the text of a secret."


class RunView:
    """Where a run has several fan-outs, `step` picks one by its id or address. The default is the last."""

    def __init__(self, catalogue: Catalogue, id: str, function: Callable[[Any], Any] | None = None) -> None:
        self.id = id
        self.catalogue = catalogue
        self.folder = catalogue.folder(id)
        self.function = function  # if it was started from Python in this process
        self.on_masked: Callable[[str], object] = warnings.warn  # told once, when data that it gives has a mask
        self.has_masked = False
        self.live_elsewhere = False  # when it was last copied from its state store

    def __repr__(self) -> str:
        status = self.status()
        counts = ""
        for each in status["fanouts"]:
            reused = f" ({each['reused']} reused)" if each["reused"] else ""
            counts += f", {each['success'] + each['reused']} of {each['total']} succeeded{reused}"
        return f"<Run {self.id} of {status['workflow']}: {status['state']}{counts}>"

    @property
    def state(self) -> str:
        """running, interrupted, success, warning, failed or cancelled."""
        return str(self.status()["state"])

    @property
    def outputs(self) -> Any:
        status = self.status(outputs=True)
        self.note_masks(status["masked"])
        return status["outputs"]

    @property
    def error(self) -> str | None:
        return self.status()["error"]

    @property
    def counts(self) -> Counts:
        """Summed over the fan-outs that are not inside another."""
        with self.reader() as reader:
            counts = [Counts.of(fanout) for fanout in reader.outermost_fanouts()]
        return Counts(*map(sum, zip([0] * len(Counts._fields), *counts, strict=True)))

    def status(self, *, outputs: bool = False, live: bool | None = None) -> Status:
        """The document that `--json` prints. `outputs` may be large, so they are read only on request."""
        # Asked first, so that a run that ends in between is not taken for interrupted.
        live = (self.live_elsewhere or self.folder.is_live()) if live is None else live
        place = origin.place if (origin := self.folder.origin()) else None
        with self.reader() as reader:
            return read_status(self.id, reader, live=live, outputs=outputs, state_store=place)

    def results(self, step: str | None = None, *, failed: bool = False) -> Iterator[Row]:
        """A row for every item, in input order."""
        for page in self.pages(step, failed=failed):
            yield from page

    def pages(self, step: str | None = None, *, failed: bool = False) -> Iterator[list[Row]]:
        with self.reader(eager=True) as reader:
            fanout = self._fanout(reader, step)
            yield from self._rows(reader, fanout, failed=failed)

    def details(self, step: str | None = None, *, failed: bool = False) -> Iterator[dict[str, Any]]:
        """Each row as a map, with `ended`, `seconds`, `reused`, and the `version` of the workflow that made it."""
        with self.reader(eager=True) as reader:
            fanout = self._fanout(reader, step)
            for page in self._rows(reader, fanout, failed=failed):
                details = reader.details(fanout, page[0].index, page[-1].index + 1)
                yield from (row._asdict() | details.get(row.index, {}) for row in page)

    def page(self, step: str | None, start: int, limit: int, *, failed: bool = False) -> tuple[list[Row], int]:
        """At most `limit` rows from the index `start` on, and how many there are in all."""
        with self.reader(eager=True) as reader:
            fanout = self._fanout(reader, step)
            pages = self._rows(reader, fanout, min(start, fanout.total), failed=failed)
            rows = (row for row in chain.from_iterable(pages) if row.index >= start)
            return list(islice(rows, limit)), fanout.failed if failed else fanout.total

    def inputs(self) -> Any:
        with self.reader() as reader:
            return loaded(reader.metadata.inputs)

    def definition(self) -> Definition:
        with self.reader() as reader:
            return msgspec.convert(reader.metadata.definition, Definition).moved(reader.roots.expand(""))

    def result_type(self, step: str | None = None) -> OutputType:
        with self.reader() as reader:
            return reader.result_type(self._fanout(reader, step))

    def follow(self, start: int) -> Iterator[tuple[int, list[Any]]]:
        """The successful results from item `start` on, as far as the order is settled, and where to go on from."""
        live = self.folder.is_live()
        with self.reader() as reader:
            for fanout in reader.outermost_fanouts()[:1]:
                for page in reader.outcomes(fanout, start):
                    settled = [outcome for at, outcome in enumerate(page, start) if outcome[0] == at] if live else page
                    start = settled[-1][0] + 1 if settled else start
                    self.note_masks(reader.codec.has_masked)
                    yield start, [result for _, state, _, result in settled if state <= State.REUSED]
                    if len(settled) < len(page):
                        return

    def save(
        self,
        path: str | os.PathLike[str],
        step: str | None = None,
        *,
        failed: bool = False,
        exact: bool = False,
        notify: Callable[[str], object] = warnings.warn,
    ) -> None:
        """Write the rows to a .jsonl, .csv, .tsv, .parquet or .xlsx file, whole or not at all.

        `notify` is told of cells that the file could not hold as they were.
        """
        with self.reader() as reader:
            changes = export_rows(reader, self._fanout(reader, step), resolve(path, Path()), exact=exact, failed=failed)
        self.has_masked |= changes.masked
        for notice in changes.notices(os.path.basename(path)):
            notify(notice)

    def logs(self, item: int | None = None, *, after: int = 0) -> Iterator[LogLine]:
        """What the run and its children logged or printed. `after` is the id of the last line already seen."""
        with self.reader() as reader:
            for page in reader.logs(after, item=item):
                yield from page

    def last_log(self) -> int:
        with self.reader() as reader:
            return reader.last_log()

    def reader(self, *, eager: bool = False) -> Reader:
        if not self.folder.database.exists():
            raise UsageError(f"run {self.id} has been pruned.")
        return Reader(self.folder.database, eager=eager)

    def _rows(self, reader: Reader, fanout: FanOut, start: int = 0, *, failed: bool) -> Iterator[list[Row]]:
        for page in reader.failed_rows(fanout) if failed else reader.rows(fanout, start):
            self.note_masks(reader.codec.has_masked)
            yield page

    def note_masks(self, found: bool) -> None:
        if found and not self.has_masked:
            self.has_masked = True
            self.on_masked(MASKED)

    def _fanout(self, reader: Reader, step: str | None) -> FanOut:
        return find_fanout(reader, step, reader.outermost_fanouts())
