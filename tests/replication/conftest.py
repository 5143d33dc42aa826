import os
from pathlib import Path

import pytest
from real.azurite import azurite_server, container  # noqa: F401
from real.s3 import bucket, s3_server  # noqa: F401
from support import remove_home

SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("bucket", "container")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A state store, whose owners may be silent for a second."""
    monkeypatch.setenv("FANFOLD_LEASE", "1s")
    return str(tmp_path / "state")


@pytest.fixture(params=["folder", *SERVERS])
def place(request, folder):
    return folder if request.param == "folder" else f"{request.getfixturevalue(request.param).uri}/state"


@pytest.fixture
def lose_machine(home, monkeypatch):
    """Deletes the home, and moves the project's folder."""

    def lose():
        remove_home(home)
        os.rename(here := os.getcwd(), moved := Path(f"{here}-moved"))
        monkeypatch.chdir(moved)

    return lose
