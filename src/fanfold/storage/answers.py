"""The answers to a run's pauses. Any process may leave one, and the run's owner gives its verdict on each."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from fanfold.errors import JournalError
from fanfold.values import from_json, to_json

# A verdict is null until the owner has seen the answer. Then it is empty, or says why the answer does not count.
_SCHEMA = """
PRAGMA synchronous = EXTRA;
CREATE TABLE IF NOT EXISTS answers (
    number INTEGER PRIMARY KEY AUTOINCREMENT, pause TEXT NOT NULL UNIQUE, answer TEXT NOT NULL, verdict TEXT
);
"""


class Answer(msgspec.Struct, frozen=True):
    how: Literal["continued", "rejected", "expired"]
    time: float
    inputs: dict[str, Any] = {}
    texts: list[str] = []  # the inputs that were typed, and are parsed by their types


class Answers:
    """Its methods block."""

    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / "answers.db"

    def exist(self) -> bool:
        """Whether the run has ever paused."""
        return self._path.exists()

    def give(self, pauses: Iterable[str], answer: Answer) -> list[str]:
        """Gives those that had none yet. The first answer to a pause stands, unless it is refused."""
        sql = "INSERT OR IGNORE INTO answers (pause, answer) VALUES (?, ?)"
        encoded, answered = to_json(msgspec.structs.asdict(answer)).decode(), []
        with self._opened() as database:
            for pause in pauses:
                database.execute("DELETE FROM answers WHERE pause = ? AND verdict != ''", [pause])
                answered += [pause] * database.execute(sql, (pause, encoded)).rowcount
        return answered

    def after(self, number: int) -> list[tuple[int, str, Answer]]:
        sql = "SELECT number, pause, answer FROM answers WHERE number > ? AND ifnull(verdict, '') = '' ORDER BY number"
        with self._opened() as database:
            rows = database.execute(sql, [number]).fetchall()
        return [(number, pause, msgspec.convert(from_json(answer), Answer)) for number, pause, answer in rows]

    def judge(self, pause: str, refusal: str) -> None:
        with self._opened() as database:
            database.execute("UPDATE answers SET verdict = ? WHERE pause = ?", (refusal, pause))

    def verdicts(self) -> dict[str, str | None]:
        with self._opened() as database:
            return dict(database.execute("SELECT pause, verdict FROM answers"))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise JournalError(f"cannot use {self._path}: {error}.") from None
