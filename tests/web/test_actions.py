"""Buttons do what they say, and say why they cannot."""

import html
import re

import pytest
from llm.standin import completion
from support import write

import fanfold
from fanfold import api
from fanfold.journal.insight import Timing
from fanfold.web.queries import progress

PAY = """
    id: pay
    steps:
      - id: rows
        each: [{n: 0, bank: a}, {n: 1, bank: a}, {n: 2, bank: b}, {n: 3, bank: a}]
        concurrency: 1
        tolerate: 4
        steps:
          - {id: charge, http: "{{ env('SERVER') }}/charge/{{ item.n }}"}
          - {id: mail, http: "{{ env('SERVER') }}/mail/{{ item.n }}"}
      - {id: tell, http: "{{ env('SERVER') }}/told/{{ steps.rows.success }}"}
"""
ASK = """
    steps:
      - id: rows
        each: {range: 300}
        skip: "{{ item < 200 }}"
        concurrency: 1
        steps:
          - llm:
              prompt: "{{ item }}"
              url: "{{ env('SERVER') }}"
              max_tokens: 30
              price: {input: 10, output: 10}
              budget: $1
"""


def button(site, path, label):
    """Where the button posts to."""
    forms = re.findall(
        r'<form class="action"[^>]*action="(.*?)".*?<button[^>]*>(.*?)</button>', site.html(path), re.DOTALL
    )
    return next(html.unescape(address) for address, text in forms if text == label)


def press(site, path, label, **data):
    site.post(button(site, path, label), data=data).raise_for_status()
    return site.ended()


@pytest.fixture
def paid(site, flow, server):
    """The mails of 1, 2 and 3 have failed, and would go through now."""
    server.reply("/mail/[123]", lambda request: 404 if request.nth == 1 else 200)
    path = f"/runs/{flow(PAY).id}"
    server.before = len(server.paths)
    return path


def test_a_retry_says_how_many_items_and_steps_it_runs(site, paid):
    assert "Retry runs 3 items (up to 2 steps each)" in site.text(paid)


def test_a_filters_failed_items_go_on_from_where_they_failed(site, paid, server):
    address = button(site, f"{paid}/items?column=bank&is=a", "Retry 2 failed of these")
    site.post(address)
    assert [row.index for row in site.ended().results(failed=True)] == [2]
    assert server.paths[server.before :] == ["/mail/1", "/mail/3"]
    assert "so nothing was run" in site.post(address).text  # from a page that is out of date


def test_a_filters_items_run_again_from_their_start(site, paid, server):
    press(site, f"{paid}/items?state=success", "Run 1 again")
    assert server.paths[server.before :] == ["/charge/0", "/mail/0"]


@pytest.mark.parametrize(("label", "sent"), [("Run again", ["/told/2"]), ("Keep as it is", [])])
def test_a_stale_step_is_settled_without_the_failed_items(site, paid, server, label, sent):
    press(site, f"{paid}/items?column=bank&is=b", "Retry 1 failed of these")
    assert ("stale" in site.text("/"), paid in site.html("/", state="stale")) == (True, True)
    run = press(site, paid, label)
    assert (server.paths[server.before :], run.counts.failed, run.status()["stale"]) == (["/mail/2", *sent], 2, [])
    assert re.search(
        r"History start .* retry --step rows 1 chosen item .* retry --(downstream|keep-stale)", site.text(paid)
    )


def test_a_new_budget_has_the_unit_in_force_and_must_exceed_what_is_spent(site, flow, server):
    server.reply(".*", completion("fine"))
    path = f"/runs/{flow(ASK, budget='1000 tokens').id}"
    text = site.text(path)
    assert ("New budget tokens Resume" in text, "Cost 0.0100 of about 0.1000" in text) == (True, True)
    refused = site.post(f"{path}/resume", data={"budget": "900"})
    assert (refused.status_code, "is spent already" in refused.text) == (422, True)
    assert press(site, path, "Resume", budget="2000").status()["usage"]["tokens"] == 2000


def test_a_steps_own_budget_names_its_unit_too(site, flow, server):
    server.reply(".*", completion("fine"))
    path = f"/runs/{flow(ASK.replace('$1', '$0.005')).id}"
    assert "New budget in money Resume" in site.text(path)
    assert "is spent already" in site.post(f"{path}/resume", data={"budget": "0.001"}).text


def test_a_run_of_a_lambda_says_what_to_call(site):
    run = fanfold.each([0], lambda item: 1 / item)
    text = site.text(f"/runs/{run.id}")
    assert "exists only in the Python program" in text
    assert f'fanfold.retry("{run.id}", function=...)' in text
    assert " disabled>Retry 1 failed" in site.html(f"/runs/{run.id}")
    assert (site.post(f"/runs/{run.id}/retry").status_code, run.state) == (422, "failed")


@pytest.mark.parametrize(("variable", "read"), [("REGION", "env('REGION')"), ("FANFOLD_SECRET_KEY", "secret('key')")])
def test_a_missing_variable_or_secret_is_named_with_the_command(site, flow, monkeypatch, variable, read):
    monkeypatch.setenv(variable, "some-value")
    run = flow(f"""steps: [{{run: [test, -z, "x{{{{ {read} }}}}"]}}]""")
    assert "cannot work here" not in site.text(f"/runs/{run.id}")
    monkeypatch.delenv(variable)
    assert re.search(rf"cannot work here: .*{variable}.* fanfold retry {run.id}", site.text(f"/runs/{run.id}"))


def test_after_a_sample_one_button_runs_all_with_the_same_inputs_once(site):
    steps = "[{each: '{{ inputs.rows }}', steps: [{set: '{{ inputs.tag ~ item.a }}'}]}]"
    write("all.yaml", f"id: all\ninputs: {{rows: file, tag: string}}\nsteps: {steps}")
    site.offer("all")
    site.post("/workflows/all", data={"input.tag": "t", "sample": "1"}, files={"input.rows": ("r.csv", b"a\nx\ny\n")})
    sample = site.ended()
    address = button(site, f"/runs/{sample.id}", "Run all 2 items")
    assert site.post(address).url == site.post(address).url
    whole = site.ended()
    api.prune([sample])
    assert ([row.result for row in whole.results()], whole.inputs()["rows"].exists()) == (["tx", "ty"], True)


def test_a_sample_whose_secret_is_gone_is_not_run_with_a_mask_in_its_place(site, flow):
    run = flow("{inputs: {key: secret}, steps: [{each: [1, 2], steps: [{set: 1}]}]}", {"key": "swordfish"}, sample=1)
    assert "was given a secret" in site.text(f"/runs/{run.id}")
    assert (site.post(f"/runs/{run.id}/whole").status_code, len(api.runs())) == (422, 1)


def test_a_sample_of_a_pipe_cannot_be_run_whole(site, cli):
    run = cli.json("each", "-", "--sample", 1, "--", "true", "{{ item }}", stdin="a\nb\n")["run"]
    assert "its items came from a pipe" in site.text(f"/runs/{run}")
    assert (site.post(f"/runs/{run}/whole").status_code, len(api.runs())) == (422, 1)


def test_a_run_says_what_started_it_and_links_to_its_workflow(site, flow):
    write("hook.yaml", "id: hook\ntriggers: [{id: order, webhook: /order, wait: true}]\nsteps: [{set: 1}]")
    site.offer("hook")
    hooked, typed = f"/runs/{site.post('/order').json()['run']}", f"/runs/{flow('steps: [{set: 1}]').id}"
    assert ("by the trigger order" in site.text(hooked), "by a command" in site.text(typed)) == (True, True)
    assert site.link(hooked, "hook") == "/workflows/hook"
    for trigger, found in {"order": hooked, "(none)": typed}.items():
        assert re.findall(r'href="(/runs/[^"]+)"', site.html("/", trigger=trigger)) == [found]


def test_rates_leave_out_the_pause_before_a_resume(monkeypatch):
    """Ten items a second for two seconds, a pause of a minute, and one second more."""
    timings = [
        Timing(start + n / 10, start + (n + 1) / 10, 0) for start, count in ((0, 20), (62, 10)) for n in range(count)
    ]
    monkeypatch.setattr(progress.time, "time", lambda: 63)
    points, now = progress._points(timings, [-0.5, 61.5])
    assert (points[-1].at, progress._recent_rate(points, 30, now)) == pytest.approx((3, 10))


@pytest.mark.parametrize(("label", "sent"), [("Run it again", ["/upload", "/end"]), ("Keep its result", ["/end"])])
def test_an_item_that_failed_at_a_stale_step_offers_both_choices(site, flow, server, label, sent):
    server.reply("/end", lambda request: 404 if request.nth == 1 else 200)
    steps = ", ".join(f'''{{id: {name}, http: "{server.url}/{name}"}}''' for name in ("render", "upload", "end"))
    run = flow(text := f"steps: [{{each: [1], steps: [{steps}]}}]")
    write("flow.yaml", text.replace("/render", "/render2"))
    press(site, f"/runs/{run.id}", "Retry 1 failed")
    assert (press(site, f"/runs/{run.id}", label).state, server.paths[3:]) == ("success", ["/render2", *sent])
