"""Schedules, and the native `triggers` list."""

import datetime as dt
import math
import time
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from support import wait_until, write

import fanfold
from fanfold.errors import JournalError, WorkflowError
from fanfold.journal.triggers import ServedHome, TriggerRecords
from fanfold.plan import Schedule
from fanfold.server.service import Service, times

BERLIN = ZoneInfo("Europe/Berlin")
TICK = """
    id: tick
    inputs: {at: json}
    triggers: [{every: 200ms, catch_up: all, inputs: {at: "{{ trigger.date }}"}}]
    steps: [{id: at, set: "{{ inputs.at }}"}]
    outputs: {at: "{{ steps.at }}"}
"""


def at(text):
    return dt.datetime.fromisoformat(text).timestamp()


def gaps(outputs):
    return {round(at(later["at"]) - at(earlier["at"]), 3) for earlier, later in pairwise(outputs)}


def test_cron_keeps_the_local_hour_across_a_change_of_the_clocks():
    schedule = Schedule(id="s", cron="30 2 * * *", timezone=BERLIN)
    event = times.event(schedule, schedule.after(at("2031-10-25T12:00Z")))
    assert [event[name].isoformat() for name in ("previous", "date", "next")] == [
        "2031-10-25T02:30:00+02:00",
        "2031-10-26T02:30:00+02:00",  # the hour that comes twice fires once
        "2031-10-27T02:30:00+01:00",
    ]
    assert schedule.after(at("2031-03-29T12:00Z")) == at("2031-03-30T03:00+02:00")  # the hour that is left out


@pytest.mark.parametrize(
    ("rules", "due"),
    [
        ({"catch_up": "all"}, "02:00"),
        ({"catch_up": "last"}, "05:00"),
        ({"catch_up": "last", "delay_seconds": 1800}, "04:00"),
        ({"catch_up": "all", "late_seconds": 7200}, "04:00"),
        ({"catch_up": "all", "start": dt.datetime(2031, 1, 1, 3, tzinfo=dt.UTC)}, "03:00"),
        ({"catch_up": "last", "end": dt.datetime(2031, 1, 1, 3, tzinfo=dt.UTC)}, "03:00"),
        ({"end": dt.datetime(2031, 1, 1, 1, 30, tzinfo=dt.UTC)}, None),
    ],
)
@pytest.mark.parametrize("period", [{"cron": "0 * * * *"}, {"cron": "0 0 * * * *"}, {"every_seconds": 3600}])
def test_what_is_due_after_a_pause(period, rules, due):
    found = times.next_due(Schedule(id="s", **period, **rules), at("2031-01-01T01:00Z"), at("2031-01-01T05:20Z"))
    assert found == (at(f"2031-01-01T{due}Z") if due else math.inf)


@pytest.mark.parametrize(("catch_up", "missed"), [("all", 3), ("last", 1), ("none", 0)])
def test_times_that_passed_while_the_server_was_down(serve, catch_up, missed):
    now = dt.datetime.now(dt.UTC)
    cron = f"{(now.minute + 30) % 60} * * * *"
    (home := ServedHome()).make()
    with TriggerRecords(home, "trigger cron of tick") as records:
        records.reach(rule := f"{cron} UTC", now.timestamp() - 3 * 3600)
        api = serve(TICK.replace("every: 200ms", f"cron: '{cron}'").replace("all", catch_up))
        wait_until(lambda: records.reached(rule) > now.timestamp() - 3600 and not records.pending())
    assert len(api.runs()) == missed


def test_each_time_fires_once_across_kills_and_beside_a_second_server(spawn):
    write("flow.yaml", TICK)
    first = spawn()
    first.outputs(2)
    second = spawn()
    second.outputs(len(second.runs()) + 3)
    assert "started run" not in second.process.stderr
    first.process.kill()
    second.outputs(len(second.runs()) + 3)
    second.process.kill()
    third = spawn()
    assert gaps(third.outputs(len(third.runs()) + 3)) == {0.2}


@pytest.mark.parametrize(
    "broken", ["fanfold.server.service.scheduler.launch", "fanfold.journal.triggers.TriggerRecords.settle"]
)
def test_a_firing_that_is_cut_short_before_or_after_its_run_starts_has_one_run(serve, monkeypatch, broken):
    def fail(*arguments, **options):
        raise JournalError("the disk is full")

    write("flow.yaml", TICK)
    with monkeypatch.context() as patch:
        patch.setattr(broken, fail)
        with Service(["."]) as service:
            wait_until(service.problems)
            cut_short = time.time()
    outputs = serve().outputs(3)
    assert (at(outputs[0]["at"]) < cut_short, gaps(outputs)) == (True, {0.2})


def test_without_overlap_a_time_is_skipped_while_the_last_run_goes_on(serve, server, caplog):
    caplog.set_level("INFO", "fanfold.server")
    gate = server.hold()
    api = serve("""
        triggers: [{every: 100ms, overlap: false}]
        steps: [{id: get, http: "{{ env('SERVER') }}"}]
    """)
    wait_until(lambda: caplog.text.count("is skipped") >= 2)
    assert len(api.runs()) == 1
    gate.release()
    api.outputs(2)


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ("{cron: '61 * * * *'}", "Bad minute"),
        ("{cron: '@daily', timezone: Europe/Berlinn}", "Did you mean 'Europe/Berlin'?"),
        ("{crom: '@daily'}", "Did you mean 'cron'?"),
        ("{id: x}", "needs one of"),
        ("{cron: '@daily', every: 1h}", "unknown key 'every'"),
        ("{every: 0s}", "too short"),
        ("{webhook: orders}", "is not a path"),
        ("{webhook: /a, method: FETCH}", "'FETCH' is not known"),
        ("{webhook: /a}, {webhook: /b}", "two triggers have the id 'webhook'"),
        ("{every: 1h, inputs: {dai: 1}}", "Did you mean 'day'?"),
        ("{every: 1h, inputs: {day: '{{ steps.a }}'}}", "unknown name 'steps'"),
    ],
)
def test_a_faulty_trigger_is_refused_at_load(home, trigger, message):
    text = f"inputs: {{day: {{default: x}}}}\ntriggers: [{trigger}]\nsteps: [{{id: a, set: 1}}]"
    with pytest.raises(WorkflowError, match=r"flow\.yaml:2") as refused:
        fanfold.run(write("flow.yaml", text))
    assert message in str(refused.value)


def test_a_trigger_must_give_the_required_inputs(home):
    with pytest.raises(WorkflowError, match="needs the input 'day'"):
        fanfold.run(write("flow.yaml", "inputs: {day: string}\ntriggers: [{every: 1h}]\nsteps: [{id: a, set: 1}]"))


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
@pytest.mark.parametrize("rules", [{}, {"late_seconds": 600}, {"late_seconds": 5, "catch_up": "all"}])
@pytest.mark.parametrize(("day", "due"), [("2031-10-26", "02:30+02:00"), ("2031-03-30", "03:00+02:00")])
def test_a_fixed_time_fires_once_in_the_night_that_the_clocks_change(cron, rules, day, due):
    schedule, fired = Schedule(id="s", cron=cron, timezone=BERLIN, **rules), []
    reached = midnight = at(f"{day}T00:00Z")
    for now in range(int(midnight) + 1, int(midnight) + 3 * 3600, 60):
        if (found := times.next_due(schedule, reached, now)) <= now:
            fired.append(reached := found)
        assert schedule.before(now) < now < schedule.after(now)
        assert not fired or schedule.before(now) == fired[0]
    assert fired == [at(f"{day}T{due}")]


def test_a_time_with_a_star_for_its_hour_fires_in_both_passes_of_the_repeated_hour():
    schedule = Schedule(id="s", cron="15,45 30 * * * *", timezone=BERLIN)
    assert schedule.after(at("2031-10-26T00:30:15Z")) == at("2031-10-26T00:30:45Z")
    assert schedule.after(at("2031-10-26T00:30:45Z")) == at("2031-10-26T01:30:15Z")
    assert schedule.before(at("2031-10-26T01:30:15Z")) == at("2031-10-26T00:30:45Z")


def test_a_schedule_goes_on_after_the_clock_was_a_day_ahead(serve):
    (home := ServedHome()).make()
    with TriggerRecords(home, "trigger every of tick") as records:
        records.reach("0.2 UTC", time.time() + 86400)
    assert gaps(serve(TICK).outputs(2)) == {0.2}


@pytest.mark.parametrize(
    ("cron", "setback", "wrong"),
    [("0 2 * * *", 7200, False), ("0 2 * * *", 86400, True), ("* * * * *", 30, False), ("* * * * *", 600, True)],
)
def test_a_small_setback_of_the_clock_fires_no_time_twice(cron, setback, wrong):
    fired = at("2031-01-02T02:00Z")
    assert times.clock_was_wrong(Schedule(id="s", cron=cron), fired, fired - setback) is wrong


def test_a_disabled_trigger_is_listed_and_never_fires(serve):
    api = serve("""
        triggers:
          - {id: a, every: 100ms, disabled: true}
          - {id: b, webhook: /b, disabled: true}
          - {id: c, every: 300ms, labels: {by: c}}
        steps: [{set: 1}]
    """)
    api.outputs(1)
    assert ({run["labels"].get("by") for run in api.runs()}, api.post("/b").status_code) == ({"c"}, 404)
    listed = api.json("/api/workflows")["workflows"][0]["triggers"]
    assert [(each["on"], each["disabled"], bool(each["next"])) for each in listed] == [
        ("every 100ms", True, False),
        ("POST /b", True, False),
        ("every 300ms", False, True),
    ]
