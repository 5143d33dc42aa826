"""What strict type checkers make of a program. A line that ends in `# wrong` must be rejected, and no other."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import write

import fanfold

PROGRAM = """
    from dataclasses import dataclass
    from typing import assert_type

    import fanfold

    @dataclass
    class Doc:
        url: str

    @fanfold.step(retry=3)
    def fetch(url: str) -> bytes:
        return b""

    @fanfold.step
    async def count(doc: Doc) -> int:
        return await fanfold.llm_async("How many?", schema=int)

    def title(doc: Doc) -> str:
        return fanfold.llm(fetch(doc.url), model="tiny")

    def sizes(docs: list[Doc]) -> list[float]:
        return []

    async def main(docs: list[Doc]) -> None:
        assert_type(fanfold.each(docs, title, concurrency=2), fanfold.Run[Doc, str])
        assert_type(fanfold.each(docs, count).values(), list[int])
        assert_type(fanfold.each("docs.csv", title, name="titles").values(), list[str])
        assert_type(fanfold.each(docs, sizes, batch=10).values(), list[float])
        assert_type(fanfold.each(docs, lambda doc: doc.url).values(), list[str])
        assert_type((await fanfold.start(docs, count)).values(), list[int])
        assert_type(fanfold.retry(fanfold.each(docs, title)).values(), list[str])
        assert_type(fanfold.llm("Which?", schema=Doc), Doc)
        fanfold.each([1, 2], title)  # wrong
        fanfold.start(docs, fetch)  # wrong
        fanfold.each(docs, title, concurency=2)  # wrong
        fetch(1)  # wrong
"""
SOURCE = Path(fanfold.__file__).parents[1]


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_checker_knows_the_values_and_rejects_a_function_of_the_wrong_item_type(checker, monkeypatch, request):
    text = Path(write("program.py", PROGRAM)).read_text()
    write("pyrightconfig.json", f'{{"typeCheckingMode": "strict", "extraPaths": ["{SOURCE}"]}}')
    monkeypatch.setenv("MYPYPATH", str(SOURCE))
    command = {
        "mypy": ["mypy", "--strict", "--follow-imports=silent", f"--cache-dir={request.config.cache.mkdir('mypy')}"],
        "pyright": ["basedpyright", "--pythonpath", sys.executable],
    }[checker]
    printed = subprocess.run([sys.executable, "-m", *command, "program.py"], capture_output=True, text=True).stdout
    rejected = {int(line) for line in re.findall(r"program\.py:(\d+).*error", printed)}
    assert rejected == {number for number, line in enumerate(text.splitlines(), 1) if "# wrong" in line}, printed


@pytest.mark.parametrize("function", [fanfold.each, fanfold.start])
def test_help_shows_every_option(function):
    assert {"source", "function", "concurrency", "budget", "progress"} <= inspect.signature(function).parameters.keys()
    assert "\n    max_items_per_worker: " in function.__doc__
