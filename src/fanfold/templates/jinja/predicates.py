"""The tests that follow `is`."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from fanfold.templates.access import MISSING
from fanfold.templates.jinja.cells import COMPARISONS
from fanfold.templates.jinja.operators import remainder
from fanfold.templates.tree import Function
from fanfold.values import File, LazyList, to_text

_TESTS: dict[str, Callable[..., Any]] = {
    "defined": lambda value: value is not MISSING,
    "undefined": lambda value: value is MISSING,
    "none null": lambda value: value is None,
    "true": lambda value: value is True,
    "false": lambda value: value is False,
    "boolean": lambda value: isinstance(value, bool),
    "integer": lambda value: type(value) is int,
    "float": lambda value: isinstance(value, float),
    "number": lambda value: type(value) in (int, float, Decimal),
    "string": lambda value: isinstance(value, str),
    "mapping": lambda value: isinstance(value, Mapping),
    "sequence iterable": lambda value: isinstance(value, (str, list, Mapping, LazyList)),
    "file": lambda value: isinstance(value, File),
    "even": lambda value: remainder(value, 2) == 0,
    "odd": lambda value: remainder(value, 2) == 1,
    "divisibleby": lambda value, num: remainder(value, num) == 0,
    "lower": lambda value: to_text(value).islower(),
    "upper": lambda value: to_text(value).isupper(),
    "match": lambda value, pattern: re.match(pattern, to_text(value)) is not None,
    "search": lambda value, pattern: re.search(pattern, to_text(value)) is not None,
    "in": COMPARISONS["in"],
    "contains": lambda value, member: COMPARISONS["in"](member, value),
    "sameas": lambda value, other: value is other,
    "eq equalto ==": COMPARISONS["=="],
    "ne !=": COMPARISONS["!="],
    "lt lessthan <": COMPARISONS["<"],
    "le <=": COMPARISONS["<="],
    "gt greaterthan >": COMPARISONS[">"],
    "ge >=": COMPARISONS[">="],
}
TESTS = {name: Function(test) for names, test in _TESTS.items() for name in names.split()}
