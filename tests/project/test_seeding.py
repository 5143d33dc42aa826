"""Property tests draw the same examples in every run, whatever else has been imported."""

import importlib
import sys

from hypothesis import given
from hypothesis import strategies as st


def drawn():
    examples = []
    given(st.text(), st.integers())(lambda text, number: examples.append((text, number)))()
    return examples


def test_examples_do_not_depend_on_the_literals_of_loaded_modules(tmp_path, monkeypatch):
    before = drawn()
    (tmp_path / "literals.py").write_text(f"WORDS = {[f'word {n}' for n in range(500)]}\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("literals")
    try:
        assert drawn() == before
    finally:
        del sys.modules["literals"]
