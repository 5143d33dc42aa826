import json
import math
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

import fanfold
from fanfold.json_parser import parse_json, parse_json_at
from fanfold.values import to_json, to_text

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@quick
@given(st.floats(allow_nan=False))
def test_a_float_stays_a_float(number):
    assert (type(parsed := parse_json(json.dumps(number))), parsed) == (float, number)


@quick
@given(st.integers(-(10**25), 10**25), st.text("0123456789", min_size=1, max_size=20), st.integers(-400, 400))
def test_no_number_changes_when_it_is_passed_on(whole, fraction, exponent):
    for text in (f"{whole}", f"{whole}.{fraction}", f"{whole}.{fraction}e{exponent}"):
        assert Decimal(to_json(parse_json(text)).decode()) == Decimal(text)
        assert Decimal(to_text(parse_json(f"[NaN, {text}]")[1])) == Decimal(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [(r'"cut \ud83d"', "cut \ufffd"), (r'"\ude00\ud83d\ude00"', "\ufffd😀"), (r'"\\ud83d \ud83d"', "\\ud83d \ufffd")],
)
def test_only_half_a_surrogate_pair_is_replaced(text, value):
    assert parse_json(text) == parse_json(text.encode()) == parse_json_at(f" {text},", 1)[0] == value


@pytest.mark.parametrize("text", ["", "1 2", "[" * 100_000, "1e" + "9" * 30, b'"\xff"'], ids=lambda text: text[:5])
def test_every_fault_is_a_value_error(text):
    with pytest.raises(ValueError):
        parse_json(text)


def test_a_huge_exponent_is_not_written_out():
    assert to_text(parse_json("1e999999999")) == "1E+999999999"


@pytest.mark.parametrize(("name", "text"), [("in.jsonl", "{0}\n{0}\n"), ("in.json", "[{0}, {0}]")])
@pytest.mark.parametrize("target", ["out.jsonl", "out.csv", "out.parquet", "out.xlsx"])
def test_a_source_keeps_digits_and_what_python_wrote_can_be_saved(home, name, text, target):
    write(name, text.format(r'{"sum": 12345678901234567.89, "share": 0.5, "mean": NaN, "text": "cut \ud83d"}'))
    for row in fanfold.each(name, lambda item: None, save=target).results():
        assert math.isnan(row.item.pop("mean"))
        assert row.item == {"sum": Decimal("12345678901234567.89"), "share": 0.5, "text": "cut \ufffd"}
    saved = [row.item.get("item", row.item) for row in fanfold.each(target, lambda item: None).results()]
    assert [(to_text(row["sum"]), row["text"]) for row in saved] == [("12345678901234567.89", "cut \ufffd")] * 2
