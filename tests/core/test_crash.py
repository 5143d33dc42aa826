"""`kill -9` at every stage, then a resume: nothing is lost, and only the effects in flight run again."""

import os
from pathlib import Path

from support import counts, crash, lines, read_csv, wait_until, write, write_ids

import fanfold


def test_a_resume_repeats_the_items_in_flight_and_no_others(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - id: all
            each: {range: 10}
            steps: [{id: get, http: "{{ env('SERVER') }}/{{ item }}"}]
            result: "{{ steps.get.json.path }}"
        outputs: {seen: "{{ steps.all.results }}"}
    """,
    )
    gate = server.hold("/[4-9]")
    assert crash(cli.start("run", "flow.yaml", "-j", 3), gate, 3) == {"/4", "/5", "/6"}
    assert fanfold.get().state == "interrupted"

    assert cli.json("resume")["outputs"] == {"seen": [f"/{item}" for item in range(10)]}
    assert server.repeated() == {"/4", "/5", "/6"}


def test_a_kill_between_steps_keeps_the_earlier_step(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - {id: before, http: "{{ env('SERVER') }}/before"}
          - each: [a, b]
            steps:
              - {id: first, http: "{{ env('SERVER') }}/first/{{ item }}"}
              - log: "between {{ item }}"
              - {id: second, http: "{{ env('SERVER') }}/second{{ steps.first.json.path | urlpath }}"}
    """,
    )
    gate = server.hold("/second.*")
    in_flight = crash(cli.start("run", "flow.yaml"), gate, 2)

    run = fanfold.resume()
    assert run.state == "success"
    assert server.repeated() == in_flight == {"/second/first/a", "/second/first/b"}
    assert sorted(line.text for line in run.logs()) == ["between a", "between b"]


def test_a_kill_in_a_nested_fan_out_keeps_the_inner_items_that_ended(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - id: outer
            each: {range: 4}
            concurrency: 2
            steps:
              - id: inner
                each: {range: 4}
                concurrency: 2
                steps: [{http: "{{ env('SERVER') }}/{{ parent.item }}/{{ item }}"}]
                result: "{{ result.json.path }}"
            result: "{{ steps.inner.results }}"
    """,
    )
    gate = server.hold("/[12]/[23]")
    in_flight = crash(cli.start("run", "flow.yaml"), gate, 4)

    run = fanfold.resume()
    assert [row.result for row in run.results()] == [[f"/{a}/{b}" for b in range(4)] for a in range(4)]
    assert server.repeated() == in_flight


def test_a_kill_in_a_loop_a_parallel_group_and_a_call_repeats_only_what_was_in_flight(cli, server):
    write(
        "child.yaml",
        """
        id: child
        steps:
          - {http: "{{ env('SERVER') }}/child/1"}
          - {http: "{{ env('SERVER') }}/child/2"}
    """,
    )
    write(
        "flow.yaml",
        """
        steps:
          - parallel:
              - call: child
              - repeat: 4
                steps: [{http: "{{ env('SERVER') }}/pass/{{ iteration }}"}]
    """,
    )
    gate = server.hold(".*/2")
    in_flight = crash(cli.start("run", "flow.yaml"), gate, 2)

    assert fanfold.resume().state == "success"
    assert server.repeated() == in_flight == {"/child/2", "/pass/2"}
    assert len(server.hits) == 6


def test_many_kills_in_a_row_lose_nothing(cli, server):
    job = ("each", write_ids("users.csv", 120), "-j", 5, "--resume", "--http", server.url + "/{{ item.id }}")
    for done in (7, 40, 80):
        running = cli.start(*job, "-o", "out.csv")
        server.wait_for_requests(done)
        running.popen.kill()
        running.wait(None)
        if fanfold.get().state == "success":
            break

    assert fanfold.resume().state == "success"
    assert [row["id"] for row in read_csv("out.csv")] == [str(id) for id in range(120)]
    assert len(server.hits) == 120
    assert len(server.requests) <= 120 + 3 * 5
    assert len(fanfold.runs()) == 1


def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:  # SQLite's own files come and go
        return 0


def test_a_kill_while_the_source_is_read_starts_no_item_and_doubles_none(cli, home):
    write("rows.jsonl", "".join(f'{{"id": {id}, "pad": "{"x" * 100}"}}\n' for id in range(200_000)))
    write(
        "flow.yaml",
        """
        steps:
          - {each: rows.jsonl, steps: [{assert: "item.id == index"}]}
    """,
    )
    running = cli.start("run", "flow.yaml")
    wait_until(lambda: any(size_of(path) > 1 << 20 for path in home.glob("runs/*/journal.db*")))
    running.kill()

    assert counts(cli.json("resume")) == {"success": 200_000}


def test_a_kill_in_a_back_off_keeps_the_count_of_attempts(cli, server):
    server.reply(".*", 500)
    write(
        "flow.yaml",
        """
        steps:
          - http: "{{ env('SERVER') }}/{{ attempt }}"
            retry: {times: 2, delay: 1s, backoff: constant}
    """,
    )
    running = cli.start("run", "flow.yaml")
    wait_until(lambda: "attempt 1 failed" in running.stderr)
    running.kill()

    assert fanfold.resume().state == "failed"
    assert server.hits["/1"] == 1
    assert sorted(server.hits) == ["/1", "/2", "/3"]
    assert server.requests[1].time - server.requests[0].time >= 1


def test_a_kill_during_save_leaves_no_half_file_and_no_litter(cli):
    write(
        "flow.yaml",
        """
        steps:
          - {each: {range: 20000}, steps: [{set: {n: "{{ item }}"}}], save: out/all.xlsx}
    """,
    )
    write("out/all.xlsx", "earlier")
    running = cli.start("run", "flow.yaml")
    wait_until(lambda: len(os.listdir("out")) > 1, "the draft")
    running.kill()
    assert lines("out/all.xlsx") == ["earlier"]

    assert counts(cli.json("resume")) == {"success": 20000}
    assert len(list(fanfold.each("out/all.xlsx", len, batch=20001).results()).pop().item) == 20000
    assert os.listdir("out") == ["all.xlsx"]


def test_no_child_or_grandchild_outlives_a_killed_owner(cli):
    script = "if [ -e again ]; then exit; fi; trap '' TERM; sleep 600 & echo {{ item }} >> started; wait"
    running = cli.start("each", "-", "--", "sh", "-c", script, stdin="a\nb\nc\n")
    wait_until(lambda: len(lines("started")) == 3)
    running.kill()
    wait_until(lambda: not cli.processes(), "the children to end")

    Path("again").touch()
    assert counts(cli.json("resume")) == {"success": 3}


def test_no_worker_process_outlives_a_killed_owner(cli):
    write(
        "slow.py",
        """
        import pathlib, time

        def work(item):
            pathlib.Path("started").touch()
            time.sleep(600)
    """,
    )
    running = cli.start("each", "-", "--python", "slow.py:work", "--timeout", "10m", stdin="a\n")
    wait_until(Path("started").exists)
    running.kill()
    assert wait_until(lambda: not cli.processes(), "the worker to end")
