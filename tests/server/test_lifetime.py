"""Starting, reloading, pruning and stopping."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import counts, crash, files_holding, wait_until, write

import fanfold
from fanfold.errors import UsageError
from fanfold.server.service import Limits

HELLO = """
    id: NAME
    triggers: [{webhook: /NAME, wait: true}]
    steps: [{id: say, set: first}]
    outputs: {said: "{{ steps.say }}"}
"""
WORK = """
    id: work
    triggers: [{id: later, webhook: /later}, {id: now, webhook: /now, wait: true}]
    steps:
      - id: rows
        each: {range: 6}
        concurrency: 2
        steps: [{id: get, http: "{{ env('SERVER') }}/{{ trigger.id }}/{{ item }}"}]
"""


def hello(name):
    return HELLO.replace("NAME", name)


def said(api, path):
    return api.post(path).json().get("outputs", {}).get("said")


def problems(api):
    return api.json("/api/workflows")["problems"]


def test_edited_new_and_removed_files_are_picked_up(serve):
    api = serve(hello("a"))
    write("flow.yaml", hello("a").replace("first", "second"))
    wait_until(lambda: said(api, "/a") == "second")
    write("more/b.yaml", hello("b"))
    wait_until(lambda: said(api, "/b") == "first")
    os.remove("flow.yaml")
    wait_until(lambda: api.post("/a").status_code == 404)


def test_an_edit_of_a_called_workflow_is_picked_up(serve):
    write("part.yaml", "id: part\nsteps: [{id: x, set: 1}]\noutputs: {word: old}")
    api = serve(hello("a").replace("set: first", "call: part"), path="flow.yaml")
    write("part.yaml", "id: part\nsteps: [{id: x, set: 1}]\noutputs: {word: new}")
    wait_until(lambda: said(api, "/a") == {"word": "new"})


def test_a_broken_file_is_reported_and_the_others_go_on(serve):
    api = serve(hello("a"), hello("b").replace("set:", "sett:"), hello("a"))
    assert "flow2.yaml:3" in problems(api)["flow2.yaml"]
    assert "has the name 'a' already" in problems(api)["flow3.yaml"]
    write("flow2.yaml", hello("b"))
    write("flow.yaml", "steps: [")
    wait_until(lambda: problems(api).keys() == {"flow.yaml", "flow3.yaml"})
    assert [said(api, path) for path in ("/a", "/b")] == ["first", "first"]


def test_an_upload_is_never_served_even_if_the_home_is_in_the_served_folder(serve, monkeypatch):
    monkeypatch.setenv("FANFOLD_HOME", "state")
    api = serve(hello("a"))
    api.post("/a", files={"f": ("sent.yaml", hello("sent").replace("\n    ", "\n"))}).raise_for_status()
    write("b.yaml", hello("b"))
    wait_until(lambda: said(api, "/b"))
    assert [each["name"] for each in api.json("/api/workflows")["workflows"]] == ["a", "b"]


def test_only_old_served_runs_are_pruned_and_successes_push_out_no_failure(serve, home):
    api = serve(hello("a"), hello("b").replace("set: first", "assert: false"), keep_runs=2)
    kept = [fanfold.run("flow.yaml").id, api.post("/b").json()["run"]]
    kept += [api.post("/a").json()["run"] for _ in range(5)][-2:]
    wait_until(lambda: {path.name for path in home.glob("runs/*/")} == set(kept))
    wait_until(lambda: [each["run"] for each in api.runs()] == kept)  # the list follows the folders


def test_served_runs_are_pruned_by_age(serve):
    api = serve(hello("a"), keep_seconds=0.2)
    run = api.post("/a").json()["run"]
    wait_until(lambda: api.get(f"/api/runs/{run}").status_code == 404)


def test_a_run_that_stops_at_its_budget_waits_for_a_resume_and_is_pruned_like_any_other(serve, server):
    usage = {"prompt_tokens": 6, "completion_tokens": 6}
    server.reply(".*", {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage})
    asking = f"""
        id: ask
        steps:
          - id: rows
            each: [1, 2, 3]
            concurrency: 1
            steps: [{{id: ask, llm: {{prompt: hi, model: m, url: "{server.url}"}}}}]
    """
    api = serve(asking, keep_runs=1)
    old, new = (api.post("/api/workflows/ask/runs?wait=true", json={"budget": 10}).json() for _ in range(2))
    wait_until(lambda: api.get(f"/api/runs/{old['run']}").status_code == 404)
    assert (new["state"], counts(api.json(f"/api/runs/{new['run']}"))) == ("interrupted", {"success": 1, "pending": 2})
    assert api.post(f"/api/runs/{new['run']}/resume?wait=true", json={"budget": 99}).json()["state"] == "success"


def test_keep_takes_a_count_and_an_age():
    assert Limits().keeping("500", "7d") == Limits(keep_runs=500, keep_seconds=7 * 86400)
    with pytest.raises(UsageError, match="neither a number of runs"):
        Limits().keeping("some")


def test_served_runs_are_resumed_after_a_kill_and_others_are_not(spawn, server, cli):
    write("work.yaml", WORK.replace("trigger.id", "trigger.id | default('hand')"))
    crash(cli.start("run", "work.yaml"), server.hold("/hand/.*"), 2)
    api = spawn()
    gate = server.hold("/later/[2-5]")
    run = api.post("/later").json()["run"]
    in_flight = crash(api.process, gate, 2)

    api = spawn()
    assert counts(api.ended(run)) == {"success": 6}
    assert server.repeated() == in_flight
    assert api.runs()[0]["state"] == "interrupted"


def test_sigterm_answers_waiting_clients_and_leaves_other_runs_for_the_next_start(spawn, server):
    write("work.yaml", WORK)
    api, gate = spawn(), server.hold()
    run = api.post("/later").json()["run"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.post, "/now")
        gate.wait(4)
        api.process.signal(signal.SIGTERM)
        wait_until(lambda: "stopping 2 run(s)" in api.process.stderr)
        later = server.hold("/later/.*")  # or the rest could slip through before the run hears of the stop
        gate.release()
        assert counts(waiting.result().json()) == {"success": 6}
    later.release()
    api.process.wait(0)
    assert fanfold.get(run).state == "interrupted"
    assert counts(spawn().ended(run)) == {"success": 6}
    assert not server.repeated()


def test_a_second_signal_ends_the_effects_in_flight(spawn, server):
    write("work.yaml", WORK)
    api, gate = spawn(), server.hold()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.post, "/now")
        gate.wait(2)
        api.process.signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in api.process.stderr)
        api.process.signal(signal.SIGTERM)
        assert (waiting.result().status_code, "goes on when it is back" in waiting.result().text) == (503, True)
    api.process.wait(0)


def test_commands_do_not_inherit_the_token(spawn, home):
    write("flow.yaml", hello("a").replace("set: first", "run: env"))
    api = spawn()
    assert "FANFOLD_HOME=" in said(api, "/a")["stdout"]
    assert not files_holding(home, api.token)


def test_a_server_that_cannot_start_says_why(serve, cli):
    port = serve(hello("a")).base_url.port
    assert "Address already in use" in cli.run("serve", "--port", port, code=2).stderr
    assert "there is no file or folder nowhere" in cli.run("serve", "nowhere", code=2).stderr
    assert "bad.yaml:1" in cli.run("serve", write("bad.yaml", "stepz: []"), code=2).stderr
