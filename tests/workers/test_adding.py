"""`current().add` wherever a function runs."""

from dataclasses import dataclass

import fanfold


def test_items_that_a_function_adds_reach_the_run(anywhere):
    @dataclass
    class Node:
        number: int

    def visit(node):
        for child in (2 * node["number"], 2 * node["number"] + 1, 1):
            if child < 300:
                fanfold.current().add(Node(child))

    run = fanfold.each([{"number": 1}], visit, **anywhere)
    assert run.state == "success"
    assert sorted(row.item["number"] for row in run.results()) == list(range(1, 300))
