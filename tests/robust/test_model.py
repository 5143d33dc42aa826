"""Random workflows and functions under random failures, kills, edits and retries, against their models."""

import sys
from collections import Counter

import pytest
from robust import model, model_python


@pytest.mark.parametrize("first", [0, 15, 30])
def test_only_the_effects_that_the_model_allows_run(home, monkeypatch, first):
    monkeypatch.setitem(sys.modules, "robust.model", model)
    trials = {seed: model.trial(seed) for seed in range(first, first + 15)}
    assert {seed: each.faults for seed, each in trials.items() if each.faults} == {}
    seen = sum((each.seen for each in trials.values()), Counter())
    assert min(seen["kills"], seen["ran again"], seen["stale items"]) > 0


def test_so_it_is_with_python_steps_limits_added_items_and_the_cache(home):
    trials = {seed: model_python.trial(seed) for seed in range(15)}
    assert {seed: each.faults for seed, each in trials.items() if each.faults} == {}
    seen = sum((each.seen for each in trials.values()), Counter())
    assert min(seen["kills"], seen["ran again"], seen["caught"], seen["cache hits"], seen["held back"]) > 0
