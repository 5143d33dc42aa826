"""A value that keeps its text and changes its type has changed."""

import datetime as dt
from decimal import Decimal

import pytest
from support import lines, write

import fanfold
from fanfold.journal import Vault
from fanfold.journal.digests import digest_of
from fanfold.journal.paths import Roots

PAIRS = [
    (Decimal("1.10"), "1.10"),
    (dt.date(2030, 1, 31), "2030-01-31"),
    (dt.datetime(2030, 1, 31, 12), "2030-01-31T12:00:00"),
    (dt.time(12), "12:00:00"),
    (dt.timedelta(days=1), "P1D"),
    (b"abc", "YWJj"),
    ({1: "a"}, {"1": "a"}),
]


@pytest.mark.parametrize(("typed", "text"), PAIRS, ids=str)
def test_the_digest_sees_it_wherever_it_stands(typed, text, home):
    values = [[typed, text], [text, typed], [text, text], [typed, typed], {"a": [typed]}, {"a": [text]}]
    assert len({digest_of(value, Vault(), Roots(home, None, None)) for value in values}) == len(values)


def test_the_digest_of_plain_data_stays_as_stored_runs_have_it(home):
    assert digest_of([{"a": [1, 2.5, None, True]}, "b"], Vault(), Roots(home, None, None)) == 33082732206198807


@pytest.mark.parametrize("option", ["reuse", "cache"])
def test_no_earlier_result_is_taken_for_it(option, home):
    for items in zip(*PAIRS, strict=True):
        assert fanfold.each(items, repr, **{option: True}).values() == list(map(repr, items))


def test_a_retry_runs_the_effect_that_reads_it_again(flow):
    work = "from decimal import Decimal\ndef price(): return {}\ndef show(price): return repr(price)"
    write("work.py", work.format("'1.10'"))
    run = flow("""
        steps:
          - each: [1]
            steps:
              - {id: price, python: {function: "work.py:price", args: []}}
              - {id: show, python: {function: "work.py:show", args: ["{{ steps.price }}"]}}
              - run: "echo {{ steps.show }} >> seen; false"
    """)
    write("work.py", work.format("Decimal('1.10')"))
    fanfold.retry(run)
    assert lines("seen") == ["'1.10'", "Decimal('1.10')"]
