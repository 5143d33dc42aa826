"""Another machine goes on with a run, and the first one can then do no harm."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import crash, wait_until, write

import fanfold
from fanfold.errors import BusyError, UsageError
from fanfold.replication.lease import Lease
from fanfold.replication.log import RunLog
from fanfold.replication.place import StateStore
from fanfold.replication.replica import Replica

FLOW = """
    steps:
      - id: rows
        each: {range: 12}
        concurrency: 3
        steps: [{id: get, http: "{{ env('SERVER') }}/{{ item }}"}]
        result: "{{ steps.get.json.path }}"
"""
PATHS = [f"/{number}" for number in range(12)]


def stored(place):
    return {path: path.read_bytes() for path in Path(place).rglob("*") if path.is_file()}


def test_the_same_command_goes_on_after_the_machine_is_lost(cli, server, place, lose_machine):
    gate = server.hold(after=5)
    command = ["each", "-", "--format", "lines", "-j", 3, "--http", server.url + "/{{ item }}", "-o", "out.jsonl"]
    command += ["--state-store", place, "--resume"]
    lines = "".join(f"{number}\n" for number in range(12))
    in_flight = crash(cli.start(*command, stdin=lines), gate, 3)
    lose_machine()
    cli.run(*command, stdin=lines)
    assert sorted(server.hits) == sorted(PATHS) and server.repeated() == in_flight
    assert len(Path("out.jsonl").read_text().splitlines()) == 12
    lose_machine()
    assert [row.result["json"]["path"] for row in fanfold.get(state_store=place).results()] == PATHS


def test_a_bare_resume_needs_neither_the_home_nor_the_file(cli, server, folder, lose_machine):
    gate = server.hold(after=5)
    in_flight = crash(cli.start("run", write("flow.yaml", FLOW), "--state-store", folder), gate, 3)
    lose_machine()
    os.remove("flow.yaml")
    assert [row.result for row in fanfold.resume(state_store=folder).results()] == PATHS
    assert server.repeated() == in_flight


def test_a_frozen_owner_that_wakes_after_a_takeover_commits_nothing(cli, server, place, tmp_path):
    gate = server.hold(after=5)
    first = cli.start("run", write("flow.yaml", FLOW), "--state-store", place)
    in_flight = set(gate.wait(3))
    first.popen.send_signal(signal.SIGSTOP)
    gate.release()
    second = fanfold.run("flow.yaml", state_store=place, resume=True, home=tmp_path / "second")
    assert second.state == "success" and server.repeated() == in_flight
    requests, before = len(server.requests), stored(place)
    first.popen.send_signal(signal.SIGCONT)
    assert "taken over" in first.wait(3).stderr
    assert len(server.requests) == requests and stored(place) == before
    assert fanfold.get(state_store=place, home=tmp_path / "third").status() == second.status()
    # Its own copy is behind, and knows it.
    assert fanfold.resume().state == "success" and len(server.requests) == requests


def test_a_second_owner_that_hears_from_the_first_starts_nothing_and_can_cancel_it(cli, server, folder, tmp_path):
    gate = server.hold()
    first = cli.start("run", write("flow.yaml", FLOW), "--state-store", folder)
    gate.wait(3)
    elsewhere = {"state_store": folder, "home": tmp_path / "second"}
    for how in ("resume", "fresh"):
        with pytest.raises(BusyError, match="still going elsewhere"):
            fanfold.run("flow.yaml", **{how: True}, **elsewhere)
    run = fanfold.get(**elsewhere)
    assert run.state == "running" and len(server.requests) == 3
    run.cancel()
    first.wait(1)
    assert run.state == "cancelled"


def test_resume_starts_nothing_once_the_run_has_ended(cli, server, folder, lose_machine):
    server.reply("/7", 500)
    first = fanfold.run(write("flow.yaml", FLOW), state_store=folder, resume=True).id
    lose_machine()
    said = cli.run("run", "flow.yaml", "--state-store", folder, "--resume", code=1).stderr
    assert f"fanfold retry {first} --state-store {folder}" in said
    assert len(server.requests) == 12
    lose_machine()
    server.reply("/7", {"path": "/7"})
    assert fanfold.retry(state_store=folder).state == "success" and server.repeated() == {"/7"}
    assert fanfold.run("flow.yaml", state_store=folder, fresh=True).id != first and len(server.requests) == 25


def test_an_interrupted_run_is_taken_up_at_once_and_only_if_asked(cli, server, folder, lose_machine, monkeypatch):
    monkeypatch.setenv("FANFOLD_LEASE", "1h")
    gate = server.hold(after=5)
    first = cli.start("run", write("flow.yaml", FLOW), "--state-store", folder)
    gate.wait(3)
    first.popen.terminate()
    wait_until(lambda: "topping" in first.stderr, "the signal to be taken")
    gate.release()
    first.wait(130)
    lose_machine()
    with pytest.raises(UsageError, match="Add --resume"):
        fanfold.run("flow.yaml", state_store=folder)
    assert fanfold.run("flow.yaml", state_store=folder, resume=True).state == "success"
    assert not server.repeated()


def test_a_run_that_began_without_the_store_is_not_started_again_in_it(cli, server, folder):
    gate = server.hold()
    crash(cli.start("run", write("flow.yaml", FLOW)), gate)
    with pytest.raises(UsageError, match="is not in that state store"):
        fanfold.run("flow.yaml", state_store=folder, resume=True)


def test_an_owner_that_has_been_silent_for_long_starts_no_effect_before_it_has_asked(home, folder, monkeypatch):
    """As after a freeze, but here no heartbeat can be the first to notice the takeover."""
    monkeypatch.setattr(Replica, "_beat", lambda self: None)
    started = []

    def take_over():
        log = RunLog(StateStore(folder), fanfold.get().id)
        Lease(log, "another").claim(log.store.probe() + 60)

    def work(number):
        started.append(number)
        threading.Timer(0.5, take_over if number == 1 else list).start()

    with pytest.raises(BusyError, match="taken over"):
        fanfold.each([1, 2], work, rate="1/s", state_store=folder)
    assert started == [1]


SCRIPT = """
    import sys, urllib.request, fanfold

    @fanfold.step
    def get(path):
        return urllib.request.urlopen(sys.argv[1] + path).status

    def work(row):
        return get(f"/a/{row['id']}") + get(f"/b/{row['id']}")

    print(fanfold.each("ids.csv", work, concurrency=1, state_store=sys.argv[2], resume=True).values())
"""


def test_a_script_goes_on_from_a_new_checkout(server, folder, lose_machine):
    write("ids.csv", "id\n1\n2\n")
    command, gate = [sys.executable, write("script.py", SCRIPT), server.url, folder], server.hold("/b/2")
    with subprocess.Popen(command) as first:
        crash(first, gate)
    lose_machine()
    os.utime("ids.csv", (0, 0))
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "[400, 400]\n"
    assert server.repeated() == {"/b/2"}


def test_a_stream_goes_on_when_it_is_given_its_input_again(cli, server, folder, lose_machine):
    command = ["each", "-", "--stream", "--format", "lines", "-j", 1, "--state-store", folder, "--resume"]
    command += ["--http", f"{server.url}{os.getcwd()}/{{{{ item }}}}"]  # only by chance the project's folder
    gate = server.hold(".*/b")
    in_flight = crash(cli.start(*command, stdin="a\nb\n"), gate)
    lose_machine()
    cli.run(*command, stdin="a\nb\n")
    assert len(server.hits) == 2 and server.repeated() == in_flight


def test_the_wait_for_another_owner_is_an_event(cli, server, folder, lose_machine, monkeypatch):
    monkeypatch.setenv("FANFOLD_LEASE", "4s")
    flow = write("flow.yaml", f"steps: [{{http: '{server.url}'}}]")
    crash(cli.start("run", flow, "--state-store", folder), server.hold())
    lose_machine()
    said = cli.run("resume", "--state-store", folder, "--log-format", "json").stderr
    assert [json.loads(line)["event"] for line in said.splitlines()][-1] == "ended"
