"""`/metrics`, as Prometheus' own parser reads it."""

import time

from prometheus_client.parser import text_string_to_metric_families
from support import wait_until, write

FETCH = """
    id: fetch
    triggers: [{cron: '@daily'}]
    steps: [{each: {range: 3}, concurrency: 1, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]
"""


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    return {
        (sample.name.removeprefix("fanfold_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_follow_a_run_from_its_start_to_its_retry(serve, server):
    server.reply("/0", lambda request: 404 if request.nth == 1 else 200)
    api, gate = serve(FETCH, runs=7), server.hold("/2")
    run = api.post("/api/workflows/fetch/runs").json()["run"]
    live = wait_until(lambda: (found := scrape(api)).get(("active_items", "success", "fetch")) and found)
    assert [live["active_items", state, "fetch"] for state in ("success", "failed", "pending")] == [1, 1, 1]
    assert (live["active_runs", "fetch"], live["max_runs",], live["http_responses_total", "202"]) == (1, 7, 1)
    assert 0 < live["next_firing_timestamp_seconds", "cron", "fetch"] - time.time() <= 86400

    gate.release()
    ended = wait_until(lambda: ("runs_total", "failed", "fetch") in (found := scrape(api)) and found)
    assert (ended["active_runs", "fetch"], ended["run_duration_seconds_count", "fetch"]) == (0, 1)
    assert [ended["items_total", state, "fetch"] for state in ("success", "failed")] == [2, 1]

    status = api.post(f"/api/runs/{run}/retry?wait=true").json()
    wait_until(lambda: scrape(api).get(("last_success_timestamp_seconds", "fetch")) == status["ended"])


def test_metrics_need_the_token_and_count_problems(serve):
    write("broken.yaml", "steps: [{sett: 1}]")
    api = serve()
    assert (api.anonymous.get("/metrics").status_code, scrape(api)["problems",]) == (401, 1)


def test_a_workflows_own_route_comes_first(serve):
    api = serve("triggers: [{webhook: /metrics, method: GET, wait: true}]\nsteps: [{set: 1}]\noutputs: {own: 1}")
    assert api.json("/metrics")["outputs"] == {"own": 1}
