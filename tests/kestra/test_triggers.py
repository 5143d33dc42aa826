"""The conditions of triggers, and Pause when nobody answers."""

import datetime as dt
from zoneinfo import ZoneInfo

import pytest
from support import wait_until

from fanfold import api

from .flows import logs, run, save

pytestmark = pytest.mark.usefixtures("home")


def plan_with(trigger):
    return api.prepare(save("main", f"tasks: [{{id: a, type: .debug.Return}}]\ntriggers: [{{id: t, {trigger}}}]")).plan


@pytest.mark.parametrize(
    ("condition", "days"),
    [
        ("type: .condition.DayWeek, dayOfWeek: MONDAY", [7, 14, 21, 28]),
        ("type: .condition.DayWeekInMonth, dayOfWeek: TUESDAY, dayInMonth: FIRST", [1]),
        ("type: .condition.DayWeekInMonth, dayOfWeek: THURSDAY, dayInMonth: LAST", [31]),
        ("type: io.kestra.core.models.conditions.types.WeekendCondition", [5, 6, 12, 13, 19, 20, 26, 27]),
        ("type: .condition.DateTimeBetween, after: '2030-01-30T00:30:00+01:00'", [31]),
        ("type: .condition.Not, conditions: [{type: .condition.TimeBetween, before: '01:00:00+01:00'}]", []),
        ("""type: .condition.Expression, expression: "{{ trigger.date | date('d') == '9' }}" """, [10]),
    ],
)
def test_conditions_choose_among_the_days_of_a_schedule_in_its_zone(condition, days):
    [trigger] = plan_with(f"type: .trigger.Schedule, cron: 30 0 * * *, conditions: [{{{condition}}}]").triggers
    dates = [dt.datetime(2030, 1, day, 0, 30, tzinfo=ZoneInfo("Europe/Paris")) for day in range(1, 32)]
    assert [date.day for date in dates if trigger.when({"trigger": {"date": date}})] == days


@pytest.mark.parametrize(
    "trigger",
    [
        "type: .trigger.Schedule, cron: 0 0 * * *, conditions: [{type: .condition.PublicHoliday}]",
        "type: .trigger.Schedule, cron: 0 0 * * *, stopAfter: [FAILED]",
        "type: .trigger.Flow, preconditions: {id: p, flows: [{namespace: a}, {namespace: b}]}",
    ],
)
def test_a_trigger_that_needs_what_is_not_supported_never_fires(trigger):
    plan = plan_with(trigger)
    assert ([type(each).__name__ for each in plan.triggers], "never fires" in plan.notices[0]) == (["Trigger"], True)


@pytest.mark.parametrize(
    ("settings", "state", "said"),
    [
        ("delay: PT0.01S", "success", ["SUCCESS"]),
        ("pauseDuration: PT0.01S, behavior: WARN", "warning", ["WARNING"]),
        ("pauseDuration: PT0.01S, behavior: FAIL", "failed", []),
        ("timeout: PT0.3S", "failed", []),
    ],
)
def test_a_pause_that_nobody_answers(settings, state, said):
    show = """{id: show, type: .log.Log, level: ERROR, message: "{{ outputs.p.resumed.to }}"}"""
    ended = run(f"tasks: [{{id: p, type: .flow.Pause, {settings}}}, {show}]")
    assert (ended.state, logs(ended, "error")) == (state, said)


def test_a_query_on_a_file_is_a_trigger(cli):
    trigger = "{id: t, type: ~jdbc.sqlite.Trigger, sql: select 7 as n, interval: PT1H}"
    text = f'tasks: [{{id: show, type: .log.Log, message: "{{{{ trigger.rows }}}}"}}]\ntriggers: [{trigger}]'
    cli.start("serve", save("main", text), "--port", 0)
    [ended] = wait_until(lambda: api.runs(state="success"))
    assert logs(api.get(ended["run"])) == ['[{"n":7}]']


def test_a_flow_trigger_hands_a_file_on(cli):
    up = """
        tasks: [{id: w, type: .storage.Write, content: hello}]
        outputs: [{id: f, type: FILE, value: "{{ outputs.w.uri }}"}]
        triggers: [{id: t, type: ~jdbc.sqlite.Trigger, sql: select 1, interval: PT1H}]
    """
    down = """
        inputs: [{id: f, type: FILE}]
        tasks: [{id: show, type: .log.Log, message: "{{ read(inputs.f) }}"}]
        triggers: [{id: t, type: .trigger.Flow, inputs: {f: "{{ trigger.outputs.f }}"}}]
    """
    cli.start("serve", save("down", down), save("up", up), "--port", 0)
    [ended] = wait_until(lambda: [each for each in api.runs() if each["workflow"] == "down" and each["ended"]])
    assert logs(api.get(ended["run"])) == ["hello"]
