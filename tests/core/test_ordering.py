"""Steps that wait for others, hold a lock, or are not waited for."""

from support import crash, lines, write

import fanfold


def test_a_parallel_step_starts_after_those_it_needs_and_reads_them(flow):
    run = flow("""
        steps:
          - parallel:
              - {id: slow, run: "sleep 0.1; echo 4"}
              - {id: quick, set: 3}
              - {id: sum, needs: [slow, quick], set: "{{ steps.slow.stdout | int + steps.quick }}"}
        outputs: {sum: "{{ steps.sum }}"}
    """)
    assert run.outputs == {"sum": 7}


def test_a_wave_starts_only_when_the_last_has_ended(flow):
    flow("""
        steps:
          - each: [0.2, 0, 0, 0]
            concurrency: 2
            waves: true
            steps: [{run: "sleep {{ item }}; echo {{ index }} >> order"}]
    """)
    assert sorted(lines("order")[:2]) == ["0", "1"]


def test_a_lock_holds_across_runs(cli, server):
    write(
        "flow.yaml",
        """{inputs: {n: int}, steps: [{http: "{{ env('SERVER') }}/{{ inputs.n }}", lock: {name: db, wait: false}}]}""",
    )
    gate = server.hold("/1")
    first = cli.start("run", "flow.yaml", "-i", "n=1")
    gate.wait()
    assert "already held" in fanfold.run("flow.yaml", {"n": 2}).error
    crash(first, gate)
    assert fanfold.run("flow.yaml", {"n": 3}).state == "success"


def test_items_take_turns_at_a_lock(flow, server):
    run = flow("""steps: [{each: {range: 20}, steps: [{http: "{{ env('SERVER') }}", lock: db}]}]""")
    assert (run.counts.success, server.peak) == (20, 1)


def test_a_step_that_is_not_waited_for_still_ends_within_its_run_and_survives_a_crash(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - {http: "{{ env('SERVER') }}/aside", wait: false}
          - {http: "{{ env('SERVER') }}/next"}
          - {http: "{{ env('SERVER') }}/last"}
    """,
    )
    server.reply("/aside", 404)
    gate = server.hold("/aside|/last")
    crash(cli.start("run", "flow.yaml"), gate, 2)
    assert cli.json("resume")["state"] == "success"
    assert server.hits == {"/aside": 2, "/next": 1, "/last": 2}


def test_labels_show_and_filter_runs(cli):
    write("flow.yaml", "{labels: {team: data}, steps: [{set: 1}]}")
    cli.run("run", "flow.yaml")
    wanted = cli.json("run", "flow.yaml", "--label", "night=1")
    assert wanted["labels"] == {"team": "data", "night": "1"}
    assert [run["run"] for run in cli.json("runs", "--label", "night=1")] == [wanted["run"]]
