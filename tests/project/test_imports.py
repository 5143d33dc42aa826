"""The directions of the imports are the architecture."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fanfold

SOURCE = Path(fanfold.__file__).parent
COMMON = {"errors", "json_parser", "patterns", "tls", "values", "units"}
DATA = {"storage", "sources", "sinks"}
MAY_IMPORT = {
    "plan": set(),
    "templates": {"storage"},
    "storage": set(),
    "sources": {"storage"},
    "sinks": {"storage", "sources"},
    "journal": {"storage"},
    "cache": {"storage", "journal"},
    "replication": {"storage", "journal"},
    "tasks": {"templates", *DATA},
    "executors": {"storage", "tasks"},
    "engine": {"plan", "templates", *DATA, "journal", "cache", "tasks", "executors"},
    "formats": {"plan", "templates", *DATA, "tasks"},
    "api": {"plan", "templates", *DATA, "journal", "cache", "replication", "tasks", "executors", "engine", "formats"},
    "server": {"plan", "templates", *DATA, "journal", "tasks", "engine", "formats", "api"},
    "web": {"plan", *DATA, "journal", "engine", "formats", "api", "server"},
    "cli": {"api", "server", "web"},
}
FORMATS = ("native", "kestra", "digdag", "kdeps", "digibee")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1:] for name in names if name[0] == "fanfold")


def imports(folder):
    return ((str(path.relative_to(SOURCE)), name) for path in folder.rglob("*.py") for name in imports_of(path))


def test_every_part_has_its_rule():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == MAY_IMPORT.keys()


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_below_it(part):
    allowed = COMMON | MAY_IMPORT[part] | {part}
    assert [(file, name) for file, name in imports(SOURCE / part) if name and name[0] not in allowed] == []


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_imports_another(format):
    others = [["formats", other] for other in FORMATS if other != format]
    assert [(file, name) for file, name in imports(SOURCE / "formats" / format) if name[:2] in others] == []


def test_the_engine_names_no_format():
    text = "".join(
        path.read_text(encoding="utf-8").lower()
        for part in ("engine", "plan")
        for path in (SOURCE / part).rglob("*.py")
    )
    assert [name for name in (*FORMATS[1:], "eccenca") if name in text] == []


def test_no_modules_import_each_other():
    """Imports inside functions and for type checking count too."""
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    modules = {name.removesuffix("__init__").rstrip("."): path for name, path in paths.items()}
    graph = {}
    for module, path in modules.items():
        wanted = ([".".join(name[:size]) for size in range(len(name), -1, -1)] for name in imports_of(path))
        graph[module] = {next(each for each in nearest if each in modules) for nearest in wanted} - {module}
    TopologicalSorter(graph).prepare()
