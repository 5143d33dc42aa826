"""Text that reads as a number or a boolean gives the right answer or an error, never a wrong one."""

import pytest
from templates.support import AT, compiled, render

from fanfold.errors import DataError
from fanfold.templates import Compiler

ROW = {"id": "7", "code": "007", "ten": "10", "nine": "9", "no": "No", "yes": "true", "zero": "0", "none": "", "n": 7}


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("id == 7", "| int"),
        ("7.0 != id", "| int"),
        ("code == 7", "| int"),
        ("n == '7'", "| int"),
        ("id in [1, 7]", "| int"),
        ("n not in ['7']", "| int"),
        ("id in {7: 'a'}", "| int"),
        ("id is eq 7", "| int"),
        ("[id] | select('in', [7]) | list", "| int"),
        ("ten > nine", "| int"),
        ("nine <= '18'", "| int"),
        ("ten + nine", "~"),
        ("yes == true", "| bool"),
        ("not no", "| bool"),
        ("1 if yes and zero else 2", "| bool"),
        ("[no] | select | list", "| bool"),
    ],
)
def test_an_answer_that_hangs_on_the_type_is_refused(expression, advice):
    with pytest.raises(DataError) as raised:
        render("{{ " + expression + " }}", **ROW)
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("id | int == 7", True),
        ("id == 8", False),
        ("id == '7'", True),
        ("id == code", False),
        ("id in [1, 2]", False),
        ("id in ['7']", True),
        ("nine > id", True),
        ("'2026-10-01' > '2026-09-30'", True),
        ("nine | string > '10'", True),
        ("[nine, ten, '9.5'] | sort", ["9", "9.5", "10"]),
        ("[nine, ten] | max", "10"),
        ("([{'n': ten}, {'n': nine}] | min(attribute='n')).n", "9"),
        ("[nine, ten, no] | sort", ["9", "10", "No"]),
        ("ten ~ nine", "109"),
        ("'0' + nine", "09"),
        ("no + nine", "No9"),
        ("none == false", False),
        ("not none", True),
        ("not no | bool", True),
        ("zero or 'unset'", "0"),
    ],
)
def test_any_other_is_given(expression, value):
    assert render("{{ " + expression + " }}", **ROW) == value


@pytest.mark.parametrize("condition", ["no", "{{ zero }}", "none or no"])
def test_a_condition_refuses_text_that_says_no(condition):
    with pytest.raises(DataError, match="any text is true"):
        Compiler().condition(condition, AT).render(ROW)
    with pytest.raises(DataError, match="any text is true"):
        render("{% if " + condition.strip("{}") + " %}x{% endif %}", **ROW)


def test_cents_are_not_lost_to_the_error_of_a_float():
    cents = compiled("{{ [(x | float * 100) | int, (x | float * 100) | round(0, 'ceil')] }}").render
    for number in range(-2000, 2000):
        assert cents({"x": f"{number / 100:.2f}"}) == [number, number]
    assert render("{{ [1.999 | int, '7.0' | int, '1e3' | int, '19.99' | float | int] }}") == [1, 7, 1000, 19]
    assert render("{{ [x | int, x | round(6, 'floor')] }}", x=1700000000.999999) == [1700000000, 1700000000.999999]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("{{ x | int }}", "'19.99' is not a whole number"),
        ("{{ x | int(0) }}", "'19.99' is not a whole number"),
        ("{{ 'nan' | float }}", "'nan' is not a number"),
        ("{{ '1e999' | float }}", "'1e999' is not a number"),
        ("{{ nan | int }}", "nan is not a number"),
    ],
)
def test_a_conversion_does_not_make_another_number_of_a_cell(source, error):
    with pytest.raises(DataError, match=error):
        render(source, x="19.99", nan=float("nan"))


def test_an_empty_cell_is_empty_in_a_format():
    assert render("{{ 'a%s' | format(x) }} {{ 'a%s' % x }} {{ 'a%s%s' % [x, 1] }}", x=None) == "a a a1"
