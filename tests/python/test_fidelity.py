"""What a function is given, and what its caller gets back, is what was there."""

import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal

import numpy
import pandas
import pyarrow
import pydantic
import pytest
from support import write

import fanfold


@dataclass
class Paid:
    id: str


@dataclass
class Declined:
    id: str


@dataclass
class Payment:
    cents: int


@dataclass(frozen=True, slots=True)
class Fee:
    cents: int

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents + 30)


@dataclass
class Refund(Payment):
    reason: str = ""


@dataclass
class Chargeback(Payment):
    pass


@dataclass
class Ledger:
    entries: list[Payment] = field(default_factory=list)


class Price(pydantic.BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def with_tax(cls, cents):
        return cents * 2


class Pet(pydantic.BaseModel):
    name: str


class Dog(Pet):
    born: dt.date


class Home(pydantic.BaseModel):
    pet: Pet


OBJECTS = [
    (Paid | Declined, Declined("a")),
    (Paid | Declined, Paid("a")),
    (dict[str, Paid | Declined | None], {"a": Declined("a"), "b": None}),
    (Payment, Refund(5, "late")),
    (Payment, Chargeback(5)),
    (Ledger, Ledger([Payment(1), Chargeback(2)])),
    (Fee, Fee(100)),
    (Price, Price(cents=100)),
    (Home, Home(pet=Dog(name="Rex", born=dt.date(2020, 1, 2)))),
]


@pytest.mark.parametrize(("annotation", "value"), OBJECTS, ids=repr)
def test_an_object_keeps_its_class_and_fields_as_an_item_through_a_step_and_as_a_result(annotation, value):
    seen = []

    @fanfold.step
    def look_up() -> annotation:
        return value

    def work(item: annotation) -> annotation:
        seen.extend([item, look_up()])
        return item

    async def work_on_batch(items: list[annotation]) -> list[annotation]:
        return items

    assert fanfold.each([value], work).values() == [value]
    assert seen == [value, value]
    assert fanfold.each(iter([value]), work_on_batch, batch=2, stream=True).values() == [value]


@pytest.mark.parametrize(("annotation", "value"), [(Payment, Payment(1)), (Pet, Pet(name="Rex"))], ids=repr)
def test_a_class_is_named_only_where_the_fields_do_not_tell(annotation, value):
    def work(item) -> annotation:
        return value

    assert "__class__" not in fanfold.each([1], work).to_pandas()


def test_a_row_is_made_by_the_class_and_cannot_name_another():
    def work(fee: Fee):
        return fee.cents

    first, second = fanfold.each([{"cents": 1}, {"cents": 1, "__class__": "Paid"}], work).results()
    assert first.result == 31
    assert "not Fee or an imported subclass" in second.error


@dataclass
class Customer:
    customer_id: str
    amount: Decimal = Decimal(0)
    since: dt.date | None = None
    note: str | None = None


class CustomerModel(pydantic.BaseModel, extra="forbid"):
    customer_id: str
    amount: Decimal = Decimal(0)


@pytest.mark.parametrize("kind", [Customer, CustomerModel])
def test_a_field_finds_its_column_as_a_template_does(kind):
    def work(row: kind):
        return [row.customer_id, row.amount]

    source = write("customers.csv", "Customer ID,Amount\n007,1.10\n")
    assert fanfold.each(source, work).values() == [["007", Decimal("1.10")]]


def describe(customer: Customer):
    return list(vars(customer).values())


def test_a_typed_cell_becomes_what_its_field_says():
    row = {"customer_id": [7.0], "amount": [19.99], "since": pandas.to_datetime(["2020-01-02"]), "note": [5]}
    assert fanfold.each(pandas.DataFrame(row), describe).values() == [["7", Decimal("19.99"), dt.date(2020, 1, 2), "5"]]


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ({"customer_id": None}, "customer_id: it is empty"),
        ({"customer_id": float("nan")}, "customer_id: it is empty"),
        ({"customer_id": 2.0**60}, "may have lost digits"),
        ({"amount": float("nan")}, "amount: it is empty"),
        ({"amount": "nan"}, "amount: it is empty"),
        ({"since": dt.datetime(2020, 1, 2, 3)}, "since: it has a time of day"),
    ],
    ids=str,
)
def test_a_cell_that_its_field_cannot_hold_fails_the_item(cells, error):
    [row] = fanfold.each([{"customer_id": "1"} | cells], describe).results()
    assert error in row.error


def one_row_changed():
    row = {"tags": []}
    for number in range(3):
        row["tags"][:] = [number]
        yield row


async def one_row_changed_async():
    for row in one_row_changed():
        yield row


@pytest.mark.parametrize(
    ("source", "options"),
    [(one_row_changed, {}), (one_row_changed, {"stream": True}), (one_row_changed_async, {"stream": True})],
)
def test_a_generator_may_change_an_item_that_it_has_given(source, options):
    assert fanfold.each(source(), lambda row: row["tags"][0], **options).values() == [0, 1, 2]


def test_and_so_may_that_of_a_nested_fanout():
    run = fanfold.each([1], lambda _: fanfold.each(one_row_changed(), lambda row: row["tags"][0]).values())
    assert run.values() == [[0, 1, 2]]


@pytest.mark.parametrize(
    "frame", [pandas.DataFrame([[1, 2]], columns=["a", "a"]), pyarrow.table([[1], [2]], names=["a", "a"])], ids=type
)
def test_a_frame_with_a_repeated_column_is_refused(frame):
    with pytest.raises(fanfold.FanfoldError, match="several columns named 'a'"):
        fanfold.each(frame, str)


def test_numpy_times_in_nanoseconds_are_times():
    days = numpy.array(["2020-01-02", "NaT"], "datetime64[ns]")
    assert fanfold.each(days, lambda day: day).values() == [dt.datetime(2020, 1, 2), None]
    assert fanfold.each([1], lambda _: days[:1] - days[:1]).values() == [[dt.timedelta(0)]]


def test_writing_out_a_default_is_the_same_call():
    calls, tries = [], iter([False, True])

    @fanfold.step
    def refund(order, note=None):
        calls.append(order)

    def work(order):
        return refund(order, note=None) if next(tries) else [refund(order), 1 / 0]

    assert fanfold.retry(fanfold.each([7], work)).state == "success"
    assert calls == [7]


def test_a_literal_field_chooses_the_class_of_a_row():
    @dataclass
    class Charge:
        kind: Literal["charge", 1]

    @dataclass
    class Credit:
        kind: Literal["credit"]

    def work(row: Charge | Credit):
        return [type(row).__name__, row.kind]

    rows = list(fanfold.each(write("rows.csv", "kind,id\ncredit,a\n1,b\ncerdit,c\n"), work).results())
    assert [row.result for row in rows] == [["Credit", "credit"], ["Charge", 1], None]
    assert "kind: it is not one of" in rows[2].error


def test_what_a_model_leaves_out_or_rewrites_is_not_stored():
    class Login(pydantic.BaseModel):
        password: str = pydantic.Field("", exclude=True)

    class Card(pydantic.BaseModel):
        number: Annotated[str, pydantic.PlainSerializer(lambda number: number[-2:])]

    def work(_) -> tuple[Login, Card]:
        return Login(password="hunter2"), Card(number="4242")

    assert next(fanfold.each([1], work).results()).result == [{}, {"number": "42"}]
