import pytest
from support import counts, crash

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")


def test_a_failure_moves_up_through_errors_and_finally():
    ended = run("""
        tasks:
          - id: group
            type: .flow.Sequential
            tasks:
              - {id: boom, type: .execution.Fail}
              - {id: never, type: .log.Log, message: never}
            errors: [{id: inner, type: .debug.Return, format: "inner saw {{ tasks.boom.state }}"}]
            finally: [{id: tidy, type: .log.Log, message: "{{ outputs.inner.value }}"}]
        errors: [{id: outer, type: .log.Log, message: "{{ errorLogs() }} {{ tasks.group.state }}"}]
        finally: [{id: last, type: .log.Log, message: last}]
    """)
    assert (ended.state, ended.error) == ("failed", "Task failure")
    assert logs(ended) == ["inner saw FAILED", '[{"taskId":"boom","message":"Task failure"}] FAILED', "last"]


def test_states_of_skipped_disabled_and_allowed_tasks():
    ended = run("""
        tasks:
          - {id: skip, type: .execution.Fail, runIf: "{{ 1 - 1 }}"}
          - {id: off, type: com.example.Anything, disabled: true}
          - {id: warn, type: .flow.AllowFailure, tasks: [{id: boom, type: .execution.Fail}]}
          - {id: calm, type: .execution.Fail, allowFailure: true, allowWarning: true}
          - {id: slow, type: .flow.Sleep, duration: PT30S, timeout: PT0.05S, allowFailure: true}
          - {id: show, type: .log.Log, message: "{{ tasks | jq('map(.state)') | first | join(' ') }}"}
    """)
    assert (ended.state, logs(ended)) == ("warning", ["SKIPPED FAILED WARNING SUCCESS WARNING"])


@pytest.mark.parametrize(
    ("retry", "state"),
    [
        ("type: constant, interval: PT0.01S, maxAttempt: 3", "success"),
        ("type: constant, interval: PT0.01S, maxAttempts: 2", "failed"),
        ("type: exponential, interval: PT0.01S, maxInterval: PT1S, maxAttempts: 5, warningOnRetry: true", "warning"),
        ("type: random, minInterval: PT0S, maxInterval: PT0.01S, maxDuration: PT1M", "success"),
        ("type: constant, interval: PT1M, maxDuration: PT1S", "failed"),
    ],
)
def test_a_task_is_retried_by_the_nearest_policy(retry, state):
    ended = run(f"""
        retry: {{type: constant, interval: PT1H, maxAttempts: 9}}
        tasks:
          - id: group
            type: .flow.Sequential
            retry: {{{retry}}}
            tasks:
              - {{id: once, type: .log.Log, message: once}}
              - {{id: flaky, type: .execution.Fail, condition: "{{{{ taskrun.attemptsCount < 2 }}}}"}}
    """)
    assert (ended.state, logs(ended)) == (state, ["once"])


def test_a_new_execution_runs_the_whole_flow_again(server):
    server.reply("/second", lambda request: 404 if request.nth == 1 else 200)
    said(f"""
        tasks:
          - {{id: first, type: .http.Request, uri: "{server.url}/first"}}
          - id: second
            type: .http.Request
            uri: {server.url}/second
            retry: {{type: constant, interval: PT0.01S, maxAttempts: 2, behavior: CREATE_NEW_EXECUTION}}
    """)
    assert server.paths == ["/first", "/second"] * 2


def test_a_dag_runs_in_the_order_of_its_dependencies():
    assert said("""
        tasks:
          - id: dag
            type: .flow.Dag
            tasks:
              - {task: {id: c, type: .log.Log, message: "{{ outputs.a.value }}c"}, dependsOn: [b]}
              - {task: {id: b, type: .log.Log, message: b, disabled: true}, dependsOn: [a]}
              - {task: {id: a, type: .debug.Return, format: "{{ task.id }}"}, dependsOn: [nap]}
              - {task: {id: nap, type: .flow.Sleep, duration: PT0.02S}}
    """) == ["ac"]


def test_if_and_switch_pick_a_branch_and_say_which():
    assert said("""
        tasks:
          - id: loop
            type: .flow.ForEach
            values: [1, true, other]
            tasks:
              - id: switch
                type: .flow.Switch
                value: "{{ taskrun.value }}"
                cases:
                  1:
                    - {id: one, type: .log.Log, message: "one {{ parent.taskrun.value }} {{ parent.outputs.defaults }}"}
                  true:
                    - id: if
                      type: .flow.If
                      condition: "{{ taskrun.value is defined }}"
                      then: [{id: yes, type: .log.Log, message: direct}]
                      else: [{id: no, type: .log.Log, message: "indirect {{ parents[1].taskrun.value }}"}]
                defaults: [{id: rest, type: .log.Log, message: "{{ currentEachOutput(outputs.switch) }}"}]
          - {id: after, type: .log.Log, message: "{{ outputs.if }}"}
    """) == ["one 1 false", "indirect true", '{"value":"other","defaults":true}', '{"true":{"evaluationResult":false}}']


def test_a_switch_without_a_match_fails():
    ended = run("tasks: [{id: s, type: .flow.Switch, value: rde, cases: {red: [{id: a, type: .debug.Return}]}}]")
    assert "there is no case 'rde', and no `defaults`. Did you mean 'red'?" in ended.error


def test_outputs_nest_by_the_values_of_the_loops():
    assert said("""
        tasks:
          - id: regions
            type: .flow.ForEach
            values: '["eu", "us"]'
            concurrencyLimit: 0
            tasks:
              - id: skus
                type: .flow.EachParallel
                value: [{n: 7}]
                tasks:
                  - id: price
                    type: .debug.Return
                    format: "{{ parent.taskrun.value }}{{ fromJson(taskrun.value).n }}"
                  - {id: place, type: .debug.Return, format: "{{ taskrun.iteration }}"}
          - {id: after, type: .log.Log, message: "{{ outputs.price }}"}
    """) == [r'{"eu":{"{\"n\":7}":{"value":"eu7"}},"us":{"{\"n\":7}":{"value":"us7"}}}']


def test_equal_values_stay_apart():
    seen = said("""
        tasks:
          - id: loop
            type: .flow.ForEach
            values: [x, x, x]
            concurrencyLimit: 3
            tasks:
              - {id: own, type: .debug.Return, format: "{{ taskrun.iteration }}"}
              - {id: nap, type: .flow.Sleep, duration: "PT0.0{{ 5 - taskrun.iteration }}S"}
              - {id: show, type: .log.Log, message: "{{ outputs.own[taskrun.value].value }}{{ taskrun.iteration }}"}
    """)
    assert sorted(seen) == ["00", "11", "22"]


def test_an_item_sees_the_outputs_of_earlier_ones_even_after_a_crash(cli, server):
    save(
        "main",
        """
        tasks:
          - id: loop
            type: .flow.ForEach
            values: "{{ range(1, 4) }}"
            tasks:
              - {id: get, type: .http.Request, uri: "{{ envs.server }}/{{ taskrun.value }}"}
              - id: sum
                type: .debug.Return
                format: "{{ ((outputs.sum[taskrun.iteration].value ?? '0') | number) + (taskrun.value | number) }}"
        outputs: [{id: total, type: INT, value: "{{ outputs.sum['4'].value }}"}]
        """,
    )
    env = {"KESTRA_SERVER": server.url}
    crash(cli.start("run", "main.yaml", env=env), server.hold("/3"))
    assert cli.json("resume", env=env)["outputs"] == {"total": 10}


def test_a_loop_starts_no_value_after_a_failure():
    ended = run("""
        tasks:
          - id: loop
            type: .flow.EachSequential
            value: [a, b, c]
            tasks: [{id: boom, type: .execution.Fail, condition: "{{ taskrun.value == 'b' }}"}]
            errors: [{id: tell, type: .log.Log, message: "{{ tasks.boom }}"}]
    """)
    assert counts(ended.status()) == {"success": 1, "failed": 1, "pending": 1}
    assert logs(ended) == ['{"a":{"state":"SUCCESS"},"b":{"state":"FAILED"}}']


@pytest.mark.parametrize(("values", "reason"), [("[1, null]", "index 1 is null"), ("5", "not a number")])
def test_values_must_be_an_array_without_nulls(values, reason):
    ended = run(
        """
        inputs: [{id: values, type: STRING}]
        tasks: [{id: loop, type: .flow.ForEach, values: "{{ inputs.values }}", tasks: [{id: a, type: .debug.Return}]}]
        """,
        {"values": values},
    )
    assert reason in ended.error


def test_loop_isolates_its_iterations_and_collects_their_outputs():
    assert said("""
        tasks:
          - id: outer
            type: .flow.Loop
            values: {north: 1, south: 2, west: 3}
            transmitFailed: false
            tasks:
              - {id: boom, type: .execution.Fail, condition: "{{ item.index == 1 }}"}
              - {id: name, type: .debug.Return, format: "{{ item.key }}={{ item.value }}"}
              - id: inner
                type: .flow.Loop
                values: [x]
                tasks: [{id: show, type: .log.Log, message: "{{ item.parent.key }} {{ item.value }}"}]
            errors: [{id: tell, type: .log.Log, message: "lost {{ item.key }}"}]
            outputs: [{id: name, type: STRING, value: "{{ outputs.name.value }}"}]
          - id: after
            type: .log.Log
            message: "{{ outputs.outer.iterationCount }} {{ loopOutputs(outputs.outer.outputs, 'name') }}
              {{ outputs.name is defined }}"
    """) == ["north x", "lost south", "west x", '3 ["north=1",null,"west=3"] false']


def test_loop_over_a_stored_file_stores_its_outputs():
    assert said("""
        tasks:
          - {id: rows, type: ~jdbc.duckdb.Query, sql: "select 21 as n", fetchType: STORE}
          - id: loop
            type: .flow.Loop
            values: "{{ outputs.rows.uri }}"
            tasks: [{id: show, type: .log.Log, message: "{{ item.value }}"}]
            outputs: [{id: twice, type: INT, value: "{{ fromJson(item.value).n * 2 }}"}]
          - {id: after, type: .log.Log, message: "{{ read(outputs.loop.outputs[0].outputs.uri) }}"}
    """) == ['{"n":21}', "{twice:42}"]


HALVE = """
    inputs: [{id: n, type: INT}]
    tasks:
      - {id: even, type: .execution.Assert, conditions: ["{{ inputs.n is even }}"]}
      - {id: half, type: .debug.Return, format: "{{ inputs.n / 2 }} for {{ trigger.flowId }}"}
"""


@pytest.mark.parametrize(
    ("declared", "more", "seen"),
    [
        ('outputs: [{id: x, type: INT, value: "{{ inputs.n }}"}]', "inputs: {n: 4, extra: 1}", 'SUCCESS {"x":4}'),
        ("", 'inputs: {n: 4}, outputs: {x: "{{ outputs.half.value }}"}', 'SUCCESS {"x":"2 for main"}'),
        ("", "inputs: {n: 3}, transmitFailed: false", "FAILED {}"),
        ("", "inputs: {n: 3}, wait: false", "CREATED none"),
    ],
)
def test_a_subflow_gives_its_state_and_outputs(declared, more, seen):
    save("halve", f"{HALVE}    {declared}")
    assert said(f"""
        tasks:
          - {{id: sub, type: .flow.Subflow, namespace: shop.ops, flowId: halve, {more}}}
          - id: after
            type: .log.Log
            message: "{{{{ outputs.sub.state }}}} {{{{ outputs.sub.outputs ?? 'none' }}}}"
    """) == [seen]


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("flowId: halve, inputs: {n: 3}", "`{{ inputs.n is even }}` does not hold"),
        ("flowId: halve, inputs: {n: x}, wait: false", "input 'n' of 'halve': 'x' is not a whole number"),
        ("flowId: halve, transmitFailed: false", "input 'n' of 'halve': it is required"),
        ('flowId: halve, inputs: {n: 2}, transmitFailed: false, outputs: {x: "{{ nope }}"}', "unknown name 'nope'"),
        ('flowId: "{{ task.id }}"', "there is no flow shop.ops/sub"),
        ('flowId: "{{ task.id }}-par"', "cannot run: sub-par.yaml:3: task 'a': the type x.Y is not supported"),
        ("flowId: off", "the flow shop.ops/off is disabled"),
    ],
)
def test_a_subflow_task_fails_with_the_reason(more, reason):
    save("halve", HALVE)
    save("off", f"{HALVE}    disabled: true")
    save("sub-par", "tasks: [{id: a, type: x.Y}]")
    assert reason in run(f"tasks: [{{id: sub, type: .flow.Subflow, namespace: shop.ops, {more}}}]").error


def test_a_retried_subflow_starts_again(server):
    server.reply("/second", lambda request: 500 if request.nth == 1 else 200)
    requests = (f'{{id: {id}, type: .http.Request, uri: "{server.url}/{id}"}}' for id in ("first", "second"))
    save("two", f"tasks: [{', '.join(requests)}]")
    retry = "{type: constant, interval: PT0.01S, maxAttempts: 2}"
    said(f"tasks: [{{id: sub, type: .flow.Subflow, namespace: shop.ops, flowId: two, retry: {retry}}}]")
    assert server.paths == ["/first", "/second"] * 2


@pytest.mark.parametrize(("behavior", "state"), [("CANCEL", "cancelled"), ("FAIL", "failed")])
def test_a_run_over_the_limit_is_turned_away(cli, server, behavior, state):
    text = f"""
        concurrency: {{limit: 1, behavior: {behavior}}}
        inputs: [{{id: n, type: INT}}]
        tasks: [{{id: get, type: .http.Request, uri: "{server.url}"}}]
    """
    gate, first = server.hold(), cli.start("run", save("main", text), "-i", "n=1")
    gate.wait()
    second = run(text, {"n": 2})
    gate.release()
    first.wait()
    assert second.state == state
    assert "at its concurrency limit of 1" in second.error


def test_plugin_defaults_variables_and_labels():
    ended = run("""
        variables: {greeting: "hello {{ flow.id }}"}
        pluginDefaults:
          - {type: io.kestra.plugin.core.log, values: {message: default, level: WARN}}
          - {type: io.kestra.core.tasks.debugs.Return, forced: true, values: {format: forced}}
        tasks:
          - {id: a, type: .log.Log}
          - {id: b, type: .debug.Return, format: own}
          - {id: c, type: .execution.Labels, labels: {stage: "{{ outputs.b.value }}"}}
          - id: d
            type: .log.Log
            message: ["{{ labels.stage }}", "{{ vars.greeting }}", "{{ render(vars.greeting) }}"]
          - {id: e, type: .log.Log, logLevel: ERROR}
    """)
    assert logs(ended, "warning") == ["default", "forced\nhello {{ flow.id }}\nhello main"]
    assert ended.status()["labels"] == {"stage": "forced"}


CALLS = """
    inputs: [{id: path, type: STRING}]
    tasks: [{id: get, type: .http.Request, uri: "{{ envs.server }}/child/{{ inputs.path }}"}]
"""


def submitting(loop="ForEach", value="taskrun.value", last="{id: last, type: .debug.Return}"):
    save("child", CALLS)
    return f"""
        tasks:
          - id: loop
            type: .flow.{loop}
            values: [a, b, c]
            tasks:
              - {{id: sub, type: .flow.Subflow, namespace: shop.ops, flowId: child, wait: false,
                 inputs: {{path: "{{{{ {value} }}}}"}}}}
              - {{id: tell, type: .http.Request, uri: "{{{{ envs.server }}}}/told/{{{{ {value} }}}}"}}
              - {last}
    """


@pytest.mark.parametrize(("loop", "value"), [("ForEach", "taskrun.value"), ("Loop", "item.value")])
def test_a_child_that_is_not_waited_for_holds_no_turn_even_after_a_crash(cli, server, loop, value):
    env, children = {"KESTRA_SERVER": server.url}, server.hold("/child.*")
    first = server.hold("/told/b")
    running = cli.start("run", save("main", submitting(loop, value)), env=env)
    first.wait()
    assert sorted(children.wait(2)) == ["/child/a", "/child/b"]
    crash(running, first)
    resumed = cli.start("resume", "--json", env=env)
    assert sorted(children.wait(5)[2:]) == ["/child/a", "/child/b", "/child/c"]
    children.release()
    assert counts(resumed.wait().json) == {"success": 3}
    assert [path for path in server.paths if "told" in path] == ["/told/a", "/told/b", "/told/b", "/told/c"]


def test_a_value_sees_the_outputs_of_one_whose_child_still_runs(server, monkeypatch):
    monkeypatch.setenv("KESTRA_SERVER", server.url)
    children = server.hold("/child.*")
    server.reply("/seen/3", lambda request: children.release() or 200)
    said(submitting(last='{id: last, type: .http.Request, uri: "{{ envs.server }}/seen/{{ outputs.tell | length }}"}'))
    assert [path for path in server.paths if "seen" in path] == ["/seen/1", "/seen/2", "/seen/3"]


def test_a_failure_stops_a_loop_whose_children_are_not_waited_for(server, monkeypatch):
    monkeypatch.setenv("KESTRA_SERVER", server.url)
    server.reply("/told/b", 500)
    assert counts(run(submitting()).status()) == {"success": 1, "failed": 1, "pending": 1}
    assert sorted(server.paths) == ["/child/a", "/child/b", "/told/a", "/told/b"]


def test_an_error_handler_finds_the_tasks_that_failed():
    ended = run("""
        tasks: [{id: each, type: .flow.ForEach, values: [a], tasks: [{id: bad, type: .execution.Fail}]}]
        errors: [{id: say, type: .log.Log, message: "{{ tasksWithState('FAILED') | first }}"}]
    """)
    assert logs(ended) == ['{"taskId":"bad","state":"FAILED","value":"a"}']


@pytest.mark.parametrize(("limit", "started"), [(0, 300), (3, 3), (1, 1)])
def test_the_values_that_the_limit_allows_start_even_if_the_first_fails_at_once(limit, started):
    ended = run(f"""
        tasks:
          - id: each
            type: .flow.ForEach
            values: "{{{{ range(1, 300) }}}}"
            concurrencyLimit: {limit}
            tasks:
              - {{id: say, type: .log.Log, message: hello}}
              - {{id: bad, type: .execution.Fail, condition: "{{{{ taskrun.value == '1' }}}}"}}
    """)
    assert (ended.state, len(logs(ended))) == ("failed", started)
