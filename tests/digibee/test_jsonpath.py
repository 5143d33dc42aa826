import pytest

from fanfold.formats.digibee.jsonpath import compile_path
from fanfold.templates.access import MISSING

BINS = [
    {"no": 1, "zone": "N", "kg": 8, "tags": ["cold", "dry"], "open": True},
    {"no": 2, "zone": "South", "kg": "8", "tags": [], "open": 1},
    {"no": 3, "zone": None, "big": 9007199254740993},
]
DEPOT = {"city": "Oslo", "gate": {"no": 7}, "bins": BINS, "ns:a-b": "é", "text": "[1]", "sizes": [0, 5], "least": 2}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("$", DEPOT),
        *((path, BINS) for path in ("$.bins", "$.bins.*", "$.bins[*]", "$.bins.[*]", "$['bins']", "bins", " $.bins ")),
        ("$.gate", {"no": 7}),
        ("$.gate.*", [7]),
        ("$.bins[-1].no", 3),
        ("$.bins[1:].no", [2, 3]),
        ("$.bins[:1].no", [1]),
        ("$.bins[2, 0, 9].no", [3, 1]),
        ("$['city', 'least']", {"city": "Oslo", "least": 2}),
        ("$..no", [7, 1, 2, 3]),
        ("$..[?(@.no > 2)].no", [7, 3]),
        *((path, MISSING) for path in ("$.nope", "$.nope[*]", "$.bins[7]", "$.text[0]", "$.bins.no")),
        ("$.bins[*].nope", []),
        ("$.[?(@.city == 'Oslo')].city", ["Oslo"]),
        ("$.[?(@.no == 7)]", []),
        ("$.gate.[?(@.no == 7)]", [{"no": 7}]),
        ("$.sizes[?(@ < 3)]", [0]),
        ("$.bins.length()", 3),
        ("$.ns:a-b", "é"),
    ],
)
def test_a_path_gives_a_value_or_a_list_of_matches(path, value):
    assert compile_path(path)(DEPOT) == value


@pytest.mark.parametrize(
    ("test", "numbers"),
    [
        ("@.kg == 8", [1, 2]),
        ("@.kg=='8'", [1, 2]),
        ("@.kg === 8", [1]),
        ("@.kg !== 8", [2, 3]),
        ("@.kg > 7", [1]),
        ("@.kg != 8", [3]),
        ("@.zone", [1, 2, 3]),
        ("!@.kg", [3]),
        ("@.kg == null", []),
        ("@.zone == null", [3]),
        ("@.open == true", [1]),
        ("@.big == 9007199254740993", [3]),
        ("@.big == 9007199254740992", []),
        ("@.zone =~ /n/i", [1]),
        ("@.zone =~ /Sou/", []),
        ("@.zone =~ /(?<initial>S).*/", [2]),
        ("@.zone nin ['N']", [2, 3]),
        ('@.zone in ["N", "x.[y"]', [1]),
        ("@.zone contains 'out'", [2]),
        ("@.tags contains 'dry'", [1]),
        ("@.tags size 2", [1]),
        ("@.tags empty true", [2]),
        ("@.tags anyof ['dry']", [1]),
        ("@.tags noneof ['dry']", [2]),
        ("@.tags subsetof ['dry']", [2]),
        ("@.tags.length() >= 1", [1]),
        ("@.tags[?(@ == 'cold')]", [1]),
        ("@.no >= $.least", [2, 3]),
        ("@.no == 3 || @.no == 1 && @.kg == 0", [3]),
        ("!(@.no == 1 || @.no == 2) && @['no'] <= 3", [3]),
    ],
)
def test_a_filter_picks_members(test, numbers):
    assert compile_path(f"$.bins[?({test})].no")(DEPOT) == numbers


@pytest.mark.parametrize(
    "path",
    ["$.", "$.a[", "$.a[1.5]", "$[?(@.a = 1)]", "$[?(@.a == )]", "$[?(1)]", "$[?(@.a =~ /(/)]", "$.a b", "$.a.sum()"],
)
def test_a_bad_path_is_named(path):
    with pytest.raises(ValueError, match="bad JSONPath") as refusal:
        compile_path(path)
    assert repr(path) in str(refusal.value)
