"""Typed items and results, and data frames in and out."""

import datetime as dt
import enum
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest
from support import read_csv, write

import fanfold

pytestmark = pytest.mark.usefixtures("home")


class Plan(enum.Enum):
    TEAM = "team"


@dataclass
class Account:
    id: int
    plan: Plan
    renewed: dt.date | None
    tags: list[str] = field(default_factory=list)


class Point(NamedTuple):
    x: int
    y: int


class Bill(pydantic.BaseModel):
    account: int = pydantic.Field(alias="accountId")
    amount: Decimal


def bill(account: Account) -> Bill:
    assert account in (Account(1, Plan.TEAM, dt.date(2024, 1, 2)), Account(2, Plan.TEAM, None))
    return Bill(accountId=account.id, amount=Decimal("1.10"))


@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_a_row_becomes_the_argument_and_a_result_becomes_the_return_type(options):
    write("accounts.csv", "id,plan,renewed,other\n1,team,2024-01-02,x\n2,team,,y\n")
    run = fanfold.each("accounts.csv", bill, **options)
    assert run.values() == [Bill(accountId=id, amount=Decimal("1.10")) for id in (1, 2)]
    assert next(run.results()).result == {"account": 1, "amount": Decimal("1.10")}


def test_a_row_that_does_not_fit_fails_its_item_and_names_the_field():
    [row] = fanfold.each([{"id": "one", "plan": "team", "renewed": None}], bill)
    assert "Account" in row.error
    assert "id: " in row.error


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (tuple[int, Path], (1, Path("a"))),
        (set[int], {1, 2}),
        (dict[str, Point], {"a": Point(1, 2)}),
        (Point | Account | None, Account(1, Plan.TEAM, None)),
        (Point | str, "text"),
        (list[Point | None], [None, Point(1, 2)]),
        ("Point", Point(1, 2)),
        (int, "a plain type is left as it is stored"),
    ],
)
def test_values_go_in_and_come_out_as_annotated(kind, value):
    def same(item):
        assert (type(item), item) == (type(value), value)
        return item

    same.__annotations__ = {"item": kind, "return": kind}
    [result] = fanfold.each([value], same).values()
    assert (type(result), result) == (type(value), value)


def test_arrays_keep_their_element_type_and_a_series_its_labels():
    def embed(n) -> numpy.ndarray:
        return numpy.full(3, n, dtype="float32")

    def describe(n) -> pandas.Series:
        return pandas.Series({"low": n, "high": n + 1})

    run = fanfold.each([1, 2], embed)
    assert run.values()[1].dtype == run.to_pandas()["result"][1].dtype == "float32"
    assert run.to_arrow()["result"].type == pyarrow.list_(pyarrow.float32())
    assert run.to_polars()["result"].dtype == polars.List(polars.Float32)
    run.save("vectors.parquet")
    assert polars.read_parquet("vectors.parquet")["result"].dtype == polars.List(polars.Float32)
    run = fanfold.each([1], describe)
    assert run.values()[0].to_dict() == {"low": 1, "high": 2}
    assert list(run.to_pandas()) == ["item", "low", "high", "state", "error"]


@pytest.mark.parametrize("options", [{}, {"split_failed": True}])
def test_a_batch_gives_a_value_for_each_row(options):
    def points(numbers: list[int]) -> list[Point]:
        return [Point(n, n) for n in numbers]

    assert fanfold.each(range(3), points, batch=2, **options).values() == [Point(n, n) for n in range(3)]
    with pytest.raises(fanfold.Failure, match="1 results for 2 rows"):
        fanfold.each(range(2), lambda numbers: [0], batch=2, **options).values()


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda n: 1 / n, {}, "1 of 2 items failed. Item 0: ZeroDivisionError"),
        (lambda n: 1 / n, {"tolerate": 1}, "1 of 2 items failed"),
        (str, {"skip": "item == 0"}, "1 of 2 items were skipped"),
        (len, {"batch": 2}, "did not give a list"),
    ],
)
def test_values_raises_if_an_item_has_none(function, options, message):
    with pytest.raises(fanfold.Failure, match=message):
        fanfold.each([0, 1], function, **options).values()


def test_raise_for_failures_shows_where_the_first_was_raised():
    assert fanfold.each([1], str).raise_for_failures() is None
    with pytest.raises(fanfold.Failure) as raised:
        fanfold.each([0], lambda n: 1 / n).raise_for_failures()
    assert "lambda n: 1 / n" in raised.value.__notes__[0]


def test_reused_items_have_values_and_are_called_reused(capsys):
    for _ in range(2):
        run = fanfold.each([1, 2], str, reuse=True)
    assert run.values() == ["1", "2"]
    assert "2 reused" in repr(run)
    assert "reused" in capsys.readouterr().err.lower()


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_any_frame_goes_in_and_each_kind_comes_out_with_the_columns_of_a_saved_table(make):
    def work(row):
        return {
            "big": 2**60 + 1 // row["n"],
            "n": "again",
            "mixed": [1, "a"][row["n"] - 1],
            "nested": {"a": [row["n"]]},
        }

    run = fanfold.each(make({"n": [1, 2, 0], "day": [dt.date(2024, 1, 2)] * 3}), work)
    run.save("saved.csv")
    as_pandas, as_polars, as_arrow = run.to_pandas(), run.to_polars(), run.to_arrow()
    assert list(as_pandas) == as_polars.columns == as_arrow.column_names == list(read_csv("saved.csv")[0])
    assert as_polars.to_dicts() == as_arrow.to_pylist()
    assert as_polars["big"].to_list() == [2**60 + 1, 2**60, None]
    assert (as_polars["mixed"].to_list(), list(as_pandas["mixed"])) == (["1", "a", None], [1, "a", None])
    assert (as_pandas["big"][0], list(as_pandas["state"])) == (2**60 + 1, ["success", "success", "failed"])


@pytest.mark.parametrize(
    "index",
    [
        pandas.Index([7, 3]),
        pandas.Index(["a", "a"], name="id"),
        pandas.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["x", None]),
        pandas.DatetimeIndex(["2024-01-02", "2024-01-03"]),
    ],
)
def test_a_pandas_frame_keeps_its_index_also_in_another_process(index):
    run = fanfold.each(pandas.DataFrame({"n": [1, 2]}, index=index), lambda row: row["n"] * 2)
    for frame in (run.to_pandas(), fanfold.get(run.id).to_pandas()):
        assert (frame.index.equals(index), frame.index.names) == (True, index.names)
        assert frame.to_dict("list") == {"n": [1, 2], "result": [2, 4], "state": ["success"] * 2, "error": [None] * 2}


def test_no_items_give_empty_frames():
    run = fanfold.each([], str)
    assert (run.values(), len(run.to_pandas()), len(run.to_polars()), len(run.to_arrow())) == ([], 0, 0, 0)


class Article(pydantic.BaseModel):
    title: str | None
    pages: int | None


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_a_missing_text_of_pandas_is_none(dtype):
    frame = pandas.DataFrame({"title": pandas.Series(["a", numpy.nan], dtype=dtype), "score": [numpy.nan, 1.5]})
    run = fanfold.each(frame, lambda row: f"{row['title']} {row['score']}")
    assert run.values() == ["a nan", "None 1.5"]


def test_an_empty_cell_fits_an_optional_field_of_a_model_and_a_misfit_names_its_field():
    def read(article: Article):
        return [article.title, article.pages]

    frame = pandas.DataFrame({"title": ["a", None], "pages": [3, None]})
    assert fanfold.each(frame, read).values() == [["a", 3], [None, None]]
    empty, wrong = fanfold.each(write("articles.csv", "title,pages\na,\nb,many\n"), read).results()
    assert empty.result == ["a", None]
    assert wrong.error.startswith("the value does not fit Article: pages: Input should be a valid integer")


def test_a_frame_comes_back_with_its_time_zone_and_its_categories():
    times = pandas.to_datetime(["2020-01-01 12:00", "2020-07-01 12:00", None]).tz_localize("Europe/Paris")
    sizes = pandas.Categorical(["S", "L", None], ["S", "M", "L"], ordered=True)
    frame = pandas.DataFrame({"time": times, "size": sizes}, index=[5, 5, 2])
    pandas.testing.assert_frame_equal(fanfold.each(frame, len).to_pandas()[["time", "size"]], frame)


def by_size(rows):
    return pandas.DataFrame(rows).sort_values("size")


async def by_size_async(rows):
    return by_size(rows)


@pytest.mark.parametrize("function", [by_size, by_size_async])
def test_a_batchs_frame_that_was_reordered_is_refused(function):
    run = fanfold.each([{"size": size} for size in (1, 2, 4, 3)], function, batch=2)
    in_order, reordered = run.results()
    assert (in_order.result, "sort_index()" in reordered.error) == ([{"size": 1}, {"size": 2}], True)


def test_a_lazy_frame_is_refused_with_what_to_do(home):
    with pytest.raises(fanfold.UsageError, match=r"frame\.collect\(\)"):
        fanfold.each(polars.DataFrame({"a": [1]}).lazy(), dict)
