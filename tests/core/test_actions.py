"""Every native action, and the keys that any step may have."""

from pathlib import Path

import pytest
from support import Reply, lines, write

import fanfold


def logged(run):
    return [line.text for line in run.logs() if line.level == "info"]


def test_set_keeps_the_type_of_a_lone_expression(flow):
    run = flow("""
        vars: {base: 20}
        steps:
          - {id: a, set: {n: "{{ vars.base + 1 }}", items: [1], nothing: null}}
          - {id: b, set: "n={{ steps.a.n }}"}
        outputs: {a: "{{ steps.a }}", b: "{{ steps.b }}", field: "{{ steps.a.items }}"}
    """)
    assert run.outputs == {"a": {"n": 21, "items": [1], "nothing": None}, "b": "n=21", "field": [1]}


def test_a_variable_has_one_value_wherever_it_is_used(flow):
    run = flow("""
        vars: {batch_id: "{{ uuid() }}"}
        steps: [{each: [a, b], steps: [{set: "{{ vars.batch_id }}"}]}]
    """)
    assert len({row.result for row in run.results()}) == 1


def test_a_failed_assert_stops_the_steps_after_it(flow):
    run = flow("steps: [{log: one}, {assert: 1 > 2, message: too small}, {log: two}]")
    assert (run.state, run.error, logged(run)) == ("failed", "too small", ["one"])


def test_sleep_waits_at_least_its_duration(flow):
    run = flow("""
        steps: [{id: a, set: "{{ now() }}"}, {sleep: 50ms}, {id: b, set: "{{ now() }}"}]
        outputs: {a: "{{ steps.a }}", b: "{{ steps.b }}"}
    """)
    assert (run.outputs["b"] - run.outputs["a"]).total_seconds() >= 0.05


def test_run_takes_a_list_without_a_shell_and_text_with_one(flow):
    run = flow("""
        steps:
          - {id: list, run: [echo, "$HOME *"]}
          - {id: text, run: "echo a | tr a b; echo oh >&2"}
        outputs: {list: "{{ steps.list.stdout }}", text: "{{ steps.text }}"}
    """)
    assert run.outputs["list"] == "$HOME *\n"
    assert run.outputs["text"].items() >= {"stdout": "b\n", "stderr": "oh\n", "exit_code": 0}.items()


def test_http_python_and_sql_feed_each_other(flow, server):
    server.reply("/n", {"n": 4})
    write("work.py", "def square(item):\n    return item * item\n")
    run = flow("""
        steps:
          - {id: get, http: "{{ env('SERVER') }}/n"}
          - {id: all, each: ["{{ steps.get.json.n }}"], steps: [{python: "work.py:square"}]}
          - {id: query, sql: "select {{ steps.all.results[0] }} + 1 as n"}
        outputs: {status: "{{ steps.get.status }}", query: "{{ steps.query }}"}
    """)
    assert run.outputs == {"status": 200, "query": {"rows": [{"n": 17}], "count": 1, "columns": ["n"]}}


@pytest.mark.parametrize(("given", "taken"), [(True, "yes"), (False, "no")])
def test_if_runs_one_arm(flow, given, taken):
    text = """
        inputs: {go: bool}
        steps:
          - if: "{{ inputs.go }}"
            then: [{id: arm, set: "yes"}, {log: "yes"}]
            else: [{id: arm, set: "no"}, {log: "no"}]
        outputs: {arm: "{{ steps.arm }}"}
    """
    run = flow(text, {"go": given})
    assert (run.outputs, logged(run)) == ({"arm": taken}, [taken])


def test_when_skips_a_step_and_the_next_goes_on(flow):
    run = flow("steps: [{id: a, log: a, when: false}, {log: b, when: 1 < 2}]\noutputs: {a: '{{ steps.a }}'}")
    assert (logged(run), run.outputs) == (["b"], {"a": None})


def test_parallel_steps_overlap_and_all_outputs_are_read_after(flow, server):
    gate = server.hold("/a")
    server.reply("/b", lambda request: (gate.wait(), gate.release(), "b")[-1])
    run = flow("""
        steps:
          - parallel:
              - {id: a, http: "{{ env('SERVER') }}/a"}
              - {id: b, http: "{{ env('SERVER') }}/b"}
        outputs: {both: "{{ steps.a.json.path }}{{ steps.b.text }}"}
    """)
    assert run.outputs == {"both": "/ab"}


def test_a_failed_parallel_step_lets_its_sibling_end(flow):
    run = flow("steps: [{parallel: [{assert: false}, {run: touch ended}]}, {log: after}]")
    assert (run.state, logged(run)) == ("failed", [])
    assert Path("ended").exists()


@pytest.mark.parametrize(
    ("loop", "state", "passes"),
    [
        ("repeat: 3", "success", 3),
        ("repeat: 0", "success", 0),
        ("repeat: {until: iteration == 1}", "success", 2),
        ("repeat: {while: iteration < 2}", "success", 2),
        ("repeat: 2, until: false", "failed", 2),
    ],
)
def test_repeat_ends_by_its_count_or_condition(flow, loop, state, passes):
    run = flow(f"steps: [{{{loop}, steps: [{{log: '{{{{ iteration }}}}'}}]}}]")
    assert (run.state, logged(run)) == (state, [str(number) for number in range(passes)])


def test_a_call_binds_inputs_and_its_paths_are_relative_to_its_own_file(flow):
    write("lib/word.txt", "far")
    write(
        "lib/any.yaml",
        """
        id: child
        inputs: {n: int, unit: {default: kg}}
        steps: [{id: cat, run: cat word.txt}]
        outputs: {text: "{{ inputs.n + 1 }}{{ inputs.unit }} {{ steps.cat.stdout }}"}
    """,
    )
    run = flow("steps: [{id: c, call: child, inputs: {n: '2'}}]\noutputs: {c: '{{ steps.c.text }}'}", flows="lib")
    assert run.outputs == {"c": "3kg far"}


@pytest.mark.parametrize(("depth", "state"), [(32, "success"), (33, "failed")])
@pytest.mark.parametrize("around", ["", "each: [1], "])
def test_calls_nest_32_deep_and_no_deeper(flow, depth, state, around):
    text = """
        id: down
        inputs: {n: int}
        steps: [{AROUND call: down, inputs: {n: "{{ inputs.n - 1 }}"}, when: inputs.n > 0}]
    """
    run = flow(text.replace("AROUND", around), {"n": depth})
    assert run.state == state
    assert state == "success" or "32" in run.error


def test_calls_nest_32_deep_with_many_steps_between_them(flow):
    text = """
        id: down
        inputs: {n: int}
        steps:
          - each: [1]
            timeout: 1m
            steps:
              - if: inputs.n > 0
                retry: 1
                then:
                  - each: [1]
                    when: "true"
                    steps: [{call: down, inputs: {n: "{{ inputs.n - 1 }}"}, timeout: 1m}]
    """
    assert flow(text, {"n": 32}).state == "success"


@pytest.mark.parametrize(("status", "tries"), [(500, 3), (503, 3), (408, 3), (404, 1)])
def test_http_is_tried_again_only_if_it_can_pass(flow, server, status, tries):
    server.reply(".*", status)
    run = flow("""steps: [{http: "{{ env('SERVER') }}/", retry: {times: 2, delay: 1ms}}]""")
    assert (run.state, len(server.requests)) == ("failed", tries)
    assert str(status) in run.error


def test_retry_backs_off_and_heeds_retry_after(flow, server):
    server.reply(".*", lambda request: [500, 500, Reply(429, headers={"Retry-After": "1"}), 200][request.nth - 1])
    run = flow("""steps: [{http: "{{ env('SERVER') }}/", retry: {times: 5, delay: 40ms, backoff: 2}}]""")
    first, second, third, fourth = (request.time for request in server.requests)
    assert run.state == "success"
    assert second - first >= 0.04
    assert third - second >= 0.08
    assert fourth - third >= 0.99


def test_a_time_out_is_per_attempt(flow):
    run = flow("""steps: [{run: "[ {{ attempt }} = 2 ] || sleep 600", timeout: 1s, retry: {times: 1, delay: 1ms}}]""")
    assert run.state == "success"


def test_a_time_out_of_a_group_cancels_its_items(flow):
    run = flow("steps: [{each: [1, 2, 3], concurrency: 2, timeout: 500ms, steps: [{sleep: 1h}]}]")
    assert run.state == "failed"
    assert "timed out" in run.error
    assert run.counts == (3, 0, 0, 0, 2, 1)


def test_a_step_rate_spaces_attempts_across_all_items(flow):
    run = flow("""
        steps:
          - {id: start, set: "{{ now() }}"}
          - {each: {range: 8}, steps: [{set: "{{ now() }}", rate: 50/s}]}
        outputs: {start: "{{ steps.start }}"}
    """)
    assert (max(row.result for row in run.results()) - run.outputs["start"]).total_seconds() >= 6.9 / 50


def test_a_retried_group_runs_only_what_failed(flow):
    run = flow("""
        steps:
          - retry: {times: 2, delay: 1ms}
            steps:
              - {each: [a, b], concurrency: 1, steps: [{run: "echo {{ item }} >> calls"}]}
              - run: "[ -e flag ] || { touch flag; exit 1; }"
    """)
    assert run.state == "success"
    assert lines("calls") == ["a", "b"]


def test_on_error_sees_the_error_and_finally_follows_it(flow):
    run = flow("""
        steps:
          - {log: fine, on_error: [{log: never}], finally: [{log: tidy}]}
          - id: bad
            run: exit 3
            on_error: [{log: "{{ error.step }} {{ error.status }}"}]
            finally: [{log: last}]
          - log: never
    """)
    assert (run.state, logged(run)) == ("failed", ["fine", "tidy", "bad 3", "last"])


def test_a_handler_that_fails_does_not_hide_the_first_error(flow):
    run = flow("steps: [{assert: false, message: first, on_error: [{assert: false, message: second}]}]")
    assert run.error.startswith("first")
    assert "second" in run.error


def test_allow_failure_goes_on_with_the_output_and_a_warning(flow):
    run = flow("steps: [{id: a, run: exit 3, allow_failure: true}]\noutputs: {code: '{{ steps.a.exit_code }}'}")
    assert (run.state, run.outputs) == ("warning", {"code": 3})


def test_a_workflows_on_error_runs_once_and_sees_the_causes(flow):
    run = flow("""
        steps: [{each: [1, 2, 3], steps: [{assert: item == 1}]}]
        on_error: [{log: "{{ error.causes[0].count }} failed"}]
    """)
    assert (run.state, logged(run)) == ("failed", ["2 failed"])


def test_a_task_from_another_package_is_a_step_like_any_other(cli):
    write("site/shout-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shout\nVersion: 1\n")
    write("site/shout-1.dist-info/entry_points.txt", "[fanfold.tasks]\nshout = shout:TASK\n")
    write(
        "site/shout.py",
        """
        from fanfold.tasks import Options, TaskType

        class Shout(Options):
            text: str
            files: int = 1  # also the name of a built-in task

        async def perform(options, context):
            context.log("shouting")
            return options.text[0].upper() * options.files

        TASK = TaskType(options=Shout, perform=perform, short="text")
    """,
    )
    site = {"PYTHONPATH": str(Path("site").resolve())}
    write("flow.yaml", "steps: [{each: [a, '', b], steps: [{shout: '{{ item }}', files: 2}]}]")
    cli.run("run", "flow.yaml", env=site, code=1)
    assert [row.result for row in fanfold.get().results()] == ["AA", None, "BB"]
    assert logged(fanfold.get()) == ["shouting"] * 3

    assert "'shout'" in cli.run("check", write("typo.yaml", "steps: [{shuot: a}]"), env=site, code=2).stderr
