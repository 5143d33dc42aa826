"""The docs name real commands and options, and their links lead somewhere."""

import json
import re
import shlex

import pytest
from project.manual import PAGES, ROOT

from fanfold.cli import cli as group

COMMANDS = {name: group.get_command(None, name) for name in group.list_commands(None)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_names_real_commands_and_options(page):
    for line in re.findall(r"(?m)(?:^|`|[$|&] )fanfold ([a-z][^`\n]*)", page.read_text(encoding="utf-8")):
        name, *words = shlex.split(re.sub(r"\s+#.*|\\$|\)\"$", "", line).partition(" -- ")[0])
        known = {flag for option in COMMANDS[name].params for flag in option.opts} | {"--help"}
        assert [word for word in words if re.match(r"--?[a-zA-Z]", word) and word not in known] == [], line


def test_every_command_is_documented():
    text = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"`fanfold {name}" not in text] == []


def test_every_key_of_a_workflow_file_is_documented(cli):
    keys = set()
    json.loads(cli.run("schema").stdout, object_hook=lambda node: keys.update(node.get("properties", ())) or node)
    quoted = re.findall(r"`([^`\n]+)`", "".join(page.read_text(encoding="utf-8") for page in PAGES))
    assert "concurrency" in keys
    assert keys - set(re.findall(r"\w+", " ".join(quoted))) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if heading else []
        assert not heading or heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
