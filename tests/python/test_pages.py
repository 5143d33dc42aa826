"""A function's steps on the pages of its run."""

from web.conftest import site  # noqa: F401

import fanfold


@fanfold.step
def fetch(name):
    return f"text of {name}"


@fanfold.step
def invert(number):
    return 1 / number


def condense(number):
    return invert(number)


def test_an_items_page_shows_its_steps_and_leads_to_its_inner_items(site):  # noqa: F811
    run = fanfold.each(["a"], lambda name: (fetch(name), fanfold.each([1, 0], condense).values()))
    with run.reader() as reader:
        [outer] = reader.outermost_fanouts()
        inner = reader.fanout_at(next(line.address for line in run.logs()).partition("[1]")[0])
    item, inner_item = f"/runs/{run.id}/items/{outer.id}/0", f"/runs/{run.id}/items/{inner.id}/1"
    assert site.steps(item) == {"python": "failed", "fetch": "success", "condense": "failed"}
    assert "text of a" in site.text(item)
    assert f"/{inner.id}" in site.html(item)
    assert site.steps(inner_item) == {"python": "failed", "invert": "failed"}
    assert "ZeroDivisionError" in site.text(inner_item)
