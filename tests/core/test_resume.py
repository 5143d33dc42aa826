"""What a run keeps across a crash: its items, its definition, its limits and its decisions."""

import os

import pytest
from support import Reply, counts, crash, wait_until, write, write_ids

import fanfold


@pytest.mark.parametrize("folder", [".", ".."], ids=["same folder", "another folder"])
def test_a_resume_sees_the_items_and_workflows_that_the_run_began_with(cli, server, folder):
    child = "id: child\ninputs: {id: string}\nsteps: [{http: \"{{ env('SERVER') }}/WORD/{{ inputs.id }}\"}]"
    write("child.yaml", child.replace("WORD", "old"))
    write("flow.yaml", "steps: [{each: users.csv, concurrency: 1, call: child}]")
    write_ids("users.csv", 3)
    gate = server.hold("/old/1")
    crash(cli.start("run", "flow.yaml"), gate)
    write("child.yaml", child.replace("WORD", "new"))
    os.remove("users.csv")
    os.remove("flow.yaml")

    assert counts(cli.json("resume", cwd=folder)) == {"success": 3}
    assert server.paths == ["/old/0", "/old/1", "/old/1", "/old/2"]


def test_limits_hold_after_a_resume_without_a_burst(cli, server):
    gate = server.hold(after=10)
    job = ("each", write_ids("users.csv", 30), "-j", 2, "--rate", "20/s", "--http", server.url + "/{{ item.id }}")
    crash(cli.start(*job), gate, 2)
    wait_until(lambda: not server.active)

    assert counts(cli.json("resume")) == {"success": 30}
    assert server.peak <= 2
    times = [request.time for request in server.requests[12:]]
    assert len(times) == 20
    assert times[-1] - times[2] >= 15 / 20  # the first requests may be held up while the client loads


@pytest.mark.parametrize("value", ["uuid()", "now()", "random()", "read(file('mood.txt'))"])
def test_a_value_read_from_outside_is_the_same_after_a_resume(cli, server, value):
    write(
        "flow.yaml",
        """
        steps:
          - {id: outer, set: "{{ VALUE }}"}
          - each: [a]
            steps:
              - {id: inner, set: "{{ VALUE }}"}
              - http: {url: "{{ env('SERVER') }}/", json: ["{{ steps.outer }}", "{{ steps.inner }}"]}
    """.replace("VALUE", value),
    )
    write("mood.txt", "before")
    gate = server.hold()
    crash(cli.start("run", "flow.yaml"), gate)
    write("mood.txt", "after")

    assert fanfold.resume().state == "success"
    assert server.requests[0].body == server.requests[1].body


def test_an_entry_condition_is_decided_once_also_across_a_resume(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - when: "not exists('flag')"
            each: [a, b, c]
            concurrency: 1
            steps:
              - run: touch flag
              - http: "{{ env('SERVER') }}/{{ item }}"
    """,
    )
    gate = server.hold("/b")
    crash(cli.start("run", "flow.yaml"), gate)

    assert counts(fanfold.resume().status()) == {"success": 3}
    assert server.paths == ["/a", "/b", "/b", "/c"]


def test_the_idempotency_key_holds_across_attempts_resume_and_retry(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - each: [same, same]
            steps:
              - http: {url: "{{ env('SERVER') }}/{{ index }}", headers: {Key: "{{ idempotency_key }}"}}
                retry: {times: 1, delay: 1ms}
              - http: {url: "{{ env('SERVER') }}/next/{{ index }}", headers: {Key: "{{ idempotency_key }}"}}
    """,
    )
    server.reply(r"/\d", lambda request: Reply(503 if request.nth < 4 else 200))
    gate = server.hold()
    crash(cli.start("run", "flow.yaml"), gate, 2)
    assert fanfold.resume().state == "failed"
    assert fanfold.retry().state == "success"

    pairs = {(request.path, request.headers["Key"]) for request in server.requests}
    assert server.hits["/0"] == 4
    assert len(pairs) == len({key for _, key in pairs}) == 4
    fanfold.run("flow.yaml")
    assert server.requests[-1].headers["Key"] not in {key for _, key in pairs}


def test_a_save_named_by_the_clock_is_written_once(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - {each: [a], steps: [{set: 1}], save: "out/{{ now() }}.csv"}
          - http: "{{ env('SERVER') }}/"
    """,
    )
    gate = server.hold()
    crash(cli.start("run", "flow.yaml"), gate)

    assert fanfold.resume().state == "success"
    assert len(os.listdir("out")) == 1


def test_a_resume_needs_no_file_that_only_finished_items_used(cli, server):
    write("in/a.txt", "a")
    write("in/b.txt", "b")
    write(
        "flow.yaml",
        """
        steps:
          - each: {glob: in/*.txt}
            concurrency: 1
            steps: [{run: "rm {{ item }}"}, {http: "{{ env('SERVER') }}/{{ item.stem }}/{{ item.size }}"}]
    """,
    )
    gate = server.hold("/b/1")
    crash(cli.start("run", "flow.yaml"), gate)

    assert counts(fanfold.resume().status()) == {"success": 2}
    assert server.paths == ["/a/1", "/b/1", "/b/1"]


def test_a_resume_without_a_secret_it_needs_fails_no_item(cli, server):
    job = ("each", write_ids("users.csv", 20), "-j", 1, "--http", server.url, "-H", "X-Key: {{ secret('key') }}")
    gate = server.hold()
    crash(cli.start(*job, env={"FANFOLD_SECRET_KEY": "only-in-that-shell"}), gate)

    assert "FANFOLD_SECRET_KEY" in cli.run("resume", code=None).stderr
    assert fanfold.get().counts.failed == 0
