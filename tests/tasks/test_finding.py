import subprocess
import sys

import pytest

from fanfold import tasks
from fanfold.errors import WorkflowError

PLUG_IN = """
from fanfold.tasks import Options, TaskType

class Greeting(Options):
    name: str

async def perform(options, context):
    return f"Hello, {options.name}"

TASK = TaskType(options=Greeting, perform=perform, short="name")
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "greeter.py").write_text(PLUG_IN)
    (info := tmp_path / "greeter-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: greeter\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[fanfold.tasks]\ngreet = greeter:TASK\nlost = no_greeter:TASK\nodd = greeter:perform\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_an_installed_package_adds_a_task(installed, run):
    assert {"run", "http", "python", "sql", "greet"} <= set(tasks.names())
    assert run("greet", name="Ada") == "Hello, Ada"
    assert tasks.find("unheard-of") is None


@pytest.mark.parametrize(("name", "reason"), [("lost", "No module named"), ("odd", "not a fanfold.tasks.TaskType")])
def test_a_broken_plug_in_is_named(installed, name, reason):
    with pytest.raises(WorkflowError, match=f"{name}.*{reason}"):
        tasks.find(name)


def test_finding_built_in_tasks_imports_nothing_heavy():
    script = (
        "import sys, fanfold.tasks as tasks; [tasks.find(name) for name in ('run', 'http', 'python', 'sql')];"
        "print(*{'aiohttp', 'duckdb', 'psutil', 'importlib.metadata'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
