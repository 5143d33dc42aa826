"""Most of a small run's time goes into imports, so it loads nothing that belongs to a feature that it does not use."""

import subprocess
import sys

import pytest
from support import write

UNUSED = """
aiohttp cloudpickle difflib duckdb glob importlib.metadata jinja2 pickle random sysconfig tempfile
fanfold.api.nested fanfold.cache fanfold.cli.serve fanfold.engine.caching fanfold.engine.calls fanfold.engine.quotas
fanfold.engine.fanout.growth fanfold.engine.fanout.keyed fanfold.engine.fanout.reuse fanfold.engine.fanout.sinking
fanfold.engine.fanout.stream fanfold.executors.processes fanfold.formats.kestra fanfold.plan.lineage
fanfold.replication fanfold.server fanfold.sinks.table fanfold.storage.bucket fanfold.tasks.http fanfold.tasks.pause
fanfold.api.live fanfold.engine.fanout.splitting fanfold.tasks.sql fanfold.web
"""
FLOW = """steps: [{each: {file: items.jsonl}, steps: [{set: "{{ item.id }}"}], save: out.jsonl}]"""
COMMAND = "from fanfold.__main__ import main; sys.argv[1:] = {!r}; main()"


@pytest.mark.parametrize(
    ("program", "also_unused"),
    [
        (COMMAND.format(["run", "flow.yaml"]), "fanfold.tasks.python fanfold.tasks.run"),
        (COMMAND.format(["each", "items.jsonl", "--python", "json:dumps"]), "yaml fanfold.tasks.run"),
        ("import fanfold; fanfold.each([1], str).raise_for_failures()", "click shutil yaml fanfold.tasks.run"),
    ],
    ids=["run", "each", "python"],
)
def test_a_simple_run_imports_only_what_it_needs(program, also_unused):
    write("flow.yaml", FLOW)
    write("items.jsonl", '{"id": 1}\n')
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    ran = subprocess.run([sys.executable, "-c", report + program], capture_output=True, text=True, check=True)
    imported = set(ran.stdout.splitlines()[-1].split())
    assert "fanfold.engine" in imported
    assert imported & {*UNUSED.split(), *also_unused.split()} == set()
