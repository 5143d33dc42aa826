"""Failures that are alike share a cause."""

import sys

import pytest
from support import write

import fanfold
from fanfold.cli.summary import summary
from fanfold.journal.causes import MOST_CAUSES, fixed_part
from fanfold.web.rendering import report


def causes(run):
    return run.status()["fanouts"][0]["causes"]


@pytest.mark.parametrize(
    ("message", "values"),
    [
        ("no order {}", ["17", "A-1009", "3.5", "9f1c2b7e-4a6d-48e0-b3a5-0c1d2e3f4a5b", "deadbeefcafe"]),
        ("cannot open {}: no such file", ["in/a.txt", "b.csv", "/var/x", "'my file'", "\u2018a b\u2019"]),
        ("KeyError: {}", ["'price'", '"it\'s"', "42", "b'a b'"]),
        ("can't reach {} today", ["ann@x.org", "https://x.example/a?b=c", "x.example", "10.0.0.1:80"]),
        ("bad row {}", ["['a', 'b']", "[]", "{'a': None}", "'cut sho..."]),
        ("invalid (id={})", ["1", "x9", "'a'"]),
    ],
)
def test_ids_numbers_paths_and_quoted_values_make_no_new_cause(message, values):
    [pattern] = {fixed_part(message.format(value)) for value in values}
    assert pattern.startswith(message.split()[0].strip(":").partition("'")[0])


def test_two_wordings_of_one_exception_are_two_causes_and_each_can_be_retried(home):
    seen = []

    def check(name):
        seen.append(name)
        raise ValueError(f"{name} has no address" if name < "d" else f"the balance of {name} is negative")

    run = fanfold.each(["ann", "bob", "cyd", "dee", "eve"], check, concurrency=1)
    assert [cause["count"] for cause in causes(run)] == [3, 2]
    assert [cause["count"] for cause in causes(fanfold.retry(run, cause=2))] == [3, 2]
    assert seen[5:] == ["dee", "eve"]


def test_a_commands_cause_comes_from_the_last_meaningful_line_of_its_errors(flow):
    script = """
        import sys
        n = int(sys.argv[1])
        sys.exit(f"KeyError: 'k{n}'\\n    at main (a.js:{n})\\n\\nNode.js v20.1.0" if n else "no file in/0.csv\\n  ^")
    """
    command = [sys.executable, "-S", write("a.py", script), "{{ item }}"]
    found = causes(flow(f"steps: [{{each: [0, 1, 2], concurrency: 1, steps: [{{run: {command}}}]}}]"))
    assert [(cause["count"], cause["message"].partition(": ")[2]) for cause in found] == [
        (2, "KeyError: 'k1'"),
        (1, "no file in/0.csv"),
    ]


@pytest.mark.parametrize(("kinds", "expected"), [(1, 21), (300, MOST_CAUSES)])
def test_the_number_of_causes_is_bounded(home, kinds, expected):
    def fail(n):
        word = "".join(chr(ord("g") + int(digit)) for digit in str(n))
        raise type(f"Error{n % kinds}", (Exception,), {})(word)

    found = causes(fanfold.each(range(300), fail))
    assert (len(found), sum(cause["count"] for cause in found)) == (expected, 300)
    assert found[0]["message"].startswith("various errors, such as")


def test_the_causes_of_inner_fanouts_are_named(flow):
    run = flow("""
        steps:
          - each: [a, b]
            steps:
              - id: lines
                each: [1, 2, 3]
                steps:
                  - {id: stock, assert: item != 1, message: "no stock of {{ item }}"}
                  - {id: price, assert: item == 1, message: "no price for {{ item }}"}
    """)
    [cause] = causes(run)
    assert [(each["step"], each["count"]) for each in cause["inner"]] == [("price", 4), ("stock", 2)]
    assert "2 items of lines, at stock: " in summary(run.status())
    assert "2 inner items at <b>stock</b>" in report(run)
    assert causes(fanfold.retry(cause=1)) == [cause]


@pytest.mark.parametrize("split_failed", [False, True])
def test_a_batch_with_too_few_results_is_named_until_it_is_mended(home, split_failed):
    run = fanfold.each(range(10), lambda rows: [row for row in rows if row != 7], batch=5, split_failed=split_failed)
    index = 5 if split_failed else 1
    assert f"the batch at {index} gave 4 results for 5 rows" in summary(run.status())
    mended = fanfold.retry(run, function=list, where="true")
    assert mended.status()["fanouts"][0]["uneven_batches"] == []


def test_a_result_with_a_tuple_as_a_key_fails_its_item_and_names_the_type(home):
    (row,) = fanfold.each([1], lambda item: {(1, 2): 3}).results()
    assert (row.state, "a tuple as a key" in str(row.error)) == ("failed", True)


@pytest.mark.parametrize(("size", "forecast"), [(2, False), (3, True)])
def test_a_sample_that_skipped_all_its_items_gives_no_forecast(home, size, forecast):
    run = fanfold.each(range(9), repr, skip="index < 2", sample=size)
    for text in (summary(run.status()), report(run)):
        assert ("would take about" in text, "gives no forecast" in text) == (forecast, not forecast)


def test_a_cause_keeps_its_number_through_retries():
    errors = {"a": KeyError, "b": OSError, "c": ValueError}
    called = []

    def work(item):
        called.append(item)
        if item in errors:
            raise errors[item]("no")

    def numbers(run):
        return {cause["message"].partition(":")[0]: cause["cause"] for cause in causes(run)}

    run = fanfold.each(list("aaabbc"), work)
    assert numbers(run) == {"KeyError": 1, "OSError": 2, "ValueError": 3}
    del errors["a"]
    assert numbers(fanfold.retry(run, cause=1)) == {"OSError": 2, "ValueError": 3}
    errors["b"], called[:] = TypeError, []
    assert numbers(fanfold.retry(run, cause=2)) == {"TypeError": 4, "ValueError": 3}
    assert called == ["b", "b"]
    assert numbers(fanfold.retry(run)) == {"TypeError": 4, "ValueError": 3}
    with pytest.raises(fanfold.UsageError, match=r"no cause 1\. It has causes 3, 4"):
        fanfold.retry(run, cause=1)
