"""`more` and `current().add`: items that add items."""

from contextlib import suppress

import pytest
from support import counts, crash, lines, write

import fanfold
from fanfold.errors import FanfoldError
from fanfold.journal import digest_set

CRAWL = """
steps:
  - id: crawl
    each: ["1"]
    more: result.json.links
    %s
    steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]
"""

ADDING = """
    import fanfold

    def visit(number):
        with open("calls", "a") as calls:
            print(number, file=calls)
        for child in (2 * number, 2 * number + 1, 1):
            if child < 8:
                fanfold.current().add(child)
        return -number
"""


@pytest.fixture
def site(server):
    """Twenty pages, with cycles."""
    links = lambda page: [str(other) for other in (2 * page, 2 * page + 1, page - 1, page) if 0 < other <= 20]  # noqa: E731
    server.reply(r"/\d+", lambda request: {"links": links(int(request.path[1:]))})
    return server


def items(run):
    return [row.item for row in run.results()]


@pytest.mark.parametrize("option", ["concurrency: 4", "waves: true", "per: item | length\n    per_concurrency: 1"])
def test_each_page_runs_once(flow, site, monkeypatch, option):
    monkeypatch.setattr(digest_set, "IN_MEMORY", 3)
    run = flow(CRAWL % option)
    (fanout,) = run.status()["fanouts"]
    assert (run.state, fanout["closed"], fanout["found"]) == ("success", True, 19)
    assert sorted(site.paths) == sorted(f"/{page}" for page in range(1, 21))


def test_an_item_is_known_by_its_key_and_else_by_its_content_in_any_order(flow):
    text = "steps: [{each: [{a: 1, b: 2}], more: \"[{'b': 2, 'a': 1}, {'a': 1, 'b': 3}]\", %s steps: [{set: 1}]}]"
    assert items(flow(text % "")) == [{"a": 1, "b": 2}, {"a": 1, "b": 3}]
    assert items(flow(text % "key: item.a,")) == [{"a": 1, "b": 2}]


def test_a_failed_item_adds_its_own_when_it_is_retried(flow, site):
    site.reply("/2", lambda request: 404 if request.nth == 1 else {"links": ["100"]})
    site.reply("/100", {"links": None})
    run = flow(CRAWL % "concurrency: 1")
    assert (run.counts.failed, "100" in items(run)) == (1, False)
    assert (fanfold.retry(run).state, items(run)[-1], site.repeated()) == ("success", "100", {"/2"})


def test_more_that_is_no_list_fails_its_item(flow):
    run = flow("steps: [{each: [a], more: result, steps: [{set: text}]}]")
    assert "'more' must give a list of items, not text" in run.error


def test_max_items_stops_a_runaway_and_can_be_raised(flow, site):
    with suppress(FanfoldError):
        flow(CRAWL % "max_items: 10")
    status = fanfold.get().status()
    assert (status["state"], status["fanouts"][0]["total"] <= 10) == ("interrupted", True)
    assert "more than max_items, 10" in status["halt"]["message"]
    write("flow.yaml", CRAWL % "max_items: 20")
    assert (fanfold.resume(update=True).counts.success, len(site.paths)) == (20, 20)


def test_a_sample_of_a_crawl_ends(flow, site):
    run = flow(CRAWL % "", sample=4)
    assert (len(site.paths), run.status()["sample"][0]["of_is"]) == (4, "minimum")


def test_reuse_adds_what_the_earlier_run_found(flow, site):
    flow(CRAWL % "reuse: true")
    run = flow(CRAWL % "reuse: true")
    assert (run.counts.skipped, len(site.paths)) == (20, 20)
    assert all(row.result["status"] == 200 for row in run.results())


@pytest.mark.parametrize(("of_each", "of_step"), [("reuse: true,", ""), ("", ", cache: true")])
def test_what_a_function_added_is_kept_with_its_result(flow, of_each, of_step):
    write("adding.py", ADDING)
    for _ in range(2):
        run = flow(f"steps: [{{each: [1], {of_each} steps: [{{python: 'adding.py:visit'{of_step}}}]}}]")
        assert sorted((row.item, row.result) for row in run.results()) == [(n, -n) for n in range(1, 8)]
    assert len(lines("calls")) == 7


def test_a_replayed_function_adds_its_items_again(cli, server):
    write("adding.py", ADDING)
    write("flow.yaml", "steps: [{each: [1], steps: [{python: 'adding.py:visit'}, {http: \"{{ env('SERVER') }}\"}]}]")
    gate = server.hold()
    crash(cli.start("run", "flow.yaml"), gate)
    assert counts(cli.json("resume")) == {"success": 7}
    assert sorted(lines("calls")) == list("1234567")


def test_a_replayed_step_of_a_function_adds_its_items_again(home):
    calls = []

    @fanfold.step
    def look(item):
        calls.append(item)
        fanfold.current().add("found")

    def visit(item):
        look(item)
        assert fanfold.current().attempt == 2

    assert items(fanfold.each(["seed"], visit, retry=1)) == calls == ["seed", "found"]


def test_an_attempt_that_fails_adds_nothing(home):
    def visit(item):
        if item == "seed":
            fanfold.current().add(f"of attempt {fanfold.current().attempt}")
            assert fanfold.current().attempt == 2

    assert items(fanfold.each(["seed"], visit, retry=1)) == ["seed", "of attempt 2"]


def test_inner_fan_outs_grow_apart_from_each_other_and_from_their_source(flow):
    run = flow("""
        steps:
          - {id: seeds, each: [1], steps: [{set: 1}]}
          - id: outer
            each: [3, 5]
            as: most
            steps:
              - id: inner
                each: "{{ steps.seeds.results }}"
                more: "[item + 1] if item < most else []"
                steps: [{set: "{{ item }}"}]
              - set: "{{ steps.inner.results | list }}"
    """)
    assert [row.result for row in run.results()] == [[1, 2, 3], [1, 2, 3, 4, 5]]


def test_a_stream_that_also_finds_items_is_read_again(flow):
    text = "steps: [{each: a.jsonl, stream: true, more: '[item + 100] if item < 9 else []', steps: [{sleep: 0}]}]"
    write("a.jsonl", "1\n2\n{\n")
    run = flow(text)
    for content in ("1\n2\n3\n{\n", "1\n2\n3\n4\n"):
        write("a.jsonl", content)
        fanfold.retry(run)
    assert (run.state, items(run)) == ("success", [1, 2, 101, 102, 3, 103, 4, 104])


def test_add_needs_a_fan_out_of_single_items(flow):
    write("adding.py", ADDING)
    assert "this step is in none" in flow("steps: [{python: {function: 'adding.py:visit', args: [1]}}]").error
    assert "has 'batch'" in fanfold.each([1], lambda rows: fanfold.current().add(2), batch=2).error


@pytest.mark.parametrize("option", ["stream", "reuse"])
def test_keys_that_differ_only_in_bytes_that_are_not_utf8_are_different(option):
    names = ["caf\udce9", "caf\udce8"]
    for name in names:
        write(f"files/{name}", "")
    run = fanfold.each("files/*", lambda file: ascii(file.name), key="item.name", **{option: True})
    assert sorted(run.values()) == sorted(map(ascii, names))
