import datetime as dt
import re
from dataclasses import replace

import pytest
from support import lines, write

import fanfold
from fanfold import api
from fanfold.errors import UsageError

FAILS_ONCE = "test -e seen || { touch seen; exit 1; }"


def test_scalars_keep_digdags_types(dig):
    ran = dig("""
        _export:
          v: [yes, TRUE, True, 2031-03-04, "7", 09, 010, 0.5, 1.5, ~]
          t: 17:30:00
        +a: {echo>: "${v} ${t}"}
        """)
    assert ran.said == ['["yes","TRUE",true,"2031-03-04","7","09",8,"0.5",1.5,null] 17:30:00']


def test_includes_merge_deeply_where_they_stand(dig):
    write("conf/a.yml", "db: {host: a, port: 1}\n!include : b.yml")
    write("conf/b.yml", "db: {host: b}")
    write("tasks.dig", "+second: {echo>: '${db}'}")
    ran = dig("""
        _export:
          db: {user: me}
          !include : conf/a.yml
        +first: [{_type: echo}, {_command: one}]
        !include : tasks.dig
        +off: {_disable: true, fail>: never}
        """)
    assert ran.said == ["one", '{"user":"me","host":"b","port":1}']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "main.dig:1: the workflow has no tasks") for text in ("", "# soon", "_export: {a: 1}")),
        ("+a: {echo>: x}\ntimezon: UTC", "main.dig:2: unknown key 'timezon' in the workflow.*'timezone'"),
        ("+a:\n  td_foreach>: q.sql", "main.dig:2: unknown operator td_foreach>. Did you mean 'td_for_each>'"),
        ("+a:\n  echo: hi", "main.dig:2: unknown key 'echo'.*'echo>'"),
        ("+a:\n  echo>: x\n  +b: {echo>: y}", r"main.dig:3: \+b cannot stand beside echo>"),
        ("+a: {echo>: x}\n+a: {echo>: y}", "given twice"),
        ("+a: {echo>: x}\n+b: {echo>: y, _after: [+a]}", "_after needs a parallel group"),
        ("_parallel: true\n+a: {echo>: x, _after: [+b]}\n+b: {echo>: y}", r"there is no task \+b above \+a"),
        ("_parallel: true\n+a: {echo>: x, _background: true}", "_background has no meaning"),
        ("_parallel: ${x}\n+a: {echo>: x}", "on a group, _parallel cannot hold"),
        ("+a: {echo>: x, _retry: {limit: 1, intervall: 2}}", "Did you mean 'interval'"),
        ("+a: {echo>: x, _error: {ech>: y}}", "unknown operator ech>"),
        ("+a:\n  sh>:", "main.dig:2: sh> needs a value"),
        ("+a: {loop>: 2}", "needs '_do'"),
        ("+a: {if>: maybe, _do: {echo>: x}}", "'maybe' is neither true nor false"),
        ("+a: {for_range>: {from: 0, to: 9}, _do: {echo>: x}}", "either 'step' or 'slices'"),
        ("+a: {for_range>: nine, _do: {echo>: x}}", "'nine' is not a list or a map"),
        *((f"+a: {{for_each>: {lists}, _do: {{echo>: x}}}}", "names to lists") for lists in ("[1]", "{a: 1}", "{a: }")),
        ("+a: {if>: true}", "if> needs '_do' or '_else_do'"),
        ("+a: {loop>: 2, _parallel: {}, _do: {echo>: x}}", "a map with a 'limit'"),
        ("+a: {py>: tasks}", "not a name like module.function"),
        ("+a: {call>: 5}", "call> takes the path of a file"),
        ("+a: {td_for_each>: , _do: {echo>: x}}", "needs the path of a query file, or the key 'query'"),
        ("+a: {call>: other}", "main.dig:1: there is no file other.dig"),
        ("+a: {call>: ../other}", "lies outside the project"),
        ("!include : main.dig", "includes itself"),
        ("!include : ../x.yml", "at or below"),
        ("_export: {http: {proxy: {enabled: true}}}\n+a: {http>: x}", "does not support 'proxy'"),
        ("schedule: {start: 2031-01-01}\n+a: {echo>: x}", "exactly one of hourly>"),
        ("schedule: {hourly>: '0:0', start: 2031-01-02, end: 2031-01-01}\n+a: {echo>: x}", "ends before it starts"),
        ("timezone: Asia/Tokio\n+a: {echo>: x}", "Did you mean 'Asia/Tokyo'"),
        ("schedule: {daily>: '25:00:00'}\n+a: {echo>: x}", "Write it like 07:00:00"),
        ("schedule: {cron>: '* * *'}\n+a: {echo>: x}", "5 fields"),
    ],
)
def test_a_faulty_workflow_is_refused_before_anything_runs(dig, text, message):
    with pytest.raises(UsageError, match=message):
        dig(text)


def test_what_has_no_effect_is_pointed_out():
    write("main.dig", "sla: {time: '02:00'}\n+g:\n  _retry: ${n}\n  _check: {echo>: x}\n  +a: {echo>: y}")
    assert sorted(notice.split()[0] for notice in api.prepare("main.dig").plan.notices) == [
        f"main.dig:{line}:" for line in (1, 3, 4)
    ]


def test_a_misspelt_option_is_pointed_out():
    write("main.dig", "+a: {td>: {data: select 1}, insert_int: t, table: t, store_last_results: true}")
    assert api.prepare("main.dig", options={"td_on": ":memory:"}).plan.notices == (
        "main.dig:1: insert_int is only a variable for td>. Did you mean 'insert_into'?",
    )


def test_a_directive_that_an_operator_does_not_read_is_pointed_out():
    write("main.dig", "+a: {loop>: 1, _paralel: true, _do: {sh>: ls, _env: {A: b}}}\n+b: {echo>: x, _do: {echo>: y}}")
    slip, body = api.prepare("main.dig").plan.notices
    assert slip == "main.dig:1: _paralel does nothing for loop>. Did you mean '_parallel'?"
    assert body.startswith("main.dig:2: _do does nothing for echo>.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session": "2031-02-30"}, "--session: '2031-02-30' is not a date"),
        ({"session": "0001-01-01"}, "--session: the year 1 is out of range"),
        ({"session": "schedule"}, "the workflow has no schedule"),
        ({"params": ["=1"]}, "-p takes NAME=VALUE"),
        ({"config": "absent"}, "--config: there is no file"),
        ({"task": "+x"}, r"\+x could be \+main\+a\+x or \+main\+b\+x"),
        ({"trust_data": ("+xx",)}, r"--trust-data: there is no task '\+xx'. Did you mean '\+x'"),
    ],
)
def test_a_faulty_argument_is_refused(dig, options, message):
    with pytest.raises(UsageError, match=message):
        dig("+a: {+x: {echo>: x}}\n+b: {+x: {echo>: x}}", **options)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{wait>: 1s, blocking: true, poll_interval: 1s}", "poll_interval: it cannot go with blocking"),
        ("{if>: '${n}', _do: {echo>: x}}", "if>: '1' is neither true nor false"),
        ("{for_each>: {a: '${n}'}, _do: {echo>: x}}", "for_each>: expected a list, but found a number"),
        ("{for_each>: {a: 'x${n}'}, _do: {echo>: x}}", "is not a list or a map"),
        ("{for_each>: {a: '[${n}]', b: }, _do: {echo>: x}}", "for_each>: it takes a map from names to lists"),
        ("{sh>: ls, _env: {a-b: c}}", "'a-b' is not a name for an environment variable"),
        ("{http>: }", "http>: it needs a URL"),
        ("{call>: '../${n}'}", "lies outside the project"),
    ],
)
def test_an_option_that_turns_out_faulty_fails_its_task_with_its_line(dig, task, message):
    error = dig(f"_export: {{n: 1}}\n+a: {task}", "failed").error
    assert error.startswith("main.dig:2: ")
    assert message in error


def test_loops_name_their_children_and_export_their_values(dig):
    ran = dig("""
        +a:
          for_each>: {fruit: [blood orange, fig], n: "[1, 2]"}
          _do: {echo>: "${task_name} ${n + 1}"}
        +b:
          for_range>: {from: 0, to: 5, slices: 2}
          _do: {+c: {echo>: "${task_name} ${range.index}"}}
        +d: {loop>: "${1}", _do: {echo>: "${task_name} ${i}"}}
        +none: {for_each>: {a: []}, _do: {fail>: never}}
        """)
    assert ran.said == [
        "+main+a^sub+for-0=fruit=0=blood+or&1=n=0=1 2",
        "+main+a^sub+for-0=fruit=0=blood+or&1=n=1=2 3",
        "+main+a^sub+for-0=fruit=1=fig&1=n=0=1 2",
        "+main+a^sub+for-0=fruit=1=fig&1=n=1=2 3",
        "+main+b^sub+range-from=0&to=3+c 0",
        "+main+b^sub+range-from=3&to=5+c 1",
        "+main+d^sub+loop-0 0",
    ]


@pytest.mark.parametrize(("parallel", "started"), [("false", "01"), ("true", "012345"), ("{limit: 3}", "012")])
def test_what_still_starts_after_a_failure(dig, parallel, started):
    body = "{+say: {echo>: '${i}'}, +try: {if>: '${i == 1}', _do: {fail>: no}}}"
    loop = f"+a: {{loop>: 6, _parallel: {parallel}, _do: {body}}}"
    group = f"_parallel: {parallel}\n" + "".join(f"+t{i}: {{_export: {{i: {i}}}, +b: {body}}}\n" for i in range(6))
    for workflow in (loop, group):
        assert "".join(sorted(dig(workflow, "failed").said)) == started


def test_after_and_background_order_siblings(dig):
    ran = dig("""
        +one:
          _parallel: true
          +slow: {+wait: {wait>: 50ms}, +say: {echo>: slow}}
          +later: {_after: [+slow], echo>: later}
          +quick: {echo>: quick}
        +two:
          +first: {sh>: "until test -e begun; do sleep 0.01; done; echo first"}
          +aside: {_background: true, sh>: touch begun}
          +last: {echo>: last}
        """)
    assert ran.said == ["quick", "slow", "later", "first", "last"]


def test_a_group_retry_runs_each_value_once_per_attempt(dig):
    dig(f"""
        +group:
          _retry: 2
          +each: {{for_each>: {{v: [a, b]}}, _do: {{sh>: "echo ${{v}} >> calls"}}}}
          +flaky: {{sh>: "{FAILS_ONCE}"}}
        """)
    assert lines("calls") == ["a", "b", "a", "b"]


def test_error_runs_after_the_last_try_and_check_can_fail_its_task(dig):
    ran = dig(
        """
        _error: {echo>: "workflow: ${error.message}"}
        +a:
          echo>: try
          _retry: ${1}
          _check: {fail>: not good}
          _error: {echo>: "${task_name}: ${error.message}"}
        +never: {echo>: never}
        """,
        "failed",
    )
    assert ran.said == ["try", "try", "+main+a^error: not good", "workflow: not good"]


def test_a_called_workflow_shares_variables_and_works_in_its_folder(dig):
    write("jobs/tasks.py", "import digdag, os\ndef where(x): digdag.env.store(got=x + os.path.basename(os.getcwd()))")
    write("jobs/a.dig", "timezone: Asia/Tokyo\n+py: {py>: tasks.where}\n+say: {echo>: '${_workdir} ${timezone}'}")
    write("jobs/broken.dig", "nonsense: 1")
    workflow = "_export: {x: in-}\n+call:\n  call>: jobs/${name}\n+end: {echo>: '${got}'}"
    assert dig(workflow, params=["name=a"]).said == ["jobs UTC", "in-jobs"]
    assert "broken.dig:1: unknown key" in dig(workflow, "failed", params=["name=broken"]).error
    assert "had no file jobs/b" in dig(workflow, "failed", params=["name=b"]).error


@pytest.mark.parametrize(
    ("around", "state"),
    [
        ("+a: LOOP", "success"),
        ("+a: {if>: false, _do: {fail>: no}, _else_do: LOOP}", "success"),
        ("_parallel: true\n+a: LOOP\n+b: {wait>: 0s}", "success"),
        ("+a: {call>: inner}", "success"),
        ("+a: {wait>: 0s, _check: LOOP}", "success"),
        ("+a: {fail>: no}\n_error: LOOP", "failed"),
    ],
)
def test_a_loop_over_rows_works_in_every_position(dig, around, state):
    loop = "{td_for_each>: {data: 'from range(2) t(n)'}, _do: {echo>: '${td.each.n}'}}"
    write("inner.dig", f"+loop: {loop}")
    assert dig(around.replace("LOOP", loop), state, td_on=":memory:").said == ["0", "1"]


def test_a_workflow_may_call_itself(dig):
    ran = dig(
        """
        _export: {n: "${Number(n) - 1}"}
        +say: {echo>: "${n}"}
        +again: {if>: "${n > 0}", _do: {call>: main}}
        """,
        params=["n=3"],
    )
    assert ran.said == ["2", "1", "0"]


@pytest.mark.parametrize(
    ("period", "last", "next"),
    [
        ("hourly>: '30:00'", "03-03 23:00", "03-04 01:00"),
        ("daily>: 07:00:00", "03-03 00:00", "03-05 00:00"),
        ("weekly>: Mon,07:00:00", "03-03 00:00", "03-10 00:00"),
        ("monthly>: 1,07:00:00", "03-01 00:00", "04-01 00:00"),
        ("minutes_interval>: 20", "03-03 23:40", "03-04 00:20"),
        ("seconds_interval>: 120", "03-03 23:58", "03-04 00:02"),
        ("cron>: 15 4 * * *", "03-03 04:15", "03-04 04:15"),
    ],
)
def test_a_schedule_sets_the_neighbouring_sessions(dig, period, last, next):
    task = "+a:\n  echo>: ${last_session_local_time} ${next_session_local_time}"
    text = f"timezone: +09:00\nschedule:\n  {period}\n{task}"
    assert dig(text, session="2031-03-04").said == [f"2031-{last}:00 2031-{next}:00"]


@pytest.mark.parametrize(
    ("when", "time"), [("hourly", r"\d\d:00:00"), ("daily", "00:00:00"), ("schedule", "04:15:00"), ("last", "04:15:00")]
)
def test_a_session_may_be_named_by_its_period(dig, when, time):
    (said,) = dig("schedule: {cron>: 15 4 * * *}\n+a:\n  echo>: ${session_time}", session=when).said
    assert re.fullmatch(rf"[\d-]+T{time}\+00:00", said)
    assert dt.timedelta() <= dt.datetime.now(dt.UTC) - dt.datetime.fromisoformat(said) < dt.timedelta(hours=25)


def test_a_schedule_becomes_a_trigger():
    write("main.dig", "schedule: {daily>: '07:30:00', end: 2031-03-04, skip_on_overtime: true}\n+a: {echo>: x}")
    (trigger,) = api.prepare("main.dig").plan.triggers
    assert (trigger.cron, trigger.delay_seconds, trigger.skip_while_running) == ("0 0 * * *", 27000, True)
    assert trigger.end == dt.datetime(2031, 3, 4, 23, 59, 59, tzinfo=dt.UTC)


def test_the_session_is_todays_midnight_and_survives_a_retry(dig):
    ran = dig(f"+a:\n  sh>: echo $session_uuid $session_local_time >> log; {FAILS_ONCE}", "failed")
    assert fanfold.retry(ran.run).state == "success"
    first, second = lines("log")
    assert first == second
    assert re.fullmatch(r"[\da-f-]{36} [\d-]{10} 00:00:00", first)


def test_the_command_line_takes_digdags_flags(cli):
    write("project/flow.dig", "_export: {a: root}\n+g:\n  _export: {a: group}\n  +x: {fail>: no}\n  +y:\n"
          "    echo>: ${task_name} ${a} ${b.c} ${session_date}")  # fmt: skip
    flags = ["--project", "project", "-p", "b.c=1", "--session", "2031-03-04", "--rerun"]
    assert "+main" not in (log := cli.run("run", "flow.dig", "+y", *flags).stderr)
    assert log.count("+flow+g+y root 1 2031-03-04") == 1
    assert "Did you mean '+g+y'" in cli.run("run", "flow.dig", "+g+yy", *flags, code=2).stderr


def test_an_input_is_a_param_and_the_width_of_a_serial_loop_may_be_overridden(cli):
    meet = "touch ${i}; until test -e 0 -a -e 1; do sleep 0.01; done; echo ${a.b}"
    write("main.dig", f"+a:\n  loop>: 2\n  _do:\n    sh>: {meet}")
    assert cli.run("run", "main.dig", "-i", "a.b=met", "-j", "2", "--no-save").stderr.count(": met") == 2


def test_a_scheduled_runs_session_is_the_time_that_was_due():
    job = api.prepare(
        write("main.dig", "timezone: Asia/Tokyo\nschedule: {hourly>: '05:00'}\n+a:\n  echo>: ${session_time}")
    )
    run = api.run(replace(job, trigger={"id": "schedule", "date": dt.datetime(2031, 3, 4, 1, tzinfo=dt.UTC)}))
    assert [line.text for line in run.logs()] == ["2031-03-04T10:00:00+09:00"]


def test_a_condition_or_a_count_that_renders_as_nothing_runs_no_body(dig):
    ran = dig("""
        _export: {brand: {name: a}}
        +if: {if>: "${brand.main}", _do: {echo>: then}, _else_do: {echo>: "else${}"}}
        +empty: {loop>: "${brand.days}", _do: {echo>: never}}
        +negative: {loop>: "${1 - 2}", _do: {echo>: never}}
        """)
    assert ran.said == ["else"]


def test_strings_have_javas_methods(dig):
    calls = "s.contains('b'), s.equals('ab'), s.equalsIgnoreCase('AB'), s.isEmpty(), s.matches('a'), s.matches('a.')"
    assert dig(f"+a:\n  echo>: ${{[{calls}].join()}}", params=["s=ab"]).said == ["true,true,true,false,false,true"]


@pytest.mark.parametrize(
    "jobs", ["'${all.jobs}'", "[{own: echo mine, more: [echo too, '${given}'], given: '${given}'}]"]
)
def test_data_in_one_field_of_a_loops_value_leaves_the_others_code(dig, jobs):
    def workflow(command: str) -> str:
        export = "_export: {all: {jobs: [{own: echo mine, more: [echo too, '${given}'], given: '${given}'}]}}"
        return f"{export}\n+a:\n  for_each>: {{job: {jobs}}}\n  _do:\n    sh>: {command}"

    params = ["given=echo theirs"]
    assert dig(workflow("${job.own}; echo ${job.given}"), params=params).said == ["mine", "echo theirs"]
    for command in ("${job.given}", "${job.more[1]}", "${job['given']}"):
        assert "--trust-data" in dig(workflow(command), "failed", params=params).error
