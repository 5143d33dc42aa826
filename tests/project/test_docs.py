"""The docs' examples work, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import write

import fanfold
from fanfold.cli import cli as commands

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language=r"\w+"):
    return re.findall(rf"(?ms)^```({language})\n(.*?)^```$", page.read_text(encoding="utf-8"))


def having(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


def test_the_tutorial_runs_from_top_to_bottom(home):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(ROOT / "docs/tutorial.md"):
        if language == "sh":
            script = re.sub(r"(?m)^(.*)  # exits with (\d)$", r"status=0; \1 || status=$?; test $status = \2", text)
            subprocess.run(["bash", "-ec", script], env=environment, check=True)
        else:
            write(re.match(r"# (\S+)\n", text)[1], text)
    assert {"quotes.csv", "done.jsonl", "labels.xlsx", "quotes.parquet"} <= set(os.listdir())


def test_the_python_example_runs(home):
    [(_, text)] = blocks(ROOT / "docs/commands.md", "python")
    exec(text, {})
    assert len(Path("doubles.csv").read_text().splitlines()) == 1001


@having("yaml")
def test_every_workflow_loads(home, page):
    write("tariff.py", "def quote(parcel): ...")
    write("queries/open_orders.sql", "select 1")
    files = [write(f"{number}.yaml", completed(text)) for number, (_, text) in enumerate(blocks(page, "yaml"))]
    assert all(map(fanfold.check, files))


def completed(text):
    """A fragment gets the workflow around it that it takes for granted."""
    text = textwrap.dedent(text)
    inputs = "inputs: {day: {default: x}, park: {default: x}}\n"
    if text.startswith("- "):
        return f"{inputs}steps:\n- each: []\n  steps:\n{textwrap.indent(text, '  ')}"
    return f"{inputs}{text}steps: []\n" if text.startswith("triggers:") else text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_names_real_commands_and_options(page):
    for line in re.findall(r"(?m)(?:^|`|&& |\| )fanfold ([a-z][^`\n]*)", page.read_text(encoding="utf-8")):
        name, *words = shlex.split(re.sub(r"\s+#.*|\\$|\)\"$", "", line).partition(" -- ")[0])
        known = {flag for option in commands.commands[name].params for flag in option.opts} | {"--help"}
        assert [word for word in words if re.match(r"--?[a-zA-Z]", word) and word not in known] == [], line


def test_every_command_is_documented():
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert [name for name in commands.commands if f"`fanfold {name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if heading else []
        assert not heading or heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
