import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

pytest.register_assert_rewrite("support")

from support import Cli, Server, write  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whatever source files are loaded, so examples would change with any edit and
# with the order of tests. It has no setting for this. tests/project/test_seeding.py fails if the patch stops working.
providers._get_local_constants = Constants


@pytest.fixture(autouse=True)
def _away_from_the_project(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path_factory.mktemp("current"))


@pytest.fixture(autouse=True)
def _away_from_the_clouds(monkeypatch: pytest.MonkeyPatch) -> None:
    """No test finds a developer's credentials, or asks a metadata service for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Makes an empty folder the current one, and gives the FANFOLD_HOME beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("FANFOLD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return tmp_path / "home"


@pytest.fixture
def cli(home: Path, tmp_path: Path) -> Iterator[Cli]:
    (tmp_path / "commands").mkdir()
    commands = Cli(home, tmp_path / "commands")
    yield commands
    commands.close()


@pytest.fixture
def server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A workflow finds it at `{{ env('SERVER') }}`."""
    started = Server()
    monkeypatch.setenv("SERVER", started.url)
    yield started
    started.close()


@pytest.fixture
def flow(home: Path) -> Callable[..., Any]:
    """Writes flow.yaml and runs it in this process. Further arguments go to `fanfold.run`."""
    import fanfold

    return lambda text, *arguments, **options: fanfold.run(write("flow.yaml", text), *arguments, **options)
