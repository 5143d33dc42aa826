"""A run that an earlier release stored opens, and resumes, in this one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import counts

import fanfold
from fanfold.journal import Vault
from fanfold.journal.schema import VERSION

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()), ids="version {}".format)
def stored(request, home):
    """Killed in a nested fan-out, with the second request of its third item in flight. Its first item has failed."""
    shutil.copytree(STORED / str(request.param), home)
    return fanfold.get()


def test_it_opens_whole(stored):
    status = stored.status()
    assert (status["state"], counts(status)) == ("interrupted", {"success": 1, "failed": 1, "pending": 2})
    assert [row.item["name"] for row in stored.results()] == ["Åsen", "Berg", "Dal", "Eng"]
    assert "404" in next(stored.results()).error
    assert "visiting Berg" in [line.text for line in stored.logs(1)]
    assert [run["run"] for run in fanfold.runs()] == [stored.id]


def test_it_resumes_without_repeating_what_it_recorded(stored, server, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_SERVER", server.url)
    fanfold.resume()
    assert server.paths == ["/Dal/2", "/Eng", "/Eng/1", "/Eng/2"]
    assert [row.result for row in stored.results()][1:] == [
        [f"/{name}/1", f"/{name}/2"] for name in ("Berg", "Dal", "Eng")
    ]
    assert (stored.state, counts(stored.status())) == ("warning", {"success": 3, "failed": 1})


def test_a_newer_format_is_refused(stored):
    with closing(sqlite3.connect(stored.folder.database)) as db:
        db.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(fanfold.JournalError, match="written by a newer Fanfold"):
        fanfold.resume()


def test_a_stored_reference_to_a_line_of_a_secret_keeps_its_meaning():
    vault = Vault({"key": "first line\nsecond line"})
    assert [vault.resolve("key", spelling) for spelling in (5, 6)] == ["first line", "second line"]
