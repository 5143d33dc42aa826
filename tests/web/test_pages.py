import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import wait_until, write

import fanfold
from fanfold import api
from fanfold.api.notebook import notebook_html
from fanfold.cli.summary import summary
from fanfold.journal import Catalogue
from fanfold.web.queries import scans

EXAMPLES = Path(__file__).parents[2] / "examples"
FETCH = """
id: fetch
steps:
  - id: before
    set: 1
  - id: rows
    each: {range: 12}
    concurrency: 2
    steps:
      - id: get
        http: "{{ env('SERVER') }}/{{ item }}"
        retry: 1
      - id: label
        set: "row {{ item }}"
  - id: after
    log: done
"""


def numbers(flow, count, fails="false", skip="false"):
    return flow(f"""
        id: numbers
        steps:
          - id: rows
            each: {{range: {count}}}
            skip: "{{{{ {skip} }}}}"
            steps:
              - id: check
                assert: "{{{{ not ({fails}) }}}}"
              - id: word
                set: "n{{{{ item }}}}x"
        """)


def test_an_empty_home_says_how_to_start(site):
    assert "No runs yet" in site.text("/")


def test_a_failed_run_shows_its_causes_and_where_each_step_stands(site, flow, server):
    server.reply("/[345]", 404)
    server.reply("/9", 410)
    path = f"/runs/{flow(FETCH).id}"
    assert re.search(r"Failures by cause 3 get HTTP 404 .* 1 get HTTP 410", site.text(path))
    states = {"before": "success", "rows": "failed", "get": "failed", "label": "success", "after": "pending"}
    assert site.steps(path) == states
    assert site.listed(site.link(path, "4")) == [3, 4, 5, 9]
    assert site.listed(f"{path}/items?cause=0") == [3, 4, 5]


def test_a_cause_is_retried_alone_and_only_while_it_exists(site, flow, server):
    server.reply("/3", 404)
    server.reply("/[789]", 410)
    run = flow(FETCH)
    first, second = re.findall(r'action="([^"]*retry\?cause=.*?)"', site.html(f"/runs/{run.id}"))
    server.reply(".*", 200)
    site.post(first).raise_for_status()
    assert [row.index for row in site.ended().results(failed=True)] == [3]
    assert "nothing was retried" in site.post(first).text
    site.post(second)
    assert site.ended().state == "success"


def test_a_live_run_shows_what_is_in_flight_and_is_cancelled_and_resumed(site, server):
    write("fetch.yaml", FETCH)
    site.offer("fetch")
    gate = server.hold(after=6)
    path = site.post("/workflows/fetch").url.path
    gate.wait(2)
    text = wait_until(lambda: "Running longest" in (text := site.text(path)) and text)
    assert "6 of 12 items ended" in text
    assert "Time left" in text
    assert site.steps(path)["rows"] == "running"
    assert site.listed(f"{path}/items?state=pending") == [6, 7, 8, 9, 10, 11]
    assert "Resume" in site.post(f"{path}/cancel").text
    gate.release()
    site.post(f"{path}/resume")
    assert site.ended().state == "success"


def test_the_map_tells_a_bad_stretch_from_scattered_failures(site, flow):
    run = numbers(flow, 50_000, fails="20000 <= item < 21000 or item == 777")
    shades = re.findall(r'<a class="(\w+)" tabindex', site.html(f"/runs/{run.id}"))
    expected = {7: "few", **dict.fromkeys(range(200, 210), "failed")}
    assert shades == [expected.get(cell, "success") for cell in range(500)]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("", range(260)),
        ("state=failed", range(0, 260, 2)),
        ("state=skipped", [5, 105, 205]),
        ("state=cancelled", []),
        ("q=N7", [7, 71, 73, 75, 77, 79]),
        ("state=failed&q=25", [250, 252, 254, 256, 258]),
    ],
)
def test_paging_meets_each_matching_item_once_in_both_directions(site, flow, query, wanted):
    first = f"/runs/{numbers(flow, 260, fails='item % 2 == 0', skip='item % 100 == 5').id}/items?{query}"
    path, forward, backward = first, [], []
    while path:
        forward, path = forward + site.listed(path), site.link(path, "Next")
    path = f"{first}&before=260"
    while path:
        backward, path = site.listed(path) + backward, site.link(path, "Previous")
    assert forward == backward == list(wanted)


def test_a_long_search_keeps_its_matches_and_counts_them_as_it_goes_on(site, flow, monkeypatch):
    monkeypatch.setattr(scans, "SEARCH_SECONDS", 0)
    path = f"/runs/{numbers(flow, 5000).id}/items?q=999x"
    assert "2 items so far 3,000 items still to look through" in site.text(path)
    assert site.listed(path) == [999, 1999, 2999, 3999]
    assert site.listed(path) == [999, 1999, 2999, 3999, 4999]
    assert ("5 items" in site.text(path), site.link(path, "Go on")) == (True, None)


def test_an_item_shows_its_input_attempts_outputs_and_log(site, flow, server):
    server.reply("/4", lambda request: 503 if request.nth == 1 else {"answer": "second time"})
    path = site.link(f"/runs/{flow(FETCH).id}/items", "#4")
    text = site.text(path)
    for part in ("2 attempts", "second time", "attempt 1 failed", "Result Download row 4"):
        assert part in text
    assert site.steps(path) == {"get": "success", "label": "success"}


def test_a_long_output_is_cut_and_can_be_downloaded_whole(site, flow):
    path = f"/runs/{flow('{id: long, steps: [{id: count, run: [seq, 50000]}]}').id}"
    assert (r"1\n2\n3" in site.text(path), "25000" in site.text(path)) == (True, False)
    assert site.get(site.link(path, "Download all of it")).json()["stdout"].endswith("49999\n50000\n")


def test_a_workflow_that_calls_itself_without_end_has_a_page(site, flow):
    run = flow("{id: flow, steps: [{id: again, call: flow}]}")
    assert site.steps(f"/runs/{run.id}") == {"again": "failed"}


def test_an_item_leads_down_through_calls_into_inner_fanouts_and_back(site, flow):
    write(
        "child.yaml",
        """
        id: child
        inputs: {n: int}
        steps:
          - id: inner
            each: {range: 3}
            steps:
              - {id: say, log: "at {{ inputs.n }}/{{ item }}"}
              - {id: check, assert: "{{ inputs.n * item < 2 }}"}
              - {id: never, set: 1}
        """,
    )
    run = flow("""
        id: parent
        steps:
          - id: outer
            each: {range: 2}
            steps:
              - {id: sub, call: child, inputs: {n: "{{ item }}"}}
        """)
    outer = site.link(f"/runs/{run.id}/items", "#1")
    assert site.steps(outer).items() >= {"sub": "failed", "inner": "failed", "check": "failed"}.items()
    inner = site.link(site.link(outer, "3 items"), "#2")
    assert site.steps(inner) == {"say": "success", "check": "failed", "never": "pending"}
    assert re.findall(r"at \d/\d", site.text(inner)) == ["at 1/2"]
    assert site.link(inner, "outer #1") == outer


def test_the_diagram_follows_branches_conditions_passes_and_tolerated_failures(site, flow):
    run = flow("""
        id: shapes
        steps:
          - {id: maybe, when: "{{ false }}", log: never}
          - {id: choose, if: "{{ true }}", then: [{id: taken, set: 1}], else: [{id: left, set: 2}]}
          - {id: loop, repeat: 4, steps: [{id: turn, set: 1}]}
          - {id: some, each: [1, 0], tolerate: 1, steps: [{id: check, assert: "{{ item == 1 }}"}]}
          - {id: both, parallel: [{id: good, set: 1}, {id: bad, assert: "{{ false }}"}]}
          - {id: last, set: 1}
        """)
    by_state = {
        "success": "choose taken loop turn good",
        "skipped": "maybe left",
        "warning": "some",
        "failed": "check both bad",
        "pending": "last",
    }
    assert site.steps(f"/runs/{run.id}") == {id: state for state, ids in by_state.items() for id in ids.split()}
    assert "pass 4" in site.text(f"/runs/{run.id}")


def test_a_row_of_a_split_batch_shows_the_try_that_settled_it(site, flow):
    run = flow("""
        id: load
        steps:
          - id: rows
            each: {range: 8}
            batch: {rows: 4}
            split_failed: true
            steps: [{id: put, run: "test {{ 1 if 6 in item else 0 }} = 0"}]
        """)
    states = [site.steps(site.link(f"/runs/{run.id}/items", f"#{index}"))["put"] for index in range(8)]
    assert states == ["failed" if index == 6 else "success" for index in range(8)]


@pytest.mark.parametrize(
    ("file", "steps"),
    [
        ("kestra/restock.yaml", {"rows", "articles", "shortfall", "units"}),
        ("eccenca/inspect.yaml", {"pumps", "report"}),
    ],
)
def test_other_formats_show_the_authors_steps_and_none_of_their_own(site, file, steps):
    path = f"/runs/{fanfold.run(EXAMPLES / file).id}"
    assert site.steps(path).keys() >= steps
    assert not [name for name in site.steps(path) if ":" in name]
    assert "success" in site.steps(site.link(f"{path}/items", "#0")).values()


def test_showing_a_run_imports_none_of_its_code(site, cli):
    write("marks.py", "open('imported', 'w').close()\ndef work(item): return item\n")
    write("elsewhere/flow.txt", "{id: code, steps: [{id: r, each: [1], steps: [{id: w, python: '../marks.py:work'}]}]}")
    run = cli.json("run", "elsewhere/flow.txt", "--from", "native")["run"]
    Path("imported").unlink()
    assert site.steps(f"/runs/{run}") == {"r": "success", "w": "success"}
    assert not Path("imported").exists()


def test_a_form_starts_a_workflow_with_typed_inputs_and_keeps_them_if_refused(site):
    write(
        "form.yaml",
        """
        id: form
        inputs: {rows: file, times: {type: int, default: 2}, note: string}
        steps: [{id: r, each: "{{ inputs.rows }}", steps: [{id: s, set: "{{ item.a ~ inputs.times }}"}]}]
        outputs: {all: "{{ steps.r.results }}", note: "{{ inputs.note }}"}
        """,
    )
    site.offer("form")
    path, files = site.link("/", "Start").removesuffix("#start"), {"input.rows": ("rows.csv", b"a\nx\n")}
    assert re.findall(r'name="input\.(\w+)"', site.html(path)) == ["rows", "times", "note"]
    refused = site.post(path, data={"input.times": "many", "input.note": "kept"}, files=files)
    assert (refused.status_code, 'value="kept"' in refused.text, api.runs()) == (422, True, [])
    site.post(path, data={"input.times": "", "input.note": "@form.yaml"}, files=files)
    assert site.ended().outputs == {"all": ["x2"], "note": "@form.yaml"}


def test_results_download_with_the_cookie(site, flow):
    path = f"/runs/{numbers(flow, 2).id}"
    assert "n1x" in site.html(site.link(path, "csv"))


def test_a_pruned_run_and_bad_addresses_get_a_page_that_says_why(site, flow):
    run = numbers(flow, 2)
    item = site.link(f"/runs/{run.id}/items", "#1")
    for path, status, words in [
        (f"{item}5", 404, "has 2 items"),
        (f"/runs/{run.id}/fanouts/99", 404, "no such fan-out"),
        (f"/runs/{run.id}/items?state=odd", 422, "The states are"),
        (f"/runs/{run.id}/items?start=-1", 422, "start"),
        ("/nowhere", 404, "no page at /nowhere"),
    ]:
        reply = site.get(path)
        assert (reply.status_code, words in reply.text, "All runs" in reply.text) == (status, True, True), path
    api.prune([run])
    assert "may have been pruned" in site.get(item).text


def test_a_notebook_shows_counts_causes_and_the_first_rows(home):
    run = fanfold.each([{"name": "<i>", "n": n} for n in range(30)], lambda item: {"n": 6 // item["n"]})
    html = notebook_html(run)
    assert "<th>index</th><th>name</th><th>n</th><th>result.n</th><th>state</th>" in html
    assert "<td>2</td><td>&lt;i&gt;</td><td>2</td><td>3</td><td>success</td>" in html
    assert "ZeroDivisionError" in html
    assert "The first 10 of 30 items" in html


def test_a_notebook_masks_the_credentials_of_a_source(home):
    def log_in(user):
        if user["n"] in (1, 25):
            raise (ValueError if user["n"] == 1 else OSError)(f"no login with {user['password']}")
        return f"sent {user['password']}"

    users = [{"n": n, "password": f"hunter2-{n}", "url": "https://bob:hunter2@example.com"} for n in range(30)]
    html = notebook_html(fanfold.each(users, log_in))
    assert "hunter2" not in html
    assert "<td>sent ***</td>" in html and "OSError: no login with ***" in html


def test_the_causes_of_tolerated_inner_failures_are_named(site, flow, server):
    server.reply("/b", 404)
    server.reply("/c", 400)
    get = f"{{http: '{server.url}/{{{{ item }}}}'}}"
    inner = f"{{id: lines, each: '{{{{ item }}}}', tolerate: 2, steps: [{get}]}}"
    run = flow(f"steps: [{{id: orders, each: [[a], [b, c], [a, b], [b, b, b]], steps: [{inner}]}}]")

    def tolerated():
        return [(cause["status"], cause["count"]) for cause in run.status()["fanouts"][0]["tolerated"]]

    assert tolerated() == [(404, 2), (400, 1)]
    assert "tolerated 2 inner items at http: HTTP 404" in summary(run.status())
    assert "HTTP 400" in site.text(f"/runs/{run.id}").partition("Tolerated inside")[2].partition("Slowest")[0]
    server.reply("/b", 200)
    fanfold.retry(where="true")
    assert tolerated() == [(400, 1)]
    settled = flow(f"steps: [{{each: [[c]], steps: [{inner}]}}]")
    assert (settled.state, "Retry" in site.text(f"/runs/{settled.id}")) == ("warning", False)


def test_cache_hits_are_counted(site, flow, server):
    run = flow(f"steps: [{{each: [1, 2, 3], concurrency: 1, steps: [{{http: '{server.url}/same', cache: true}}]}}]")
    assert ("2 cache hits" in site.text(f"/runs/{run.id}"), len(server.requests)) == (True, 1)


def test_a_run_that_the_release_stored_has_its_pages(site, home):
    stored = Path(__file__).parents[1] / "stored/1/runs"
    shutil.copytree(stored, home / "runs", dirs_exist_ok=True)
    run = next(stored.iterdir()).name
    Catalogue().add(run, "stored", "")
    for page in ("", "/items", "/items?count=1", "/logs", "/report"):
        assert run in site.text(f"/runs/{run}{page}")
    assert "Input" in site.text(site.link(f"/runs/{run}/items", "#0"))


def test_items_that_wait_for_their_keys_limit_are_counted(site, server):
    write(
        "keyed.yaml",
        f"id: keyed\nsteps: [{{each: [a, a, a], per: item, per_concurrency: 1, steps: [{{http: '{server.url}'}}]}}]",
    )
    site.offer("keyed")
    gate = server.hold()
    path = site.post("/workflows/keyed").url.path
    wait_until(lambda: "Pending 3 Limited by key 2" in site.text(path))
    gate.release()
    site.ended()
    assert "Limited by key" not in site.text(path)


def test_an_outage_is_shown_while_the_run_waits_for_it(site, server):
    server.reply("/[1-9]", 503)
    url = server.url + "/{{ item }}"
    write("down.yaml", f"id: down\nsteps: [{{each: {{range: 10}}, concurrency: 1, steps: [{{http: '{url}'}}]}}]")
    site.offer("down")
    path = site.post("/workflows/down").url.path
    text = wait_until(lambda: "Waiting out an outage" in (text := site.text(path)) and text)
    assert (f"{server.url} has been down since" in text, "Time left" in text) == (True, False)
    site.post(f"{path}/cancel")
    assert "Waiting out" not in site.text(path)


def test_a_total_that_grows_has_no_percentage_until_its_input_ends(site, cli):
    running = cli.start("each", "-", "--stream", "--", "true", "{{ item }}", stdin=subprocess.PIPE)
    running.send(b"a\n")
    path = f"/runs/{wait_until(api.runs)[0]['run']}"
    wait_until(lambda: "1 of 1 items ended more may come" in site.text(path))
    assert (site.steps(path)["each"], "1 so far" in site.text("/")) == ("running", True)
    running.send(b"b\n")
    wait_until(lambda: "2 of 2 items ended more may come" in site.text(path))
    running.kill()
    text = site.text(path)
    assert ("its input has not ended" in text, "The rest needs its input" in text, "100%" in text) == (
        True,
        True,
        False,
    )


def test_items_that_a_crawl_has_found_are_counted(site, flow):
    run = flow("steps: [{each: [1], more: '[result + 1] if result < 3 else []', steps: [{set: '{{ item }}'}]}]")
    assert "3 of 3 items ended · 2 found on the way 100%" in site.text(f"/runs/{run.id}")
